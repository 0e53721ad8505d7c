"""3×3 convolution with a quarter of the products: Winograd's F(4×4, 3×3).

Each 6×6 tile of the input and each kernel are read as polynomials, and multiplied at 36 points,
which makes 36 matrix products (Lavin and Gray, 2016). Neither oneDNN nor XLA has such a kernel for
CPUs. In float32 its rounding error is about twice a direct convolution's.
"""

import numpy as np
from keras import ops

from hxzoo.typing import Tensor

_POINTS = (0, 1, -1, 0.5, -2)  # and infinity; these round least (Barabasz et al., 2020)
_LEAST_CHANNELS, _LEAST_TILES = 48, 24  # with fewer, the transforms cost more than is saved


def _values(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


MATRICES = np.linalg.inv(_values(6)).T, _values(3), _values(4).T
"""The transforms, along one axis, of inputs (6, 6), kernels (6, 3) and products (4, 6)."""


def pays(x: Tensor, kernel: Tensor) -> bool:
    """Whether these are large enough, and precise enough."""
    count, height, width, _ = x.shape
    return (
        all(str(tensor.dtype).endswith("float32") for tensor in (x, kernel))
        and all(isinstance(size, int) for size in x.shape)
        and min(kernel.shape[2:]) >= _LEAST_CHANNELS
        and count * (height // 4) * (width // 4) >= _LEAST_TILES
    )


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """Slide `kernel` (3, 3, C, F) over `x` (B, H, W, C), with a margin of one zero.

    This form leaves the derivatives and the use of the cache to a compiler.
    """
    count, height, width, channels = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    x = ops.pad(x, [(0, 0), (1, 4 * rows - height + 3), (1, 4 * columns - width + 3), (0, 0)])
    x = ops.transpose(ops.reshape(x, (count, rows + 1, 4, columns + 1, 4, -1)), (2, 4, 0, 1, 3, 5))
    x = ops.concatenate([x[:, :, :, :-1], x[:2, :, :, 1:]], 0)  # a tile overlaps the next two rows
    x = ops.concatenate([x[:, :, :, :, :-1], x[:, :2, :, :, 1:]], 1)
    inward, spread, outward = (ops.array(np.kron(m, m), "float32") for m in MATRICES)
    values = ops.reshape(inward @ ops.reshape(x, (36, -1)), (36, -1, channels))
    products = values @ ops.reshape(spread @ ops.reshape(kernel, (9, -1)), (36, channels, -1))
    y = ops.reshape(outward @ ops.reshape(products, (36, -1)), (4, 4, count, rows, columns, -1))
    y = ops.reshape(ops.transpose(y, (2, 3, 0, 4, 1, 5)), (count, 4 * rows, 4 * columns, -1))
    return y[:, :height, :width]
