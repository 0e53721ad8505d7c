"""A model's answers on a set of images, as a table and as scores."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np
from scipy import special

from hxzoo import typing
from hxzoo.arguments import whole
from hxzoo.data import Dataset
from hxzoo.data.inputs import align, as_dataset
from hxzoo.data.labels import as_rows, is_multi_label
from hxzoo.metrics.probing import labelled
from hxzoo.metrics.scores import Scores
from hxzoo.models import Classifier
from hxzoo.models.reliability import Assessment, Reliability
from hxzoo.storage import write_csv
from hxzoo.trees.teacher import to_logits

_SEVERAL = "; "
_FIRST_RELEASE = ["path", "label", "probability"]


@dataclass(frozen=True, repr=False, eq=False)
class Predictions:
    """What a model says of each image of a dataset.

    Attributes:
        dataset: the images, with any labels in the order of `class_names`.
        assessment: their logits, probabilities, decisions and flags.
        columns: what the table holds before the answers: a table's own columns, or the paths.
    """

    dataset: Dataset
    class_names: list[str]
    assessment: Assessment
    columns: dict[str, Sequence[object]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Predictions for {self.dataset.num_examples} images>"

    @property
    def notes(self) -> list[str]:
        """What a reader of these answers must be told."""
        flags, notes = self.assessment.unfamiliar, list(self.assessment.notes)
        if flags is not None and flags.any():
            notes.append(
                f"{flags.sum():,} of {len(flags):,} images are unfamiliar: unlike those that the "
                "model was trained on. Do not trust their answers. About 1 ordinary image in 50 is "
                "flagged too."
            )
        return notes

    def scores(self, resamples: int = 1000, seed: int = 0) -> Scores:
        """Against the labels, at the operating point, with intervals from the dataset's groups.

        Args:
            resamples, seed: the number of the bootstrap's draws, and their seed.

        Raises:
            ValueError: if the images have no labels.
        """
        labels, found = np.asarray(labelled(self.dataset).labels), self.assessment
        arrays = found.probabilities, found.decisions, labels
        return Scores(*arrays, self.class_names, self.dataset.groups, resamples, seed)

    def answers(
        self, top: int | None = None, threshold: float | None = None
    ) -> list[list[tuple[str, float]]]:
        """Each image's classes with their probabilities: by default, the model's decisions.

        Args:
            top, threshold: in their place, this many classes, or those at least this probable.

        Raises:
            ValueError: on a `threshold` outside 0–1, or a `top` below 1.
        """
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"`threshold` must lie from 0 to 1. Received: {threshold}")
        top = None if top is None else whole("top", top)
        names, chances = self.class_names, self.assessment.probabilities
        said = as_rows(self.assessment.decisions, len(names)) > 0
        if top is None and threshold is None and len(names) == 1:
            names, chances = [names[0], f"not {names[0]}"], np.hstack([chances, 1 - chances])
            said = np.hstack([said, ~said])
        listed = said if top is None and threshold is None else chances >= (threshold or 0)
        orders = np.lexsort([-chances, ~said])
        return [
            [(names[number], float(row[number])) for number in order[kept[order]][:top]]
            for row, order, kept in zip(chances, orders, listed, strict=True)
        ]

    def table(
        self, top: int | None = None, threshold: float | None = None
    ) -> dict[str, Sequence[object]]:
        """The `columns`, then "prediction", "probability_CLASS" for each class, and "unfamiliar".

        The last is empty if the model has no such test. `pandas.DataFrame` takes the result.
        `top` and `threshold` are those of `answers`.
        """
        found, answers = self.assessment, self.answers(top, threshold)
        ours: dict[str, Sequence[object]] = {
            "prediction": [_SEVERAL.join(name for name, _ in row) for row in answers]
        }
        for name, column in zip(self.class_names, found.probabilities.T, strict=True):
            ours[f"probability_{name}"] = column.round(6).tolist()
        flags = found.unfamiliar
        ours["unfamiliar"] = [None] * len(answers) if flags is None else flags.tolist()
        return beside(self.columns, ours)

    def write_csv(
        self, path: typing.Path, top: int | None = None, threshold: float | None = None
    ) -> None:
        """Write `table`, one row an image. A cell that a spreadsheet would run stays text.

        Args:
            path: the file.
            top, threshold: as in `answers`.

        Raises:
            FileExistsError: if the file holds anything but earlier predictions.
        """
        table = self.table(top, threshold)
        write_csv(check_table(path, table), [list(table), *zip(*table.values(), strict=True)])


def predictions(model: keras.Model, images: typing.Images) -> Predictions:
    """Run a classifier, a tree or any loaded preset on anything that `hxzoo.data.load` takes.

    Raises:
        ValueError: if the model does not name its classes, or its outputs are not finite.

    Examples:
        >>> found = hxzoo.metrics.predictions(model, "scans.csv")
        >>> found.write_csv("answers.csv")
        >>> print(found.scores())
    """
    dataset, names = _aligned(model, as_dataset(images))
    dataset.check()  # so that all broken files are named at once
    several = len(names) == 1 or (dataset.labels is not None and is_multi_label(dataset.labels))
    if not isinstance(model, Classifier):
        found = Reliability().assess(_logits(model, dataset, several), None, not several)
    elif (found := model.assess(dataset)).decisions.ndim == 1 and several:
        found = (
            Reliability().assess(found.logits, None, False)._replace(unfamiliar=found.unfamiliar)
        )
    if not np.isfinite(found.logits).all():
        raise ValueError("The model's outputs are not finite, so it has no answers.")
    return Predictions(dataset, names, found, own_columns(dataset))


def score(model: keras.Model, dataset: typing.Images) -> Scores:
    """The `Scores` of a model on labelled images, at its operating point if it has one.

    Args:
        dataset: anything with labels that `hxzoo.data.load` takes.

    Raises:
        ValueError: if the images have no labels, or have classes that the model lacks.

    Examples:
        >>> scores = hxzoo.metrics.score(model, held_out)
        >>> scores["auroc"], scores.intervals["sensitivity_PNEUMONIA"]
    """
    return predictions(model, labelled(dataset)).scores()


def own_columns(dataset: Dataset) -> dict[str, Sequence[object]]:
    """A table's columns; or else each image's path or number, with its label and its group."""
    if dataset.columns:
        return dict(dataset.columns)
    columns: dict[str, Sequence[object]] = {}
    columns |= {"path": dataset.paths} if dataset.paths else {"image": dataset.indices.tolist()}
    if dataset.labels is not None:
        names = np.array(dataset.class_names or range(dataset.num_classes), str)
        rows = as_rows(dataset.labels, len(names)) >= 0.5
        columns["label"] = [_SEVERAL.join(names[row]) for row in rows]
    return columns if dataset.groups is None else columns | {"group": dataset.groups.tolist()}


def joined_columns(datasets: Sequence[Dataset]) -> dict[str, Sequence[object]]:
    """The `own_columns` of several datasets in turn, with empty cells where one lacks a column."""
    parts = [(own_columns(dataset), [""] * dataset.num_examples) for dataset in datasets]
    names = dict.fromkeys(name for columns, _ in parts for name in columns)
    return {n: [cell for columns, empty in parts for cell in columns.get(n, empty)] for n in names}


def beside(
    own: dict[str, Sequence[object]], added: dict[str, Sequence[object]]
) -> dict[str, Sequence[object]]:
    """Both sets of columns. An own one whose heading is needed gets "_earlier" after it."""

    def free(name: str) -> str:
        return free(f"{name}_earlier") if name in own or name in added else name

    return {free(name) if name in added else name: cells for name, cells in own.items()} | added


def check_table(path: typing.Path, columns: Iterable[str]) -> Path:
    """`path`, if a table with these columns may replace what it holds, which is never labels."""
    path = Path(path).expanduser()
    if path.suffix.lower() != ".csv":
        raise ValueError(f"Predictions are written to a .csv file. Received: {path}")
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = next(csv.reader([file.readline(2**16)]), [])
        kept = {"path", "image", "unfamiliar", "prediction", *columns}
        others = [h for h in header if not h.startswith("probability_")]
        ours = "prediction" in header and len(others) < len(header)
        if path.stat().st_size and header != _FIRST_RELEASE and not ours:
            raise FileExistsError(f"{path} exists, and holds no predictions. Choose a new name.")
        if ours and (lost := [h for h in others if not kept & {h, h.removeprefix("'")}]):
            raise FileExistsError(f"{path} would lose its columns {lost}. Choose a new name.")
    return path


def _aligned(model: keras.Model, dataset: Dataset) -> tuple[Dataset, list[str]]:
    if isinstance(model, Classifier):
        return model.align(dataset), model.class_names
    facts = model if hasattr(model, "class_names") else getattr(model, "origin", None)
    if not (facts and facts.class_names):
        raise ValueError(
            "This stock Keras model does not name its classes. If it takes RGB in 0–255, save it "
            "as a preset with `class_names=` and `image_size=`."
        )
    teacher = getattr(model, "teacher", model)
    dataset = dataset.with_levels(getattr(teacher, "levels", None))
    aliases = getattr(teacher, "class_aliases", None)
    size, names = facts.image_size and tuple(facts.image_size), list(facts.class_names)
    return align(dataset, names, aliases).for_inference(size), names


def _logits(model: keras.Model, dataset: Dataset, independent: bool) -> np.ndarray:
    """A tree's logits, or those of a stock model, which may end in a softmax or a sigmoid."""
    if hasattr(model, "class_names"):
        return model.predict(dataset)
    outputs = np.concatenate([model.predict_on_batch(batch) for batch in dataset.images()])
    if not independent:
        return to_logits(outputs)
    squashed = outputs.min() >= 0 and outputs.max() <= 1
    return special.logit(outputs.astype(float).clip(1e-15, 1 - 1e-15)) if squashed else outputs
