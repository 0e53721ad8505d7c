"""PHB-cos layers: each is a linear map of its input, whose rows grow as they align with it."""

from typing import Any

from hxzoo.arguments import positive, real, whole
from hxzoo.backend.hooks import register
from hxzoo.layers import mode
from hxzoo.layers.hypercomplex import Conv, Dense, Hypercomplex
from hxzoo.ops.bcos import bcos, unit_kernel
from hxzoo.typing import Ints, Tensor


class PHBcos(Hypercomplex):
    """scale · y · |y / ‖patch‖|^(b − 1), with y = MaxOut(Ŵ ∗ x).

    Ŵ is W = Σᵢ Aᵢ ⊗ Fᵢ with each unit's weights scaled to unit norm. There is no bias.
    """

    dynamic_linear = True

    def _set_transform(self, b: float, max_out: int, scale: float) -> None:
        self.b, self.max_out = real("b", b, 1), whole("max_out", max_out)
        self.scale = positive("scale", scale)

    def prepare(self) -> Tensor:
        return unit_kernel(self.kernel, self.max_out, self.window.groups, self.compute_dtype)

    def transform(self, x: Tensor) -> Tensor:
        now, options = mode.current(), (self.window, self.b, self.max_out, self.scale)
        return bcos(x, self.prepared(), *options, now.gradient, now.hold)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"b": self.b, "max_out": self.max_out, "scale": self.scale}


@register
class PHBcosDense(Dense, PHBcos):
    """A `PHBcos` layer in the shape of `Dense`: (..., inputs) -> (..., units).

    It gives scale · y · |y / ‖x‖|^(b − 1), where y is the response of a unit-norm kernel. There is
    no bias.

    Args:
        units: the number of outputs.
        n, algebra: as in `PHConv2D`.
        b: the pressure to align, at least 1. At 1 the layer is linear, but for MaxOut.
        max_out: each output is the largest of this many adjacent units.
        scale: a constant factor on the output.
    """

    def __init__(
        self,
        units: int,
        *,
        n: int = 1,
        algebra: str | Tensor = "learned",
        b: float = 2,
        max_out: int = 1,
        scale: float = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, n=n, algebra=algebra, **kwargs)
        self._set_transform(b, max_out, scale)


class PHBcosConv(Conv, PHBcos):
    """A `PHBcos` layer in the shape of Keras's convolutions."""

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
        b: float = 2,
        max_out: int = 1,
        scale: float = 1,
        **kwargs: Any,
    ) -> None:
        window = (kernel_size, strides, padding, data_format, dilation_rate, groups)
        super().__init__(filters, *window, n=n, algebra=algebra, **kwargs)
        self._set_transform(b, max_out, scale)


@register
class PHBcosConv1D(PHBcosConv):
    """A `PHBcos` layer in the shape of `Conv1D`: (B, L, C) -> (B, L', filters).

    The arguments and the errors are those of `PHBcosConv2D`.
    """

    rank = 1


@register
class PHBcosConv2D(PHBcosConv):
    """A `PHBcos` layer in the shape of `Conv2D`: (B, H, W, C) -> (B, H', W', filters).

    Args:
        filters, kernel_size, strides, data_format, dilation_rate, groups: as in Keras.
        padding: "valid", "same", or the number of zeros on each side.
        n, algebra: as in `PHConv2D`.
        b, max_out, scale: as in `PHBcosDense`.

    Raises:
        ValueError: if `groups` does not divide the channels, or the input is smaller than the
            kernel.
    """

    rank = 2


@register
class PHBcosConv3D(PHBcosConv):
    """A `PHBcos` layer in the shape of `Conv3D`: (B, D, H, W, C) -> (B, D', H', W', filters).

    The arguments and the errors are those of `PHBcosConv2D`.
    """

    rank = 3
