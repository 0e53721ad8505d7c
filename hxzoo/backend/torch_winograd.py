"""`winograd.convolve` for torch, which has to be told of the cache and of the derivatives."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from hxzoo.backend import torch_products, winograd

_TILES_A_PASS = 256
_BY_KERNELS: ContextVar[bool] = ContextVar("hxzoo_by_kernels", default=True)


def constant(kernel: torch.Tensor) -> torch.Tensor:
    """A kernel that will never change, in the layout of torch's own, and keeping its transforms."""
    if kernel.ndim > 2 and kernel.shape[:-2].numel() > 1:
        kernel = kernel.movedim(-1, 0).contiguous().movedim(0, -1)
    kernel.winograd_transforms = {}
    return kernel


@contextlib.contextmanager
def by_inputs_only() -> Iterator[None]:
    """The scope of a backward pass that wants no kernel's gradient. Torch does not tell us."""
    token = _BY_KERNELS.set(False)
    try:
        yield
    finally:
        _BY_KERNELS.reset(token)


def pays(x: torch.Tensor, kernel: torch.Tensor) -> bool:
    """Whether `convolve` suits these, and is quicker. With AVX-512 a direct convolution is."""
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    narrow = x.is_cpu and not torch_products.has_wide_vectors()
    return narrow and not traced and winograd.pays(x, kernel)


def convolve(x: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
    """Slide `kernel` (3, 3, C, F) over `x` (B, H, W, C), with a margin of one zero."""
    return _Convolution.apply(x, kernel, False)


class _Convolution(torch.autograd.Function):
    """The convolution, or its adjoint: that with the kernel turned around."""

    @staticmethod
    def forward(x: torch.Tensor, kernel: torch.Tensor, adjoint: bool) -> torch.Tensor:
        return _by_tiles(x, kernel, adjoint)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        x, ctx.kernel, ctx.adjoint = inputs
        ctx.save_for_backward(x if ctx.kernel.requires_grad else None)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        kernel, back = ctx.kernel, not ctx.adjoint
        if not (ctx.needs_input_grad[1] and _BY_KERNELS.get()):
            return _Convolution.apply(upstream, kernel, back), None, None
        [x] = ctx.saved_tensors
        if torch.is_grad_enabled():  # these gradients will be differentiated in turn
            to_x = _Convolution.apply(upstream, kernel, back)
            first, second = (t.permute(0, 3, 1, 2) for t in (upstream, x))
            shape = (x.shape[-1], upstream.shape[-1], 3, 3)
            to_kernel = torch.nn.grad.conv2d_weight(first, shape, second, padding=1)
            return to_x, _turned(to_kernel.permute(2, 3, 1, 0), back), None
        to_x, products = _by_tiles(upstream, kernel, back, x)
        to_kernel = _on_both_axes(_matrices()[1].T, products).view(3, 3, *products.shape[1:])
        return to_x, _turned(to_kernel, back), None

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], x: torch.Tensor, *rest: Any) -> tuple[Any, int]:
        y = _Convolution.apply(x.movedim(axes[0], 0).flatten(0, 1), *rest)
        return y.unflatten(0, (info.batch_size, -1)), 0


@functools.cache
def _matrices() -> list[torch.Tensor]:
    options: dict[str, Any] = {"dtype": torch.float32, "device": "cpu"}
    return [torch.tensor(matrix.tolist(), **options) for matrix in winograd.MATRICES]


def _on_both_axes(matrix: torch.Tensor, tiles: torch.Tensor) -> torch.Tensor:
    """Transform the first two axes of `tiles`, and flatten the rest."""
    rows, side = matrix.shape
    return matrix @ (matrix @ tiles.reshape(side, -1)).view(rows, side, -1)


def _turned(kernel: torch.Tensor, adjoint: bool) -> torch.Tensor:
    return kernel.flip(0, 1).mT if adjoint else kernel


def _transformed(kernel: torch.Tensor, adjoint: bool) -> torch.Tensor:
    """The kernel's (36, C, F) values."""
    known = getattr(kernel, "winograd_transforms", {})
    if adjoint not in known:
        turned = _turned(kernel, adjoint)
        known[adjoint] = _on_both_axes(_matrices()[1], turned).view(36, *turned.shape[2:])
    return known[adjoint]


@torch.library.custom_op("hxzoo::winograd", mutates_args=())  # which a compiler leaves whole
def _by_tiles(
    x: torch.Tensor, kernel: torch.Tensor, adjoint: bool, dual: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The convolution y, and the gradient of ⟨y, `dual`⟩ by the transformed `kernel`."""
    kernel = _transformed(kernel, adjoint)
    count, height, width, channels = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    below, right = 4 * rows - height, 4 * columns - width
    inward, _, outward = _matrices()
    y = x.new_empty(count, rows, 4, columns, 4, kernel.shape[-1])
    gradient = x.new_empty(0)
    if dual is not None:
        dual = pad(dual, (0, 0, 0, right, 0, below)) if below or right else dual
        dual, gradient = dual.reshape(y.shape), torch.zeros_like(kernel)
    band = max(_TILES_A_PASS // columns, 1)
    group = max(band // rows, 1)
    for first in range(0, count, group):
        images = pad(x[first : first + group], (0, 0, 1, right + 1, 1, below + 1))
        tiles = images.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        for top in range(0, rows, band):
            part = tiles[:, :, :, top : top + band]
            place = np.s_[first : first + group, top : top + band]
            values = _on_both_axes(inward, part).view(36, -1, channels)
            products = _on_both_axes(outward, values @ kernel)
            y[place] = products.view(4, 4, *part.shape[2:5], -1).permute(2, 3, 0, 4, 1, 5)
            if dual is not None:
                duals = _on_both_axes(outward.T, dual[place].permute(2, 4, 0, 1, 3, 5))
                gradient.baddbmm_(values.mT, duals.view(36, -1, kernel.shape[-1]))
    return y.view(count, 4 * rows, 4 * columns, -1)[:, :height, :width].contiguous(), gradient


@_by_tiles.register_fake
def _shapes(x: Any, kernel: Any, adjoint: bool, dual: Any = None) -> tuple[Any, Any]:
    sizes = _turned(kernel, adjoint).shape[2:]
    return x.new_empty(*x.shape[:3], sizes[1]), x.new_empty(0 if dual is None else (36, *sizes))
