"""What all PH and PHB-cos layers share: a kernel W = Σᵢ Aᵢ ⊗ Fᵢ, and the way it slides."""

import math
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from hxzoo.arguments import one_of, per_axis, whole
from hxzoo.backend import hooks
from hxzoo.layers import mode
from hxzoo.ops.algebra import ALGEBRAS, kronecker_sum
from hxzoo.ops.linear import Window
from hxzoo.typing import Ints, Shape, Tensor


def resolve_algebra(n: int, algebra: str | Tensor) -> tuple[int, np.ndarray | None]:
    """Return n, and the fixed matrices Aᵢ (n, n, n), or None where they are learned."""
    n = whole("n", n)
    if isinstance(algebra, str):
        if one_of("algebra", algebra, ["learned", *ALGEBRAS]) == "learned":
            return n, None
        algebra = ALGEBRAS[algebra]
    fixed = np.asarray(algebra, "float64")
    if fixed.ndim != 3 or len(set(fixed.shape)) != 1 or not np.isfinite(fixed).all():
        raise ValueError(
            f"`algebra` must be a finite (n, n, n) array. Received shape {fixed.shape}"
        )
    if n not in (1, len(fixed)):
        raise ValueError(f"This algebra has n={len(fixed)}, so leave `n` out. Received: n={n}")
    return len(fixed), fixed


class Hypercomplex(mode.Preparable):
    """A layer that applies a hypercomplex kernel. Subclasses say how, in `transform`.

    Attributes:
        components: the weight that holds the filters Fᵢ, laid out as `kronecker_sum` takes it.
        matrices: the weight that holds a learned algebra's Aᵢ, or None.
    """

    max_out = 1

    def __init__(
        self,
        width: int,
        window: Window,
        *,
        n: int = 1,
        algebra: str | Tensor = "learned",
        kernel_initializer: str | keras.Initializer = "glorot_uniform",
        kernel_regularizer: str | keras.Regularizer | None = None,
        kernel_constraint: str | keras.constraints.Constraint | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.window = width, window
        self.n, self._fixed = resolve_algebra(n, algebra)
        self.algebra: Any = algebra if isinstance(algebra, str) else self._fixed
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)

    def build(self, input_shape: Shape) -> None:
        channels, groups, n = input_shape[-1], self.window.groups, self.n
        if not channels or channels % groups:
            raise ValueError(
                f"{self.name} needs a known number of input channels that groups={groups} divides. "
                f"Received shape {input_shape}"
            )
        self.fan_in = channels // groups
        rows = math.ceil(self.fan_in / n)
        columns = groups * n * math.ceil(self.width * self.max_out / (groups * n))

        def initializer(shape: Shape, dtype: str) -> Tensor:
            if mode.current().blank:
                return np.zeros(shape, dtype)
            # Rows of a whole kernel have that kernel's variance, which orthogonal Aᵢ keep.
            return self.kernel_initializer((*shape[:-2], n * rows, columns), dtype)[..., :rows, :]

        self.components = self.add_weight(
            name="components",
            shape=(*self.window.size, rows, columns),
            initializer=initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )
        self.matrices = None
        if n > 1 and self._fixed is None:
            self.matrices = self.add_weight(
                name="algebra", shape=(n, n, n), initializer=_orthogonal_stack, autocast=False
            )

    @property
    def kernel(self) -> Tensor:
        """The assembled kernel, (*window, inputs / groups, outputs · max_out), unnormalised.

        Where n does not divide a width, the next larger kernel is cut down to it.
        """
        kernel = ops.convert_to_tensor(self.components)
        algebra = self._fixed if self.matrices is None else self.matrices
        if algebra is None:
            return kernel
        groups, columns = self.window.groups, self.width * self.max_out
        kernel = kronecker_sum(ops.convert_to_tensor(algebra, self.variable_dtype), kernel, groups)
        shape = (*self.window.size, self.fan_in, columns)
        if tuple(kernel.shape) == shape:
            return kernel
        kernel = ops.reshape(kernel, (-1, kernel.shape[-2], groups, kernel.shape[-1] // groups))
        return ops.reshape(kernel[:, : self.fan_in, :, : columns // groups], shape)

    def prepared(self) -> Tensor:
        return hooks.until_backward(mode.current().kernels, id(self), super().prepared)

    def transform(self, x: Tensor) -> Tensor:
        """Apply the layer to channels-last inputs."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "n": self.n,
            "algebra": self.algebra if isinstance(self.algebra, str) else self.algebra.tolist(),
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
        }


def _orthogonal_stack(shape: Shape, dtype: str) -> np.ndarray:
    seed = keras.initializers.Orthogonal().seed  # follows keras.utils.set_random_seed
    q, r = np.linalg.qr(np.random.default_rng(seed).normal(size=shape))
    return (q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]).astype(dtype)


class Dense(Hypercomplex):
    """The geometry of `keras.layers.Dense`."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        self.units = whole("units", units)
        super().__init__(self.units, Window(), **kwargs)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Tensor) -> Tensor:
        return self.transform(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}


class Conv(Hypercomplex):
    """The geometry of Keras's convolutions. `padding` may also be a number of zeros a side."""

    rank: ClassVar[int]

    def __init__(
        self,
        filters: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str | Ints = "valid",
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        groups: int = 1,
        *,
        n: int = 1,
        algebra: str | Tensor = "learned",
        **kwargs: Any,
    ) -> None:
        rank = self.rank
        self.filters, self.groups = whole("filters", filters), whole("groups", groups)
        self.kernel_size = per_axis("kernel_size", kernel_size, rank)
        self.strides = per_axis("strides", strides, rank)
        self.dilation_rate = per_axis("dilation_rate", dilation_rate, rank)
        if isinstance(padding, str):
            names = ["valid", "same"] + ["causal"] * (rank == 1)
            self.padding = one_of("padding", padding.lower(), names)
        else:
            self.padding = per_axis("padding", padding, rank, least=0)
        self.data_format = one_of(
            "data_format",
            data_format or keras.config.image_data_format(),
            ["channels_last", "channels_first"],
        )
        if filters % groups:
            raise ValueError(f"`groups` must divide `filters`. Received: {groups=}, {filters=}")
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                f"`strides` or `dilation_rate` must be 1. Received: {strides=}, {dilation_rate=}"
            )
        window = Window(self.kernel_size, self.strides, self.dilation_rate, self.padding, groups)
        super().__init__(self.filters, window, n=n, algebra=algebra, **kwargs)
        self._axis = -1 if self.data_format == "channels_last" else 1
        self.input_spec = keras.InputSpec(ndim=rank + 2)

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)
        super().build((*input_shape[:-1], input_shape[self._axis]))
        self.input_spec = keras.InputSpec(
            ndim=self.rank + 2, axes={self._axis: input_shape[self._axis]}
        )

    def call(self, inputs: Tensor) -> Tensor:
        if self._axis == -1:
            return self.transform(inputs)
        return ops.moveaxis(self.transform(ops.moveaxis(inputs, 1, -1)), -1, 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        last = self._axis == -1
        spatial = self.window.output_shape(input_shape[1:-1] if last else input_shape[2:])
        if any(size is not None and size < 1 for size in spatial):
            raise ValueError(
                f"The input of {self.name} is smaller than its window {self.kernel_size}. "
                f"Received shape {input_shape}"
            )
        return (input_shape[0], *((*spatial, self.filters) if last else (self.filters, *spatial)))

    def get_config(self) -> dict[str, Any]:
        names = "filters kernel_size strides padding data_format dilation_rate groups"
        return super().get_config() | {name: getattr(self, name) for name in names.split()}
