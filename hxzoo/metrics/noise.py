"""How much any explainer's maps change under noise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hxzoo.arguments import one_of, whole
from hxzoo.data.inputs import image_batches
from hxzoo.ops import epsilon
from hxzoo.typing import Images

NOISES = {"gaussian": 0.3, "salt_and_pepper": 0.3, "poisson": 0.2}
"""The kinds of noise, with the amounts of Santhirasekaram et al. (2023)."""


class Robustness(NamedTuple):
    """The figures of one explainer under one kind of noise."""

    ratio: float
    """On maps of unit norm, the variance under noise over that between images. Below 1, the maps
    tell images apart better than noise does. It is infinite for a constant explainer."""
    drift: float
    """As `ratio`, but from the clean image's map, so that maps which collapse under noise fail."""
    variance: float
    """The raw maps' variance under noise, as the paper has it. Constant maps score a perfect 0."""
    flip_rate: float
    """The share of noisy copies on which the model changes its class; NaN without `predict`."""


def add_noise(
    images: np.ndarray,
    kind: str,
    amount: float | None = None,
    value_range: tuple[float, float] = (0, 255),
    seed: int | np.random.Generator = 0,
) -> np.ndarray:
    """Noisy copies of images (B, H, W[, C]), clipped to `value_range`.

    `amount` is, for "gaussian", the standard deviation as a share of the range; for "poisson",
    that of the brightest value; and for "salt_and_pepper", the share of pixels that turn black or
    white.

    Args:
        seed: that of the noise, or a generator to draw it from.

    Raises:
        ValueError: on another `kind`, or an `amount` outside (0, 1].
    """
    one_of("kind", kind, NOISES)
    amount = NOISES[kind] if amount is None else amount
    low, high = value_range
    if not (0 < amount <= 1 and low < high):
        raise ValueError(
            "`amount` must be in (0, 1], and `value_range` a rising pair. "
            f"Received: amount={amount!r}, value_range={value_range!r}"
        )
    rng = np.random.default_rng(seed)
    x = ((np.asarray(images, "float32") - low) / (high - low)).clip(0, 1)
    if kind == "gaussian":
        x = x + amount * rng.standard_normal(x.shape, "float32")
    elif kind == "poisson":
        x = rng.poisson(x / amount**2) * amount**2
    else:
        draws = rng.random(x.shape[:3] + (1,) * (x.ndim - 3))
        x = np.where(draws < amount, draws < amount / 2, x)
    return (low + (high - low) * x.clip(0, 1)).astype("float32")


def unit_maps(maps: np.ndarray) -> np.ndarray:
    """Maps (B, ...) as rows (B, n) of norm 1, or 0 where a map is blank."""
    rows = np.asarray(maps, "float64").reshape(len(maps), -1)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)


def noise_robustness(
    explainer: Callable[[np.ndarray], np.ndarray],
    images: Images,
    kind: str = "gaussian",
    amount: float | None = None,
    copies: int = 100,
    predict: Callable[[np.ndarray], np.ndarray] | None = None,
    value_range: tuple[float, float] = (0, 255),
    seed: int = 0,
) -> Robustness:
    """Explain noisy `copies` of each of two or more images.

    Args:
        explainer: from a batch of images to their maps (B, ...), in any units.
        kind, amount, value_range, seed: those of `add_noise`.
        predict: from a batch of images to the model's scores (B, classes).

    Raises:
        ValueError: on fewer than two images.
    """
    whole("copies", copies, least=2)
    images = np.concatenate(list(image_batches(images, pixels=False)))
    if len(images) < 2:
        raise ValueError(f"The ratio compares two or more images. Received: {len(images)}")
    rng, clean = np.random.default_rng(seed), unit_maps(explainer(images))
    classes = None if predict is None else predict(images).argmax(axis=-1)
    figures = []
    for row, image in enumerate(images):
        noisy = add_noise(np.repeat(image[None], copies, axis=0), kind, amount, value_range, rng)
        maps = explainer(noisy)
        units, flips = unit_maps(maps), np.nan
        if predict is not None and classes is not None:
            flips = np.mean(predict(noisy).argmax(axis=-1) != classes[row])
        drift = np.sum((units - clean[row]) ** 2) / (2 * copies)
        figures.append((units.var(axis=0, ddof=1).sum(), drift, np.var(maps, axis=0).mean(), flips))
    within, drift, variance, flips = np.mean(figures, axis=0).tolist()
    between = float(clean.var(axis=0, ddof=1).sum())
    if between <= epsilon.DIVISOR:
        return Robustness(np.inf, np.inf, variance, flips)
    return Robustness(within / between, drift / between, variance, flips)
