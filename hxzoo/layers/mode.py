"""What the pass under way asks of our layers. In a direct call, the default holds."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import keras

from hxzoo.ops.bcos import Gradient
from hxzoo.typing import Tensor


@dataclass(frozen=True)
class Mode:
    gradient: Gradient = "true"
    prepared: Mapping[int, Tensor] = field(default_factory=dict)
    """What `prepare` returned earlier, by the layer's `id`."""
    kernels: dict[int, Tensor] | None = None
    """Where the passes of one training step share their prepared kernels."""
    encoded: Tensor = None
    """A stand-in for the output of `PixelEncoding`, for a derivative with respect to it."""
    offsets: Tensor = None
    """(B,) ones that multiply each constant which a layer adds, for a derivative by them."""
    hold: Callable[[Tensor], Tensor] = keras.ops.stop_gradient
    """What makes a factor a constant of the linear map."""
    blank: bool = False
    """Weights are about to be loaded, so draw none: JAX would compile a program for each shape."""


_DEFAULT = Mode()
_MODE: ContextVar[Mode] = ContextVar("hxzoo_mode")


def current() -> Mode:
    return _MODE.get(_DEFAULT)


@contextlib.contextmanager
def using(**changes: Any) -> Iterator[None]:
    token = _MODE.set(replace(current(), **changes))
    try:
        yield
    finally:
        _MODE.reset(token)


def held(factor: Tensor) -> Tensor:
    """Mark a factor that depends on the input: explanations treat it as a constant."""
    now = current()
    return now.hold(factor) if now.gradient in ("linear", "nested") else factor


class Preparable(keras.layers.Layer):
    """A layer with work that depends on its weights alone, which inference does only once."""

    def prepare(self) -> Tensor:
        raise NotImplementedError

    def prepared(self) -> Tensor:
        ready = current().prepared.get(id(self))
        return self.prepare() if ready is None else ready
