"""Several models' explanations, side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import hxzoo
from hxzoo.data.images import to_pillow
from hxzoo.drawing.explanations import MAX_PANELS, on_white, picture_grid


def side_by_side(models: Mapping[str, Any], images: Any, targets: Any = None) -> Any:
    """A matplotlib figure with a row of images, and under it a row for each titled B-cos model.

    Args:
        images: as in `hxzoo.explain`.
        targets: one class for all images, or an array (B, 1); by default each model's prediction.
    """
    rows: list[list[tuple[np.ndarray, str]]] = []
    for title, model in models.items():
        e = hxzoo.explain(model, images, targets)
        if e.logits.shape[1] > 1 or len(e) * (len(models) + 1) > MAX_PANELS:
            raise ValueError(
                f"A figure shows one class an image, in at most {MAX_PANELS} panels. "
                f"Received: {len(e)} images with {e.logits.shape[1]} targets each"
            )
        rows = rows or [[(np.asarray(to_pillow(image)), "") for image in e.images]]
        titles = (f"{title}: {name}" for name in e.names[:, 0])
        rows.append(list(zip(on_white(e.to_rgba()[:, 0]), titles, strict=True)))
    if not rows:
        raise ValueError("There are no models. Pass them as {title: model}.")
    return picture_grid(rows)
