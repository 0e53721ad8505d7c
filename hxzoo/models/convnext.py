"""ConvNeXt."""

from collections.abc import Sequence

from hxzoo import layers
from hxzoo.graph.config import resolve_dtype
from hxzoo.models.blocks import Algebra, Blocks, DType
from hxzoo.models.classifier import Classifier
from hxzoo.models.registry import classifier, register_builder
from hxzoo.typing import Ints


@register_builder
def ConvNeXt(
    num_classes: int = 10,
    n: int = 1,
    b: float | None = 2,
    max_out: int = 1,
    norm: str | None = "centered_position",
    image_size: Ints | None = 224,
    dtype: DType = None,
    *,
    algebra: Algebra = "learned",
    widths: Sequence[int] = (96, 192, 384, 768),
    blocks: Sequence[int] = (3, 3, 9, 3),
    rescale: bool = True,
    class_names: Sequence[str] | None = None,
) -> Classifier:
    """A compiled ConvNeXt-T by default. Shared arguments and errors are those of `DenseNet`.

    The stem and the depthwise convolutions are real-valued. A plain network has GELU.

    Args:
        widths, blocks: the channels and the number of blocks of each stage.
        rescale: scale up each block's B-cos branch, which is next to zero at random weights.
    """
    epsilon = 1e-6 if norm == "centered_position" else 1e-5
    parts = Blocks(n, algebra, b, max_out, norm, resolve_dtype(dtype), "gelu", epsilon)
    images, x = parts.encode(image_size)
    x = parts.real.conv(x, widths[0], 4, "stem_conv", strides=4, padding="valid")
    x = parts.norm(x, "stem_norm")
    for stage, (width, depth) in enumerate(zip(widths, blocks, strict=True), 1):
        if stage > 1:
            x = parts.norm(x, f"stage{stage}_norm")
            gain = 2 * x.shape[-1] if rescale else None
            x = parts.conv(x, width, 2, f"stage{stage}_conv", gain, strides=2, padding="valid")
        for index in range(1, depth + 1):
            name = f"stage{stage}_block{index}"
            y = parts.real.conv(x, width, 7, f"{name}_depthwise", groups=width)
            y = parts.mlp(parts.norm(y, f"{name}_norm"), 4 * width, name, rescale)
            y = layers.ChannelScale(dtype=parts.dtype, name=f"{name}_scale")(y)
            x = parts.add(x, y, f"{name}_add")
    x = parts.norm(x, "final_norm")
    return classifier(images, x, "convnext", parts, num_classes, class_names)
