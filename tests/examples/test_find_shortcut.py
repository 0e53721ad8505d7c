import numpy as np
import pytest
from PIL import Image

import hxzoo
from examples import find_shortcut


@pytest.mark.only_on("torch")
def test_a_default_fit_shows_the_mark_and_masks_take_it_away(tmp_path, monkeypatch):
    rng, photo = np.random.default_rng(0), Image.open(hxzoo.data.SAMPLE_PHOTO)
    side = min(photo.size) // 2
    for number in range(240):  # crops of one photo: only the mark can tell the classes apart
        left, top = rng.integers(np.subtract(photo.size, side))
        (folder := tmp_path / "crops" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photo.resize((64, 64), box=(left, top, left + side, top + side)).save(
            folder / f"{number}.jpg"
        )

    fit, epochs = find_shortcut.fine_tuned, iter([1, 10, 10])  # the first has nothing to learn
    monkeypatch.setattr(
        find_shortcut, "fine_tuned", lambda x, y, _, masks=None: fit(x, y, next(epochs), masks)
    )
    figures = find_shortcut.audit(tmp_path / "crops", tmp_path, 64)

    _, (shown, worth, _, fooled), (left, rest, _, mended) = (
        row.values() for row in figures.values()
    )
    assert shown >= 0.7 and fooled <= 0.1, figures  # the mark covers 3% of an image
    assert left < shown / 2, figures
    assert abs(rest) < worth / 2 and mended >= 0.35, figures  # chance is the best there is
    assert Image.open(tmp_path / "shortcut.png").width > 500
