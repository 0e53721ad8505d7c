"""Finding the leaves, and the layer at which they are local. No leaf depends on a logit."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hxzoo.ops import epsilon
from hxzoo.trees.teacher import Cache, Layout

WIDTH = 64
"""The most principal axes that a token keeps."""

BACKGROUND_SHARE = 0.4
"""The share of tokens that match no code well enough, and take leaf 0."""

WINDOW = 0.4
"""The side of a token's own window, as a share of the image's."""

LOCAL_ENOUGH = 0.63
"""The locality that a layer must have. It leaves a margin over the 0.6 of `check_tree`."""

_TOKENS, _ROUNDS, _ROWS = 80_000, 10, 1024
_TRIAL_LEAVES, _TRIALS, _MOST_TRIALS = 32, 100, 800


class Codebook(NamedTuple):
    """A token is (features · kernel + bias), and its leaf is the code at the smallest angle.

    A token's last coordinate is a constant, and code 0 points along it. So a token takes leaf 0
    unless it reaches further than that constant along another code.
    """

    kernel: np.ndarray
    bias: np.ndarray
    codes: np.ndarray

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """Features (..., channels) -> (...)."""
        tokens = features.reshape(-1, features.shape[-1]) @ self.kernel + self.bias
        strong = np.linalg.norm(tokens[:, :-1], axis=1) > self.bias[-1]
        leaves = np.zeros(len(tokens), "int32")
        leaves[strong] = _nearest(tokens[strong], self.codes)
        return leaves.reshape(features.shape[:-1])


def find_codebook(features: np.ndarray, size: int, rng: np.random.Generator) -> Codebook:
    """Spherical k-means on the principal axes of features (n, tokens, channels).

    A token weighs as its length, so that the leaves go where the teacher sees most.
    """
    rows = features.reshape(-1, features.shape[-1])
    rows = rows[rng.choice(len(rows), min(len(rows), _TOKENS), replace=False)]
    mean = rows.mean(axis=0, dtype="float64").astype("float32")
    rows -= mean
    rows /= (scale := float(np.abs(rows).max()) or 1)
    energies, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    axes = axes[:, ::-1][:, :WIDTH] / (math.sqrt(max(energies.sum(), 0)) or 1)
    tokens = rows @ axes
    lengths = np.linalg.norm(tokens, axis=1)
    strong = lengths >= np.quantile(lengths, BACKGROUND_SHARE)
    codes = _k_means(_unit(tokens[strong]), lengths[strong] + epsilon.DIVISOR, size - 1, rng)
    reaches = np.sum(tokens * codes[_nearest(tokens, codes)], axis=1)
    # Where many tokens are alike, as on a blank ground, the margin keeps them all on one side.
    threshold = 1.001 * np.quantile(reaches, BACKGROUND_SHARE) + 1e-4
    if np.mean(reaches > threshold) < 0.01:
        threshold /= 2
    codes = np.pad(codes, [(1, 0), (0, 1)])
    codes[0, -1] = 1
    parts = (
        np.pad(axes / scale, [(0, 0), (0, 1)]),
        np.append(-mean @ axes / scale, threshold),
        codes,
    )
    return Codebook(*(part.astype("float32") for part in parts))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + epsilon.DIVISOR)


def _nearest(tokens: np.ndarray, codes: np.ndarray) -> np.ndarray:
    blocks = np.array_split(tokens, len(tokens) // _ROWS + 1)
    return np.concatenate([(block @ codes.T).argmax(axis=1) for block in blocks])


def _k_means(
    tokens: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    few, columns = tokens[: 8 * _ROWS], np.arange(len(tokens))
    codes = few[
        spread_out(lambda i: weights[: len(few)] * (1 - few @ few[i]), len(few), count, rng)
    ]
    for _ in range(_ROUNDS):
        members = sparse.csr_array(
            (weights, (_nearest(tokens, codes), columns)), (count, len(tokens))
        )
        codes = _unit(members @ tokens + 1e-6 * codes)
    return codes


def spread_out(
    costs: Callable[[int], np.ndarray], total: int, count: int, rng: np.random.Generator
) -> list[int]:
    """k-means++: draw `count` rows, each in proportion to its least cost from those before it."""
    rows, least = [], np.full(total, 1e9)
    for _ in range(count):
        running = np.cumsum(least)
        rows.append(int(np.searchsorted(running, rng.random() * running[-1])))
        least = np.minimum(least, np.maximum(costs(rows[-1]), 1e-9))
    return rows


def locality(
    symbols_of: Callable[[np.ndarray], np.ndarray],
    images: np.ndarray,
    symbols: np.ndarray,
    classes: np.ndarray,
    trials: int,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """How often a token follows its own window, and how often the rest of the image.

    A trial keeps the window round a token from image A, and takes all else from image B. The two
    differ in class and in that token's symbol, so that a constant symbol earns nothing.

    Args:
        symbols: (n, tokens), which is `symbols_of(images)`.
    """
    a, b = rng.integers(len(images), size=(2, 200 * trials))
    token = rng.integers(symbols.shape[1], size=len(a))
    kept = np.flatnonzero((classes[a] != classes[b]) & (symbols[a, token] != symbols[b, token]))
    if not len(kept):
        return 0.0, 0.0
    a, b, token = (array[kept[:trials]] for array in (a, b, token))
    grid, found = math.isqrt(symbols.shape[1]), []
    for part in np.array_split(np.arange(len(a)), len(a) // 64 + 1):
        rows, columns = (
            abs((np.arange(side) + 0.5) / side - (place[:, None] + 0.5) / grid) <= WINDOW / 2
            for side, place in zip(images.shape[1:3], np.divmod(token[part], grid), strict=True)
        )
        inside = (rows[:, :, None] & columns[:, None])[..., None]
        mixed = symbols_of(np.where(inside, images[a[part]], images[b[part]]))
        found.extend(mixed[np.arange(len(part)), token[part]])
    near, far = (float(np.mean(found == symbols[source, token])) for source in (a, b))
    return near, far


def choose_layout(
    layouts: Sequence[Layout],
    read: Callable[[np.ndarray, Layout], Cache],
    images: np.ndarray,
    rng: np.random.Generator,
) -> Layout:
    """The deepest layout whose trial leaves are local enough. If none is, warn of it."""
    scores: dict[int, float] = {}

    def is_local(index: int) -> bool:
        features, logits, *_ = read(images, layouts[index])
        leaves, classes = find_codebook(features, _TRIAL_LEAVES, rng).leaves, logits.argmax(axis=1)
        classes = classes if np.ptp(classes) else np.arange(len(images))
        symbols, votes = leaves(features), np.zeros(2)
        for _ in range(_MOST_TRIALS // _TRIALS):  # until the verdict is two standard errors clear
            votes += locality(
                lambda mixed: leaves(read(mixed, layouts[index]).features),
                *(images, symbols, classes, _TRIALS, rng),
            )
            scores[index] = votes[0] / (votes.sum() or 1)
            if abs(scores[index] - LOCAL_ENOUGH) * math.sqrt(_TRIALS * votes.sum()) > 1:
                break
        return scores[index] >= LOCAL_ENOUGH

    # Locality falls with depth. Steps back from the last layer double, and then bisection follows.
    low, high, step = -1, len(layouts), 1
    while high - low > 1:
        index = max(high - step, (low + high) // 2)
        low, high = (index, high) if is_local(index) else (low, index)
        step *= 2
    if low < 0:
        low = max(scores, key=scores.__getitem__)
        warnings.warn(
            f"No layer is local enough: the best that was tried, {layouts[low].feature_layers}, "
            f"has a locality of {scores[low]:.2f}, below {LOCAL_ENOUGH}. Its symbols depend on "
            "the whole image, so their patches may mislead.",
            stacklevel=4,
        )
    return layouts[low]
