"""The densely connected network."""

import math
from collections.abc import Sequence

import keras

from hxzoo.finetune import Recipe
from hxzoo.graph.config import resolve_dtype
from hxzoo.models.blocks import Algebra, Blocks, DType
from hxzoo.models.classifier import Classifier
from hxzoo.models.registry import register_builder
from hxzoo.typing import Ints, Tensor

_BLOCKS = (6, 12, 24, 16)


@register_builder
def DenseNet(
    num_classes: int = 10,
    n: int = 1,
    b: float | None = 2,
    max_out: int = 2,
    norm: str | None = None,
    image_size: Ints | None = 224,
    dtype: DType = None,
    *,
    algebra: Algebra = "learned",
    growth: int = 32,
    bottleneck: int = 4,
    blocks: Sequence[int] = _BLOCKS,
    class_names: Sequence[str] | None = None,
) -> Classifier:
    """A compiled DenseNet classifier. The defaults give the original B-cos DenseNet121.

    A plain network has batch norm and ReLU.

    Args:
        num_classes: the number of logits.
        n, algebra: those of the layers. The head is real-valued.
        b: the B of the B-cos layers. None is a plain network, with activations.
        max_out: the MaxOut units of a B-cos layer.
        norm: a B-cos network's norm: None; the uncentred "batch", "position" or "layer"; or
            "centered_position" or "centered_layer".
        image_size: images are resized to this. None leaves them as they are.
        dtype: a Keras dtype policy, or "auto" for the fastest on this machine.
        growth: the channels that each dense layer adds. The stem has twice as many.
        bottleneck: a dense layer's inner width, in units of `growth`.
        blocks: the number of dense layers in each block.
        class_names: one for each. Without them, the first `fit` takes the data's.

    Returns:
        A classifier from RGB images (B, H, W, 3) in 0–255 to logits (B, num_classes).

    Raises:
        ValueError: on an unknown `algebra` or `norm`, an `n` that is not the algebra's, a `b` below
            1, or `class_names` that are not one for each class.
    """
    parts = Blocks(n, algebra, b, max_out, norm, resolve_dtype(dtype))
    bare = b is not None and norm is None
    gain = _gain(growth) if bare else None

    def conv(x: Tensor, filters: int, size: int, name: str) -> Tensor:
        x = parts.activate(parts.norm(x, f"{name}_norm"), f"{name}_relu")
        return parts.conv(x, filters, size, name, gain)

    images, x = parts.encode(image_size)
    x = parts.stem(x, 2 * growth, gain)
    for block, depth in enumerate(blocks, 1):
        for index in range(1, depth + 1):
            name = f"block{block}_layer{index}"
            y = conv(conv(x, bottleneck * growth, 1, f"{name}_conv1"), growth, 3, f"{name}_conv2")
            x = keras.layers.Concatenate(dtype=parts.dtype, name=f"{name}_concat")([x, y])
        if block < len(blocks):
            x = conv(x, x.shape[-1] // 2, 1, f"transition{block}_conv")
            x = parts.pool(x, 2, 2, f"transition{block}_pool", "valid")
    x = parts.activate(parts.norm(x, "final_norm"), "final_relu")
    temperature = 1.0
    if bare:  # the original's 1e-3, moved by how much more or less this network's signal fades
        temperature = 1e-3 * _fading(growth, blocks) / _fading(32, _BLOCKS) * 100 / _gain(growth)
    backbone = keras.Model(images, x, name="densenet")
    # Adam, since 120 orthogonalisations would take a third of a CPU step
    recipe = Recipe(learning_rate=0.02, rates={}, adam="")
    head = b, max_out, temperature, parts.dtype
    model = Classifier(backbone, num_classes, class_names, None, *head, recipe=recipe)
    model.compile()
    return model


def _gain(growth: int) -> float:
    """The original's 100, in proportion to the width, so that random layers keep its gains."""
    return 100 * growth / 32


def _fading(growth: int, blocks: Sequence[int]) -> float:
    """The factor on a signal through the layers that nothing bypasses, at random weights.

    A layer with D inputs has cos² ≈ 1/D, so it multiplies the signal by about √3 · gain / D.
    """
    fan_ins, channels = [6 * 7 * 7], 2 * growth
    for depth in blocks:
        fan_ins.append(channels + depth * growth)
        channels = fan_ins[-1] // 2
    return math.prod(math.sqrt(3) * _gain(growth) / fan_in for fan_in in fan_ins)
