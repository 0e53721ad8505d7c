import numpy as np
import pytest
from PIL import Image

import hxzoo

pytestmark = pytest.mark.only_on("torch")


def test_a_sheet_credits_the_images_that_it_shows_and_ends_with_its_weights(small_model, tmp_path):
    images = np.zeros((20, 16, 16, 3), "uint8")
    chosen = np.random.default_rng(0).permutation(20)[:12]
    images[chosen, ..., 1], images[~np.isin(np.arange(20), chosen), ..., 2] = 255, 255
    model = small_model()
    model.save_to_preset(tmp_path)
    credits = [f"<b>author {number}" for number in range(20)]
    record = hxzoo.presets.add_sheet(tmp_path, (images, np.arange(20) % 3), credits)
    assert record.sheet.startswith(f"1: <b>author {chosen[0]}; 2: <b>author {chosen[1]};")
    card = (tmp_path / "README.md").read_text("utf-8")
    assert "(explanations.jpg)" in card and "<b>" not in card.replace("\\<b\\>", "")
    pixels = np.asarray(Image.open(tmp_path / "explanations.jpg"), int)
    assert (abs(pixels - [0, 255, 0]).max(axis=2) < 20).sum() > 12 * 150**2
    assert hxzoo.from_preset(tmp_path).origin.sheet == record.sheet

    model.save_to_preset(tmp_path)
    assert "explanations.jpg" not in (tmp_path / "README.md").read_text("utf-8")
    assert not (tmp_path / "explanations.jpg").exists()
