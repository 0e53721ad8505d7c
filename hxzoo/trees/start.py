"""A tree's first weights, in closed form. From random ones, most symbols die within an epoch."""

import functools
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hxzoo.backend.hooks import to_numpy
from hxzoo.ops import epsilon
from hxzoo.trees.cache import Cache
from hxzoo.trees.stages import crops, principal_axes

APPEARANCE_WIDTH = 12
"""How many of a token's dimensions start as what its cell looks like to the teacher."""

APPEARANCE_LENGTH = 0.5
"""Their typical length, in units of √(the teacher's margin), where its top logit is 1."""

CONTEXTS, CONTEXT_COST = (0, 0.5, 0.75, 0.9, 0.97, 1), 0.005
"""The default context is the least of these that loses no more agreement than this."""

MAX_CLASSES = 128
"""Of a teacher with more classes, a tree learns the most frequent ones."""


class Start(NamedTuple):
    """The weights of `Modulation` before its gains, the codes, the parents and the head."""

    rms: np.ndarray
    projection: np.ndarray
    window: np.ndarray
    lift: np.ndarray
    codes: np.ndarray
    parents: list[np.ndarray]
    votes: np.ndarray


def default_sizes(num_classes: int) -> tuple[int, ...]:
    """(128, 32, 4), or more where each class needs it to get its own one or two top symbols."""
    learned = min(num_classes, MAX_CLASSES)
    top = next(m for m in itertools.count(4) if math.comb(m + 1, 2) >= learned)
    top, middle = max(top, num_classes.bit_length()), max(32, min(3 * learned, 256))
    return (4 * middle, middle, top)


def widths(num_classes: int, top: int) -> tuple[int, int]:
    """The widths of the modulation's middle and of a code."""
    learned = min(num_classes, MAX_CLASSES)
    return learned + APPEARANCE_WIDTH, sum(map(len, class_sets(learned, top))) + APPEARANCE_WIDTH


def class_sets(num_classes: int, top: int) -> list[tuple[int, ...]]:
    """A different set of top symbols for each class: all are used, and as few as can be shared."""
    if num_classes <= top:
        return [tuple(range(k, top, num_classes)) for k in range(num_classes)]
    subsets = (itertools.combinations(range(top), size) for size in range(1, top + 1))
    return list(itertools.islice(itertools.chain.from_iterable(subsets), num_classes))


def start(
    data: Cache,
    sizes: Sequence[int],
    grid: int,
    context: float | None,
    rng: np.random.Generator,
) -> Start:
    """Fit a tree to what the teacher made of some images.

    A token starts as two things: the class evidence around its place, and its cell's appearance.
    Each class gets a set of top symbols and divides the grid among them. Each (class, top symbol)
    pair gets an anchor direction for that evidence. k-means then finds the leaves under each top
    symbol, and the levels between.
    """
    features, logits, thumbnails = data
    all_classes = logits.shape[1]
    kept = _frequent_classes(logits.argmax(axis=1), all_classes)
    logits = logits[:, kept] - logits[:, kept].mean(axis=1, keepdims=True)
    runner_up, best = np.sort(logits, axis=1)[:, -2:].T
    logits = logits / (np.median(best) or 1)
    margin = np.median(best - runner_up) / (np.median(best) or 1)
    classes, num_classes = logits.argmax(axis=1), logits.shape[1]
    power = np.mean(features**2, axis=(0, 1))
    rms = np.sqrt(power + 0.1 * power.mean() + epsilon.DIVISOR)
    x = features / rms

    tops = _divide_grid(np.bincount(classes, minlength=num_classes), sizes[-1], grid)
    pairs, groups = np.unique(
        np.arange(num_classes)[:, None] * sizes[-1] + tops, return_inverse=True
    )
    anchors = np.eye(len(pairs), widths(num_classes, sizes[-1])[1] - APPEARANCE_WIDTH)

    basis = principal_axes(logits, num_classes)
    evidence = _evidence(x, logits @ basis)
    appearance = _appearance(x, thumbnails, classes) * np.sqrt(margin)
    projection = np.concatenate([evidence, appearance], axis=-1)
    own_cell, nearby = _windows(grid, math.isqrt(x.shape[1]))
    lift = np.stack(
        [scipy.linalg.block_diag(basis.T @ anchors[g], np.eye(APPEARANCE_WIDTH)) for g in groups.T]
    )

    looks = own_cell @ _by_cell(x, appearance)
    unseen = np.setdiff1d(np.arange(len(pairs)), groups[classes])  # These borrow their looks.
    token_groups = np.concatenate([groups[classes].ravel(), unseen])
    token_looks = np.resize(looks, (len(token_groups), APPEARANCE_WIDTH))
    ideal = _unit(np.hstack([anchors[token_groups], token_looks]))
    codes, parents = _grow(ideal, token_groups, pairs[token_groups] % sizes[-1], sizes, rng)
    votes = np.eye(sizes[-1])[tops].transpose(1, 2, 0)

    local = _by_cell(x, evidence)
    leaf_tops = functools.reduce(lambda below, above: above[below], parents)

    def around(share: float) -> np.ndarray:
        return share / x.shape[1] + (1 - share) * nearby

    def agreement(share: float) -> float:
        regions = np.concatenate([around(share) @ local, looks], axis=-1).swapaxes(0, 1)
        chosen = leaf_tops[np.argmax(regions @ lift @ codes.T, axis=-1)]
        scores = sum(table[top] for table, top in zip(votes, chosen, strict=True))
        return float(np.mean(np.argmax(scores, axis=1) == classes))

    if context is None:
        enough = agreement(1) - CONTEXT_COST
        context = next(share for share in CONTEXTS if agreement(share) >= enough)
    window = np.stack([around(context)] * num_classes + [own_cell] * APPEARANCE_WIDTH, axis=-1)
    all_votes = np.zeros((*votes.shape[:2], all_classes))
    all_votes[..., kept] = votes
    return Start(rms, projection, window, lift, codes, parents, all_votes)


