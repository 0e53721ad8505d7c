import csv
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hxzoo

EXAMPLE = Path(__file__).parents[2] / "examples" / "chest_xray_study.py"


@pytest.mark.only_on("torch")
def test_a_table_of_patients_becomes_folds_scores_overlays_and_a_report(small_model, tmp_path):
    rng, rows = np.random.default_rng(0), ["path,label,patient"]
    for number in range(80):
        ill, pixels = number // 2 % 2, rng.integers(0, 60, (28, 40), "uint8")
        pixels[8:20, 8:20] += 180 * ill
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,{('NORMAL', 'PNEUMONIA')[ill]},p{number // 2}")
    (table := tmp_path / "scans.csv").write_text("\n".join(rows))
    small_model().save_to_preset(base := tmp_path / "base")

    output = tmp_path / "study"
    scores = runpy.run_path(str(EXAMPLE))["study"](table, output, base, 16, folds=2, epochs=1)

    folded, tested = (
        list(csv.DictReader((output / name).read_text("utf-8-sig").splitlines()))
        for name in ("out_of_fold.csv", "test.csv")
    )
    assert len(folded) == 64 and len({(row["patient"], row["fold"]) for row in folded}) == 32
    assert not {row["patient"] for row in folded} & {row["patient"] for row in tested}
    assert scores["auroc"] > 0.9 and scores.groups.max() == 7
    assert hxzoo.from_preset(output / "model").reliability.operating_point.sensitivities == [0.95]
    assert "at least 95% of that class" in (output / "report.html").read_text("utf-8")
    assert Image.open(output / "overlays.png").width > 900
    assert len(EXAMPLE.read_text().splitlines()) < 60
