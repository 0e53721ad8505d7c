"""Draw the manual's pictures of photos: those that the command line names, or all."""

import contextlib
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import hxzoo
from examples.find_shortcut import fine_tuned, stamp
from hxzoo.drawing.explanations import on_white, picture_grid
from training.common.photos import nips
from training.common.results import DEFAULT_PRESET

DOCS = Path(__file__).parents[1] / "docs"
IMAGES = DOCS / "images"
README_CLASSES = ["zebra", "lorikeet", "school bus", "ladybug", "strawberry"]
"""Chosen for their looks. The cards' sheets show photos that a seed drew."""
DAISY = 985


def readme(data: Path) -> None:
    model = hxzoo.from_preset("bcos_resnet18_real_imagenet")
    photos, credits = nips(data, model.class_names)
    classes = [model.class_names.index(name) for name in README_CLASSES]
    rows = [np.flatnonzero(photos.labels == number)[0] for number in classes]
    why = model.explain(photos.take(rows))
    grid = [
        [(image.astype("uint8"), "") for image in why.images],
        list(zip(on_white(why.to_rgba()[:, 0]), why.names[:, 0], strict=True)),
    ]
    picture_grid(grid, 2, 110).savefig(IMAGES / "readme.jpg", pil_kwargs={"quality": 90})
    print(*(credits[row] for row in rows), sep="\n")


def reading(data: Path) -> None:
    why = hxzoo.from_preset(DEFAULT_PRESET).explain(hxzoo.data.SAMPLE_PHOTO, ["church", "gas pump"])
    why.save(IMAGES / "reading.jpg", size=260)


def shortcut(data: Path) -> None:
    """Two classes of crops of one photo, which only a mark tells apart."""
    photo, labels = Image.open(hxzoo.data.SAMPLE_PHOTO), np.arange(240) % 2
    corners = np.random.default_rng(0).integers(150, size=(len(labels), 2))
    crops = np.stack([photo.resize((64, 64), box=(*xy, *xy + 149)) for xy in corners])
    marked, moved = (stamp(crops, labels == number)[0] for number in (0, 1))
    model = fine_tuned(marked[:192], labels[:192], epochs=10)
    model.class_names = ["marked", "unmarked"]
    model.explain(marked[192:196:2], 0).save(IMAGES / "shortcut.jpg", size=240)
    for title, images in {"the same flaw": marked, "the mark moved": moved}.items():
        print(f"Accuracy with {title}:", np.mean(model.decide(images[192:]) == labels[192:]))


def tutorial(data: Path) -> None:
    """Run the tutorial on the flowers, and explain two daisies from elsewhere."""
    names: dict[str, Any] = {}
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.S)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("photos").symlink_to(data / "flowers" / "train")
        exec("".join(blocks), names)
    model, (daisies, credits) = names["model"], nips(data, ["daisy"], [DAISY])
    model.explain(daisies.take(slice(2))).save(IMAGES / "tutorial_why.jpg", size=280)
    model.explain(daisies.take([0]), "all").save(IMAGES / "tutorial_classes.jpg", size=200)
    print(*credits[:2], sep="\n")


if __name__ == "__main__":
    figures = {draw.__name__: draw for draw in (readme, reading, shortcut, tutorial)}
    for name in sys.argv[1:] or figures:
        figures[name](Path(os.environ["HXZOO_DATA"]).resolve())
