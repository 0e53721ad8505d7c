"""The arithmetic that carries a trained kernel over."""

import numpy as np

from hxzoo.ops import epsilon


def fold_colours(kernel: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Make a first kernel (h, w, C, F) read [r, g, b, 1 − r, 1 − g, 1 − b]: (h, w, 6, F).

    The offset of `colours` (4, C) becomes linear too, since r + (1 − r) = 1. So zero padding means
    what it meant to the original, at the borders as well.
    """
    slopes, offset = colours[:3], colours[3]
    shares = np.abs(slopes) + epsilon.DIVISOR
    constant = offset * shares / shares.sum(axis=0)
    return np.einsum("ec,hwcf->hwef", np.concatenate([slopes + constant, constant]), kernel)


def column_norms(kernel: np.ndarray) -> np.ndarray:
    """What a B-cos layer divides each unit's weights by."""
    return np.sqrt(np.square(kernel).reshape(-1, kernel.shape[-1]).sum(axis=0) + epsilon.KERNEL)


def nearest_kronecker_sum(
    kernel: np.ndarray, n: int, algebra: np.ndarray | None = None, groups: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The Aᵢ and Fᵢ, as `kronecker_sum` takes them, whose sum is nearest to `kernel`.

    With the kernel's n² blocks as the rows of a matrix, that is its rank-n SVD (Van Loan and
    Pitsianis, 1993). Where `algebra` fixes the Aᵢ, it is a least-squares fit. A width that n does
    not divide is first padded with zeros.
    """
    *window, rows, columns = kernel.shape
    grouped = kernel.reshape(-1, rows, groups, columns // groups)
    padded = np.pad(grouped, [(0, 0), (0, -rows % n), (0, 0), (0, -grouped.shape[-1] % n)])
    inputs, outputs = padded.shape[1] // n, padded.shape[3] // n
    blocks = padded.reshape(-1, n, inputs, groups, n, outputs).transpose(4, 1, 0, 2, 3, 5)
    blocks = blocks.reshape(n * n, -1)
    if algebra is None:
        _, vectors = np.linalg.eigh(blocks @ blocks.T)
        algebra = (vectors.T[::-1][:n] * np.sqrt(n)).reshape(n, n, n)  # as large as orthogonal ones
    filters = np.linalg.pinv(algebra.reshape(n, -1).T) @ blocks
    filters = np.moveaxis(filters.reshape(n, -1, outputs), 0, 1)
    return algebra, filters.reshape(*window, inputs, groups * n * outputs)
