"""Checks that a tree's symbols are parts of images, and not its teacher's answer written out."""

import dataclasses
import functools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import entr, log_softmax

from hxzoo.metrics import planted
from hxzoo.metrics.scrambling import scrambled
from hxzoo.trees import Cache, Knowledge, SurrogateTree
from hxzoo.trees.knowledge import count
from hxzoo.trees.leaves import LOCAL, locality
from hxzoo.typing import Images

_SAMPLE, _TRIALS, _FEW, _REWIRINGS = 256, (400, 4000), 32, 20


class Check(NamedTuple):
    """`passed` is None where the check does not apply."""

    name: str
    passed: bool | None
    figures: dict[str, float]

    def __str__(self) -> str:
        verdict = "n/a" if self.passed is None else "pass" if self.passed else "FAIL"
        figures = ", ".join(f"{name} {value:.3g}" for name, value in self.figures.items())
        return f"{verdict:4}  {self.name:14}  {figures}".rstrip()


@dataclasses.dataclass(frozen=True, eq=False)
class TreeReport:
    """A tree's agreement with its teacher, and its checks by name. `print` gives a table."""

    agreement: float
    checks: dict[str, Check]
    predictions: np.ndarray | None = None
    """The tree's class for each image."""

    @property
    def passed(self) -> bool:
        """Whether no check failed."""
        return all(check.passed is not False for check in self.checks.values())

    def __str__(self) -> str:
        rows = (f"{i:2}  {check}" for i, check in enumerate(self.checks.values(), start=1))
        return "\n".join([f"agreement with the teacher: {self.agreement:.2%}", *rows])


def check_tree(
    tree: SurrogateTree,
    images: Images,
    *,
    cache: Cache | None = None,
    planted_parts: bool = True,
    seed: int = 0,
) -> TreeReport:
    """Run six checks of the symbols and four of the rules, on images that the tree has not seen.

    Args:
        images: in any form that `fit` takes; a few hundred at least, for steady figures.
        cache: `tree.read(images)`, if it is at hand, which saves a pass of the teacher.
        planted_parts: whether to run check 6, which trains a small network and a tree on it.
        seed: that of the checks' samples and random controls.
    """
    rng, knowledge = np.random.default_rng(seed), tree.knowledge
    leaves, answers, sample, rows = _read(tree, images, cache, rng)
    tops, predictions = knowledge.ascend(leaves)[-1], knowledge.predict(leaves)
    agreement = float(np.mean(predictions == answers))
    today = not tree.format_1
    initial = tree.hierarchy.initial_tops.numpy() if today else None
    checks = [
        check_one_token(leaves, answers, agreement),
        check_restating(tops, predictions),
        check_locality(tree, sample, tops[rows], answers[rows], rng),
        check_sharing(leaves, answers),
        check_training(knowledge, initial, leaves, answers, today and tree.hierarchy.flips.numpy()),
        _planted(tree.dim, tree.geometry, tree.curvature, seed)
        if planted_parts and today
        else Check("planted_parts", None, {}),
        check_integers(tree, sample[:_FEW]),
        check_rewiring(knowledge, leaves, answers, rng),
        check_rules(knowledge, leaves),
        check_random_teacher(tree, sample[:_FEW], rng),
    ]
    return TreeReport(agreement, {check.name: check for check in checks}, predictions)


def _read(
    tree: SurrogateTree, images: Images, cache: Cache | None, rng: np.random.Generator
) -> Any:
    """In one pass, all leaves and answers, and a random sample of the images with their rows."""
    kept: list[tuple[float, int, np.ndarray]] = []

    def batches() -> Iterator[np.ndarray]:
        first = 0
        for batch in tree.reader.batches(images, "Checking"):
            lots, rows = rng.random(len(batch)), range(first, first + len(batch))
            kept[:] = sorted([*kept, *zip(lots, rows, map(np.copy, batch), strict=True)])[:_SAMPLE]
            first += len(batch)
            yield batch

    if cache is not None and sum(map(len, batches())) != len(cache.logits):
        raise ValueError("`cache` must be what `tree.read` gives for these images.")
    leaves, answers = tree.leaves_and_answers(batches() if cache is None else cache)
    if len(kept) < 2:
        raise ValueError("The checks compare images, so they need two or more. Received: 1")
    _, rows, sample = map(np.array, zip(*kept, strict=True))
    return leaves, answers, sample, rows


def _table(rows: np.ndarray, columns: np.ndarray, shape: Any = None) -> np.ndarray:
    """How often each pair of values occurs."""
    height, width = shape or (rows.max() + 1, columns.max() + 1)
    cells = rows.astype(int) * width + columns
    return np.bincount(cells.ravel(), minlength=height * width).reshape(height, width)


def _entropy(counts: np.ndarray) -> float:
    return float(entr(counts / counts.sum()).sum())


