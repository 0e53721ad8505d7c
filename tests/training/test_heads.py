from pathlib import Path

import numpy as np
import pytest

import hxzoo
from training.common import heads

pytestmark = pytest.mark.only_on("torch")
LABELS = np.arange(48) % 3
NOISE = np.random.default_rng(0).integers(0, 150, (48, 16, 16, 3))
IMAGES = (NOISE + 100 * np.eye(3)[LABELS, None, None]).astype("uint8")


def test_a_refit_turns_places_against_absent_classes_and_keeps_the_answers(monkeypatch):
    monkeypatch.setattr(heads, "STEPS", 100)
    model = hxzoo.from_preset(Path(__file__).parents[1] / "fixtures" / "preset_v1")
    features, labels = heads.feature_maps(model, hxzoo.data.load((IMAGES, LABELS)))
    backbone = model.backbone.get_weights()

    def stray():
        evidence = model.head.conv(features).numpy(force=True)
        return np.mean((evidence + 1).clip(0) * (1 - np.eye(3)[labels, None, None]))

    before = stray()
    heads.refit(model, features, labels, heads.Penalty())
    assert stray() < 0.6 * before
    np.testing.assert_array_equal(model.predict(IMAGES).argmax(axis=1), LABELS)
    np.testing.assert_equal(model.backbone.get_weights(), backbone)
