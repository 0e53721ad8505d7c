"""Training the edges and the rules on the teacher's answers, once an image is a row of leaves."""

import copy
import warnings
from collections.abc import Sequence

import keras
import numpy as np
from scipy.special import softmax

from hxzoo.optimizers import Binary, Bop
from hxzoo.trees.rules import RULE_LENGTH, Batch, Rules
from hxzoo.trees.space import Space
from hxzoo.trees.wiring import Wiring

MAX_CLASSES = 128
"""Of a teacher with more classes, a tree learns the most frequent ones."""

MARGIN = 5.0
"""The teacher's logits are scaled so that its median lead over the runner-up is this."""

SPARE = 2
"""Training starts with this many times the top symbols, and merges the cheapest away."""

FREE_MERGE = 2e-4
"""Two top symbols become one if that adds no more than this to the cross-entropy."""

MERGING, PRUNING, ROUNDING = (0.2, 0.45), (0.4, 0.7), 0.8
"""When these happen, as shares of the run."""

_SOLVE_EVERY, _SOLVE_IMAGES, _MERGE_IMAGES, _EASY_SHARE = 15, 4096, 512, 0.3


def default_bop(steps: int) -> Bop:
    """Its memory lengthens over the run, so that the edges settle."""
    return Bop(0.02, keras.optimizers.schedules.PolynomialDecay(0.05, max(steps, 1), 0.01))


def default_sizes(images: int, tokens: int, answers: np.ndarray) -> tuple[int, int, int]:
    """Three top symbols for each common class, and a leaf for 250 tokens or more, up to 1,024."""
    common = min(int(np.sum(np.bincount(answers) >= len(answers) / 500)), MAX_CLASSES)
    top = max(3 * common, 6)
    leaves = max(min(1 << (images * tokens // 500).bit_length(), 1024), 4 * top)
    return leaves, max(min(4 * top, leaves // 4), SPARE * top), top


def learned_classes(answers: np.ndarray) -> np.ndarray:
    """The classes that a tree will give, of the teacher's answers."""
    counts = np.bincount(answers)
    classes = np.sort(np.argsort(-counts, kind="stable")[: min(np.sum(counts > 0), MAX_CLASSES)])
    if len(classes) == 1:
        warnings.warn(
            "The teacher gives one class to all these images, so the tree has nothing to learn. "
            "Does it take their range of pixel values? For files, set `pixel_range`.",
            stacklevel=3,
        )
    elif lost := len(answers) - counts[classes].sum():
        warnings.warn(
            f"A tree learns the {MAX_CLASSES} most frequent classes. The teacher gives others to "
            f"{lost} of the {len(answers)} images.",
            stacklevel=3,
        )
    return classes


def initialise(
    space: Space,
    leaves: np.ndarray,
    sizes: Sequence[int],
    classes: int,
    cap: int,
    rng: np.random.Generator,
) -> Wiring:
    """Each level as k-means on the places of the level below, with no rules yet."""
    places, allowed = [leaves], []
    for size in sizes[1:]:
        parents, centres = space.cluster(places[-1], size, rng)
        places.append(centres)
        allowed.append(np.eye(size, dtype=bool)[parents])
    return Wiring(space, places, allowed, Rules(sizes[-1], classes, cap))


class Trainer:
    """Bop on the edges, with the rules solved again every few steps.

    Images on which the tree leaves the teacher are drawn more often, and weigh less for it.

    Args:
        leaves, logits: (n, tokens) and (n, classes).
        top: the most top symbols that the finished tree may have.
    """

    def __init__(
        self,
        wiring: Wiring,
        leaves: np.ndarray,
        logits: np.ndarray,
        top: int,
        bop: Bop,
        rng: np.random.Generator,
    ) -> None:
        self.wiring, self.leaves, self.top, self.bop, self.rng = wiring, leaves, top, bop, rng
        lead = np.median(np.ptp(np.sort(logits, axis=1)[:, -2:], axis=1))
        self.targets = softmax(logits * (MARGIN / (lead or 1)), axis=1).astype("float32")
        self.edges = [
            keras.Variable(allowed.astype("float32"), name=f"edges_{level}")
            for level, allowed in enumerate(wiring.allowed)
        ]
        for variable in self.edges:
            variable.constraint = Binary((0, 1))
        self.flips, self._chances = 0, np.full(len(leaves), 1 / len(leaves))
        self._running = np.cumsum(self._chances)

    def _draw(self, size: int) -> Batch:
        total = len(self.leaves)
        if total <= size:
            return Batch(self.leaves, self.targets, np.full(total, 1 / total, "float32"))
        rows = np.searchsorted(self._running, self.rng.random(size) * self._running[-1])
        shares = 1 / (self._chances[rows] * total * size)
        return Batch(self.leaves[rows], self.targets[rows], shares.astype("float32"))

    def _reweigh(self) -> None:
        logits = self.wiring.rules.logits(self.wiring.counts(self.leaves))
        errors = np.abs(softmax(logits, axis=1) - self.targets).sum(axis=1) + 1e-9
        self._chances = _EASY_SHARE / len(errors) + (1 - _EASY_SHARE) * errors / errors.sum()
        self._running = np.cumsum(self._chances)

    def step(self, index: int, steps: int, batch_size: int) -> None:
        wiring = self.wiring
        if not index % _SOLVE_EVERY:
            self._advance(index / steps)
        if index % (4 * _SOLVE_EVERY) == 2 * _SOLVE_EVERY:
            self._reweigh()
        for variable, allowed in zip(self.edges, wiring.allowed, strict=True):
            variable.assign(allowed.astype("float32"))
        gradients = wiring.gradients(self._draw(batch_size))
        self.bop.apply([*map(keras.ops.convert_to_tensor, gradients)], self.edges)
        self.flips += wiring.allow([variable.numpy() for variable in self.edges])

    def _advance(self, progress: float) -> None:
        """Do the merging, pruning and rounding that is due by then, and solve the rules."""
        batch, wiring, rules = self._draw(_SOLVE_IMAGES), self.wiring, self.wiring.rules

        def solve() -> np.ndarray:
            rules.solve(counts := wiring.counts(batch.leaves), batch)
            return counts

        wiring.recentre()
        counts = solve()
        if rules.unit:
            return
        while wiring.open.sum() > np.interp(progress, MERGING, (len(wiring.open), self.top)):
            wiring.merge(self._draw(_MERGE_IMAGES))
            counts = solve() if wiring.open.sum() % 4 == self.top % 4 else counts
        if progress >= PRUNING[0]:
            left = np.interp(progress, PRUNING, (1, 0)) ** 2
            rules.prune(counts, RULE_LENGTH + round(left * max(self.top - RULE_LENGTH, 0)))
            solve()
        if progress >= PRUNING[1] and self.flips:
            while wiring.merge(batch, FREE_MERGE):
                solve()
        if progress >= ROUNDING:
            rules.round(solve(), batch)
            solve()

    def result(self) -> Wiring:
        """The tree as it would be if training ended now, with whole points."""
        other = copy.copy(self)
        other.wiring, other.rng = copy.deepcopy(
            (self.wiring, self.rng), {id(self.wiring.space): self.wiring.space}
        )
        other._advance(1)
        return other.wiring
