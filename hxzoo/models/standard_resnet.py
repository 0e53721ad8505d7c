"""ResNet and ResNeXt in their usual layout, with basic blocks or bottlenecks."""

from collections.abc import Sequence

from hxzoo.graph.config import resolve_dtype
from hxzoo.models.blocks import Algebra, Blocks, DType
from hxzoo.models.classifier import Classifier
from hxzoo.models.registry import classifier, register_builder
from hxzoo.typing import Ints


@register_builder
def StandardResNet(
    num_classes: int = 10,
    n: int = 1,
    b: float | None = 2,
    max_out: int = 1,
    norm: str | None = "batch",
    image_size: Ints | None = 224,
    dtype: DType = None,
    *,
    algebra: Algebra = "learned",
    blocks: Sequence[int] = (3, 4, 6, 3),
    bottleneck: bool = True,
    width: int = 64,
    groups: int = 1,
    inner_width: int | None = None,
    class_names: Sequence[str] | None = None,
) -> Classifier:
    """A compiled ResNet-50 by default. The arguments that it shares are those of `DenseNet`.

    Args:
        blocks: the number of blocks in each stage.
        bottleneck: blocks of a 1×1, a 3×3 and a 1×1 convolution, in place of two 3×3 ones.
        width: the channels of the real-valued stem. Each stage after the first doubles all widths.
        groups, inner_width: those of a first-stage bottleneck's 3×3 convolution, by default 1 and
            `width`. ResNeXt-50 32×4d has 32 and 128.

    Raises:
        ValueError: on `groups` or `inner_width` without bottlenecks.
    """
    if not bottleneck and (groups != 1 or inner_width):
        raise ValueError("`groups` and `inner_width` need `bottleneck=True`.")
    parts = Blocks(n, algebra, b, max_out, norm, resolve_dtype(dtype))
    images, x = parts.encode(image_size)
    x = parts.real.stem(x, width)
    for stage, depth in enumerate(blocks):
        inner, outer = (inner_width or width) << stage, (4 if bottleneck else 1) * width << stage
        for index in range(depth):
            name, strides = f"stage{stage + 1}_block{index + 1}", 2 if stage and not index else 1
            convs = [(inner, 3, strides, groups), (outer, 1 if bottleneck else 3, 1, 1)]
            y = x
            for i, (filters, size, step, count) in enumerate(
                [(inner, 1, 1, 1)] * bottleneck + convs
            ):
                options = {"strides": step, "groups": count, "padding": size // 2}
                y = parts.activate(y, f"{name}_relu{i}") if i else y
                y = parts.conv(y, filters, size, f"{name}_conv{i + 1}", **options)
                y = parts.norm(y, f"{name}_norm{i + 1}")
            if strides > 1 or x.shape[-1] != outer:
                x = parts.conv(x, outer, 1, f"{name}_shortcut", strides=strides, padding=0)
                x = parts.norm(x, f"{name}_shortcut_norm")
            x = parts.activate(parts.add(x, y, f"{name}_add"), f"{name}_relu")
    return classifier(images, x, "standard_resnet", parts, num_classes, class_names)
