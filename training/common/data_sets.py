"""The data sets that recipes train on, and what a card has to say of each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hxzoo


@dataclass(frozen=True)
class DataSet:
    """A folder under the data directory.

    Attributes:
        split: the held-out split. None holds out a fifth of each class.
        names: the class name for each folder whose own name says nothing.
        cached: whether its decoded pictures are few enough to keep in memory.
        reader: for a layout that `hxzoo.data.load` does not know: from the folder and a split to
            `(images or paths, labels)` and the class names.
    """

    folder: str
    title: str
    split: str | None
    credit: str
    license: str
    terms: str
    limits: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    cached: bool = True
    reader: Callable[[Path, str], tuple[Any, list[str]]] | None = None

    def load(self, root: Path, split: str | None = None, **options: Any) -> Any:
        """A split of it, by default the one to train on."""
        if self.reader is None:
            return hxzoo.data.load(root / self.folder, split, **options)
        examples, names = self.reader(root / self.folder, split or "train")
        return hxzoo.data.load(examples, class_names=names, **options)


IMAGENETTE = DataSet(
    "imagenette",
    "Imagenette",
    "val",
    "Imagenette v2 train (9,469 images, squashed to 224 px), by J. Howard of fast.ai, "
    "from ImageNet (Deng et al.).",
    "other",
    "Trained on ImageNet images, whose terms allow non-commercial research and education only.",
    ["It knows ten classes, and gives one of them for any picture."],
    {
        "n01440764": "tench",
        "n02102040": "English springer",
        "n02979186": "cassette player",
        "n03000684": "chain saw",
        "n03028079": "church",
        "n03394916": "French horn",
        "n03417042": "garbage truck",
        "n03425413": "gas pump",
        "n03445777": "golf ball",
        "n03888257": "parachute",
    },
)

CHEST_XRAY = DataSet(
    "chest_xray",
    "chest X-ray",
    "test",
    "3,265 paediatric chest X-rays, squashed to 224 px, collected and labelled by Kermany et al. "
    "(Cell, 2018). Duplicates and half of the training pneumonia images are left out.",
    "cc-by-4.0",
    "The X-rays are CC BY 4.0: credit Kermany et al.",
    [
        "Not for clinical use.",
        "It has seen only children's frontal X-rays, from one source, and knows only pneumonia.",
    ],
)
