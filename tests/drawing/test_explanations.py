"""Overlays and figures of explanations."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from detector import detector, on_grey
from PIL import Image

pytestmark = pytest.mark.only_on("torch")


@dataclass
class Scan:
    name: str | None = "ward 3/$scan_1$.dcm"

    def __call__(self):
        return np.full((140, 200, 3), 128, "uint8")


@pytest.fixture(scope="module")
def explained():
    """Yellow for a yellow square at the top right, and for a faint one."""
    strong = on_grey(1, top=4, left=20, side=8, size=32)
    e = detector(32).explain(np.stack([strong, (strong + 3 * 127.5) / 4]), "yellow")
    return replace(e, sources=[Scan(), Scan(None)])


def redness(picture):
    return picture[..., 0].astype(int) - picture[..., 2]


def test_an_overlay_marks_the_evidence_in_the_originals_own_proportions(explained):
    overlay = explained.overlay(0)
    assert overlay.shape == (140, 200, 3) and overlay.dtype == "uint8"
    rows, columns = np.nonzero(redness(overlay) > redness(overlay).max() / 2)
    corners = [rows.min(), rows.max(), columns.min(), columns.max()]
    np.testing.assert_allclose(corners, [4 * 140 / 32, 12 * 140 / 32, 125, 175], atol=2)
    assert (overlay[100:, :100] == 128).all()
    against = replace(explained, contributions=-explained.contributions).overlay(0)
    assert redness(against)[35, 150] < -100


def test_what_was_cropped_away_is_hatched_and_has_no_evidence(explained):
    overlay = replace(explained, boxes=[[0, 0.25, 1, 0.75]] * 2).overlay(0)
    assert redness(overlay)[35, 50 + 75] > 100 and not redness(overlay)[:, 150:].any()
    assert len(np.unique(overlay[:, :50])) == 2 and (overlay[100:, 50:150] == 128).all()


def test_on_a_shared_scale_weak_evidence_looks_weak(explained):
    strong, own = (redness(explained.overlay(row)).max() for row in (0, 1))
    assert own == pytest.approx(strong, abs=3)
    ratio = explained.contributions[1].max() / explained.contributions[0].max()
    shared = redness(explained.overlay(1, scale="shared")).max()
    assert ratio < 0.5 and shared == pytest.approx(ratio * strong, abs=3)
    with pytest.raises(ValueError, match="`scale` must be"):
        explained.overlay(0, scale=-1)


def test_a_figure_has_the_size_names_probabilities_and_colour_bars(explained, tmp_path):
    facts = {"probabilities": [[0.9999], [0.62]], "calibrated": [1, 0], "unfamiliar": [0, 1]}
    figure = replace(explained, **facts).plot(size=500)
    titles = {axes.get_title() for axes in figure.axes}
    assert {"$scan_1$.dcm", "yellow: >99%", "yellow: 62% (uncalibrated)"} < titles
    assert [title.split("\n")[0] for title in titles if "UNFAMILIAR" in title] == ["input"]
    pictures = [axes.get_window_extent().size for axes in figure.axes if axes.images]
    np.testing.assert_allclose(pictures, [[500, 350]] * 6, atol=1)
    bars = [axes.get_xticklabels()[-1].get_text() for axes in figure.axes if not axes.images]
    assert len(bars) == 2 and bars[0] == bars[1]

    explained[0].save(tmp_path / "new" / "why.png", size=200)
    assert 600 < Image.open(tmp_path / "new" / "why.png").width < 640
    with pytest.raises(ValueError, match="`size` can be up to"):
        explained.plot(size=10**6)
