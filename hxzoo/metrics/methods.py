"""Every way of making a map, under one signature: our own, and the papers' baselines."""

import functools
import importlib
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from hxzoo.arguments import one_of, whole
from hxzoo.backend import hooks
from hxzoo.explanations import explain
from hxzoo.explanations.targets import resolve_targets
from hxzoo.graph.inference import pass_size
from hxzoo.metrics import probing

Method = str | Callable[[Any, np.ndarray, np.ndarray], np.ndarray]
"""A name in `METHODS`, or a function of (model, images, classes (B, T)) to maps (B, T, H, W)."""

_TWINS: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()
_TWIN_TOLERANCE = 0.1  # of the largest score: wide enough for a model in bfloat16


def attribute(
    model: keras.Model, images: Any, targets: Any = None, method: Method = "bcos", **options: Any
) -> np.ndarray:
    """Maps (B, T, H, W) of what speaks for classes, at the size at which the model sees `images`.

    Args:
        targets: as in `hxzoo.explain`; by default each image's prediction.
        method: "bcos" is the model's own contributions, and "random" is noise, as a control.
            "gradient_x_input", "grad_cam", "deeplift", "crp", "lime" and "shap" need the
            `baselines` extra. A function of (model, images, classes) may stand in their place.
        **options: `concepts` for CRP; `samples`, `regions` and `seed` for LIME and SHAP.
    """
    function = method if callable(method) else METHODS[one_of("method", method, METHODS)]
    images = probing.as_seen(model, images)
    return function(model, images, classes_of(model, images, targets), **options)


def classes_of(model: keras.Model, images: np.ndarray, targets: Any) -> np.ndarray:
    """`targets` as class numbers (B, T)."""
    if targets is None:
        return probing.scores(model, images).argmax(axis=1)[:, None]
    names = getattr(model, "class_names", None)
    names = names or map(str, range(probing.scores(model, images[:1]).shape[1]))
    return resolve_targets(targets, len(images), list(names))


def _bcos(model: keras.Model, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return explain(model, images, classes, weights=False).contributions


def _random(model: keras.Model, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(np.frombuffer(images[0].tobytes(), "uint32").sum())
    return rng.standard_normal(classes.shape + images.shape[1:3], "float32")


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"The post-hoc methods need hxzoo's `baselines` extra: {error}. "
            'In a clone, run `pip install ".[baselines]"`.'
        ) from error


def twin_of(model: keras.Model, images: np.ndarray) -> Any:
    """The model's torch twin, which must give the same scores on the first of `images`."""
    if model not in _TWINS or not all(map(hooks.holds, model.variables, _TWINS[model][0])):
        twin = _extra("hxzoo.backend.twin").Twin(model)
        expected = probing.scores(model, images[:1])
        error = np.abs(twin(twin.encode(images[:1])).numpy(force=True) - expected).max()
        if not error <= _TWIN_TOLERANCE * np.abs(expected).max():
            raise ValueError(
                "This method runs on a torch twin of the model, and its scores differ by "
                f"{error:.3g}. The model may use a layer twice, or with an unusual option. "
                "LIME and SHAP take any model."
            )
        _TWINS[model] = hooks.snapshot(model.variables), twin
    return _TWINS[model][1]


def _on_twin(
    name: str, model: keras.Model, images: np.ndarray, classes: np.ndarray, **options: Any
) -> np.ndarray:
    method, twin = getattr(_extra("hxzoo.backend.posthoc"), name), twin_of(model, images)
    rows, size = np.indices(classes.shape)[0].ravel(), pass_size(images.shape[1:3], copies=6)
    maps = np.empty((classes.size, *images.shape[1:3]), "float32")
    for start in range(0, classes.size, size):
        part = slice(start, start + size)
        found = method(twin, images[rows[part]], classes.flat[part].tolist(), **options)
        maps[part] = found.numpy(force=True)
    return maps.reshape(classes.shape + maps.shape[1:])


def _by_regions(
    name: str,
    model: keras.Model,
    images: np.ndarray,
    classes: np.ndarray,
    samples: int = 500,
    regions: int = 64,
    seed: int = 0,
) -> np.ndarray:
    """Fit the worth of about `regions` superpixels, and spread each one's over its pixels."""
    fit, slic = _extra("hxzoo.backend.posthoc").fit_regions, _extra("skimage.segmentation").slic
    samples, regions = whole("samples", samples, 2), whole("regions", regions, 4)
    maps = []
    for image, numbers in zip(images, classes, strict=True):
        rgb = np.broadcast_to(image, (*image.shape[:2], 3))
        # Joining up the specks of a noisy picture would leave it one region.
        found = slic(rgb, regions, 20, sigma=min(rgb.shape[:2]) / 100, enforce_connectivity=False)
        _, found, areas = np.unique(found, return_inverse=True, return_counts=True)
        scores = functools.partial(probing.masked_scores, model, image, found)
        worth = fit(name, scores, len(areas), numbers.tolist(), samples, seed)
        maps.append((worth / areas).astype("float32")[:, found])
    return np.stack(maps)


BASELINES: dict[str, Callable[..., np.ndarray]] = {
    **{
        name: functools.partial(_on_twin, name)
        for name in ("gradient_x_input", "grad_cam", "deeplift", "crp")
    },
    **{name: functools.partial(_by_regions, name) for name in ("lime", "shap")},
}
METHODS: dict[str, Callable[..., np.ndarray]] = {"bcos": _bcos, **BASELINES, "random": _random}
