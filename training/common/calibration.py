"""Score and calibrate a saved classifier, and fit its test for unfamiliar images.

The presets were trained on all their training images, so a seeded part of the held-out split
calibrates them, and the calibration error and the false alarms are measured on the rest.
"""

import hashlib
import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import hxzoo
from hxzoo.models import Calibration, Familiarity, Reliability
from hxzoo.presets import update_record

TRAINING_IMAGES, FOREIGN_IMAGES = 512, 200


@dataclass(frozen=True)
class Plan:
    """The data of the presets of one data set.

    Attributes:
        split: the held-out one, of which `share` calibrates; None leaves them uncalibrated.
        patient: a pattern for the part of a file's name that tells its patient.
        foreign: for each kind of image that should be flagged, its folder.
    """

    folder: str
    split: str | None = None
    share: float = 0
    patient: str | None = None
    foreign: tuple[tuple[str, str], ...] = ()


FLOWERS, PHOTOS = ("flowers", "flowers/val"), ("photos", "imagenette/val")
PLANS = {
    "chest_xray": Plan("chest_xray", "test", 1 / 2, r"person\d+|.*IM-\d+", (FLOWERS, PHOTOS)),
    "imagenette": Plan("imagenette", "val", 1 / 3, foreign=(FLOWERS,)),
    "imagenet": Plan("imagenette"),  # their only labelled images are kept for the reported score
}


def sample(folder: Path, count: int) -> hxzoo.data.Dataset:
    dataset = hxzoo.data.load(folder)
    return dataset.take(np.sort(np.random.default_rng(0).permutation(dataset.num_examples)[:count]))


def outputs(model, dataset, cache: Path) -> tuple[np.ndarray, np.ndarray]:
    """`model.logits_and_features`, kept on disk for these weights and files."""
    parts = [model.origin.checksums["model.weights.h5"], *map(os.path.basename, dataset.paths)]
    file = cache / f"{hashlib.sha256(' '.join(parts).encode()).hexdigest()[:24]}.npz"
    if not file.exists():
        logits, features = model.logits_and_features(dataset)
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(file, logits=logits, features=features)
    with np.load(file) as stored:
        return stored["logits"], stored["features"]


def store(model, folder: Path, **facts) -> hxzoo.presets.Record:
    """Write the model's reliability into its preset's config, and `facts` into its record."""
    config = json.loads((folder / "config.json").read_bytes())
    config["config"]["reliability"] = model.reliability.get_config()
    more = {"config.json": json.dumps(config).encode()}
    return update_record(folder, replace(model.origin, **facts), more)


def calibrate(folder: Path, plan: Plan, root: Path, cache: Path) -> hxzoo.presets.Record:
    """Write all that into the preset. It leaves `model.weights.h5` as it is."""
    model = hxzoo.from_preset(folder)
    logits, features = outputs(model, sample(root / plan.folder / "train", TRAINING_IMAGES), cache)
    training = features, logits.argmax(axis=1)
    if plan.split is None:
        model.reliability = Reliability.of(model, familiarity=Familiarity.fit(*training))
        text = (
            "Not calibrated: no labelled images of its classes were held out for that. Its test "
            f"for unfamiliar images knows only {TRAINING_IMAGES} of Imagenette's."
        )
        return store(model, folder, calibration=text)

    held_out = hxzoo.data.load(root / plan.folder, plan.split)
    if plan.patient:
        groups = [re.match(plan.patient, Path(path).name)[0] for path in held_out.paths]
        held_out = hxzoo.data.load(root / plan.folder, plan.split, groups=groups)
    held_out = model.align(held_out)
    rest, part = (side.indices for side in held_out.hold_out(plan.share))
    logits, features = outputs(model, held_out, cache)
    model.reliability = Reliability.of(
        model,
        Calibration.fit(logits[part], held_out.labels[part], exclusive=True),
        familiarity=Familiarity.fit(*training, features[part]),
    )

    def predictions(rows):
        found = model.reliability.assess(logits[rows], features[rows], exclusive=True)
        return hxzoo.metrics.Predictions(held_out.take(rows), model.class_names, found)

    whole, unseen = predictions(slice(None)).scores(), predictions(rest)
    figures = model.origin.metrics | whole
    figures["calibration_error"] = unseen.scores()["calibration_error"]
    figures["unfamiliar"] = unseen.assessment.unfamiliar.mean()
    for name, foreign in plan.foreign:
        _, theirs = outputs(model, sample(root / foreign, FOREIGN_IMAGES), cache)
        figures[f"unfamiliar_{name}"] = model.reliability.familiarity(theirs).mean()
    blanks = np.linspace(0, 255, 16, dtype="uint8").reshape(-1, 1, 1, 1).repeat(3, axis=-1)
    figures["unfamiliar_blank_images"] = model.unfamiliar(np.tile(blanks, (1, 64, 64, 1))).mean()
    text = (
        f"Calibrated on {len(part):,} images of {model.origin.split}, which also set the threshold "
        "for unfamiliar images. The calibration error and the share that is unfamiliar are of its "
        f"other {len(rest):,} images. On so many, perfect probabilities show an error above "
        f"{unseen.scores().calibration_noise:.3f} one time in 20."
    )
    intervals = {name: list(ends) for name, ends in whole.intervals.items() if name in whole}
    facts = {"accuracy": figures.pop("accuracy"), "metrics": figures, "intervals": intervals}
    return store(model, folder, calibration=text, **facts)