def _rand_index(a: np.ndarray, b: np.ndarray) -> float:
    """The adjusted Rand index of two partitions."""
    joint = _table(a, b).astype(float)
    both, first, second = (np.sum(n * (n - 1)) for n in (joint, joint.sum(1), joint.sum(0)))
    chance = first * second / max(a.size * (a.size - 1), 1)
    room = (first + second) / 2 - chance
    return float((both - chance) / room) if room else 1.0


def check_one_token(leaves: np.ndarray, answers: np.ndarray, agreement: float) -> Check:
    """1. Alone, the median token has at most 0.6 of the tree's lead over the commonest class.

    A table from one token's leaf to the class is counted on half of the images, with all tokens'
    counts as its prior, and tried on the other half. With two classes one part may rightly decide.
    """
    shape, even = (leaves.max() + 1, answers.max() + 1), np.arange(len(answers)) % 2 == 0
    right = np.zeros(leaves.shape[1])
    for known in (even, ~even):
        prior = _table(leaves[known], answers[known, None], shape) + 1e-9
        prior *= 2 / prior.sum(axis=1, keepdims=True)
        for token, column in enumerate(leaves.T):
            guesses = (prior + _table(column[known], answers[known], shape)).argmax(axis=1)
            right[token] += np.sum(guesses[column[~known]] == answers[~known]) / len(answers)
    chance = np.bincount(answers).max() / len(answers)
    share = (
        float((np.median(right) - chance) / (agreement - chance)) if agreement > chance else np.inf
    )
    applies = len(np.unique(answers)) != 2
    return Check("one_token", share <= 0.6 if applies else None, {"share_of_lead": share})


def check_restating(tops: np.ndarray, predictions: np.ndarray) -> Check:
    """2. At most 0.6 of the entropy of a place's top symbol is the prediction."""
    entropies = np.array(
        [(_entropy(np.bincount(t)), _entropy(_table(t, predictions))) for t in tops.T]
    )
    own, joint = entropies.mean(axis=0)
    share = float((own + _entropy(np.bincount(predictions)) - joint) / own) if own else 1.0
    return Check("restating", share <= 0.6, {"share_of_entropy": share})


def check_locality(
    tree: SurrogateTree,
    images: np.ndarray,
    tops: np.ndarray,
    answers: np.ndarray,
    rng: np.random.Generator,
) -> Check:
    """3. In 0.6 of the trials that decide, a top symbol follows its window and not the rest."""
    share, decided = locality(
        lambda x: tree.symbols(x)[-1], images, tops, answers, LOCAL, _TRIALS, rng
    )
    return Check("locality", share >= LOCAL, {"share": share, "trials": decided})


def check_sharing(leaves: np.ndarray, answers: np.ndarray) -> Check:
    """4. For 0.3 of the leaves with 20 tokens or more, a second class holds a tenth of them.

    Classes weigh the same. With two classes, a part may rightly serve only one.
    """
    counts = _table(leaves, answers[:, None], (leaves.max() + 1, answers.max() + 2))
    shares = np.sort(counts / np.maximum(counts.sum(axis=0), 1))[counts.sum(axis=1) >= 20]
    share = float(np.sum(shares[:, -2] >= 0.1 * shares.sum(axis=1)) / max(len(shares), 1))
    applies = len(np.unique(answers)) != 2
    return Check("sharing", share >= 0.3 if applies else None, {"shared_leaves": share})


