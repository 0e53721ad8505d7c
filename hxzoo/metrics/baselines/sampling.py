"""LIME and kernel SHAP over superpixels, from Captum. They take any model."""

import functools
from collections.abc import Callable

import keras
import numpy as np
import torch
from captum import attr
from skimage.segmentation import slic
from torch import Tensor

from hxzoo.arguments import whole
from hxzoo.metrics import probing


def _by_regions(
    method: type[attr.Lime],
    model: keras.Model,
    images: np.ndarray,
    classes: np.ndarray,
    samples: int = 500,
    regions: int = 64,
    seed: int = 0,
) -> np.ndarray:
    """Fit the worth of about `regions` superpixels, and spread each one's over its pixels."""
    samples, regions = whole("samples", samples, 2), whole("regions", regions, 4)
    maps = []
    for image, numbers in zip(images, classes, strict=True):
        rgb = np.broadcast_to(image, (*image.shape[:2], 3))
        # Joining up the specks of a noisy image would leave it one region.
        found = slic(rgb, regions, 20, sigma=min(rgb.shape[:2]) / 100, enforce_connectivity=False)
        _, found, areas = np.unique(found, return_inverse=True, return_counts=True)
        scores = functools.partial(probing.masked_scores, model, image, found)
        worth = _fit(method, scores, len(areas), numbers.tolist(), samples, seed)
        maps.append((worth / areas).astype("float32")[:, found])
    return np.stack(maps)


lime = functools.partial(_by_regions, attr.Lime)
shap = functools.partial(_by_regions, attr.KernelShap)


def _fit(
    method: type[attr.Lime],
    scores: Callable[[np.ndarray], np.ndarray],
    regions: int,
    classes: list[int],
    samples: int,
    seed: int,
) -> np.ndarray:
    """The worth (classes, regions) of each region.

    Args:
        scores: from which regions are kept (N, regions) to the model's scores (N, all classes).
    """
    known: dict[bytes, Tensor] = {}

    def forward(kept: Tensor) -> Tensor:  # all classes draw the same samples, and share the passes
        key = kept.numpy().tobytes()
        if key not in known:
            known[key] = torch.tensor(scores(kept.numpy() > 0))
        return known[key]

    explainer = method(forward)
    options = {"n_samples": samples, "perturbations_per_eval": samples, "return_input_shape": False}
    rows = []
    for number in classes:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            rows.append(explainer.attribute(torch.ones(1, regions), 0, number, **options))
    return torch.stack(rows).reshape(len(classes), regions).numpy()
