"""What is known of a preset, as its `preset.json` holds it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from hxzoo.saving import files
from hxzoo.saving.files import CONFIG, RECORD, WEIGHTS

FORMAT = 2
CHECKED = (CONFIG, WEIGHTS)
_READINGS = 3  # a save may commit between two files of one reading


class ChecksumError(ValueError):
    """A preset's file is missing, or is not the one that was saved."""


@dataclass(frozen=True)
class Record:
    """The facts of one preset.

    Attributes:
        kind: the model's class, such as "Classifier" or "SurrogateTree".
        params: the number of trainable parameters.
        pretrained: False for an architecture without weights.
        accuracy: the fraction that `predict` gets right on `split`, or None if not measured.
        metrics: other figures measured on `split`.
        intervals: the 95% interval, [low, high], of those figures that have one.
        calibration: how its probabilities were calibrated, or that they were not.
        data: what it was trained on, with its credit.
        recipe: how it was trained.
        started_from: the weights that training began with, or None for random ones.
        license: the Hugging Face identifier of the weights' licence.
        terms: the conditions that come with its data and its starting weights.
        limits: what it must not be trusted with.
        sheet: the credit for the images of its sheet of explanations, if it has one.
        architecture: `{"builder": a name in hxzoo.models, "arguments": …}`, if it has no weights.
        checksums: the SHA-256 of each of the model's files.
        name, description: what it is called, and a sentence on what it is.
        image_size, class_names: those of the model.
    """

    name: str
    kind: str = "Classifier"
    description: str = ""
    params: int = 0
    pretrained: bool = True
    image_size: list[int] | None = None
    class_names: list[str] | None = None
    accuracy: float | None = None
    split: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    data: str | None = None
    recipe: str | None = None
    started_from: str | None = None
    license: str = "unknown"
    terms: str | None = None
    limits: list[str] = field(default_factory=list)
    architecture: dict[str, Any] | None = field(default=None, repr=False)
    checksums: dict[str, str] = field(default_factory=dict, repr=False)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    calibration: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for fact in fields(self):
            if not _is_a(value := getattr(self, fact.name), fact.type):
                kind = fact.type.__name__ if isinstance(fact.type, type) else fact.type
                raise ValueError(f"`{fact.name}` must be {kind}. Received: {value!r}")
        if not 0 <= (self.accuracy or 0) <= 1:
            raise ValueError(f"`accuracy` must be a fraction in 0–1. Received: {self.accuracy!r}")
        if any(len(ends) != 2 for ends in self.intervals.values()):
            raise ValueError(f"An interval must be [low, high]. Received: {self.intervals}")
        if self.pretrained == bool(self.architecture):
            raise ValueError("A preset must have either trained weights or an `architecture`.")
        if foreign := set(self.checksums) - set(CHECKED):
            raise ValueError(f"`checksums` names files that no preset has: {sorted(foreign)}")

    @staticmethod
    def read(folder: Path) -> "Record":
        """The record in a preset's folder.

        Raises:
            FileNotFoundError: if the folder is no preset.
            ValueError: if the record is damaged, or of a newer format.
        """
        if (content := files.read(folder, RECORD)) is None:
            raise FileNotFoundError(f"{folder} is not a preset: it has no {RECORD}.")
        try:
            stored = json.loads(content)
            if stored["format"] <= FORMAT:
                return Record(
                    **{f.name: stored[f.name] for f in fields(Record) if f.name in stored}
                )
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"{folder / RECORD} is damaged: {error!r}") from error
        raise ValueError(
            f"{folder} has preset format {stored['format']}, and this hxzoo reads up to {FORMAT}. "
            "Upgrade hxzoo."
        )

    def to_json(self) -> bytes:
        """The content of `preset.json`."""
        stored = {"format": FORMAT, **asdict(self)}
        return (json.dumps(stored, indent=2, ensure_ascii=False, default=float) + "\n").encode()


def _is_a(value: object, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return any(_is_a(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list | tuple) and all(_is_a(item, parts[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_is_a(item, parts[1]) for item in value.values())
    return kind is Any or isinstance(value, Real if kind is float else kind)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_verified(folder: Path) -> tuple[Record, dict[str, bytes]]:
    """A preset's record, and the content of each file that it has a checksum for."""
    for _ in range(_READINGS):
        record = Record.read(folder)
        contents = {n: files.read(folder, n) or b"" for n in CHECKED if record.pretrained}
        wrong = [n for n in contents if checksum(contents[n]) != record.checksums.get(n)]
        if not wrong:
            return record, contents
    raise ChecksumError(
        f"{folder / wrong[0]} is missing, or does not match its checksum: "
        "it was cut short or changed after the preset was saved."
    )