def head_agreement(tops: np.ndarray, answers: np.ndarray) -> float:
    """That of a logistic regression on which top symbols occur, by 2-fold cross-validation."""
    present = np.hstack([count(tops, tops.max() + 1) > 0, np.ones((len(tops), 1))])
    classes = np.unique(answers, return_inverse=True)[1]
    targets, first = np.eye(classes.max() + 1)[classes], np.zeros(len(tops), bool)
    for members in (np.flatnonzero(column) for column in targets.T):
        first[members[: len(members) // 2]] = True

    def loss(flat: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(x.shape[1], -1)
        logs, shrunk = log_softmax(x @ weights, axis=1), np.vstack([weights[:-1], 0 * weights[-1]])
        return np.sum(shrunk**2) / 2 - np.sum(y * logs), (x.T @ (np.exp(logs) - y) + shrunk).ravel()

    right, start = 0, np.zeros(present.shape[1] * targets.shape[1])
    for known in (first, ~first):
        flat = optimize.minimize(loss, start, (present[known], targets[known]), "L-BFGS-B", True).x
        scores = present[~known] @ flat.reshape(present.shape[1], -1)
        right += np.sum(scores.argmax(axis=1) == classes[~known])
    return right / len(tops)


def check_training(
    knowledge: Knowledge,
    initial: np.ndarray | None,
    leaves: np.ndarray,
    answers: np.ndarray,
    flips: int = 0,
) -> Check:
    """5. Training regrouped the leaves by 0.1, and its edges add 3 points of agreement.

    Both the `initial` top symbol of each leaf and its present one get a fresh head.
    """
    if initial is None:
        return Check("training", None, {})
    trained = knowledge.ascend(np.arange(len(initial)))[-1]
    gain = head_agreement(trained[leaves], answers) - head_agreement(initial[leaves], answers)
    figures = {"gain": gain, "regrouped": 1 - _rand_index(initial, trained), "flips": int(flips)}
    return Check("training", bool(gain >= 0.03 and figures["regrouped"] >= 0.1), figures)


def check_planted(tree: SurrogateTree) -> Check:
    """6. In a tree over `planted.teacher()`, leaves name the glyphs and top symbols their families.

    Both figures need 0.9, on the cells of 1,000 new images that hold a meaningful glyph.
    """
    images, _, glyphs = planted.draw(1000, seed=1)
    leaves, *_, tops = tree.symbols(images)
    meant = (glyphs >= 0) & (glyphs < 2 * planted.FAMILIES)
    commonest = _table(leaves, glyphs + 1).argmax(axis=1) - 1
    figures = {
        "glyph_purity": float(np.mean((commonest[leaves] == glyphs)[meant])),
        "family_rand_index": _rand_index(tops[meant], glyphs[meant] // 2),
    }
    return Check("planted_parts", min(figures.values()) >= 0.9, figures)


@functools.cache
def _planted(dim: int, geometry: str, curvature: float, seed: int) -> Check:
    tree = SurrogateTree(planted.teacher(), None, dim, geometry, curvature, grid=planted.GRID)
    tree.fit(planted.draw(planted.IMAGES, 0)[0], verbose=0, seed=seed)
    return check_planted(tree)


def check_integers(tree: SurrogateTree, images: np.ndarray) -> Check:
    """7. `predict` follows exactly from the leaves and the exported integers."""
    knowledge = tree.knowledge
    exported = json.loads(knowledge.to_json())
    values = {name: np.array(value) for name, value in exported.items() if name != "edges"}
    copy = type(knowledge)([*map(np.array, exported["edges"])], **values)  # type: ignore[arg-type]
    same = float(np.mean(copy.predict(tree.symbols(images)[0]) == tree.predict(images).argmax(1)))
    return Check("integers", same == 1, {"reproduced": same})


def check_rewiring(
    knowledge: Knowledge, leaves: np.ndarray, answers: np.ndarray, rng: np.random.Generator
) -> Check:
    """8. Dealing the parents out at random costs at least 30 points of agreement."""

    def agreement(edges: Any) -> float:
        return float(
            np.mean(dataclasses.replace(knowledge, edges=edges).predict(leaves) == answers)
        )

    rewired = [agreement([rng.permutation(e) for e in knowledge.edges]) for _ in range(_REWIRINGS)]
    cost = agreement(knowledge.edges) - float(np.mean(rewired))
    return Check("rewiring", cost >= 0.3, {"cost": cost})


def check_rules(knowledge: Knowledge, leaves: np.ndarray) -> Check:
    """9. Each class loses more of its lead without a symbol that it cites than without another."""
    if knowledge.background is None:
        return Check("rules", None, {})
    tops, classes, harms = knowledge.ascend(leaves)[-1], knowledge.predict(leaves), []

    def lead(rows: np.ndarray, number: int) -> float:
        scores = knowledge.scores(rows)
        return float(np.mean(scores[:, number] - np.delete(scores, number, axis=1).max(axis=1)))

    for number in np.unique(classes):
        own, cited = classes == number, knowledge.points[:, number] > 0
        if cited.any():  # one class may be what is left when no other's symbols occur
            left = [lead(leaves[own] * (tops[own] != top), number) for top in range(len(cited))]
            harm = 1 - np.array(left) / (lead(leaves[own], number) or 1)
            harms.append((harm[cited].mean(), harm[~cited].mean()))
    cited_harm, other_harm = np.transpose(harms or [(0, 0)])
    figures = {"cited": float(cited_harm.mean()), "other": float(other_harm.mean())}
    return Check("rules", bool(np.all(cited_harm > other_harm)), figures)


def check_random_teacher(
    tree: SurrogateTree, images: np.ndarray, rng: np.random.Generator
) -> Check:
    """10. With random weights in the teacher, under half of the tokens keep their top symbol."""
    tops = tree.symbols(images)[-1]
    with scrambled(tree.teacher, rng, centre=True):
        kept = (tree.symbols(images)[-1] == tops)[tops != tree.knowledge.background]
    share = float(kept.mean()) if kept.size else 1.0
    return Check("random_teacher", share < 0.5, {"kept": share})
