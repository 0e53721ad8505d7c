"""The residual network."""

from collections.abc import Sequence

from hxzoo.graph.config import resolve_dtype
from hxzoo.models.blocks import Algebra, Blocks, DType
from hxzoo.models.classifier import Classifier
from hxzoo.models.registry import classifier, register_builder
from hxzoo.typing import Ints


@register_builder
def ResNet(
    num_classes: int = 10,
    n: int = 1,
    b: float | None = 2,
    max_out: int = 1,
    norm: str | None = "batch",
    image_size: Ints | None = 160,
    dtype: DType = None,
    *,
    algebra: Algebra = "learned",
    widths: Sequence[int] = (96, 96, 192, 192, 384),
    stem_width: int = 48,
    blur: int = 2,
    class_names: Sequence[str] | None = None,
) -> Classifier:
    """A compiled residual classifier. Shared arguments and errors are those of `DenseNet`.

    A real-valued 5×5 stem halves the image, and so does each block with a new width. Blocks halve
    by average pooling, since strided convolutions fill explanations with coloured grain.

    Args:
        widths: the channels of each block of two 3×3 convolutions.
        stem_width: the channels of the stem.
        blur: the side of a box filter before the stem, against the stem's own grain. 1 is none.
    """
    parts = Blocks(n, algebra, b, max_out, norm, resolve_dtype(dtype))
    images, x = parts.encode(image_size)
    if blur > 1:
        x = parts.pool(x, blur, 1, "stem_blur", "valid")
    x = parts.real.conv(x, stem_width, 5, "stem_conv", strides=2)
    x = parts.activate(parts.norm(x, "stem_norm"), "stem_relu")
    for index, width in enumerate(widths):
        name = f"block{index + 1}"
        if index == 0 or width != widths[index - 1]:
            x = parts.pool(x, 2, 2, f"{name}_pool")
        y = parts.norm(parts.conv(x, width, 3, f"{name}_conv1"), f"{name}_norm1")
        y = parts.activate(y, f"{name}_relu1")
        y = parts.norm(parts.conv(y, width, 3, f"{name}_conv2"), f"{name}_norm2")
        if x.shape[-1] != width:
            x = parts.norm(parts.conv(x, width, 1, f"{name}_shortcut"), f"{name}_shortcut_norm")
        x = parts.add(x, y, f"{name}_add")
        x = parts.activate(x, f"{name}_relu2")
    return classifier(images, x, "resnet", parts, num_classes, class_names)
