"""Every way of making a map, under one signature: our own, and the papers' baselines."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from hxzoo.arguments import one_of
from hxzoo.explanations import explain
from hxzoo.explanations.targets import resolve_targets
from hxzoo.graph.inference import outputs
from hxzoo.metrics import probing
from hxzoo.metrics.baselines import gradients
from hxzoo.typing import Images, Targets

Method = str | Callable[[keras.Model, np.ndarray, np.ndarray], np.ndarray]
"""A name in `METHODS`, or a function of (model, images, classes (B, T)) to maps (B, T, H, W)."""


def attribute(
    model: keras.Model,
    images: Images,
    targets: Targets | None = None,
    method: Method = "bcos",
    **options: Any,
) -> np.ndarray:
    """Maps (B, T, H, W) of what speaks for classes, at the size at which the model sees `images`.

    Args:
        targets: as in `hxzoo.explain`; by default each image's prediction.
        method: "bcos" is the model's own contributions, and "random" is noise, as a control.
            "gradient_x_input" and "grad_cam" run on any backend. "deeplift", "crp", "lime" and
            "shap" need the `baselines` extra. A function of (model, images, classes) also works.
        **options: `concepts` for CRP; `samples`, `regions` and `seed` for LIME and SHAP.

    Raises:
        ImportError: naming the extra that a method needs.
        ValueError: naming a layer that "bcos", "deeplift" or "crp" cannot pass.
    """
    function = method if callable(method) else METHODS[one_of("method", method, METHODS)]
    images = probing.as_seen(model, images)
    return function(model, images, classes_of(model, images, targets), **options)


def classes_of(model: keras.Model, images: np.ndarray, targets: Targets | None) -> np.ndarray:
    """`targets` as class numbers (B, T)."""
    if targets is None:
        return outputs(model, images).argmax(axis=1)[:, None]
    names = getattr(model, "class_names", None)
    names = names or map(str, range(outputs(model, images[:1]).shape[1]))
    return resolve_targets(targets, len(images), list(names))


def _bcos(model: keras.Model, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return explain(model, images, classes, weights=False).contributions


def _random(model: keras.Model, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(np.frombuffer(images[0].tobytes(), "uint32").sum())
    return rng.standard_normal(classes.shape + images.shape[1:3], "float32")


def _from_extra(module: str, name: str, *args: Any, **options: Any) -> np.ndarray:
    try:
        method = getattr(importlib.import_module(f"hxzoo.metrics.baselines.{module}"), name)
    except ImportError as error:
        raise ImportError(
            f"The method {name!r} needs hxzoo's `baselines` extra: {error}. "
            'In a clone, run `pip install ".[baselines]"`.'
        ) from error
    return method(*args, **options)


BASELINES: dict[str, Callable[..., np.ndarray]] = {
    "gradient_x_input": gradients.gradient_x_input,
    "grad_cam": gradients.grad_cam,
    **{name: functools.partial(_from_extra, "propagation", name) for name in ("deeplift", "crp")},
    **{name: functools.partial(_from_extra, "sampling", name) for name in ("lime", "shap")},
}
METHODS: dict[str, Callable[..., np.ndarray]] = {"bcos": _bcos, **BASELINES, "random": _random}
