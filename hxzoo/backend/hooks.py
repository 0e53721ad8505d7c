"""The few things that `keras.ops` cannot say: compiling, pullbacks, and what the hardware is."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hxzoo.backend import private, winograd
from hxzoo.typing import Tensor

NAME = keras.backend.backend()

if NAME == "jax":
    import jax
elif NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "torch":
    import torch

    from hxzoo.backend import fusion, torch_products, torch_winograd, whole

    # glibc keeps freed memory in proportion to the largest block that it has seen, up to 32 MiB.
    # Without one, each pass would return its activations to the system, and fault them in again.
    np.empty(2**25 - 2**16, "uint8")

# For backend tensors of one dtype. On torch, Keras's checks take longer than a small layer's sums.
_OPS: Any = torch if NAME == "torch" else keras.ops
reshape, maximum, rsqrt = _OPS.reshape, _OPS.maximum, _OPS.rsqrt
concatenate, einsum, swapaxes, total = _OPS.concatenate, _OPS.einsum, _OPS.swapaxes, _OPS.sum
norm = torch.linalg.vector_norm if NAME == "torch" else keras.ops.norm
matmul = torch_products.matmul if NAME == "torch" else keras.ops.matmul
shape = operator.attrgetter("shape") if NAME == "torch" else keras.ops.shape

register = keras.saving.register_keras_serializable(package="hxzoo")


def cast(x: Tensor, dtype: Any) -> Tensor:
    """`keras.ops.cast` of a backend tensor, without its checks where there is nothing to do."""
    return x if x.dtype == dtype or str(x.dtype) == f"torch.{dtype}" else keras.ops.cast(x, dtype)


def pad(x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    """Add zeros (before, after) on each axis."""
    if NAME == "torch":
        return torch.nn.functional.pad(x, [zeros for pair in reversed(margins) for zeros in pair])
    return keras.ops.pad(x, margins)


def workspace(variable: keras.Variable) -> Tensor:
    """The value of a variable that is about to be assigned. On torch it may be changed in place."""
    if NAME != "torch":
        return keras.ops.convert_to_tensor(variable)
    return variable.value.detach().clone() if private.is_stateless() else variable.value.detach()


def towards(x: Tensor, target: Tensor, share: float) -> Tensor:
    """`x` moved a share of the way to `target`: in place on torch."""
    return x.lerp_(target, share) if NAME == "torch" else x + (target - x) * share


def add_product(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """x + first · second: in place on torch."""
    return x.addcmul_(first, second) if NAME == "torch" else x + first * second


def jit(
    function: Callable[..., Any], eager: bool = False, asked: bool = False
) -> Callable[..., Any]:
    """Compile the pure `function(state, *tensors)` unless it is `eager`; on torch, if `asked`.

    `state` is a nest of tensors, such as a model's weights. The result is the same in any of
    torch's modes, and float32 products keep the precision that GPUs otherwise trade for speed.
    """
    if NAME == "jax" and not eager:
        function = jax.jit(function)
    elif NAME == "tensorflow" and not eager:
        own = functools.partial(function)  # or TensorFlow warns of all programs as one, retraced
        function = tf.function(own, autograph=False, jit_compile=on_accelerator())
    elif NAME == "torch" and asked and not eager:
        function = whole.program(function)

    def run(state: Any, *tensors: Tensor) -> Any:
        with _exact_inference():
            return function(state, *map(keras.ops.convert_to_tensor, tensors))

    return run


@contextlib.contextmanager
def _exact_inference() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if NAME == "jax":
            stack.enter_context(jax.default_matmul_precision("highest"))
        elif NAME == "tensorflow" and on_accelerator():
            options = tf.config.experimental
            enable = options.enable_tensor_float_32_execution
            stack.callback(enable, options.tensor_float_32_execution_enabled())
            enable(False)
        elif NAME == "torch":
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            stack.enter_context(torch.autocast("cpu", enabled=False))
            if on_accelerator():
                conv = torch.backends.cudnn.conv
                stack.enter_context(torch.autocast("cuda", enabled=False))
                stack.callback(setattr, conv, "fp32_precision", conv.fp32_precision)
                conv.fp32_precision = "ieee"
        yield


def pull_back(
    function: Callable[[Tensor], Tensor],
    x: Tensor,
    seeds: Callable[[Tensor], Tensor],
    large: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run `y = function(x)` once, and carry each of the T cotangents `seeds(y)` back to `x`.

    Returns y, the cotangents (T, *y.shape), and their pullbacks (T, *x.shape). If `x` is
    `large`, torch carries one at a time, which keeps to the cache.
    """
    if NAME == "jax":
        y, backward = jax.vjp(function, x)
        cotangents = seeds(y)
        return y, cotangents, jax.vmap(backward)(cotangents)[0]
    if NAME == "tensorflow":
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(x)
            y = function(x)
        cotangents = seeds(y)
        return y, cotangents, tf.map_fn(lambda seed: tape.gradient(y, x, seed), cotangents)
    x = x.detach().requires_grad_()
    with torch.enable_grad():
        y = function(x)
    cotangents = seeds(y.detach())
    if len(cotangents) == 1:
        return y.detach(), cotangents, torch.autograd.grad(y, x, cotangents[0])[0][None]
    if large:
        rows = [torch.autograd.grad(y, x, seed, retain_graph=True)[0] for seed in cotangents]
        return y.detach(), cotangents, torch.stack(rows)
    return y.detach(), cotangents, torch.vmap(lambda s: torch.autograd.grad(y, x, s)[0])(cotangents)


