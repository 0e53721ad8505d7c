"""Several models' explanations, side by side."""

from collections.abc import Mapping

import keras
import numpy as np
from matplotlib.figure import Figure

from hxzoo.data.images import to_pillow
from hxzoo.data.inputs import as_dataset
from hxzoo.drawing.explanations import MAX_PANELS, on_white, picture_grid
from hxzoo.explanations import explain
from hxzoo.typing import Images, Targets


def side_by_side(
    models: Mapping[str, keras.Model], images: Images, targets: Targets | None = None
) -> Figure:
    """A matplotlib figure with a row of images, and under it a row for each titled B-cos model.

    Args:
        models: by their titles.
        targets: one class for all images, or an array (B, 1); by default each model's prediction.

    Raises:
        ValueError: on several targets an image, or over 600 panels.
    """
    rows: list[list[tuple[np.ndarray, str]]] = []
    dataset = as_dataset(images)  # a generator can be read only once
    for title, model in models.items():
        e = explain(model, dataset, targets)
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
