"""The simple vision transformer, with patches or with a convolutional stem."""

from collections.abc import Sequence
from dataclasses import replace

import keras

from hxzoo import layers
from hxzoo.arguments import whole
from hxzoo.graph.config import resolve_dtype
from hxzoo.models.blocks import Algebra, Blocks, DType
from hxzoo.models.classifier import Classifier
from hxzoo.models.registry import classifier, register_builder
from hxzoo.typing import Ints


@register_builder
def ViT(
    num_classes: int = 10,
    n: int = 1,
    b: float | None = 2,
    max_out: int = 1,
    norm: str | None = "centered_position",
    image_size: Ints | None = 224,
    dtype: DType = None,
    *,
    algebra: Algebra = "learned",
    width: int = 192,
    depth: int = 12,
    heads: int = 3,
    patch: int | None = None,
    stem_widths: Sequence[int] = (),
    rescale: bool = True,
    class_names: Sequence[str] | None = None,
) -> Classifier:
    """A compiled ViT-Ti/16 by default. Shared arguments and errors are those of `DenseNet`.

    Queries, keys and values are plain linear maps, and the head reads the mean token. The layer
    that reads the pixels is real-valued. A plain network has GELU.

    Args:
        width, depth, heads: the channels of a token, the blocks, and the heads of attention.
        patch: the side of a token's patch: by default 16, or 1 after a convolutional stem.
        stem_widths: the channels of 3×3 convolutions before the patches, such as (24, 48, 96, 192).
            Each that widens its input halves the image.
        rescale: scale up the B-cos outputs that are added to the tokens, which at random weights
            are far smaller than the positions.
    """
    parts = Blocks(n, algebra, b, max_out, norm, resolve_dtype(dtype), "gelu")
    linear = replace(parts, b=None)
    stem = replace(parts.real, norm_name="centered_layer")
    images, x = parts.encode(image_size)
    for index, filters in enumerate(stem_widths, 1):
        strides = 2 if filters > x.shape[-1] else 1
        x = stem.conv(x, filters, 3, f"stem_conv{index}", strides=strides, padding=1)
        x = stem.activate(stem.norm(x, f"stem_norm{index}"), f"stem_gelu{index}")
        stem = replace(stem, n=n, algebra=algebra)
    patch = whole("patch", (1 if stem_widths else 16) if patch is None else patch)
    gain = patch**2 * x.shape[-1] if rescale else None
    x = stem.conv(x, width, patch, "patches", gain, strides=patch, padding="valid")
    x = layers.SinCosPositions(dtype=parts.dtype, name="positions")(x)
    for index in range(1, depth + 1):
        name = f"block{index}"
        y = parts.norm(x, f"{name}_norm1")
        y = [linear.conv(y, width, 1, f"{name}_{part}") for part in ("query", "key", "value")]
        y = layers.GridAttention(heads, dtype=parts.dtype, name=f"{name}_attention")(y)
        y = parts.conv(y, width, 1, f"{name}_output", width / 4 if rescale else None)
        x = parts.add(x, y, f"{name}_add1")
        y = parts.mlp(parts.norm(x, f"{name}_norm2"), 4 * width, name, rescale)
        x = parts.add(x, y, f"{name}_add2")
    options = {"keepdims": True, "dtype": parts.dtype, "name": "token_mean"}
    x = keras.layers.GlobalAveragePooling2D("channels_last", **options)(x)
    return classifier(images, parts.norm(x, "final_norm"), "vit", parts, num_classes, class_names)
