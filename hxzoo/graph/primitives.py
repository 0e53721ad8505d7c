"""The few operations that every layer is lowered to. They compute nothing but shapes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, cast, get_args

import numpy as np
from keras import ops

from hxzoo.arguments import one_of
from hxzoo.backend.hooks import to_numpy
from hxzoo.ops.linear import Window
from hxzoo.typing import Shape, Tensor

Function = Literal[
    "power", "step", "cap", "sigmoid", "hard_sigmoid", "normal_cdf", "tanh", "elu", "softmax"
]

Numbers: TypeAlias = float | Tensor | Callable[[], Tensor]
"""A number, array, tensor or variable, or a function that returns one when it is needed."""


class Constant:
    """Numbers that are read only by those who need them: the check of linearity does not."""

    def __init__(self, source: Numbers) -> None:
        self.source = source

    @functools.cached_property
    def array(self) -> np.ndarray:
        values = self.source() if callable(self.source) else self.source
        if not isinstance(values, np.ndarray | float | int):
            values = ops.convert_to_tensor(values)
        return to_numpy(values).astype("float32")


class Value:
    """A symbolic tensor (batch, ..., channels). Its methods and operators are the primitives.

    `+`, `-`, `*` and `maximum` take another value of the same rank, or `Numbers`, and
    broadcast. `@` multiplies the last two axes of two values.

    Attributes:
        kind: the primitive that made it, from `inputs` and `settings`.
        varies: whether it depends on the model's input other than through `hold`.
        linear: whether it is M · x of those inputs x that vary, for an M that explanations hold.
            None where only running the model can tell.
        layer: the layer or op whose rule made it.
        shape: its shape, with None for the batch.
    """

    __array_ufunc__ = None  # `array * value` comes to `__rmul__`

    def __init__(
        self,
        kind: str,
        inputs: Sequence[Any],
        shape: Shape,
        linear: bool | None = True,
        **settings: Any,
    ) -> None:
        self.kind, self.inputs, self.shape = kind, tuple(inputs), tuple(shape)
        self.linear, self.settings = linear, settings
        self.sources: list[Value] = [x for x in inputs if isinstance(x, Value)]
        self.varies: bool = kind == "input" or (kind != "hold" and any(map(_varies, inputs)))
        self.layer: Any = None

    def conv(self, kernel: Numbers, window: Window | None = None, filters: int = 0) -> "Value":
        """Slide a kernel (*window, channels / groups, filters). Without a window it is dense.

        Pass `filters` if the kernel is given as a function.
        """
        window, filters = window or Window(), filters or cast(Tensor, kernel).shape[-1]
        if not window.size and len(self.shape) == 4:
            window = Window((1, 1), (1, 1), (1, 1))
        grid = window.output_shape(self.shape[1:-1]) if window.size else self.shape[1:-1]
        return Value("conv", [self, Constant(kernel)], (None, *grid, filters), window=window)

    def pool(self, window: Window, mode: Literal["mean", "max"] = "mean") -> "Value":
        """The mean or the maximum, by `mode`, of each `window`. Padding does not count."""
        shape = (None, *window.output_shape(self.shape[1:-1]), self.shape[-1])
        return Value("pool", [self], shape, window=window, mode=mode)

    def mean(self, *axes: int) -> "Value":
        """The mean over `axes`, which are kept with size 1."""
        axes = tuple(sorted(axis % len(self.shape) for axis in axes))
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        return Value("mean", [self], shape, axes=axes)

    def apply(self, function: Function, p: float = 0) -> "Value":
        """f(x), which is not linear unless it is held.

        Args:
            function: "sigmoid", "hard_sigmoid", "normal_cdf", "tanh", "softmax" over the last
                axis, or one of the four that take `p`.
            p: "power" is |x|^p, "step" is 1 above zero and p below, "cap" is clip(x, 0, p) / x,
                and "elu" has alpha p.

        Raises:
            ValueError: on any other name.
        """
        one_of("function", function, get_args(Function))
        return Value("apply", [self], self.shape, False, function=function, p=float(p))

    def gate(self, function: Function, p: float = 0, held: bool = True) -> "Value":
        """x · f(x), such as a ReLU or a GELU. If f(x) is `held`, that is dynamic linear.

        Args:
            function, p: f, as in `apply`.
        """
        return Value("gate", [self], self.shape, held, **self.apply(function, p).settings)

    def hold(self) -> "Value":
        """The same numbers, which explanations take for constants: the layer's `mode.held`."""
        return Value("hold", [self], self.shape)

    def offset(self, constant: Numbers) -> "Value":
        """Add a constant that explanations report as their `bias`."""
        return Value("add", [self, Constant(constant)], self.shape)

    def pad(self, *margins: Sequence[int]) -> "Value":
        """Add `margins` of zeros (before, after) to the axes after the batch's. Negatives crop."""
        pads = [*map(tuple, margins), *[(0, 0)] * (len(self.shape) - len(margins) - 1)]
        sizes = [size + sum(pair) for size, pair in zip(self.shape[1:], pads, strict=True)]
        return Value("pad", [self], (None, *sizes), pads=[(0, 0), *pads])

    def reshape(self, *shape: int) -> "Value":
        """Give each example this shape, in which one size may be -1."""
        rest = math.prod(self.shape[1:]) // abs(math.prod(shape))
        return Value("reshape", [self], (None, *(rest if n == -1 else n for n in shape)))

    def transpose(self, *order: int) -> "Value":
        """Put the axes after the batch's, which count from 1, in this `order`."""
        return Value(
            "transpose", [self], (None, *(self.shape[a] for a in order)), order=(0, *order)
        )

    def concat(self, *others: "Value", axis: int = -1) -> "Value":
        """This and the `others`, joined along an axis."""
        parts, axis, shape = [self, *others], axis % len(self.shape), list(self.shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return Value("concat", parts, tuple(shape), all(map(_varies, parts)), axis=axis)

    def maximum(self, other: "Value | Numbers") -> "Value":
        """The larger of this and `other`. This one wins a tie."""
        return self._binary("maximum", other, self.varies and _varies(other))

    def __add__(self, other: "Value | Numbers") -> "Value":
        return self._binary("add", other, self.varies and _varies(other))

    def __mul__(self, other: "Value | Numbers") -> "Value":
        return self._binary("multiply", other, not (self.varies and _varies(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Value":
        return self * -1

    def __sub__(self, other: "Value | Numbers") -> "Value":
        return self + (-other if isinstance(other, Value) else lambda: -Constant(other).array)

    def __rsub__(self, other: "Value | Numbers") -> "Value":
        return -self + other

    def __matmul__(self, other: "Value") -> "Value":
        shape = (*self.shape[:-1], other.shape[-1])
        return Value("matmul", [self, other], shape, not (self.varies and other.varies))

    def _binary(self, kind: str, other: "Value | Numbers", linear: bool) -> "Value":
        if not isinstance(other, Value):
            return Value(kind, [self, Constant(other)], self.shape, linear)
        sizes = zip(self.shape[1:], other.shape[1:], strict=True)
        return Value(kind, [self, other], (None, *map(max, sizes)), linear)

    @property
    def kernel(self) -> np.ndarray:
        """That of a "conv", with an axis for each of its window's."""
        kernel = self.inputs[1].array
        return kernel.reshape(*self.settings["window"].size, *kernel.shape[-2:])

    @property
    def margins(self) -> tuple[list[tuple[int, int]], list[int]]:
        """For a window: the zeros (before, after) on each axis, and what its strides leave over."""
        window, sizes = self.settings["window"], np.array(self.inputs[0].shape[1:-1])
        spanned = (np.array(self.shape[1:-1]) - 1) * window.strides + window.reach + 1
        margins = window.margins
        if window.padding == "same":
            margins = [(n // 2, n - n // 2) for n in np.maximum(spanned - sizes, 0).tolist()]
        return margins, (sizes + np.sum(margins, axis=1) - spanned).tolist()


def _varies(operand: Any) -> bool:
    return isinstance(operand, Value) and operand.varies
