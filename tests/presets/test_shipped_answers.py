"""The shipped networks answer as they did when they were measured, and as their cards say."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import hxzoo

pytestmark = pytest.mark.only_on("torch")
RECORDER = runpy.run_path(str(Path(__file__).with_name("expected_logits.py")))
EXPECTED = json.loads(RECORDER["FILE"].read_text())
NETWORKS = {record.name: record for record in RECORDER["networks"]()}
XRAY = "phbcos_resnet_tiny_n3_chest_xray"


@pytest.mark.parametrize("name", NETWORKS)
def test_its_logits_are_the_recorded_ones(name):
    record, expected = NETWORKS[name], EXPECTED[name]
    assert record.checksums["model.weights.h5"] == expected["weights"], "Run expected_logits.py."
    np.testing.assert_allclose(RECORDER["logits_of"](record), expected["logits"], 1e-3, 1e-3)


@pytest.mark.parametrize("name", [name for name, r in NETWORKS.items() if r.kind == "Classifier"])
def test_its_calibration_is_of_its_weights_and_its_card_says_so(name):
    record, model = NETWORKS[name], hxzoo.from_preset(name)
    reliability = model.reliability
    assert reliability.familiarity
    assert model.unfamiliar(np.full((1, 9, 9, 3), 180, "uint8")).all()
    assert record.calibration.startswith("Calibrated" if reliability.calibration else "Not calib")
    assert name.endswith("imagenet") or record.metrics["calibration_error"] <= 0.03


def test_the_xray_model_flags_blank_images_and_a_photo():
    model = hxzoo.from_preset(XRAY)
    blanks = np.uint8([0, 128, 255])[:, None, None, None] * np.ones((1, 9, 9, 3), "uint8")
    assert model.unfamiliar(blanks).all() and model.unfamiliar(hxzoo.data.SAMPLE_PHOTO).all()


def test_the_xray_card_holds_on_the_whole_test_set_and_flowers_are_flagged(data_root):
    model = hxzoo.from_preset(XRAY)
    found = hxzoo.metrics.predictions(model, hxzoo.data.load(data_root / "chest_xray", "test"))
    scores, card = found.scores(), model.origin.metrics | {"accuracy": model.origin.accuracy}
    for name in ("accuracy", "auroc", "sensitivity_PNEUMONIA", "specificity_PNEUMONIA"):
        assert scores[name] == pytest.approx(card[name], abs=1e-4)
    assert found.assessment.unfamiliar.mean() <= 0.05
    flowers = hxzoo.data.load(data_root / "flowers", "val").take(slice(None, None, 10))
    assert model.unfamiliar(flowers).mean() >= 0.95
