"""Whether maps follow the model: deletion and insertion, and the check with random weights."""

from typing import Any, NamedTuple

import keras
import numpy as np
from scipy import special, stats

from hxzoo.arguments import one_of, whole
from hxzoo.graph.walk import operations
from hxzoo.metrics import probing
from hxzoo.metrics.methods import Method, attribute, classes_of
from hxzoo.metrics.scrambling import scrambled
from hxzoo.trees.teacher import to_logits
from hxzoo.typing import Images, Targets


class Curves(NamedTuple):
    """The probability of each image's class, as its pixels go or come in the order of its map."""

    shares: np.ndarray
    """(steps + 1,), the share of the pixels that have been deleted or inserted."""
    deletion: np.ndarray
    """(B, steps + 1). It falls quickly if the map is right."""
    insertion: np.ndarray
    """(B, steps + 1). It rises quickly if the map is right."""

    @property
    def areas(self) -> dict[str, float]:
        """The mean area under each curve: lower is better for deletion, higher for insertion."""
        curves = {"deletion": self.deletion, "insertion": self.insertion}
        return {name: float(np.trapezoid(y, self.shares).mean()) for name, y in curves.items()}


def deletion_insertion(
    model: keras.Model,
    images: Images,
    targets: Targets | None = None,
    method: Method = "bcos",
    steps: int = 20,
    smooth: int | None = None,
    **options: Any,
) -> Curves:
    """The curves of Petsiuk et al. (2018). An absent pixel has the image's mean colour.

    Args:
        model: a classifier of images, of hxzoo or any other Keras model that `method` can explain.
        targets: one class for all images, or an array (B, 1); by default the predictions.
        method, **options: those of `attribute`.
        steps: the number of equal parts in which the pixels go or come.
        smooth: the box that smooths each map, by default 15 px. Single pixels would be deleted in
            patterns that upset a network for reasons that have nothing to do with the class.

    Raises:
        ValueError: on more than one target for an image, or as `attribute` does.
    """
    seen = probing.as_seen(model, images)
    classes = _one_class(model, seen, targets)
    smooth = probing.smoothing(min(seen.shape[1:3])) if smooth is None else smooth
    maps = probing.smoothed(attribute(model, seen, classes, method, **options), smooth)
    inserted = np.tri(whole("steps", steps) + 1, steps, -1, bool)
    curves = []
    for image, [number], [plane] in zip(seen, classes, maps, strict=True):
        ranks = stats.rankdata(-plane, "ordinal").astype(int).reshape(plane.shape) - 1
        kept = np.vstack([~inserted, inserted])
        outputs = probing.masked_scores(model, image, ranks * steps // plane.size, kept)
        column = number if outputs.shape[1] > 1 else 1
        curves.append(special.softmax(to_logits(outputs), axis=1)[:, column])
    return Curves(np.linspace(0, 1, steps + 1), *np.hsplit(np.array(curves), 2))


def random_weights_check(
    model: keras.Model,
    images: Images,
    targets: Targets | None = None,
    method: Method = "bcos",
    layers: str = "all",
    seed: int = 0,
    **options: Any,
) -> np.ndarray:
    """The rank correlation (B,) of each map with the one that random weights give.

    This is the check of Adebayo et al. (2018). A method that explains the model scores near 0,
    and an edge detector scores 1. A blank map has no ranks: it scores 1 if the other is blank too,
    and otherwise 0. The entries of the model's kernels are shuffled for a while, and then put back.

    Args:
        targets, method, options: those of `attribute`.
        layers: "all", or "head" for the last layer with a kernel.
        seed: that of the shuffle.

    Raises:
        ValueError: on another `layers`, on more than one target for an image, or as `attribute`
            does.
    """
    seen = probing.as_seen(model, images)
    classes = _one_class(model, seen, targets)
    part = model
    if one_of("layers", layers, ["all", "head"]) == "head":
        part = [layer for layer in operations(model) if hasattr(layer, "kernel")][-1]
    trained = attribute(model, seen, classes, method, **options)
    with scrambled(part, np.random.default_rng(seed)):
        random = attribute(model, seen, classes, method, **options)
    a, b = (stats.rankdata(maps.reshape(len(maps), -1), axis=1) for maps in (trained, random))
    a, b = a - a.mean(), b - b.mean()  # all rows of ranks have one mean
    sizes = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    unchanged = (a == b).all(axis=1).astype(float)
    return np.divide((a * b).sum(axis=1), sizes, out=unchanged, where=sizes > 0)


def _one_class(model: keras.Model, images: np.ndarray, targets: Targets | None) -> np.ndarray:
    classes = classes_of(model, images, targets)
    if classes.shape[1] != 1:
        raise ValueError(
            f"This measure takes one class an image, and `targets` names {classes.shape[1]}. "
            "For each image's own, pass labels[:, None]."
        )
    return classes
