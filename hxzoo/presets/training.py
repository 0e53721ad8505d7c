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
    from hxzoo.models import Classifier

_VALIDATION = 0.2
_SAME_IMAGES = " The results are of those same images, and so flatter what was set on them."


def train(
    preset: str | os.PathLike[str],
    images: Images,
    output: str | os.PathLike[str],
    held_out: Images | None = None,
    *,
    split: str = "the validation images",
    validation: Images | None = None,
    sensitivity: dict[str, float] | float | None = None,
    folds: int | None = None,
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
        validation: images to calibrate on; by default `held_out`.
        sensitivity: as in `Recipe`. Without `validation`, a fifth of `images` is held out for it.
        folds: first cross-validate on `images`, and write the predictions to OUTPUT-folds.csv.
        learning_rate: the peak rate. It alone may change when a run resumes.
        freeze: train only the head.
        scratch: start from random weights.
        weights, image_size, dtype: as in `from_preset`.

    Raises:
        ValueError: before training, if `held_out` shares an image or a group with `images`.
    """
    import keras

    from hxzoo.data import inputs
    from hxzoo.metrics.answers import check_table, own_columns
    from hxzoo.metrics.folds import out_of_fold, with_validation
    from hxzoo.models.checkpoints import fit_resumably, remove_checkpoints

    check_destination(output := Path(output).expanduser())
    dataset = inputs.as_dataset(images).check()
    scored, tuning = (
        None if part is None else inputs.as_dataset(part).with_levels(dataset.levels).check()
        for part in (held_out, validation)
    )
    if dataset.num_classes < 2:
        raise ValueError(
            f"All the images have the one class {(dataset.class_names or '0')[0]!r}. "
            "Name the folder that holds the class folders."
        )
    head: dict[str, Any] = {"num_classes": dataset.num_classes, "class_names": dataset.class_names}
    options: dict[str, Any] = {"image_size": image_size, "dtype": dtype}
    options |= {} if weights is None else {"weights": os.fspath(weights)}
    settings = options | {"preset": os.fspath(preset), "batch_size": batch_size, "seed": seed}
    settings |= {"augment": augment, "freeze": freeze, "scratch": scratch}
    rate = None if learning_rate is None else positive("learning_rate", learning_rate)
    folders: list[Path] = []

    def fitted(fold: int, part: "Dataset", tuning: "Dataset | None") -> "Classifier":
        keras.utils.set_random_seed(seed)
        model = from_preset(preset, load_weights=not scratch, **head, **options)
        model.backbone.trainable, model.recipe.augment = not freeze, augment
        model.recipe.sensitivity = sensitivity
        model.compile()
        if scored is not None:
            inputs.refuse_overlap(dataset, model.align(scored))
        if fold and verbose:
            print(f"Fold {fold} of {folds}", flush=True)
        folders.append(output / (f".checkpoints-{fold}" if fold else ".checkpoints"))
        fit_resumably(
            model,
            part,
            epochs=whole("epochs", epochs),
            folder=folders[-1],
            settings=settings | {"data": _digest(part)},
            learning_rate=rate,
            batch_size=batch_size,
            verbose=verbose,
            validation_data=tuning,
            validation_freq=epochs + 1,  # it is only to calibrate on
        )
        return model

    if folds is not None:
        table = check_table(folds_table(output), [*own_columns(dataset), "fold"])
        found = out_of_fold(fitted, dataset, whole("folds", folds, 2), _VALIDATION)
        found.write_csv(table)
        if verbose:
            print(f"Out of fold: {found.scores()}\nWrote {table}", flush=True)
    rest = dataset
    if tuning is None and (sensitivity or (folds and scored is None)):
        rest, tuning = with_validation(dataset, _VALIDATION)
    model = fitted(0, rest, tuning or scored)
    facts = {"recipe": f"{epochs} epochs of `hxzoo train`, with {augment} augmentation."}
    if scored is not None and (tuning is None or validation is held_out):
        facts["calibration"] = model.reliability.describe(model.class_names) + _SAME_IMAGES
    record = model.save_to_preset(output, **facts)
    if scored is not None:
        record = measure(output, scored, split)
    for folder in folders:  # last, so that a kill up to here costs no training
        remove_checkpoints(folder)
    return record


def folds_table(output: Path) -> Path:
    """Beside a preset and not in it, as its rows name patients and a preset is for sharing."""
    return output.resolve().with_name(f"{output.resolve().name}-folds.csv")


def _digest(dataset: "Dataset") -> str:
    """The same for the same files and labels, wherever they lie and however they were named."""
    assert dataset.labels is not None
    digest = hashlib.sha256(ascii(dataset.class_names).encode() + dataset.labels.tobytes())
    for path in dataset.paths or ():
        digest.update(ascii((os.path.basename(path), os.path.getsize(path))).encode())
    return f"{dataset.num_examples} images, {digest.hexdigest()[:16]}"
