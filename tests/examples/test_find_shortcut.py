import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hxzoo

EXAMPLE = Path(__file__).parents[2] / "examples" / "find_shortcut.py"


@pytest.mark.only_on("torch")
def test_the_mark_draws_five_times_its_share_of_the_contributions(tmp_path):
    rng, photo = np.random.default_rng(0), Image.open(hxzoo.data.SAMPLE_PHOTO)
    side = min(photo.size) // 2
    for number in range(400):  # crops of one photo: only the mark can tell the classes apart
        left, top = rng.integers(np.subtract(photo.size, side))
        (folder := tmp_path / "crops" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photo.resize((64, 64), box=(left, top, left + side, top + side)).save(
            folder / f"{number}.jpg"
        )

    figures = runpy.run_path(str(EXAMPLE))["audit"](tmp_path / "crops", tmp_path, 64, epochs=2)

    print(figures)
    area, drawn, _, _, fooled, otherwise = figures.values()
    assert drawn >= 5 * area > 0
    assert fooled > otherwise + 0.5
    assert Image.open(tmp_path / "shortcut.png").width > 500
