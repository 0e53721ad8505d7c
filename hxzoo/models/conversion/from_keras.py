"""Reading a functional or sequential Keras CNN, through any nested models."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from hxzoo.arguments import per_axis
from hxzoo.backend import hooks
from hxzoo.models.conversion.plan import INPUT, Plan

_KERNELS = (layers.Conv2D, layers.DepthwiseConv2D, layers.SeparableConv2D, layers.Dense)
_GLOBAL = (layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D)
_COPIED = (
    *(layers.MaxPooling2D, layers.AveragePooling2D, layers.ZeroPadding2D, layers.Cropping2D),
    *(layers.Add, layers.Average, layers.Subtract, layers.Maximum, layers.Multiply),
    *(layers.ReLU, layers.LeakyReLU, layers.ELU),
)
_OPERATIONS = {"Add": (layers.Add, 2), "Relu": (layers.ReLU, 1)}  # and how many tensors each takes
_IDLE = r"Identity|\w*Dropout\w*|GaussianNoise|Random\w+|RandAugment|ActivityRegularization"
_COLOUR_MAPS = (layers.Rescaling, layers.Normalization, layers.BatchNormalization, layers.Lambda)
_PROBABILITIES = ("softmax", "log_softmax", "sigmoid")
_PROBE = np.random.default_rng(0).uniform(0, 255, (1, 4, 4, 3)).astype("float32")


def read_keras(
    model: keras.Model, preprocess: Callable[..., Any] | None, image_size: Any, exact: bool
) -> Plan:
    """Read `model`. If `exact`, refuse layers that would leave it without an exact explanation."""
    shapes = [x.shape for x in getattr(model, "inputs", None) or ()]
    if len(shapes) != 1 or len(model.outputs) != 1 or shapes[0][3:] not in ((1,), (3,)):
        raise ValueError(
            "Only a built functional or sequential model, with one input (B, H, W, 3 or 1) and one "
            f"output, can be converted. Received: {model.name!r}, with inputs {shapes}"
        )
    if preprocess is None and re.fullmatch(r"(resnet|densenet|vgg|mobilenet)v?_?\d.*", model.name):
        warnings.warn(
            f"{model.name} is taken to read RGB in 0–255. If it is from `keras.applications`, "
            "pass its `preprocess_input` as `preprocess`.",
            stacklevel=3,
        )
    _, *size, channels = shapes[0]
    pixels = _PROBE if channels == 3 else _PROBE.mean(-1, keepdims=True)
    own_size = tuple(size) if all(size) else None
    plan = Plan(model.name, np.empty(0), own_size if image_size is None else image_size)
    reader = _Reader(plan, pixels if preprocess is None else preprocess(pixels.copy()))
    reader.resized = image_size is not None and per_axis("image_size", image_size, 2) != own_size
    reader.walk(model, [INPUT])
    if not any(step.is_conv for step in plan.steps):
        raise ValueError(f"{model.name} has no convolution or dense layer to convert.")
    _split_head(plan, flat=len(model.outputs[0].shape) == 2)
    for step in plan.steps if exact else ():
        options = step.options
        bounded = options.get("max_value") is not None or options.get("threshold")
        curved = options.get("activation", "relu") not in ("relu", "leaky_relu")
        if bounded or curved or step.kind in (layers.ELU, layers.Multiply):
            raise ValueError(
                f"Layer {step.name!r} ({options.get('activation', step.kind.__name__)}) cannot be "
                "converted to B-cos: only plain and leaky ReLU keep an explanation exact. "
                "With b=None it is kept as it is."
            )
    return plan


def _refusal(layer: Any, reason: str) -> ValueError:
    return ValueError(
        f"Layer {layer.name!r} ({type(layer).__name__}) cannot be converted: {reason}"
    )


class _Reader:
    """Writes a step for each call of a layer. A vector (B, C) becomes a map (B, 1, 1, C)."""

    def __init__(self, plan: Plan, pixels: Any) -> None:
        self.plan, self.resized = plan, False
        if not self.follow_colours(pixels):
            raise ValueError(
                "`preprocess` must only scale, shift and reorder each pixel's colours."
            )

    def follow_colours(self, pixels: Any) -> bool:
        """Note what has become of the probe, and tell whether that is an affine map of colours."""
        self.pixels = hooks.to_numpy(pixels)
        if self.pixels.shape[:-1] != _PROBE.shape[:-1]:
            return False
        given = np.column_stack([_PROBE.reshape(-1, 3) / 255, np.ones(_PROBE[..., 0].size)])
        wanted = self.pixels.reshape(len(given), -1).astype("float64")
        self.plan.colours = np.linalg.lstsq(given, wanted)[0]
        error = np.abs(given @ self.plan.colours - wanted).max()
        return bool(error <= 1e-2 * np.abs(wanted).max())  # it may compute in 16 bits

    def walk(self, model: keras.Model, inputs: list[str]) -> list[str]:
        """Read a model that is applied to the steps `inputs`; return the steps that it ends in."""
        if isinstance(model, keras.Sequential):
            for layer in model.layers:
                inputs = self.visit(layer, inputs, (layer.input,), {})
            return inputs
        if not hasattr(model, "operations"):
            raise _refusal(model, "a subclassed model has no graph to read.")
        fresh = [keras.Input(batch_shape=x.shape, dtype=x.dtype) for x in model.inputs]
        seen = list(zip(fresh, inputs, strict=True))

        def name_of(tensor: Any) -> str:
            return next(name for other, name in reversed(seen) if other is tensor)

        def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
            names = self.visit(layer, [name_of(x) for x in _tensors(args, kwargs)], args, kwargs)
            outputs = layer(*args, **kwargs)
            seen.extend(zip(keras.tree.flatten(outputs), names, strict=True))
            return outputs

        tensors = keras.tree.pack_sequence_as(model.input, fresh)
        copy = keras.models.clone_model(model, tensors, lambda layer: layer, call)
        return [name_of(x) for x in copy.outputs]

    def visit(self, layer: Any, inputs: list[str], args: Any, kwargs: Any) -> list[str]:
        if isinstance(layer, keras.Model):
            return self.walk(layer, inputs)
        kind = type(layer)
        if kind.__module__.startswith("keras.") and re.fullmatch(_IDLE, kind.__name__):
            return inputs
        if getattr(layer, "data_format", "channels_last") != "channels_last":
            raise _refusal(layer, "its channels must come last.")
        recolours = kind in _COLOUR_MAPS or not isinstance(layer, layers.Layer)
        if recolours and inputs == [INPUT] and not self.plan.steps:
            args, kwargs = keras.tree.map_structure(
                lambda x: keras.ops.convert_to_tensor(self.pixels) if _tensors(x) else x,
                (args, kwargs),
            )
            if not self.follow_colours(layer(*args, **kwargs)):
                raise _refusal(layer, "it does more than scale, shift and reorder colours.")
            return inputs
        name = self.step(layer, inputs, _tensors(args, kwargs)[0].shape)
        reads_pixels = kind is layers.ZeroPadding2D or (kind is layers.Conv2D and layer.groups == 1)
        if any(map(self.plan.is_pixels, inputs)) and not reads_pixels:
            raise _refusal(layer, "the picture must first go through an ungrouped Conv2D.")
        return [name]

    def step(self, layer: Any, inputs: list[str], shape: tuple[Any, ...]) -> str:
        kind, name, add = type(layer), layer.name, self.plan.add
        has_axis = kind in (layers.BatchNormalization, layers.Concatenate, layers.Softmax)
        if has_axis and layer.axis not in (-1, len(shape) - 1):
            raise _refusal(layer, "it must work on the last axis.")
        if kind in _KERNELS:
            return self.activation(f"{name}_activation", layer, self.kernels(layer, inputs))
        if kind is layers.BatchNormalization:
            mean, variance = layer.moving_mean.numpy(), layer.moving_variance.numpy()
            gamma = layer.gamma.numpy() if layer.scale else np.ones_like(mean)
            beta = layer.beta.numpy() if layer.center else np.zeros_like(mean)
            weights = gamma, beta, mean, variance
            return add(name, kind, inputs, *weights, epsilon=layer.epsilon, momentum=0.9)
        if kind is layers.Activation:
            return self.activation(name, layer, inputs[0])
        if kind is layers.Softmax:
            return add(name, layers.Activation, inputs, activation="softmax")
        if kind is layers.Concatenate:
            return add(name, kind, inputs)
        if kind in _GLOBAL:
            return add(name, kind, inputs, keepdims=True, data_format="channels_last")
        if kind in (layers.Flatten, layers.Reshape):
            flat = kind is layers.Flatten or set(layer.target_shape[:-1]) <= {1}
            if flat and set(shape[1:-1]) <= {1}:
                return inputs[0]
            if not flat or self.resized or None in shape[1:]:
                raise _refusal(layer, "only flattening, at the model's own image size, is known.")
            return add(name, layers.Reshape, inputs, target_shape=(1, 1, int(np.prod(shape[1:]))))
        if kind in _COPIED:
            config = layer.get_config()
            options = {k: v for k, v in config.items() if k not in ("name", "trainable", "dtype")}
            return add(name, kind, inputs, **options)
        twin, count = _OPERATIONS.get(kind.__name__, (None, 0))
        if not isinstance(layer, layers.Layer) and len(inputs) == count:
            return add(name, twin, inputs)
        raise _refusal(
            layer,
            "the known layers are 2-D convolutions, Dense, BatchNormalization, activations, "
            "pooling, padding, merging, flattening, dropout, and rescaling of the input.",
        )

    def kernels(self, layer: Any, inputs: list[str]) -> str:
        """Write a layer with kernels as one `Conv2D`, or as two if it is separable."""
        kind, add = type(layer), self.plan.add
        bias = [layer.bias.numpy()] if layer.use_bias else []
        if kind is layers.Dense:
            kernel = hooks.to_numpy(layer.kernel)[None, None]
            return add(layer.name, layers.Conv2D, inputs, kernel, *bias)
        options = {key: getattr(layer, key) for key in ("strides", "padding", "dilation_rate")}
        if kind is layers.Conv2D:
            kernel = hooks.to_numpy(layer.kernel)
            return add(layer.name, kind, inputs, kernel, *bias, groups=layer.groups, **options)
        kernel, *others = layer.get_weights()
        options["groups"], kernel = kernel.shape[2], kernel.reshape(*kernel.shape[:2], 1, -1)
        if kind is layers.DepthwiseConv2D:
            return add(layer.name, layers.Conv2D, inputs, kernel, *bias, **options)
        x = add(f"{layer.name}_depthwise", layers.Conv2D, inputs, kernel, **options)
        return add(layer.name, layers.Conv2D, [x], *others)

    def activation(self, name: str, layer: Any, x: str) -> str:
        activation = keras.activations.serialize(layer.activation)
        if not isinstance(activation, str) or not hasattr(keras.activations, activation):
            raise _refusal(layer, "its activation is not one of `keras.activations`.")
        if activation == "linear":
            return x
        return self.plan.add(name, layers.Activation, [x], activation=activation)


def _tensors(*arguments: Any) -> list[Any]:
    return [x for x in keras.tree.flatten(arguments) if isinstance(x, keras.KerasTensor)]


def _split_head(plan: Plan, flat: bool) -> None:
    """Take a last softmax away, and a dense layer and the mean beside it, which commute."""
    steps = plan.steps

    def drop_mean() -> None:
        if steps[-1].kind is layers.GlobalAveragePooling2D:
            steps.pop()

    if not flat:
        return
    if steps[-1].options.get("activation") in _PROBABILITIES:
        steps.pop()
    drop_mean()
    last = steps[-1]
    pointwise = last.is_conv and last.weights[0].shape[:2] == (1, 1) and not last.is_strided
    if pointwise and last.options.get("groups", 1) == 1 and not plan.is_pixels(last.inputs[0]):
        kernel, *bias = steps.pop().weights
        plan.head = kernel[0, 0], bias[0] if bias else np.zeros(kernel.shape[-1])
        drop_mean()
