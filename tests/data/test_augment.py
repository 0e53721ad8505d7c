import numpy as np
import pytest
from PIL import Image

from hxzoo.data import Augment

pytestmark = pytest.mark.only_on("torch")

_Y, _X = np.mgrid[:128, :128] * 2
RAMPS = Image.fromarray(np.dstack([_X, _Y, np.full_like(_X, 90)]).astype("uint8"))


@pytest.mark.parametrize("name", ["light", "strong", "paper"])
def test_a_recipe_follows_from_its_generator(name):
    augment = Augment.get(name)
    pictures = [augment(RAMPS, (12, 20), np.random.default_rng(seed % 60)) for seed in range(61)]
    assert {(picture.shape, picture.dtype.name) for picture in pictures} == {((12, 20, 3), "uint8")}
    np.testing.assert_array_equal(pictures[0], pictures[60])
    assert len({picture.tobytes() for picture in pictures}) == 60


def test_crops_cover_their_share_and_half_are_mirrored():
    augment, rng = Augment(min_area=0.25, jitter=0), np.random.default_rng(0)
    crops = np.array([augment(RAMPS, (64, 64), rng) for _ in range(200)], float)
    width, height = (crops[:, -1, -1, :2] - crops[:, 0, 0, :2]).T / 252
    assert 0.23 < abs(width * height).min() < 0.3
    assert abs(width * height).max() > 0.9
    assert abs(np.log(abs(width / height))).max() < np.log(4 / 3) + 0.03
    assert (height > 0).all()
    assert 80 < (width < 0).sum() < 120


def test_mixed_targets_are_the_shares_of_the_pixels():
    classes = np.arange(60) % 3
    images = (np.eye(3)[classes, None, None] * np.full((10, 14, 3), 255)).astype("uint8")
    mixed, targets = Augment(mix=0.7).mix_batch(
        images, np.eye(3)[classes], np.random.default_rng(0)
    )
    np.testing.assert_allclose(targets, mixed.mean(axis=(1, 2)) / 255, atol=0.005)
    assert 30 < (targets.max(axis=1) < 1).sum() < 52


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"one of .*'paper'"):
        Augment.get("heavy")
