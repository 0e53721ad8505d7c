"""`convert`, and the classifier that it returns."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from hxzoo import data
from hxzoo.arguments import whole
from hxzoo.graph.config import resolve_dtype
from hxzoo.layers.hypercomplex import resolve_algebra
from hxzoo.models import streams
from hxzoo.models.blocks import Blocks
from hxzoo.models.classifier import Classifier
from hxzoo.models.conversion.building import Builder
from hxzoo.models.conversion.from_keras import read_keras
from hxzoo.models.conversion.from_timm import read_timm
from hxzoo.models.conversion.recovery import Recovery
from hxzoo.saving.record import Record
from hxzoo.typing import Tensor

_REAL_RATE, _HYPERCOMPLEX_RATE = 0.01, 0.018  # a Kronecker sum starts further from the original
_STREAMED_IMAGES = 2048


def convert(
    model: Any,
    n: int = 1,
    b: float | None = 2,
    *,
    algebra: Any = "learned",
    num_classes: int | None = None,
    class_names: Sequence[str] | None = None,
    preprocess: Callable[[np.ndarray], Any] | None = None,
    image_size: Any = None,
    smooth: bool = True,
    recovery_steps: int = 600,
    dtype: Any = None,
) -> Classifier:
    """Turn a trained CNN into a compiled B-cos and/or PH classifier, to `fit`.

    At n = 1 the result starts with the original's logits; otherwise each kernel starts as its
    nearest Kronecker sum. Its first `fit` begins with a recovery: see `Converted`.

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
            before each strided convolution but the first. It has no effect with `b=None`.
        recovery_steps: the length of the recovery, in batches.
        dtype: a Keras dtype policy, or "auto" for the fastest on this machine.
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
    unchanged = n == 1 and b is None
    result = builder.classifier(Classifier if unchanged else Converted, num_classes)
    if not unchanged:
        rate = _REAL_RATE if n == 1 else _HYPERCOMPLEX_RATE
        # Out of sight of Keras's tracking: the classifier's weights are those that it will keep.
        vars(result)["_pending"] = Recovery(builder, result), recovery_steps, rate
    result.start_from(Record(plan.name))
    return result


class Converted(Classifier):
    """A classifier that has yet to `recover`, which its first `fit` does by itself.

    Until then it predicts as the starting point does, and can be neither explained nor saved.
    Afterwards it is a plain `Classifier`, with nothing left of the original.
    """

    def recover(
        self,
        images: Any,
        steps: int | None = None,
        *,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        """Fade the cosine factor in and the biases out, while matching the original's feature maps.

        Args:
            images: anything that `hxzoo.data.load` takes or returns. Labels are not used.
            steps: the number of batches; by default `convert`'s `recovery_steps`.
            checkpoints: a folder from which the same call resumes, if it is interrupted.
            **options: `verbose` and `callbacks`, as in `fit`.
        """
        recovery, usual_steps, rate = self._pending
        size = self.image_size
        if not isinstance(images, data.Dataset):
            if size is None and np.ndim(images) > 2:
                size = images.shape[1:3]
            images = data.load(images)
        steps = whole("steps", usual_steps if steps is None else steps)
        dataset = images.for_training(size, batch_size)
        recovery.run(dataset, steps, learning_rate or rate, checkpoints, **options)
        recovery.hand_over(self)
        for stale in ("_pending", "_inference"):
            self.__dict__.pop(stale, None)
        self.train_function = self.test_function = self.predict_function = None
        object.__setattr__(self, "__class__", Classifier)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """`recover` on these pictures, then fit as any classifier does."""
        kwargs |= zip(("batch_size", "epochs", "verbose", "callbacks"), args, strict=False)
        images, _ = self._checked(x, y, training=True)  # wrong labels fail before the wait
        if not isinstance(images, np.ndarray | data.Dataset):
            x, seen = streams.peek(images, _STREAMED_IMAGES)
            images = np.concatenate([pair[0] for pair in seen])
        elif share := kwargs.get("validation_split"):
            if isinstance(images, np.ndarray):
                images = images[: int(len(images) * (1 - share))]
            else:
                images = images.hold_out(share)[0]
        verbose = kwargs.get("verbose", "auto")
        if verbose:
            print("First, recovering the original's features in the converted layers.")
        self.recover(images, batch_size=kwargs.get("batch_size"), verbose=verbose)
        return self.fit(x, y, **kwargs)

    def _mode(self, training: Any) -> dict[str, Any]:
        if training:
            self.check_recovered("trained in a loop of your own")
        return super()._mode(training)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        outputs = self._pending[0].student(inputs, training=False)
        if "logits" in outputs:
            return outputs["logits"]
        x = outputs["maps"][-1]
        for name in ("head_conv", "head_pool", "head_logits"):
            x = self.get_layer(name)(x)
        return x

    def check_recovered(self, action: str) -> None:
        """Refuse what only a recovered model can do."""
        raise ValueError(
            f"This converted model cannot be {action} yet: it has not recovered from its "
            "conversion. Call `fit(images, labels)`, or `recover(images)` without labels."
        )

    def with_new_head(self, *args: Any, **kwargs: Any) -> Any:
        self.check_recovered("given a new head (but see `convert`'s `num_classes`)")

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        self.check_recovered("saved")

    def get_config(self) -> Any:
        self.check_recovered("saved")
