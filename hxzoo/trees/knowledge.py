"""A fitted tree as plain integers, and the subtrees and rules that follow from them."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

COVERAGE = 0.95
"""Under each top symbol, a class tree holds the commonest leaves up to this share of its tokens."""


def count(symbols: np.ndarray, size: int) -> np.ndarray:
    """Symbols (B, tokens) -> how many tokens took each: float32 (B, size)."""
    cells = symbols + size * np.arange(len(symbols))[:, None]
    return np.bincount(cells.ravel(), minlength=len(cells) * size).reshape(-1, size).astype("f")


class Symbol(NamedTuple):
    """ζ with its level, 0 for a leaf, and its number on that level. It prints as `z2_3`."""

    level: int
    number: int

    def __str__(self) -> str:
        return f"z{self.level}_{self.number}"


class Atom(NamedTuple):
    """pf(whole, part): a symbol is a kind of its parent, or counts for a class at some tokens."""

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


class Occurrence(NamedTuple):
    """The share of some images that hold a symbol, and the share of their tokens that take it."""

    images: float
    tokens: float


@dataclass(frozen=True, eq=False)
class Subtree:
    """Some chains of a tree, and the classes that they lead to.

    Attributes:
        chains: (n, levels), each from a leaf to its top symbol; sorted by top symbol.
        counts: (n,), how many tokens took each.
        classes: {class name: {a top symbol of its rule: in an image, the tokens that hold it}}.
    """

    chains: np.ndarray
    counts: np.ndarray
    classes: Mapping[str, Mapping[int, tuple[int, ...]]]

    @property
    def leaves(self) -> np.ndarray:
        """(n,), the leaf of each chain."""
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
        rows = sorted(list(dict.fromkeys([*best, *order]))[:count])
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
        """The "atoms", "chains" and "counts", as plain lists."""
        return {
            "atoms": [{**atom._asdict(), "tokens": list(atom.tokens)} for atom in self.atoms],
            "chains": self.chains.tolist(),
            "counts": self.counts.tolist(),
        }

    def to_json(self) -> str:
        """`to_dict`, as text."""
        return json.dumps(self.to_dict())


@dataclass(frozen=True, eq=False)
class Knowledge:
    """All that a tree decides with, once each token has its leaf. It needs only NumPy.

    A class's score is its bias, and its points for each token of a top symbol, up to `cap` tokens
    of one symbol. The highest score wins, and the first class of those that tie. Symbol 0 of each
    level is the background: it has no points, and what lies under it is in no subtree.

    Attributes:
        edges: for each pair of levels, {0, 1} (children, parents), with one parent a child.
        points: (top symbols, classes).
        class_counts: (classes, leaves), how often the training images of a class took each leaf.
        presence: (classes, symbols), level after level: the share of those images that hold each.
        biases: (classes,), each class's score before any points.
        class_names: one for each class.
    """

    edges: Sequence[np.ndarray]
    points: np.ndarray
    biases: np.ndarray
    cap: int
    class_counts: np.ndarray
    class_names: Sequence[str]
    presence: np.ndarray | None

    background: ClassVar[int | None] = 0

    def ascend(self, leaves: np.ndarray) -> list[np.ndarray]:
        """Follow the edges: leaves (...) -> one array (...) a level, from the leaves up."""
        levels = [leaves]
        for edges in self.edges:
            levels.append(edges.argmax(axis=1)[levels[-1]])
        return levels

    def scores(self, leaves: np.ndarray) -> np.ndarray:
        """The scores (B, classes), in whole numbers, of images with these `leaves` (B, tokens)."""
        counts = count(self.ascend(leaves)[-1], len(self.points)).astype(int)
        return np.minimum(counts, self.cap) @ self.points + self.biases

    def predict(self, leaves: np.ndarray) -> np.ndarray:
        """The class numbers (B,) of images with these `leaves` (B, tokens)."""
        return self.scores(leaves).argmax(axis=1)

    def rule(self, target: int | str) -> dict[Symbol, int]:
        """The top symbols that a class cites, with their points. The most telling come first.

        The argument and the error are those of `class_number`.
        """
        points = self.points[:, self.class_number(target)]
        cited = {
            Symbol(len(self.edges), k): int(points[k]) for k in np.flatnonzero(points).tolist()
        }

        def lead(symbol: Symbol) -> float:
            here, elsewhere = self.occurrence(symbol, target)
            return cited[symbol] * (here.tokens - elsewhere.tokens)

        return {symbol: cited[symbol] for symbol in sorted(cited, key=lead, reverse=True)}

    def rule_text(self, target: int | str) -> str:
        """A class's score as a sum, such as "tench = 4 + 7 × z2_3 + 2 × z2_9".

        The argument and the error are those of `class_number`.
        """
        number = self.class_number(target)
        terms = "".join(f" + {points} × {symbol}" for symbol, points in self.rule(number).items())
        return f"{self.class_names[number]} = {self.biases[number]}{terms}"

    def __str__(self) -> str:
        given = np.flatnonzero(self.class_counts.any(axis=1)).tolist()
        return "\n".join(self.rule_text(number) for number in given)

    def occurrences(self, symbol: Symbol) -> np.ndarray:
        """(classes, 2): each class's `Occurrence` of a symbol in the training images."""
        under = self.ascend(np.arange(len(self.edges[0])))[symbol.level] == symbol.number
        column = sum(len(edges) for edges in self.edges[: symbol.level]) + symbol.number
        tokens = self.class_counts @ under / np.maximum(self.class_counts.sum(axis=1), 1)
        images = np.nan * tokens if self.presence is None else self.presence[:, column]
        return np.stack([images, tokens], axis=1)

    def occurrence(self, symbol: Symbol, target: int | str) -> tuple[Occurrence, Occurrence]:
        """How often the training images of a class hold a symbol, and how often all others do.

        The other argument and the error are those of `class_number`.
        """
        number, shares = self.class_number(target), self.occurrences(symbol)
        sizes = self.class_counts.sum(axis=1) * (np.arange(len(shares)) != number)
        elsewhere = sizes @ shares / max(sizes.sum(), 1)
        return Occurrence(*shares[number].tolist()), Occurrence(*elsewhere.tolist())

    def tree(self) -> Subtree:
        """The knowledge tree: every chain that a training image took."""
        return self._subtree(self.class_counts.sum(axis=0), range(len(self.class_names)))

    def class_tree(self, target: int | str) -> Subtree:
        """The top symbols of a class's rule, and the descendants that its images take.

        The argument and the error are those of `class_number`.
        """
        number = self.class_number(target)
        tops = self.ascend(np.arange(len(self.edges[0])))[-1]
        counts = self.class_counts[number] * (self.points[tops, number] > 0)
        for top in np.unique(tops[counts > 0]):
            order = np.argsort(-counts, kind="stable")
            order = order[tops[order] == top]
            before = np.cumsum(counts[order]) - counts[order]
            counts[order[before >= COVERAGE * counts[order].sum()]] = 0
        return self._subtree(counts, [number])

    def image_tree(self, leaves: np.ndarray) -> Subtree:
        """The chains of one image's leaves (tokens,). Its class links to those of its rule."""
        number = int(self.predict(leaves[None])[0])
        counts = np.bincount(leaves, minlength=len(self.edges[0]))
        return self._subtree(counts, [number], self.ascend(leaves)[-1])

    def class_number(self, target: int | str) -> int:
        """The number of a class.

        Args:
            target: the class's name, or its number.

        Raises:
            ValueError: if there is no such class.
        """
        if isinstance(target, str) and target in self.class_names:
            return list(self.class_names).index(target)
        if isinstance(target, int | np.integer) and 0 <= target < len(self.class_names):
            return int(target)
        raise ValueError(
            f"A class is one of {list(self.class_names)}, or its number. Received: {target!r}"
        )

    def to_json(self) -> str:
        """All its fields, from which any language can repeat its decisions."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return json.dumps(values, default=np.ndarray.tolist)

    def _subtree(
        self, counts: np.ndarray, numbers: Iterable[int], seen: np.ndarray | None = None
    ) -> Subtree:
        chains = np.stack(self.ascend(np.flatnonzero(counts)), axis=1)
        chains = chains[np.lexsort(chains.T)]
        chains = chains[chains[:, -1] != self.background]
        classes = {
            self.class_names[number]: {
                top: () if seen is None else tuple(np.flatnonzero(seen == top).tolist())
                for top in np.unique(chains[:, -1]).tolist()
                if self.points[top, number]
            }
            for number in numbers
        }
        return Subtree(chains, counts[chains[:, 0]], classes)
