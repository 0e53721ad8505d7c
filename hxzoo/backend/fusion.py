"""Functions with their own derivatives on torch, as single kernels where that pays.

On a CPU each bfloat16 operation widens its inputs and rounds its result, so that chains of them
cost a third of a network's time. Given a C++ compiler, `torch.compile` fuses such a chain. It
compiles only these few small functions, for any shape, and keeps them on the disk.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from hxzoo.backend import private

_WORTH_IT = 2**16  # elements


def apply(step: tuple[Any, ...], *inputs: torch.Tensor) -> torch.Tensor:
    """Run a step: (function, derivative, constants, fuse), as `hooks.with_derivative` has them."""
    return _WithDerivative.apply(step, *inputs) if step[1] else _call(step[0], step, *inputs)


class _WithDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: tuple[Any, ...], *inputs: torch.Tensor) -> torch.Tensor:
        ctx.step = step
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        return _call(step[0], step, *inputs)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor | None) -> tuple[Any, ...]:
        if upstream is None:
            return (None,) * len(ctx.needs_input_grad)
        gradients = _call(ctx.step[1], ctx.step, upstream, *ctx.saved_tensors)
        return None, *(gradients if isinstance(gradients, tuple) else [gradients])


def _call(function: Callable[..., Any], step: tuple[Any, ...], *inputs: torch.Tensor) -> Any:
    *_, constants, fuse = step
    x = inputs[0]
    slow = fuse and x.dtype == torch.bfloat16 and x.is_cpu and not torch.compiler.is_compiling()
    traced = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    wrapped = slow and (private.is_vmapped(x) or get_proxy_mode() is not None)
    if slow and max(tensor.numel() for tensor in inputs) >= _WORTH_IT and not (traced or wrapped):
        function, inputs = _kernel(function), tuple(t.detach().contiguous() for t in inputs)
    return function(*inputs, *constants)


@functools.cache
def _announce() -> None:
    print("hxzoo: compiling the bfloat16 kernels, which stay on the disk.", file=sys.stderr)


@functools.cache
def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    _announce()
    return compiled(function, dynamic=True)


def compiled(function: Callable[..., Any], dynamic: bool) -> Callable[..., Any]:
    """`torch.compile`, or without a compiler the function itself."""
    # These functions are pure. Checking Keras's globals at each call would cost more than they do.
    options = {"guard_filter_fn": torch.compiler.skip_guard_on_globals_unsafe}
    best = torch.compile(function, dynamic=dynamic, options=options)

    def run(*args: Any) -> Any:
        nonlocal best
        try:
            return best(*args)
        except private.compiler_error() as error:
            warnings.warn(f"hxzoo runs unfused, as torch cannot compile: {error}", stacklevel=2)
            best = function
            return function(*args)

    return run