def nested_gradient(
    function: Callable[[Tensor], tuple[Tensor, Tensor]], x: Tensor
) -> tuple[Tensor, Tensor]:
    """For `scalar, extra = function(x)`, the scalar's gradient by `x` and `extra`.

    Unlike `keras.ops.grad`'s, the result can be differentiated by the weights in `function`.
    """
    if NAME == "jax":
        return jax.grad(function, has_aux=True)(x)
    if NAME == "tensorflow":
        x = tf.identity(x)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            scalar, extra = function(x)
        return tape.gradient(scalar, x), extra
    nested = torch.is_grad_enabled()
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        scalar, extra = function(x)
        with torch_winograd.by_inputs_only():
            return torch.autograd.grad(scalar, x, create_graph=nested)[0], extra


def with_derivative(
    function: Callable[..., Tensor],
    derivative: Callable[..., Any] | None,
    *constants: Any,
    fuse: bool = True,
) -> Callable[..., Tensor]:
    """`function(*inputs, *constants)` of the inputs alone, with a derivative of its own.

    Args:
        derivative: of `(upstream, *inputs, *constants)`, or None if nothing will ask for one.
            It may give None for an input.
        fuse: both are element-wise chains, worth compiling where the backend does not by itself.
    """
    if NAME == "torch":
        return functools.partial(fusion.apply, (function, derivative, constants, fuse))

    def both(*inputs: Tensor) -> tuple[Tensor, Any]:
        def backward(upstream: Tensor) -> Any:
            found = derivative and derivative(upstream, *inputs, *constants)
            if not isinstance(found, tuple):
                return found
            pairs = zip(found, inputs, strict=True)
            return tuple(keras.ops.zeros_like(x) if to_x is None else to_x for to_x, x in pairs)

        return function(*inputs, *constants), backward

    return keras.ops.custom_gradient(both) if derivative else lambda *inputs: both(*inputs)[0]


def quick_3x3(x: Tensor, kernel: Tensor) -> Tensor | None:
    """The "same" convolution with a 3×3 kernel, if there is a quicker way than the backend's."""
    if NAME == "torch":
        return torch_winograd.convolve(x, kernel) if torch_winograd.pays(x, kernel) else None
    pays = NAME == "jax" and not on_accelerator() and winograd.pays(x, kernel)
    return winograd.convolve(x, kernel) if pays else None