def _frequent_classes(classes: np.ndarray, num_classes: int) -> np.ndarray:
    """The classes that the tree will learn. Warns if that cannot make a useful tree."""
    counts = np.bincount(classes, minlength=num_classes)
    kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_CLASSES])
    if counts.max() == len(classes):
        warnings.warn(
            "The teacher gives one class for every image, so the tree will too. Check that the "
            "images are in the range that it takes.",
            stacklevel=5,
        )
    if missed := len(classes) - counts[kept].sum():
        warnings.warn(
            f"A tree learns at most {MAX_CLASSES} classes, which leaves out the teacher's answer "
            f"to {missed / len(classes):.1%} of the images.",
            stacklevel=5,
        )
    return kept


def _unit(x: np.ndarray) -> np.ndarray:
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + epsilon.DIVISOR)


def _divide_grid(frequencies: np.ndarray, top: int, grid: int) -> np.ndarray:
    """(N, T): the top symbol of each token, in bands. Frequent classes get the smallest sets."""
    tokens = np.arange(grid**2)
    tops = np.empty((len(frequencies), grid**2), int)
    order = np.argsort(-frequencies, kind="stable")
    for k, symbols in zip(order, class_sets(len(order), top), strict=True):
        tops[k] = np.array(symbols)[tokens * len(symbols) // len(tokens)]
    return tops


def _windows(grid: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Two averages (T, cells²) for each token: over its own square, and over its neighbourhood."""
    gaps = (np.arange(grid)[:, None] + 0.5) / grid - (np.arange(cells) + 0.5) / cells
    overlap = np.maximum((1 / grid + 1 / cells) / 2 - abs(gaps), 0)
    own, near = (w / w.sum(1, keepdims=True) for w in (overlap, np.exp(-8 * gaps**2)))
    return np.kron(own, own), np.kron(near, near)


def _evidence(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Weights w (P, F, K) with meanₚ x[p] · w[p] ≈ targets, by ridge regression.

    The prior favours weights that are the same in every cell, which is exact after global average
    pooling. Leave-one-out error picks the ridge.
    """
    design = (x + 8 * x.mean(axis=1, keepdims=True)).reshape(len(x), -1).astype("float64")
    axes, strengths = _singular_vectors(design)
    along = axes.T @ targets

    def leave_one_out(ridge: float) -> float:
        kept = strengths / (strengths + ridge)
        residuals = targets - axes @ (kept[:, None] * along)
        return float(np.mean((residuals / (1 - axes**2 @ kept)[:, None]) ** 2))

    typical = strengths.mean() if len(strengths) else 0  # blank features have no axes
    ridge = min((typical + epsilon.DIVISOR) * np.logspace(-5, 1, 13), key=leave_one_out)
    weights = design.T @ (axes @ (along / (strengths + ridge)[:, None]))
    weights = weights.reshape(*x.shape[1:], -1)
    return x.shape[1] * (weights + 8 * weights.mean(axis=0))


def _singular_vectors(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Left singular vectors and squared singular values, from the smaller Gram matrix."""
    if design.shape[0] <= design.shape[1]:
        strengths, axes = np.linalg.eigh(design @ design.T)
    else:
        strengths, right = np.linalg.eigh(design.T @ design)
        axes = design @ right / np.sqrt(np.maximum(strengths, epsilon.DIVISOR))
    real = strengths > strengths[-1] * epsilon.DIVISOR
    return axes[:, real], strengths[real]


def _appearance(x: np.ndarray, thumbnails: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Weights (P, F, 12) that tell from a cell's features how its pixels differ from its class's.

    The differences are measured along their principal axes, which all cells share.
    """
    differences = thumbnails.copy()
    for k in np.unique(classes):
        differences[classes == k] -= thumbnails[classes == k].mean(axis=0)
    patches = to_numpy(crops(differences, math.isqrt(x.shape[1])))
    scores = patches @ principal_axes(patches, APPEARANCE_WIDTH)
    scores /= np.sqrt(scores.std(axis=(0, 1)) + epsilon.DIVISOR)  # Half whitened.
    count, _, channels = x.shape
    ridge = (0.01 * count + 0.1 * channels) * np.eye(min(count, channels), dtype="float32")
    weights = np.stack(
        [
            a.T @ np.linalg.solve(a @ a.T + ridge, b)
            if count < channels
            else np.linalg.solve(a.T @ a + ridge, a.T @ b)
            for a, b in zip(x.swapaxes(0, 1).copy(), scores.swapaxes(0, 1), strict=True)
        ]
    )
    length = np.sqrt(np.mean(np.sum(_by_cell(x, weights) ** 2, axis=-1)))
    return weights * APPEARANCE_LENGTH / (length + epsilon.DIVISOR)


def _by_cell(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(n, P, F), (P, F, K) -> (n, P, K)."""
    return (x.swapaxes(0, 1) @ weights).swapaxes(0, 1)


def _grow(
    points: np.ndarray,
    groups: np.ndarray,
    tops: np.ndarray,
    sizes: Sequence[int],
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Cluster tokens into leaves, and each level into the next, never across top symbols."""
    levels, parents = [], []
    for size in sizes[:-1]:
        masses = np.bincount(tops, minlength=sizes[-1])
        quotas = np.array([len(set(groups[tops == top])) for top in range(sizes[-1])])
        if quotas.sum() > size:  # Too few for one a group.
            quotas[:] = 1
        for _ in range(size - quotas.sum()):
            quotas[np.argmax(masses / quotas)] += 1
        owners = np.empty(len(points), int)
        centres, seeds = [], []
        for top, quota in enumerate(quotas):
            members = np.flatnonzero(tops == top)
            chosen = members[_stratified(groups[members], quota, rng)]
            chosen = chosen[np.argsort(groups[chosen], kind="stable")]
            found, nearest = _k_means(points[members], points[chosen])
            owners[members] = quotas[:top].sum() + nearest
            centres.append(found)
            seeds.append(chosen)
        points, groups = np.concatenate(centres), groups[np.concatenate(seeds)]
        tops = np.repeat(np.arange(sizes[-1]), quotas)
        levels.append(points)
        parents.append(owners)
    return levels[0], [*parents[1:], tops]


def _stratified(groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` indices: one from each group first, then in proportion to √(group size)."""
    turns = np.empty(len(groups))
    for group in np.unique(groups):
        size = np.sum(groups == group)
        turns[groups == group] = rng.permutation(size) / np.sqrt(size)
    return np.resize(np.argsort(turns, kind="stable"), count)


def _k_means(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's steps on the unit sphere. Returns the centres, and each point's nearest one."""
    for _ in range(10):
        members = np.eye(len(centres))[np.argmax(points @ centres.T, axis=1)]
        centres = _unit(members.T @ points + ~members.any(axis=0)[:, None] * centres)
    return centres, np.argmax(points @ centres.T, axis=1)
