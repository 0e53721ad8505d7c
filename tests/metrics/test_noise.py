import numpy as np
import pytest

from hxzoo.metrics import add_noise, noise_robustness
from hxzoo.metrics.noise import NOISES

IMAGES = np.random.default_rng(0).uniform(80, 175, (6, 12, 12, 3))


@pytest.mark.parametrize(("kind", "deviation"), [("gaussian", 0.1), ("poisson", 0.1 * 0.5**0.5)])
def test_deviation(kind, deviation):
    noisy = add_noise(np.zeros((8, 64, 64)), kind, 0.1, value_range=(-1, 1))
    assert noisy.mean() == pytest.approx(0, abs=0.01)
    assert noisy.std() == pytest.approx(2 * deviation, rel=0.02)


def test_salt_and_pepper_sets_whole_pixels():
    noisy = add_noise(np.full((8, 64, 64, 3), 100), "salt_and_pepper")
    assert not np.ptp(noisy, axis=-1).any()
    assert [np.mean(noisy == 0), np.mean(noisy == 255)] == pytest.approx([0.15, 0.15], abs=0.01)


def test_ratio_of_the_identity_is_that_of_the_variances():
    result = noise_robustness(lambda x: x - 127.5, IMAGES, amount=0.02)
    noise, signal = (0.02 * 255) ** 2, 95**2 / 12
    assert result.variance == pytest.approx(noise, rel=0.05)
    assert result.ratio == pytest.approx(noise / (signal + noise), rel=0.05)


@pytest.mark.parametrize("kind", NOISES)
def test_small_units_and_constant_maps_do_not_fool_the_ratio(kind):
    plain, tiny, constant = (
        noise_robustness(explainer, IMAGES, kind, copies=4)
        for explainer in (lambda x: x, lambda x: 1e-9 * x, np.ones_like)
    )
    assert tiny.ratio == pytest.approx(plain.ratio, rel=1e-4)
    assert (constant.variance, constant.ratio) == (0, np.inf)


def test_drift_and_flips_catch_maps_that_collapse_under_noise():
    def collapsing(images):
        return np.array(
            [np.eye(7)[[*(np.all(x == y) for y in IMAGES), True].index(True)] for x in images]
        )

    result = noise_robustness(collapsing, IMAGES, copies=2, predict=collapsing)
    assert (result.ratio, result.drift, result.flip_rate) == pytest.approx((0, 1, 1))


@pytest.mark.parametrize(
    "options", [{"kind": "blur"}, {"amount": 30}, {"copies": 1}, {"images": IMAGES[:1]}]
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match="Received"):
        noise_robustness(np.abs, **{"images": IMAGES} | options)
