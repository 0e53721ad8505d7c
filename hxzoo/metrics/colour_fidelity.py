"""How far an explanation shows things in their own colours."""

from typing import Any

import numpy as np

from hxzoo.explanations import Explanation, explain_batches
from hxzoo.metrics.probing import class_numbers, evenly
from hxzoo.ops import epsilon


def colour_fidelity(explanation: Explanation, smooth: int | None = None) -> np.ndarray:
    """The Pearson correlation of each colour picture with its image, weighted by opacity: (B, T).

    It runs over all pixels and the three channels together. `smooth` is that of `to_rgba`.
    """
    rgba = explanation.to_rgba(smooth)
    axes = (2, 3, 4)
    opacity = rgba[..., 3:] / (3 * rgba[..., 3:].sum(axes, keepdims=True) + epsilon.DIVISOR)

    def centred(values: np.ndarray) -> np.ndarray:
        return values - (opacity * values).sum(axes, keepdims=True)

    shown, seen = centred(rgba[..., :3]), centred(explanation.images[:, None])
    spread = np.sqrt((opacity * shown**2).sum(axes) * (opacity * seen**2).sum(axes))
    return (opacity * shown * seen).sum(axes) / (spread + epsilon.DIVISOR)


def mean_colour_fidelity(model: Any, dataset: Any, images: int = 100) -> float:
    """The mean for the true class, over `images` that are evenly spread through `dataset`."""
    dataset = model.align(dataset)
    sample = dataset.take(evenly(dataset.num_examples, images))
    batches = explain_batches(model, sample, class_numbers(sample)[:, None])
    return float(np.concatenate([colour_fidelity(batch) for batch in batches]).mean())
