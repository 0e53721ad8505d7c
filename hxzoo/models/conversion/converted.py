"""`convert`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from hxzoo import data
from hxzoo.arguments import whole
from hxzoo.graph.config import resolve_dtype
from hxzoo.layers.hypercomplex import resolve_algebra
from hxzoo.models.blocks import Blocks
from hxzoo.models.classifier import Classifier
from hxzoo.models.conversion.building import Builder
from hxzoo.models.conversion.from_keras import read_keras
from hxzoo.models.conversion.from_timm import read_timm
from hxzoo.models.conversion.recovery import Recovery
from hxzoo.saving.record import Record
from hxzoo.typing import Ints, Path, Tensor

_REAL_RATE, _HYPERCOMPLEX_RATE = 0.01, 0.018  # a Kronecker sum starts further from the original


def convert(
    model: keras.Model | Path,
    n: int = 1,
    b: float | None = 2,
    *,
    algebra: str | Tensor = "learned",
    num_classes: int | None = None,
    class_names: Sequence[str] | None = None,
    preprocess: Callable[[np.ndarray], Tensor] | None = None,
    image_size: Ints | None = None,
    smooth: bool = True,
    recovery_steps: int = 600,
    dtype: str | None = None,
) -> Classifier:
    """Turn a trained CNN into a compiled B-cos and/or PH classifier, to `fit`.

    At n = 1 the result starts with the original's logits; otherwise each kernel starts as its
    nearest Kronecker sum. Its first `fit` begins with a recovery: see `Classifier.recover`.
    Until then it can be neither explained nor saved.

    Args:
        model: a functional or sequential Keras model, which is left as it is; or a timm ResNet or
            DenseNet, as "hf://timm/resnet18.a1_in1k[@revision]" or a folder of its files.
        n, algebra: as in `PHConv2D`. The first convolution and the head stay real.
        b: as in `PHBcosConv2D`. None keeps the original's biases, norms and activations.
        num_classes: gives a new, untrained head.
        class_names: one for each class.
        preprocess: what a Keras model's pictures go through first, from RGB in 0–255, such as
            `keras.applications.resnet.preprocess_input`. It is folded into the first kernel.
        image_size: the size to which pictures are resized; by default the original's.
        smooth: for cleaner explanations, fade max pooling into average pooling, and a blur in
            before each stride. It has no effect with `b=None`.
        recovery_steps: the length of the recovery, in batches.
        dtype: a Keras dtype policy, or "auto" for the fastest on this machine.

    Raises:
        ValueError: naming a layer that cannot be converted.
        TypeError: if `model` is neither a Keras model nor an address or a folder.

    Examples:
        >>> small = hxzoo.convert(keras_model, n=2, recovery_steps=2)
        >>> small.recover(images)
    """
    n, _ = resolve_algebra(n, algebra)
    recovery_steps = whole("recovery_steps", recovery_steps)
    if isinstance(model, keras.Model):
        plan = read_keras(model, preprocess, image_size, exact=b is not None)
    elif not isinstance(model, str | os.PathLike):
        raise TypeError(
            "`model` must be a Keras model, 'hf://timm/NAME', or a folder with a timm model. "
            f"Received: {model!r}"
        )
    elif preprocess is not None:
        raise ValueError("A timm model brings its own preprocessing, so leave `preprocess` out.")
    else:
        plan = read_timm(model, image_size)
    if num_classes is not None:
        plan.head = plan.class_names = None
    elif plan.head is None:
        raise ValueError(f"{plan.name} does not end in a dense layer, so pass `num_classes`.")
    if class_names is not None:
        plan.class_names = list(class_names)
    parts = Blocks(n, algebra, b, dtype=resolve_dtype(dtype))
    builder = Builder(plan, parts, smooth and b is not None)
    result = builder.classifier(num_classes)
    if plan.head is None:
        result.head.clear()
    if n > 1 or b is not None:
        rate = _REAL_RATE if n == 1 else _HYPERCOMPLEX_RATE
        result.pending = _Pending(Recovery(builder, result), rate)
    result.origin = Record(plan.name)
    recipe = result.recipe.for_fine_tuning(result)  # whose localisation would undo the recovery
    result.recipe = replace(recipe, recovery_steps=recovery_steps, localisation=0.0)
    result.compile()
    return result


@dataclass(frozen=True)
class _Pending:
    """Until it has run, the classifier predicts as the starting point does."""

    recovery: Recovery
    rate: float

    def logits(self, model: Classifier, images: Tensor) -> Tensor:
        outputs = self.recovery.student(images, training=False)
        return outputs["logits"] if "logits" in outputs else model.head(outputs["maps"][-1])

    def run(self, model: Classifier, images: data.Dataset, steps: int, **options: Any) -> None:
        self.recovery.run(images, steps, options.pop("rate") or self.rate, **options)
        self.recovery.hand_over(model)
