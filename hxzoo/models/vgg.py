"""VGG, with its dense layers as convolutions."""

from collections.abc import Sequence

from hxzoo.graph.config import resolve_dtype
from hxzoo.models.blocks import Algebra, Blocks, DType
from hxzoo.models.classifier import Classifier
from hxzoo.models.registry import classifier, register_builder
from hxzoo.typing import Ints


@register_builder
def VGG(
    num_classes: int = 10,
    n: int = 1,
    b: float | None = 2,
    max_out: int = 1,
    norm: str | None = "batch",
    image_size: Ints | None = 224,
    dtype: DType = None,
    *,
    algebra: Algebra = "learned",
    widths: Sequence[int] = (64, 128, 256, 512, 512),
    blocks: Sequence[int] = (1, 1, 2, 2, 2),
    hidden: int = 4096,
    hidden_norm: bool = True,
    class_names: Sequence[str] | None = None,
) -> Classifier:
    """A compiled VGG-11 by default. Shared arguments and errors are those of `DenseNet`.

    Args:
        widths, blocks: the channels and the number of each stage's 3×3 convolutions. The first
            convolution is real-valued.
        hidden: the channels of the 7×7 and the 1×1 convolution before the head.
        hidden_norm: norms after those two, without which the signal fades at random weights.
    """
    parts = Blocks(n, algebra, b, max_out, norm, resolve_dtype(dtype))
    images, x = parts.encode(image_size)
    for stage, (width, depth) in enumerate(zip(widths, blocks, strict=True), 1):
        for index in range(1, depth + 1):
            name, kind = f"stage{stage}_conv{index}", parts.real if stage == index == 1 else parts
            x = parts.norm(kind.conv(x, width, 3, name), f"{name}_norm")
            x = parts.activate(x, f"{name}_relu")
        x = parts.halve(x, 2, f"stage{stage}_pool")
    for name, size in ("hidden1", 7), ("hidden2", 1):
        x = parts.conv(x, hidden, size, name)
        x = parts.activate(parts.norm(x, f"{name}_norm") if hidden_norm else x, f"{name}_relu")
    return classifier(images, x, "vgg", parts, num_classes, class_names)