def quicken(layer: keras.Operation) -> None:
    """Give one of Keras's layers a quicker `call` with the same result, where there is one."""
    if NAME != "torch" or type(layer) is not keras.layers.AveragePooling2D or on_accelerator():
        return
    if (*layer.pool_size, *layer.strides, layer.data_format) == (2, 2, 1, 1, "channels_last"):
        layer.call = functools.partial(torch_products.box_blur, same=layer.padding == "same")


def snapshot(variables: Sequence[keras.Variable]) -> list[Tensor]:
    """The present values, which no later write to `variables` changes."""
    if NAME == "torch":
        with _exact_inference():
            return [variable.value.clone() for variable in variables]
    return [tf.identity(v.value) if NAME == "tensorflow" else v.value for v in variables]


def holds(variable: keras.Variable, value: Tensor) -> bool:
    """Whether a variable surely still has the value of its `snapshot`."""
    now = variable.value
    if NAME == "jax":  # arrays are immutable
        return now is value
    if NAME == "tensorflow":
        return np.array_equal(now, value)
    return now.device == value.device and torch.equal(now, value)


def constants(tensors: list[Tensor]) -> list[Tensor]:
    """Promise that nothing will write to `tensors`, so that work on them may be kept."""
    with _exact_inference():
        return [*map(torch_winograd.constant, tensors)] if NAME == "torch" else tensors


def until_backward(kept: dict[int, Tensor] | None, key: int, make: Callable[[], Tensor]) -> Tensor:
    """`make()` of trained weights, which torch keeps until a gradient reaches it.

    The weights change only after that. The other backends' compilers share it by themselves.
    """
    if kept is None or NAME != "torch" or not torch.is_grad_enabled() or private.is_stateless():
        return make()
    if key in kept:
        return kept[key]
    if (value := make()).grad_fn:
        kept[key] = value
        value.register_hook(lambda _: kept.clear())
    return value


def is_concrete(x: Any) -> bool:
    """Whether `x` is a backend tensor whose values can be read now."""
    if NAME == "jax":
        return isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
    if NAME == "tensorflow":
        return tf.is_tensor(x) and not tf.is_symbolic_tensor(x) and tf.executing_eagerly()
    traced = torch.compiler.is_compiling() or fusion.get_proxy_mode() is not None
    return torch.is_tensor(x) and not x.is_meta and not traced


@functools.cache
def on_accelerator() -> bool:
    """Whether Keras computes on something other than the CPU."""
    if NAME == "jax":
        return jax.default_backend() != "cpu"
    if NAME == "tensorflow":
        return bool(tf.config.list_logical_devices("GPU"))
    return keras.ops.zeros(1).device.type != "cpu"


def strides_are_slow() -> bool:
    """XLA's CPU kernels take several times longer over a strided convolution's gradient."""
    return NAME == "jax" and not on_accelerator()


@functools.cache
def fastest_dtype() -> str:
    """`"mixed_bfloat16"` where this backend and processor multiply it natively, else float32."""
    if not on_accelerator():  # XLA's CPU kernels widen bfloat16 to float32
        cpu = Path("/proc/cpuinfo")
        native = NAME != "jax" and cpu.exists() and "avx512_bf16" in cpu.read_text()
    elif NAME == "jax":
        native = float(getattr(jax.devices()[0], "compute_capability", 8)) >= 8
    elif NAME == "tensorflow":
        details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
        native = details.get("compute_capability", (0,)) >= (8,)
    else:
        native = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8,)
    return "mixed_bfloat16" if native else "float32"


def to_numpy(x: Any) -> np.ndarray:
    """The values of an array or a tensor on any device, with 16-bit floats widened."""
    if not keras.ops.is_tensor(x):
        return np.asarray(x)
    if keras.backend.standardize_dtype(x.dtype) in ("bfloat16", "float16"):
        x = keras.ops.cast(x, "float32")
    return x.numpy(force=True) if NAME == "torch" else np.asarray(x)
