"""Rules over counts of top symbols: their weights, and the exact cost of changing a count."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import log_softmax

from hxzoo.trees.knowledge import count

RULE_LENGTH, MAX_POINTS = 5, 7
"""A class cites at most this many top symbols, each for at most this many points a token."""

_PENALTY, _LIMIT, _ITERATIONS = 1e-4, 20.0, 25


class Batch(NamedTuple):
    leaves: np.ndarray
    """(B, tokens)"""
    targets: np.ndarray
    """(B, classes), with rows that sum to 1"""
    shares: np.ndarray
    """(B,), each image's weight in the loss"""


class Rules:
    """logits = biases + min(counts, cap) · weights, with no weight below 0.

    Attributes:
        cited: (top symbols, classes), the weights that may be above 0.
        unit: the logit that one point is worth; 0 until the weights are rounded.
    """

    def __init__(self, symbols: int, classes: int, cap: int) -> None:
        self.weights, self.biases, self.cap = np.zeros((symbols, classes)), np.zeros(classes), cap
        self.cited = np.ones((symbols, classes), bool)
        self.cited[0] = False
        self.unit = 0.0

    def counts(self, tops: np.ndarray) -> np.ndarray:
        """Top symbols (B, tokens) -> how many tokens of each count: (B, top symbols)."""
        return np.minimum(count(tops, len(self.weights)), self.cap)

    def logits(self, counts: np.ndarray) -> np.ndarray:
        return counts @ self.weights + self.biases

    def solve(self, counts: np.ndarray, batch: Batch) -> None:
        """Lower the cross-entropy by L-BFGS: over the weights, or over their unit once rounded."""
        mean, spread = counts.mean(axis=0), counts.std(axis=0)[:, None] + 0.1
        centred, classes = counts - mean, len(self.biases)
        if not self.unit:  # each column of `basis` is what one free number adds to the weights
            (free,) = np.nonzero(self.cited.ravel())
            sizes = 1 / spread[free // classes, 0]
            basis = sparse.csr_array(
                (sizes, (free, range(len(free)))), (self.cited.size, len(free))
            )
            first, least = self.weights.ravel()[free] / sizes, 0.0
        else:
            basis, first, least = self.weights.reshape(-1, 1) / 8, np.array([8.0]), 1e-3

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            weights = (basis @ x[classes:]).reshape(-1, classes)
            value, slopes = cross_entropy(centred @ weights + x[:classes], batch)
            gradient = basis.T @ (centred.T @ slopes).ravel() + _PENALTY
            return value + _PENALTY * x[classes:].sum(), np.append(slopes.sum(axis=0), gradient)

        x = optimize.minimize(
            loss,
            np.append(self.logits(mean), first),
            jac=True,
            bounds=[(None, None)] * classes + [(least, _LIMIT)] * len(first),
            options={"maxiter": _ITERATIONS},
        ).x
        self.weights = (basis @ x[classes:]).reshape(-1, classes)
        self.biases = x[:classes] - mean @ self.weights
        self.unit *= x[-1] / 8

    def prune(self, counts: np.ndarray, length: int) -> None:
        """Let each class keep the `length` symbols that move its score most."""
        effects = self.weights * counts.std(axis=0)[:, None] + self.cited
        self.cited &= np.argsort(np.argsort(-effects, axis=0), axis=0) < length
        self.weights *= self.cited

    def round(self, counts: np.ndarray, batch: Batch) -> None:
        """Make the weights whole multiples of the unit that costs least."""
        mean, exact = counts.mean(axis=0), self.weights

        def rounded(unit: float) -> np.ndarray:
            return unit * np.minimum(np.round(exact / unit), MAX_POINTS)

        units = (exact.max() or 1) / MAX_POINTS * np.geomspace(0.1, 1.1, 40)
        centre = self.logits(mean)
        losses = [cross_entropy((counts - mean) @ rounded(u) + centre, batch)[0] for u in units]
        self.unit = unit = float(units[np.argmin(losses)])
        self.weights = rounded(unit)
        self.biases = centre - mean @ self.weights

    def move_costs(self, symbols: np.ndarray, tops: np.ndarray, batch: Batch) -> np.ndarray:
        """How the loss would change if one symbol alone lay under another top symbol.

        Args:
            symbols: (B, tokens), on any one level.
            tops: the top symbol above each symbol of that level.

        Returns:
            (symbols, top symbols). Symbol 0 never moves, and its row is 0.
        """
        weights = self.weights.astype("float32")
        held, totals = count(symbols, len(tops)), count(tops[symbols], len(weights))
        held[:, 0] = 0
        image, symbol = held.nonzero()
        rows, amount, top = np.arange(len(image)), held[image, symbol], tops[symbol]
        # Take each symbol out of each image that holds it, and then put it under every top.
        room = (self.cap - totals)[image]
        room[rows, top] += amount
        gained = np.clip(room, 0, amount[:, None])
        logits = self.logits(np.minimum(totals, self.cap)).astype("float32")[image]
        without = log_softmax(logits - gained[rows, top, None] * weights[top], axis=1)
        chances, growth = np.exp(without), np.ones_like(gained)
        for tokens in range(1, int(gained.max(initial=0)) + 1):
            (some,) = np.nonzero(amount >= tokens)
            grown = chances[some] @ np.exp(np.minimum(tokens * weights.T, 60))
            growth[some] = np.where(gained[some] == tokens, grown, growth[some])
        losses = np.log(growth) - gained * (batch.targets @ weights.T)[image]
        gather = sparse.csr_array((batch.shares[image], (symbol, rows)), (len(tops), len(rows)))
        return gather @ (losses - losses[rows, top, None])


def cross_entropy(logits: np.ndarray, batch: Batch) -> tuple[float, np.ndarray]:
    """The weighted loss, and its gradient with respect to the logits."""
    logs, shares = log_softmax(logits, axis=1), batch.shares[:, None]
    return float(-np.sum(shares * batch.targets * logs)), shares * (np.exp(logs) - batch.targets)
