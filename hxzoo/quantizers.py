"""larq's quantizers: a step function forwards, and a chosen slope backwards."""

from typing import Any

import keras
from keras import ops

from hxzoo.arguments import one_of, positive, whole
from hxzoo.backend.hooks import register
from hxzoo.manifolds.vectors import dtype_of
from hxzoo.typing import Shape, Tensor

__all__ = [
    "ApproxSign",
    "DoReFa",
    "MagnitudeAwareSign",
    "Quantizer",
    "SteHeaviside",
    "SteSign",
    "SteTern",
    "SwishSign",
    "WeightClip",
    "get",
    "sign",
]


def sign(x: Tensor) -> Tensor:
    """+1 where x ≥ 0, and −1 elsewhere: never 0."""
    return 2 * _step(x >= 0, x) - 1


def _step(condition: Tensor, like: Tensor) -> Tensor:
    return ops.cast(condition, dtype_of(like))


def _with_slope(x: Tensor, value: Tensor, slope: Tensor) -> Tensor:
    """Exactly `value`, with the derivative `slope` with respect to x."""
    return ops.stop_gradient(value) + (x - ops.stop_gradient(x)) * ops.stop_gradient(slope)


class Quantizer(keras.Layer):
    """A layer that keeps its input's shape and dtype. Subclasses define `call`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        self.built = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class _StraightThrough(Quantizer):
    """A quantizer whose gradient passes straight through.

    Args:
        clip_value: the gradient is 0 where |x| is larger. None lets it pass everywhere.
    """

    def __init__(self, clip_value: float | None = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.clip_value = None if clip_value is None else positive("clip_value", clip_value)

    def _pass(self, x: Tensor, value: Tensor) -> Tensor:
        # Not `ops.clip`, whose gradient at the bounds, where binary weights sit, varies by backend.
        inside = ops.ones_like(x) if self.clip_value is None else ops.abs(x) <= self.clip_value
        return _with_slope(x, value, _step(inside, x))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "clip_value": self.clip_value}


@register
class SteSign(_StraightThrough):
    """q = sign(x);  dq/dx = 1 where |x| ≤ `clip_value`, or everywhere if that is None."""

    def call(self, x: Tensor) -> Tensor:
        return self._pass(x, sign(x))


@register
class SteHeaviside(_StraightThrough):
    """q = 1 where x > 0, and 0 elsewhere;  dq/dx as in `SteSign`."""

    def call(self, x: Tensor) -> Tensor:
        return self._pass(x, _step(x > 0, x))


@register
class MagnitudeAwareSign(_StraightThrough):
    """q = a·sign(x), with a = mean|x| for each index of the last axis;  dq/dx = a × `SteSign`'s."""

    def call(self, x: Tensor) -> Tensor:
        leading = tuple(range(len(x.shape) - 1))
        scale = ops.mean(ops.abs(x), axis=leading) if leading else ops.abs(x)
        return ops.stop_gradient(scale) * self._pass(x, sign(x))


@register
class SteTern(_StraightThrough):
    """q = +1 where x ≥ Δ, −1 where x ≤ −Δ, and 0 between;  dq/dx as in `SteSign`.

    Δ is `threshold_value`, or 0.7·mean|x| with `ternary_weight_networks`.
    """

    def __init__(
        self,
        threshold_value: float = 0.05,
        ternary_weight_networks: bool = False,
        clip_value: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(clip_value, **kwargs)
        self.threshold_value = positive("threshold_value", threshold_value)
        self.ternary_weight_networks = ternary_weight_networks

    def call(self, x: Tensor) -> Tensor:
        delta = 0.7 * ops.mean(ops.abs(x)) if self.ternary_weight_networks else self.threshold_value
        return self._pass(x, _step(x >= delta, x) - _step(x <= -delta, x))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "threshold_value": self.threshold_value,
            "ternary_weight_networks": self.ternary_weight_networks,
        }


@register
class ApproxSign(Quantizer):
    """q = sign(x);  dq/dx = max(2 − 2|x|, 0)."""

    def call(self, x: Tensor) -> Tensor:
        return _with_slope(x, sign(x), ops.relu(2 - 2 * ops.abs(x)))


@register
class SwishSign(Quantizer):
    """q = sign(x);  dq/dx = β (2 − βx·tanh(βx/2)) / (1 + cosh βx), where β is `beta`."""

    def __init__(self, beta: float = 5.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta = positive("beta", beta)

    def call(self, x: Tensor) -> Tensor:
        half = x * (self.beta / 2)
        tanh = ops.tanh(half)  # 1 + cosh 2h = 2 / (1 − tanh² h), which cannot overflow
        return _with_slope(x, sign(x), self.beta * (1 - half * tanh) * (1 - tanh * tanh))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "beta": self.beta}


@register
class DoReFa(Quantizer):
    """Rounds to 2ᵏ even levels, r(x) = round(n x) / n with n = 2ᵏ − 1, and takes dr/dx as 1.

    Args:
        k_bit: k.
        mode: "activations", q = r(clip(x, 0, 1)); or "weights", q = 2 r(t/2 + ½) − 1, where
            t = tanh(x) / max|tanh(x)|, and the maximum counts as a constant.
    """

    def __init__(self, k_bit: int = 2, mode: str = "activations", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.k_bit = whole("k_bit", k_bit)
        self.mode = one_of("mode", mode, ["activations", "weights"])

    def call(self, x: Tensor) -> Tensor:
        if self.mode == "activations":
            return self._round(x)
        tanh = ops.tanh(x)
        peak = ops.stop_gradient(ops.max(ops.abs(tanh)))
        return 2 * self._round(tanh / (2 * peak + _step(peak == 0, x)) + 0.5) - 1

    def _round(self, x: Tensor) -> Tensor:
        n = 2**self.k_bit - 1
        clipped = ops.clip(x, 0, 1)
        return _with_slope(x, ops.round(clipped * n) / n, _step(clipped == x, x))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k_bit": self.k_bit, "mode": self.mode}


@register
class WeightClip(keras.constraints.Constraint):
    """Keeps latent weights in [−`clip_value`, `clip_value`], where their gradient is not zero."""

    def __init__(self, clip_value: float = 1.0) -> None:
        self.clip_value = positive("clip_value", clip_value)

    def __call__(self, weight: Tensor) -> Tensor:
        return ops.clip(weight, -self.clip_value, self.clip_value)

    def get_config(self) -> dict[str, Any]:
        return {"clip_value": self.clip_value}


_NAMES: dict[str, type[Quantizer]] = {
    "ste_sign": SteSign,
    "ste_heaviside": SteHeaviside,
    "ste_tern": SteTern,
    "approx_sign": ApproxSign,
    "swish_sign": SwishSign,
    "magnitude_aware_sign": MagnitudeAwareSign,
    "dorefa": DoReFa,
}


def get(quantizer: Quantizer | str | dict[str, Any] | None) -> Quantizer | None:
    """Return the quantizer for a name, a config or an instance. None stays None.

    Raises:
        ValueError: listing the names, if this is none of them.
    """
    if isinstance(quantizer, dict):
        quantizer = keras.saving.deserialize_keras_object(quantizer)
    if quantizer is None or isinstance(quantizer, Quantizer):
        return quantizer
    if not isinstance(quantizer, str) or quantizer not in _NAMES:
        raise ValueError(
            f"A quantizer is None, a `Quantizer` or one of {list(_NAMES)}. Received: {quantizer!r}"
        )
    return _NAMES[quantizer]()
