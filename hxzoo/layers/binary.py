"""Dense and convolution layers with binary or quantised kernels, on top of Keras's own."""

from typing import Any

import keras
from keras import ops

from hxzoo import quantizers
from hxzoo.backend.hooks import register
from hxzoo.ops.linear import Window, convolve
from hxzoo.optimizers.bop import Binary
from hxzoo.typing import Shape, Tensor


@register
class SignInitializer(keras.initializers.Initializer):
    """The signs, ±1, of what another initializer draws."""

    def __init__(self, initializer: str | keras.Initializer = "glorot_uniform") -> None:
        self.initializer = keras.initializers.get(initializer)

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        return quantizers.sign(self.initializer(shape, dtype=dtype))

    def get_config(self) -> dict[str, Any]:
        return {"initializer": keras.initializers.serialize(self.initializer)}


class _Quantized(keras.Layer):
    """What the binary layers add to Keras's own. See `BinaryDense`."""

    kernel_constraint: Any
    kernel_initializer: Any

    def __init__(
        self,
        *args: Any,
        input_quantizer: quantizers.Quantizer | str | None = None,
        kernel_quantizer: quantizers.Quantizer | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.input_quantizer = quantizers.get(input_quantizer)
        self.kernel_quantizer = quantizers.get(kernel_quantizer)
        if self.kernel_quantizer is None:
            self._declare_binary()
        elif isinstance(self.kernel_constraint, Binary):
            raise ValueError(
                "A `kernel_quantizer` is for real, latent weights, and `Binary` is for Bop's. "
                f"Give only one. Received: kernel_quantizer={kernel_quantizer!r}"
            )
        elif self.kernel_constraint is None:
            self.kernel_constraint = quantizers.WeightClip()

    def _declare_binary(self) -> None:
        constraint = self.kernel_constraint or Binary()
        if not isinstance(constraint, Binary) or constraint.values != (-1, 1):
            raise ValueError(
                "Without a `kernel_quantizer` the kernel is ±1 and takes no `kernel_constraint`. "
                f"Received: kernel_constraint={constraint!r}"
            )
        self.kernel_constraint = constraint
        if not isinstance(self.kernel_initializer, SignInitializer):
            self.kernel_initializer = SignInitializer(self.kernel_initializer)

    @property
    def quantized_kernel(self) -> Tensor:
        """The kernel that the layer computes with."""
        return _quantize(self.kernel_quantizer, ops.cast(self.kernel, self.compute_dtype))

    def _affine(self, inputs: Tensor, window: Window) -> Tensor:
        inputs = _quantize(self.input_quantizer, inputs)
        outputs = convolve(inputs, self.quantized_kernel, window, direct=True)
        return ops.add(outputs, self.bias) if self.use_bias else outputs

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "input_quantizer": keras.saving.serialize_keras_object(self.input_quantizer),
            "kernel_quantizer": keras.saving.serialize_keras_object(self.kernel_quantizer),
        }


def _quantize(quantizer: quantizers.Quantizer | None, x: Tensor) -> Tensor:
    return x if quantizer is None else quantizer(x)


@register
class BinaryDense(_Quantized, keras.layers.Dense):
    """y = activation(q_in(x) · q_kernel(kernel) + bias).

    Takes the arguments of `keras.layers.Dense`, and:

    Args:
        input_quantizer: a `Quantizer` or its name, such as "ste_sign". None leaves inputs real,
            which is right for a network's first layer.
        kernel_quantizer: with None the kernel itself is ±1, and Bop trains it: compile with
            `optimizers.Router`. With a quantizer the kernel is real and any optimizer trains it;
            `kernel_constraint` then defaults to `quantizers.WeightClip()`.

    Raises:
        ValueError: on a `kernel_constraint` that does not suit the `kernel_quantizer`.
    """

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(self._affine(inputs, Window()))


class _QuantizedConv(_Quantized):
    def call(self, inputs: Tensor) -> Tensor:
        window = Window(
            self.kernel_size, self.strides, self.dilation_rate, self.padding, self.groups
        )
        if self.data_format == "channels_last":
            return self.activation(self._affine(inputs, window))
        outputs = self._affine(ops.moveaxis(inputs, 1, -1), window)
        return self.activation(ops.moveaxis(outputs, -1, 1))


@register
class BinaryConv1D(_QuantizedConv, keras.layers.Conv1D):
    """`Conv1D` with quantizers: (B, L, C) -> (B, L', filters).

    Padding adds zeros, after quantisation. The other arguments and the errors are those of
    `BinaryDense`.
    """


@register
class BinaryConv2D(_QuantizedConv, keras.layers.Conv2D):
    """`Conv2D` with quantizers: (B, H, W, C) -> (B, H', W', filters).

    Padding adds zeros, after quantisation. The other arguments and the errors are those of
    `BinaryDense`.
    """


@register
class BinaryConv3D(_QuantizedConv, keras.layers.Conv3D):
    """`Conv3D` with quantizers: (B, D, H, W, C) -> (B, D', H', W', filters).

    Padding adds zeros, after quantisation. The other arguments and the errors are those of
    `BinaryDense`.
    """
