"""Distil the trees over the MNIST, chest X-ray and Imagenette presets, and check them."""

import argparse
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import mnist_teacher
import numpy as np
from data_sets import CHEST_XRAY, IMAGENETTE, DataSet
from mnist_teacher import MNIST, NOISY_MNIST, credits, load_mnist, speckled

from hxzoo.metrics import check_tree
from hxzoo.saving.writing import update_record
from hxzoo.trees import SurrogateTree


@dataclass(frozen=True)
class TreeRecipe:
    """`SurrogateTree(teacher, **arguments).fit(images, epochs=epochs)`.

    It sees a `share` of the training images. A tree that is not `shipped` goes to `--runs`.
    """

    teacher: str
    data: DataSet
    arguments: Mapping[str, Any] = field(default_factory=dict)
    epochs: int = 10
    share: float = 1
    shipped: bool = True


RECIPES = {
    "tree_cnn7_real_mnist": TreeRecipe(mnist_teacher.NAME, MNIST, epochs=4),
    "tree_cnn7_real_noisymnist": TreeRecipe(
        mnist_teacher.STEADY, NOISY_MNIST, {"codebook_sizes": (64, 16, 4)}, epochs=4
    ),
    "tree_resnet_tiny_n3_chest_xray": TreeRecipe(
        "phbcos_resnet_tiny_n3_chest_xray", CHEST_XRAY, {"codebook_sizes": (32, 8, 2)}
    ),
    "tree_resnet_tiny_n3_imagenette": TreeRecipe(
        "phbcos_resnet_tiny_n3_imagenette", IMAGENETTE, share=0.25, shipped=False
    ),
}


def load(source: DataSet, teacher: Any, args: argparse.Namespace) -> tuple[Any, Any, np.ndarray]:
    """The training images, the held-out ones, and the labels of those."""
    if source.folder == MNIST.folder:
        return load_mnist(args.data, "train")[0], *load_mnist(args.data, "test")
    folder = args.data / source.folder
    held_out = teacher.align(hxzoo.data.load(folder, source.split))
    return hxzoo.data.load(folder), held_out, held_out.labels


def train(name: str, recipe: TreeRecipe, args: argparse.Namespace) -> None:
    keras.utils.set_random_seed(0)
    teacher = hxzoo.from_preset(recipe.teacher)
    images, held_out, labels = load(recipe.data, teacher, args)
    if recipe.share < 1:
        images = images.hold_out(recipe.share)[1]
    started = time.process_time()
    tree = SurrogateTree(teacher, **recipe.arguments, name=name)
    if recipe.data is NOISY_MNIST:  # the teacher sees the noise, and the symbols paint without it
        noisy = tree.read(speckled(images))
        images = noisy._replace(thumbnails=tree.read(images[: len(noisy.logits)]).thumbnails)
    tree.fit(images, epochs=recipe.epochs, verbose=2)
    seconds = time.process_time() - started

    folder = (args.out if recipe.shipped else args.runs) / name
    record = tree.save_to_preset(
        folder,
        half=True,
        description=f"A knowledge tree of sizes {tree.codebook_sizes} that gives the answers of "
        f"`{recipe.teacher}`, which it contains.",
        recipe=f"{recipe.epochs} epochs without labels: `python training/trees.py {name}`.",
        started_from=recipe.teacher,
        **credits(recipe.data),
    )
    report = check_tree(hxzoo.from_preset(folder), held_out)
    accuracy = float(np.mean(report.predictions == labels))
    verdicts = [check.passed for check in report.checks.values()]
    figures = {"checks_passed": verdicts.count(True), "checks_failed": verdicts.count(False)}
    figures = {"agreement": report.agreement, **figures}
    update_record(folder, replace(record, accuracy=accuracy, metrics=figures))
    print(f"{name}: accuracy {accuracy:.2%}, fitted in {seconds:.0f} s of CPU time\n{report}")


def main() -> None:
    for name in (args := mnist_teacher.parse(__doc__, RECIPES)).names:
        train(name, RECIPES[name], args)


if __name__ == "__main__":
    main()
