"""Peak memory against the number of images in a folder, for training and for explaining.

KERAS_BACKEND=torch python benchmarks/memory.py

Each figure is a fresh process's peak resident memory. The pictures and the model are tiny, so that
whatever is kept for each image stands out.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import hxzoo

COUNTS = {"train": (10_000, 100_000), "explain": (1_000, 10_000)}
SIDES = {"train": 8, "explain": 32}
CLASSES = 10


def fill(folder: Path, count: int) -> None:
    """Class folders of `count` names in all, which are hard links to one picture a class."""
    rng = np.random.default_rng(0)
    for label in range(CLASSES):
        (place := folder / f"class_{label}").mkdir()
        first = place / "image_000000.jpg"
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), "uint8")).save(first)
        for index in range(1, count // CLASSES):
            os.link(first, place / f"image_{index:06}.jpg")


def work(task: str, folder: str) -> None:
    """One epoch of `fit`, or an explanation of every image; then print the peak in MB."""
    model = hxzoo.models.ResNet(CLASSES, image_size=SIDES[task], widths=(4,), stem_width=4)
    if task == "train":
        model.fit(hxzoo.data.load(folder, batch_size=250), verbose=0)
    else:
        for _ in hxzoo.explain_batches(model, folder):
            pass
    unit = 1 if sys.platform == "darwin" else 1024
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)


def peak_megabytes(task: str, count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), count)
        # Linux counts the memory that a process had before it became this program, so a small
        # shell starts it and not we.
        command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, __file__, task, folder]
        return float(subprocess.check_output(command).split()[-1])


def run() -> list[dict]:
    """One row a task: both counts of images, both peaks, and their ratio."""
    rows = []
    for task, (few, many) in COUNTS.items():
        low, high = peak_megabytes(task, few), peak_megabytes(task, many)
        rows.append(
            {
                "name": f"peak memory, {task}",
                "backend": os.environ["KERAS_BACKEND"],
                "few_images": few,
                "many_images": many,
                "few_mb": round(low),
                "many_mb": round(high),
                "ratio": round(high / low, 3),
            }
        )
    return rows


if __name__ == "__main__":
    if sys.argv[1:]:
        work(*sys.argv[1:])
    else:
        for row in run():
            print(row)
