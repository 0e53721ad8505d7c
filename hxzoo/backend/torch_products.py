"""The quickest of torch's own kernels for a product on a CPU.

Its float32 matrix products come from MKL, which leaves AVX-512 unused on AMD's processors. Its
convolutions come from oneDNN, which uses it, and is then twice as fast.
"""

import functools
import math
from typing import Any

import torch

_LEAST_PRODUCTS, _LEAST_ROWS = 2**26, 512  # for which a convolution repays its change of layout
_BATCH = 16  # on one thread, torch gives smaller batches back to MKL


@functools.cache
def has_wide_vectors() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def matmul(x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """(..., C) @ (C, F)."""
    if not (x.dtype == torch.float32 and x.is_cpu and has_wide_vectors()):
        return x @ matrix
    rows = math.prod(x.shape[:-1])
    if rows < _LEAST_ROWS or rows * matrix.numel() < _LEAST_PRODUCTS:
        return x @ matrix
    images = x.reshape(1 if rows % _BATCH else _BATCH, -1, 1, len(matrix))
    return convolve(images, matrix[None, None]).reshape(*x.shape[:-1], -1)


def convolve(x: torch.Tensor, kernel: torch.Tensor, *window: Any) -> torch.Tensor:
    """`torch.conv2d` in Keras's layouts. Unlike Keras's, it copies no input to pad it."""
    x, kernel = (t.contiguous().permute(0, 3, 1, 2) for t in (x, kernel.movedim(-1, 0)))
    return torch.conv2d(x, kernel, None, *window).permute(0, 2, 3, 1)


def box_blur(inputs: torch.Tensor, same: bool) -> torch.Tensor:
    """The mean of each 2×2 window. Torch's pooling takes several times as long."""
    x = inputs
    if same:
        x = torch.cat([x, x[:, -1:]], 1)
        x = torch.cat([x, x[:, :, -1:]], 2)
    return _Box.apply(x, 0)


class _Box(torch.autograd.Function):
    """With a margin of one zero it is its own adjoint, which is quicker than torch's derivative."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: torch.Tensor, margin: int) -> torch.Tensor:
        return convolve(x, x.new_full((2, 2, 1, x.shape[-1]), 0.25), 1, margin, 1, x.shape[-1])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.margin = inputs[1]

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[Any, None]:
        return _Box.apply(upstream, 1 - ctx.margin), None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, _: None) -> torch.Tensor:
        return _Box.apply(tangent, ctx.margin)
