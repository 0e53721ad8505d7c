"""Finding the leaves, and the layer at which they are local. No leaf depends on a logit."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hxzoo.ops import epsilon
from hxzoo.trees.teacher import Cache, Layout

WIDTH = 32
"""The most principal axes that a token keeps."""

BACKGROUND_SHARE = 0.25
"""The share of tokens that match no code well enough, and take leaf 0."""

WINDOW = 0.4
"""The side of a token's own window, as a share of the image's."""

LOCAL, LOCAL_ENOUGH = 0.6, 0.63
"""The locality that a tree must have; and with a margin, the trial leaves of its layer."""

_TOKENS, _ROUNDS, _ROWS = 80_000, 10, 1024
_TRIAL_LEAVES, TRIALS = 32, (100, 800)


class Codebook(NamedTuple):
    """A token is (features · kernel + bias), and its leaf is the code at the smallest angle.

    A token ends in two constants. The first is 1, so that its angle tells its strength as well as
    its direction. Code 0 points along the second, which is the least reach along any other code.
    """

    kernel: np.ndarray
    bias: np.ndarray
    codes: np.ndarray

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """Features (..., channels) -> (...)."""
        tokens = features.reshape(-1, features.shape[-1]) @ self.kernel + self.bias
        return _nearest(tokens, self.codes).astype("int32").reshape(features.shape[:-1])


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
    tokens = np.hstack([rows @ axes, np.ones((len(rows), 1), "float32")])
    lengths = np.linalg.norm(tokens[:, :-1], axis=1) + epsilon.DIVISOR
    strong = lengths >= np.quantile(lengths, BACKGROUND_SHARE)
    codes = _k_means(_unit(tokens[strong]), lengths[strong], size - 1, rng)
    reaches = np.sum(tokens * codes[_nearest(tokens, codes)], axis=1)
    # Where many tokens are alike, as on a blank ground, the margin keeps them all on one side.
    threshold = 1.001 * np.quantile(reaches, BACKGROUND_SHARE)
    codes = np.pad(codes, [(1, 0), (0, 1)])
    codes[0, -1] = 1
    constants = 1, threshold if np.mean(reaches > threshold) > 0.01 else 0
    parts = (
        np.pad(axes / scale, [(0, 0), (0, 2)]),
        np.append(-mean @ axes / scale, constants),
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
    limit: float,
    trials: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[float, int]:
    """The share of trials in which a token follows its own window, and not the rest of the image.

    A trial keeps the window round a token from image A, and takes all else from image B. The two
    differ in class and in that token's symbol, so that a constant symbol earns nothing. Only the
    trials that end in one of those two symbols count; their number is returned too.

    Args:
        symbols: (n, tokens), which is `symbols_of(images)`.
        trials: the fewest and the most. They end once the share is 3 standard errors from `limit`.
    """
    a, b = rng.integers(len(images), size=(2, 50 * trials[1]))
    token = rng.integers(symbols.shape[1], size=len(a))
    differ = (classes[a] != classes[b]) & (symbols[a, token] != symbols[b, token])
    kept, grid = np.flatnonzero(differ)[: trials[1]], math.isqrt(symbols.shape[1])
    near = decided = 0
    for start in range(0, len(kept), 50):
        if start >= trials[0] and abs(near - limit * decided) >= 1.5 * math.sqrt(decided):
            break
        first, second, place = (array[kept[start : start + 50]] for array in (a, b, token))
        rows, columns = (
            abs((np.arange(side) + 0.5) / side - (line[:, None] + 0.5) / grid) <= WINDOW / 2
            for side, line in zip(images.shape[1:3], np.divmod(place, grid), strict=True)
        )
        inside = (rows[:, :, None] & columns[:, None])[..., None]
        mixed = np.where(inside, images[first], images[second])
        found = symbols_of(mixed)[range(len(place)), place]
        follows = [int(np.sum(found == symbols[source, place])) for source in (first, second)]
        near, decided = near + follows[0], decided + sum(follows)
    return near / max(decided, 1), decided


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
        scores[index], _ = locality(
            lambda mixed: leaves(read(mixed, layouts[index]).features),
            *(images, leaves(features), classes, LOCAL_ENOUGH, TRIALS, rng),
        )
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
