"""The edges while they are trained. Bop allows parents, and each symbol takes the nearest."""

import itertools
from collections.abc import Sequence

import numpy as np

from hxzoo.trees.rules import Batch, Rules
from hxzoo.trees.space import Space

PULL = 0.3
"""What an edge as long as the mean distance on its level costs, against the class loss."""

SLACK = 0.05
"""A farther parent stays allowed if it costs no more than this above the present one."""

_NEVER = 1e3


class Wiring:
    """Places, allowed edges and rules, in NumPy. Symbol 0 of each level is the background.

    Attributes:
        places: (Mᵢ, d) for each level.
        allowed: for each pair of levels, bool (children, parents).
        parents: for each pair of levels, the nearest allowed parent of each child.
        open: the top symbols that have not been merged away.
    """

    def __init__(
        self,
        space: Space,
        places: Sequence[np.ndarray],
        allowed: Sequence[np.ndarray],
        rules: Rules,
    ) -> None:
        self.space, self.places, self.allowed, self.rules = space, [*places], [*allowed], rules
        self.open = np.ones(len(places[-1]), bool)
        self._units = [space.distances(u, u)[1:, 1:].mean() or 1 for u in places[:-1]]
        self._measure()

    def _measure(self) -> None:
        self._lengths = []
        for pair, unit in zip(itertools.pairwise(self.places), self._units, strict=True):
            lengths = self.space.distances(*pair) / unit
            # The background has no place. It is as far from all as a typical nearest parent.
            lengths[:, 0] = np.median(lengths[1:, 1:].min(axis=1))
            self._lengths.append(lengths)
        self._choose()

    def _choose(self) -> None:
        pairs = zip(self.allowed, self._lengths, strict=True)
        self.parents = [np.where(edges, lengths, np.inf).argmin(axis=1) for edges, lengths in pairs]

    def recentre(self) -> None:
        """Move each parent to the centroid of its children, which then choose again."""
        for level, parents in enumerate(self.parents):
            below, above = self.places[level : level + 2]
            self.places[level + 1] = self.space.centroids(below, parents, above)
            self.places[level + 1][0] = 0
        self._measure()

    def tops(self, level: int = 0) -> np.ndarray:
        """The top symbol above each symbol of a level."""
        tops = np.arange(len(self.open))
        for parents in reversed(self.parents[level:]):
            tops = tops[parents]
        return tops

    def counts(self, leaves: np.ndarray) -> np.ndarray:
        return self.rules.counts(self.tops()[leaves])

    def gradients(self, batch: Batch) -> list[np.ndarray]:
        """For Bop: what each edge costs, less the cost of the child's best other edge."""
        gradients, symbols = [], batch.leaves
        for level, parents in enumerate(self.parents):
            lengths, own = self._lengths[level], (np.arange(len(parents)), parents)
            costs = self.rules.move_costs(symbols, self.tops(level), batch)
            costs = np.where(self.open, len(parents) * costs, _NEVER)[:, self.tops(level + 1)]
            costs += PULL * (lengths - lengths[own][:, None])
            costs[own] = np.inf
            best = costs.min(axis=1, where=self.allowed[level], initial=np.inf)
            costs -= np.float32(SLACK) * (lengths > lengths[own][:, None])
            costs[own] = np.where(np.isfinite(best), -best, 0)
            costs[0] = 0
            gradients.append(costs)
            symbols = parents[symbols]
        return gradients

    def allow(self, edges: Sequence[np.ndarray]) -> int:
        """Take Bop's edges, but leave no child without one. Return how many flipped."""
        before, self.allowed = self.allowed, [level > 0 for level in edges]
        self.allowed[-1] &= self.open
        for allowed, parents in zip(self.allowed, self.parents, strict=True):
            allowed[np.arange(len(parents)), parents] |= ~allowed.any(axis=1)
        self._choose()
        return sum(int(np.sum(a != b)) for a, b in zip(before, self.allowed, strict=True))

    def merge(self, batch: Batch, limit: float | None = None) -> bool:
        """Close the top symbol whose children can go to another, or to the background, cheapest.

        With a `limit`, only the class loss counts, and no merge is made that adds more to it.
        """
        everyone, children = np.arange(len(self.open)), self.parents[-1]
        costs = self.rules.move_costs(self.tops()[batch.leaves], everyone, batch)
        if limit is None:
            lengths = self.space.distances(self.places[-1], self.places[-1]) / self._units[-1]
            lengths[:, 0] = 0
            sizes = np.bincount(children, minlength=len(everyone))[:, None]
            costs += PULL * sizes / len(children) * lengths
        costs[~self.open] = costs[:, ~self.open] = costs[0] = costs[everyone, everyone] = np.inf
        closed, heir = np.unravel_index(costs.argmin(), costs.shape)
        if limit is not None and not costs[closed, heir] <= limit:
            return False
        self.allowed[-1][children == closed] = everyone == heir
        self.allowed[-1][:, closed] = self.open[closed] = self.rules.cited[closed] = False
        self.rules.weights[closed] = 0
        self._choose()
        return True
