"""Draw the README's picture and that of "How to read an explanation", and print their credits."""

import os
from pathlib import Path

import numpy as np

import hxzoo
from hxzoo.drawing.explanations import on_white, picture_grid
from training.common.photos import nips
from training.common.results import DEFAULT_PRESET

IMAGES = Path(__file__).parents[1] / "docs" / "images"
README_CLASSES = ["zebra", "lorikeet", "school bus", "ladybug", "strawberry"]
"""Chosen by hand. The cards' sheets show photos that a seed drew."""

if __name__ == "__main__":
    why = hxzoo.from_preset(DEFAULT_PRESET).explain(hxzoo.data.SAMPLE_PHOTO, ["church", "gas pump"])
    why.save(IMAGES / "reading.jpg", size=260)

    model = hxzoo.from_preset("bcos_resnet18_real_imagenet")
    photos, credits = nips(Path(os.environ["HXZOO_DATA"]), model.class_names)
    classes = [model.class_names.index(name) for name in README_CLASSES]
    rows = [np.flatnonzero(photos.labels == number)[0] for number in classes]
    why = model.explain(photos.take(rows))
    grid = [
        [(image.astype("uint8"), "") for image in why.images],
        list(zip(on_white(why.to_rgba()[:, 0]), why.names[:, 0], strict=True)),
    ]
    picture_grid(grid, 2, 110).savefig(IMAGES / "readme.jpg", pil_kwargs={"quality": 90})
    print(*(credits[row] for row in rows), sep="\n")
