"""What is known of a preset, as its `preset.json` holds it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

FORMAT = 1
RECORD, CARD = "preset.json", "README.md"
CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"


@dataclass(frozen=True)
class Record:
    """The facts of one preset.

    Attributes:
        kind: the model's class, such as "Classifier" or "SurrogateTree".
        params: the number of trainable parameters.
        pretrained: False for an architecture without weights.
        accuracy: the fraction that `predict` gets right on `split`, or None if not measured.
        metrics: other figures measured on `split`.
        data: what it was trained on, with its credit.
        recipe: how it was trained.
        started_from: the weights that training began with, or None for random ones.
        license: the Hugging Face identifier of the weights' licence.
        terms: the conditions that come with its data and its starting weights.
        limits: what it must not be trusted with.
        architecture: `{"builder": a name in hxzoo.models, "arguments": …}`, if it has no weights.
        checksums: the SHA-256 of each of the model's files.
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

    @staticmethod
    def read(folder: Path) -> "Record":
        path = folder / RECORD
        if not path.is_file():
            raise FileNotFoundError(f"{folder} is not a preset: it has no {RECORD}.")
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] <= FORMAT:
                return Record(
                    **{f.name: stored[f.name] for f in fields(Record) if f.name in stored}
                )
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from error
        raise ValueError(
            f"{folder} has preset format {stored['format']}, and this hxzoo reads up to {FORMAT}. "
            "Upgrade hxzoo."
        )

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=2, ensure_ascii=False)
        (folder / RECORD).write_text(text + "\n", "utf-8")

    def verify(self, folder: Path) -> None:
        """Refuse a preset whose model files are not the ones that were saved."""
        for name in (CONFIG, WEIGHTS) if self.pretrained else ():
            path = folder / name
            if not path.is_file() or checksum(path) != self.checksums.get(name):
                raise ValueError(
                    f"{path} is missing, or does not match its checksum: "
                    "it was cut short or changed after the preset was saved."
                )


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
