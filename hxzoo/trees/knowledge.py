"""A fitted tree as plain integers, and the subtrees and rules that follow from them."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

COVERAGE = 0.95
"""A class tree holds the most frequent leaves, until they cover this share of its tokens."""


class Symbol(NamedTuple):
    """ζ with its level, 0 for a leaf, and its number on that level. It prints as `z2_3`."""

    level: int
    number: int

    def __str__(self) -> str:
        return f"z{self.level}_{self.number}"


class Atom(NamedTuple):
    """pf(whole, part): "part is part of whole". A class's atom names the tokens that hold it."""

    whole: str
    part: str
    tokens: tuple[int, ...] = ()

    def __str__(self) -> str:
        runs = []
        for _, pairs in itertools.groupby(enumerate(self.tokens), lambda pair: pair[1] - pair[0]):
            first, *rest = (token for _, token in pairs)
            runs.append(f"{first}-{rest[-1]}" if rest else str(first))
        place = f" at tokens {', '.join(runs)}" if runs else ""
        return f"pf({self.whole}, {self.part}){place}"


@dataclass(frozen=True, eq=False)
class Subtree:
    """Some chains of a tree, and the classes that they lead to.

    Attributes:
        chains: (n, levels), each from a leaf to its top symbol; sorted by top symbol.
        counts: (n,), how many tokens took each.
        classes: {class name: {top symbol: the tokens at which it speaks for the class}}.
    """

    chains: np.ndarray
    counts: np.ndarray
    classes: Mapping[str, Mapping[int, tuple[int, ...]]]

    @property
    def leaves(self) -> np.ndarray:
        return self.chains[:, 0]

    @property
    def symbols(self) -> list[Symbol]:
        """Every symbol in it, from the top level down."""
        levels = reversed(range(self.chains.shape[1]))
        return [Symbol(i, n) for i in levels for n in dict.fromkeys(self.chains[:, i].tolist())]

    @property
    def atoms(self) -> list[Atom]:
        """One pf(a, b) for each edge, from the classes down."""
        top = self.chains.shape[1] - 1
        atoms = [
            Atom(name, str(Symbol(top, number)), tokens)
            for name, tops in self.classes.items()
            for number, tokens in tops.items()
        ]
        for level in reversed(range(top)):
            for part, whole in dict.fromkeys(
                map(tuple, self.chains[:, level : level + 2].tolist())
            ):
                atoms.append(Atom(str(Symbol(level + 1, whole)), str(Symbol(level, part))))
        return atoms

    def largest(self, count: int) -> "Subtree":
        """The `count` most frequent chains. Each top symbol's best chain comes before the rest."""
        order = np.argsort(-self.counts, kind="stable")
        best = order[np.unique(self.chains[order, -1], return_index=True)[1]]
        rows = np.sort(list(dict.fromkeys([*best, *order]))[:count])
        kept = set(self.chains[rows, -1].tolist())
        classes = {
            name: {top: tokens for top, tokens in tops.items() if top in kept}
            for name, tops in self.classes.items()
        }
        return Subtree(self.chains[rows], self.counts[rows], classes)

    def to_text(self) -> str:
        """The atoms, one a line."""
        return "\n".join(map(str, self.atoms))

    def to_dict(self) -> dict[str, Any]:
        return {
            "atoms": [{**atom._asdict(), "tokens": list(atom.tokens)} for atom in self.atoms],
            "chains": self.chains.tolist(),
            "counts": self.counts.tolist(),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict())


@dataclass(frozen=True, eq=False)
class Knowledge:
    """All that a tree decides with, once each token has its leaf. It needs only NumPy.

    Attributes:
        edges: for each pair of levels, {0, 1} (children, parents), with one parent a child.
        votes: (tokens, top symbols, classes). The class with the largest sum wins.
        class_counts: (classes, leaves), how often the training images of a class took each leaf.
    """

    edges: Sequence[np.ndarray]
    votes: np.ndarray
    class_counts: np.ndarray
    class_names: Sequence[str]

    def ascend(self, leaves: np.ndarray) -> list[np.ndarray]:
        """Follow the edges: leaves (...) -> one array (...) a level, from the leaves up."""
        levels = [leaves]
        for edges in self.edges:
            levels.append(edges.argmax(axis=1)[levels[-1]])
        return levels

    def ballots(self, leaves: np.ndarray) -> np.ndarray:
        """Each token's votes: leaves (B, tokens) -> (B, tokens, classes)."""
        return self.votes[np.arange(len(self.votes)), self.ascend(leaves)[-1]]

    def predict(self, leaves: np.ndarray) -> np.ndarray:
        """Leaves (B, tokens) -> classes (B,)."""
        return self.ballots(leaves).sum(axis=1).argmax(axis=1)

    def tree(self) -> Subtree:
        """The knowledge tree: every chain that a training image took."""
        return self._subtree(self.class_counts.sum(axis=0), range(len(self.class_names)))

    def class_tree(self, target: int | str) -> Subtree:
        """The top symbols that a class uses, and the descendants that its images take."""
        number = self.class_number(target)
        tops = self.ascend(np.arange(len(self.edges[0])))[-1]
        counts = self.class_counts[number] * np.isin(tops, self._expected(number))
        order = np.argsort(-counts, kind="stable")
        before = np.cumsum(counts[order]) - counts[order]
        counts[order[before >= COVERAGE * counts.sum()]] = 0
        return self._subtree(counts, [number])

    def image_tree(self, leaves: np.ndarray) -> Subtree:
        """The chains of one image's leaves (tokens,). Dissenters have no link to its class."""
        number = int(self.predict(leaves[None])[0])
        counts = np.bincount(leaves, minlength=len(self.edges[0]))
        return self._subtree(counts, [number], self.ascend(leaves)[-1])

    def class_number(self, target: int | str) -> int:
        """The number of a class, from its number or its name."""
        if isinstance(target, str) and target in self.class_names:
            return list(self.class_names).index(target)
        if isinstance(target, int | np.integer) and 0 <= target < len(self.class_names):
            return int(target)
        raise ValueError(
            f"A class is one of {list(self.class_names)}, or its number. Received: {target!r}"
        )

    def to_json(self) -> str:
        return json.dumps(
            {
                "class_names": list(self.class_names),
                "edges": [edges.tolist() for edges in self.edges],
                "votes": self.votes.tolist(),
                "class_counts": self.class_counts.tolist(),
            }
        )

    def _expected(self, number: int) -> np.ndarray:
        """(tokens,): the top symbol that favours a class most, over the mean class."""
        return (self.votes[..., number] - self.votes.mean(axis=-1)).argmax(axis=1)

    def _subtree(
        self, counts: np.ndarray, numbers: Iterable[int], seen: np.ndarray | None = None
    ) -> Subtree:
        chains = np.stack(self.ascend(np.flatnonzero(counts)), axis=1)
        chains = chains[np.lexsort(chains.T)]
        classes = {}
        for number in numbers:
            expected = self._expected(number)
            holds = np.isin(expected, chains[:, -1]) if seen is None else expected == seen
            classes[self.class_names[number]] = {
                top: tuple(np.flatnonzero(holds & (expected == top)).tolist())
                for top in np.unique(expected[holds]).tolist()
            }
        return Subtree(chains, counts[chains[:, 0]], classes)
