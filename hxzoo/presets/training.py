"""From a preset and labelled images to a new preset, resumably."""

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hxzoo.arguments import positive, whole
from hxzoo.presets.loading import from_preset, measure
from hxzoo.saving.record import Record
from hxzoo.saving.writing import check_destination
from hxzoo.typing import Images, Ints

if TYPE_CHECKING:
    from hxzoo.data import Dataset


def train(
    preset: str | os.PathLike[str],
    images: Images,
    output: str | os.PathLike[str],
    held_out: Images | None = None,
    *,
    split: str = "the validation images",
    epochs: int = 5,
    batch_size: int = 32,
    learning_rate: float | None = None,
    augment: str = "light",
    freeze: bool = False,
    scratch: bool = False,
    seed: int = 0,
    weights: str | os.PathLike[str] | None = None,
    image_size: Ints | None = None,
    dtype: str | None = None,
    verbose: int | str = "auto",
) -> Record:
    """Fine-tune `preset` under a new head, and save it as `output`. The same call resumes.

    Args:
        held_out: images to score the result on, which its card calls `split`.
        learning_rate: the peak rate. It alone may change when a run resumes.
        freeze: train only the head.
        scratch: start from random weights.
        weights, image_size, dtype: as in `from_preset`.

    Raises:
        ValueError: before training, if `held_out` shares an image or a group with `images`.
    """
    import keras

    from hxzoo.data import inputs
    from hxzoo.models.checkpoints import fit_resumably, remove_checkpoints

    check_destination(output := Path(output).expanduser())
    dataset = inputs.as_dataset(images).check()
    if held_out is not None:
        held_out = inputs.as_dataset(held_out).with_levels(dataset.levels).check()
    if dataset.num_classes < 2:
        raise ValueError(
            f"All the images have the one class {(dataset.class_names or '0')[0]!r}. "
            "Name the folder that holds the class folders."
        )
    keras.utils.set_random_seed(seed)
    head: dict[str, Any] = {"num_classes": dataset.num_classes, "class_names": dataset.class_names}
    options: dict[str, Any] = {"image_size": image_size, "dtype": dtype}
    options |= {} if weights is None else {"weights": os.fspath(weights)}
    model = from_preset(preset, load_weights=not scratch, **head, **options)
    model.backbone.trainable, model.recipe.augment = not freeze, augment
    model.compile()
    if held_out is not None:
        inputs.refuse_overlap(dataset, model.align(held_out))
    settings = options | {"preset": os.fspath(preset), "batch_size": batch_size, "seed": seed}
    settings |= {"augment": augment, "freeze": freeze, "scratch": scratch, "data": _digest(dataset)}
    fit_resumably(
        model,
        dataset,
        epochs=whole("epochs", epochs),
        folder=(checkpoints := output / ".checkpoints"),
        settings=settings,
        learning_rate=None if learning_rate is None else positive("learning_rate", learning_rate),
        batch_size=batch_size,
        verbose=verbose,
    )
    recipe = f"{epochs} epochs of `hxzoo train`, with {augment} augmentation."
    record = model.save_to_preset(output, recipe=recipe)
    if held_out is not None:
        record = measure(output, held_out, split)
    remove_checkpoints(checkpoints)  # last, so that a kill up to here costs no training
    return record


def _digest(dataset: "Dataset") -> str:
    """The same for the same files and labels, wherever they lie and however they were named."""
    assert dataset.labels is not None
    digest = hashlib.sha256(ascii(dataset.class_names).encode() + dataset.labels.tobytes())
    for path in dataset.paths or ():
        digest.update(ascii((os.path.basename(path), os.path.getsize(path))).encode())
    return f"{dataset.num_examples} images, {digest.hexdigest()[:16]}"
