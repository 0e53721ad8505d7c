"""The builders, by name. A preset without weights names one, and the matrix test runs them all."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import keras

from hxzoo.arguments import one_of
from hxzoo.models.blocks import Blocks
from hxzoo.models.classifier import Classifier
from hxzoo.typing import Tensor

Builder = TypeVar("Builder", bound=Callable[..., Classifier])
_BUILDERS: dict[str, Callable[..., Classifier]] = {}


def register_builder(builder: Builder) -> Builder:
    """Decorate a `builder`, a function that returns a `Classifier`, to make its name known.

    It must take `num_classes`, `n`, `algebra`, `b`, `image_size` and `dtype`.

    Raises:
        ValueError: if another module has registered that name.
    """
    known = _BUILDERS.get(builder.__name__, builder)
    if known.__module__ != builder.__module__:
        raise ValueError(f"{known.__module__} already has a builder named {builder.__name__!r}.")
    _BUILDERS[builder.__name__] = builder
    return builder


def list_builders() -> list[str]:
    """The names of the registered builders."""
    return sorted(_BUILDERS)


def get_builder(name: str) -> Callable[..., Classifier]:
    """The builder of this name.

    Raises:
        ValueError: if none has that name.

    Examples:
        >>> model = hxzoo.models.get_builder("ResNet")(num_classes=5, n=3)
    """
    return _BUILDERS[one_of("builder", name, list_builders())]


def classifier(
    images: Tensor,
    features: Tensor,
    name: str,
    parts: Blocks,
    num_classes: int,
    class_names: Sequence[str] | None,
) -> Classifier:
    """A builder's last step: the compiled classifier over the backbone that gives `features`."""
    backbone = keras.Model(images, features, name=name)
    model = Classifier(backbone, num_classes, class_names, b=parts.b, dtype=parts.dtype)
    model.compile()
    return model
