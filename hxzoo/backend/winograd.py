"""3×3 convolution on torch's CPU with a quarter of the products: Winograd's F(4×4, 3×3).

Each 6×6 tile of the input and each kernel are read as polynomials, and multiplied at 36 points,
which makes 36 matrix products (Lavin and Gray, 2016). oneDNN has no such kernel for CPUs. In
float32 its rounding error is about twice a direct convolution's.
"""

import functools
from typing import Any

import numpy as np
import torch

_POINTS = (0, 1, -1, 0.5, -2)  # and infinity; these round least (Barabasz et al., 2020)
_LEAST_CHANNELS, _LEAST_TILES = 48, 48  # with fewer, the transforms cost more than is saved
_TILES_A_PASS = 256


def constant(kernel: torch.Tensor) -> torch.Tensor:
    """Let a kernel that will never change keep its transforms."""
    kernel.winograd_transforms = {}
    return kernel


def pays(x: torch.Tensor, kernel: torch.Tensor) -> bool:
    """Whether `convolve` suits these, and is quicker. It has no gradient for the kernel."""
    return (
        x.is_cpu
        and x.dtype == kernel.dtype == torch.float32
        and not (kernel.requires_grad or torch.compiler.is_compiling() or torch.jit.is_tracing())
        and min(kernel.shape[2:]) >= _LEAST_CHANNELS
        and x.shape[0] * (x.shape[1] // 4) * (x.shape[2] // 4) >= _LEAST_TILES
    )


def convolve(x: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
    """Slide `kernel` (3, 3, C, F) over `x` (B, H, W, C), with a margin of one zero."""
    return _Convolution.apply(x, kernel, False)


class _Convolution(torch.autograd.Function):
    """The convolution, or its adjoint: that with the kernel turned around."""

    @staticmethod
    def forward(x: torch.Tensor, kernel: torch.Tensor, adjoint: bool) -> torch.Tensor:
        return _by_tiles(x, _transformed(kernel, adjoint))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        _, ctx.kernel, ctx.adjoint = inputs

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        return _Convolution.apply(upstream, ctx.kernel, not ctx.adjoint), None, None

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], x: torch.Tensor, *rest: Any) -> tuple[Any, int]:
        y = _Convolution.apply(x.movedim(axes[0], 0).flatten(0, 1), *rest)
        return y.unflatten(0, (info.batch_size, -1)), 0


@functools.cache
def _matrices() -> list[torch.Tensor]:
    """The transforms, along one axis, of inputs (6, 6), kernels (6, 3) and products (4, 6)."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(values(6)).T, values(3), values(4).T
    return [torch.tensor(m.tolist(), dtype=torch.float32, device="cpu") for m in matrices]


def _on_both_axes(matrix: torch.Tensor, tiles: torch.Tensor) -> torch.Tensor:
    """Transform the first two axes of `tiles`, and flatten the rest."""
    rows, side = matrix.shape
    return matrix @ (matrix @ tiles.reshape(side, -1)).view(rows, side, -1)


def _transformed(kernel: torch.Tensor, adjoint: bool) -> torch.Tensor:
    """The kernel's (36, C, F) values."""
    known = getattr(kernel, "winograd_transforms", {})
    if adjoint not in known:
        turned = kernel.flip(0, 1).mT if adjoint else kernel
        known[adjoint] = _on_both_axes(_matrices()[1], turned).view(36, *turned.shape[2:])
    return known[adjoint]


def _by_tiles(x: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
    count, height, width, channels = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    margins = (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height)
    inward, _, outward = _matrices()
    y = x.new_empty(count, rows, 4, columns, 4, kernel.shape[-1])
    band = max(_TILES_A_PASS // columns, 1)
    group = max(band // rows, 1)
    for images, results in zip(x.split(group), y.split(group), strict=True):
        tiles = torch.nn.functional.pad(images, margins).unfold(1, 6, 4).unfold(2, 6, 4)
        for part, result in zip(tiles.split(band, 1), results.split(band, 1), strict=True):
            values = _on_both_axes(inward, part.permute(4, 5, 0, 1, 2, 3))
            products = _on_both_axes(outward, values.view(36, -1, channels) @ kernel)
            result.copy_(products.view(4, 4, *part.shape[:3], -1).permute(2, 3, 0, 4, 1, 5))
    return y.view(count, 4 * rows, 4 * columns, -1)[:, :height, :width].contiguous()
