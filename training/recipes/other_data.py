"""Recipes for the papers' other data sets, in the folders that their downloads unpack to.

Not reproduced: we have run them only on small made-up folders in those layouts.
"""

import csv
import gzip
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from training.common.data_sets import DataSet
from training.common.from_scratch import Recipe, main
from training.recipes import table1

_FRONTAL = ("PA", "AP")
_NO_DISEASE = ("subject_id", "study_id", "No Finding", "Support Devices")


def read_stl10(folder: Path, split: str) -> tuple[Any, list[str]]:
    """Pictures are stored a colour at a time, a column at a time. Labels start at 1."""
    images = np.fromfile(folder / f"{split}_X.bin", "uint8").reshape(-1, 3, 96, 96)
    labels = np.fromfile(folder / f"{split}_y.bin", "uint8").astype(int) - 1
    names = (folder / "class_names.txt").read_text().split()
    return (images.transpose(0, 3, 2, 1), labels), names


def _mimic_table(folder: Path, name: str) -> list[dict[str, str]]:
    with gzip.open(folder / f"mimic-cxr-2.0.0-{name}.csv.gz", "rt", newline="") as file:
        return list(csv.DictReader(file))


def read_mimic(folder: Path, split: str) -> tuple[Any, list[str]]:
    """The frontal views of an official split, whose reports name a disease or "No Finding"."""
    views = {row["dicom_id"]: row["ViewPosition"] for row in _mimic_table(folder, "metadata")}
    studies = {}
    for row in _mimic_table(folder, "chexpert"):
        found = {name for name, value in row.items() if value and float(value) == 1}
        if (ill := found.difference(_NO_DISEASE)) or "No Finding" in found:
            studies[row["study_id"]] = 0 if ill else 1
    rows = [row for row in _mimic_table(folder, "split") if row["split"] == split]
    kept = [r for r in rows if views.get(r["dicom_id"]) in _FRONTAL and r["study_id"] in studies]
    print(f"MIMIC-CXR {split}: {len(kept)} of {len(rows)} images are frontal and have a label")
    layout = "files/p{subject_id:.2}/p{subject_id}/s{study_id}/{dicom_id}.jpg"
    paths = [folder / layout.format(**row) for row in kept]
    return (paths, [studies[row["study_id"]] for row in kept]), ["abnormal", "normal"]


KVASIR = DataSet(
    "kvasir-dataset",
    "Kvasir",
    None,
    "Kvasir: endoscopy pictures in eight classes, by Pogorelov et al. (2017).",
    "other",
    "Kvasir's terms apply to these weights: read them before you share any.",
    ["Not for clinical use."],
    cached=False,
)
AFHQ = DataSet(
    "afhq",
    "AFHQ",
    "val",
    "AFHQ: faces of cats, dogs and wild animals, by Choi et al. (2020).",
    "other",
    "AFHQ's terms apply to these weights: read them before you share any.",
    cached=False,
)
STL10 = DataSet(
    "stl10_binary",
    "STL-10",
    "test",
    "The labelled training pictures of STL-10, by Coates, Lee and Ng (2011), from ImageNet.",
    "other",
    "Trained on ImageNet images, whose terms allow non-commercial research and education only.",
    reader=read_stl10,
)
MIMIC = DataSet(
    "mimic-cxr-jpg",
    "MIMIC-CXR",
    "test",
    "Frontal views of MIMIC-CXR-JPG, by Johnson et al. (2019), with labels that the CheXpert "
    "labeller read from the reports.",
    "other",
    "MIMIC-CXR's data use agreement applies to these weights: read it before you share any.",
    ["Not for clinical use."],
    cached=False,
    reader=read_mimic,
)

RECIPES = {
    name.replace("imagenette", "kvasir"): replace(recipe, data=KVASIR)
    for name, recipe in table1.RECIPES.items()
}
# The tree paper's teachers, at its image sizes. The epochs and the optimizer are ours.
for name, data, side, epochs, augment in [
    ("afhq", AFHQ, 128, 30, "strong"),
    ("stl10", STL10, 128, 100, "strong"),
    ("mimic_cxr", MIMIC, 224, 10, "light"),
]:
    RECIPES[f"plain_densenet121_real_{name}"] = Recipe(
        f"An ordinary DenseNet121 for {data.title}: a teacher for a tree.",
        "DenseNet",
        {"b": None},
        epochs=epochs,
        learning_rate=None,
        crops={0: side},
        image_size=side,
        augment=augment,
        data=data,
    )

if __name__ == "__main__":
    main(RECIPES, __doc__, out="runs/other_data/presets", runs="runs/other_data")
