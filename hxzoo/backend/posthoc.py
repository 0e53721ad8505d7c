"""The post-hoc methods, from Captum and Zennit-CRP. They are in the `baselines` extra.

Those that take gradients map a `Twin`, images (B, H, W, C) and one class an image to (B, H, W).
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from captum import attr
from captum.attr._core import deep_lift
from crp.attribution import CondAttribution
from torch import Tensor
from torch.nn import functional
from zennit.composites import EpsilonPlusFlat
from zennit.core import Hook
from zennit.rules import Norm, Pass

from hxzoo.backend import twin as steps
from hxzoo.backend.twin import Twin


def _midpoint_rule(
    module: Any,
    inputs: Tensor,
    outputs: Tensor,
    grad_input: Tensor,
    grad_output: Tensor,
    eps: float,
) -> Tensor:
    """DeepLIFT's multipliers for a quadratic: its slope halfway to the reference.

    That is the rescale rule for a square, and the Shapley value for a product.
    """
    middle = sum(inputs.chunk(2)) / 2
    return torch.autograd.functional.vjp(module.forward, torch.cat([middle] * 2), grad_output)[1]


deep_lift.SUPPORTED_NON_LINEAR |= {
    **dict.fromkeys([steps.Pointwise, steps.Power], deep_lift.nonlinear),
    **dict.fromkeys([steps.Quadratic, steps.Gate], _midpoint_rule),
}


class _SignalTakesAll(Hook):
    """The rule of LRP for a gate, which gets no relevance itself."""

    def backward(self, module: Any, grad_input: Any, grad_output: Any) -> tuple[Tensor]:
        return (functional.pad(grad_output[0], (0, 0, 0, 0, 0, 1)),)


def _start(twin: Twin, images: np.ndarray) -> Tensor:
    return twin.encode(images).requires_grad_()


def _require_features(twin: Twin) -> None:
    if twin.features_at is None:
        raise ValueError("Grad-CAM and CRP need a feature map, and this model has none.")


def gradient_x_input(twin: Twin, images: np.ndarray, classes: list[int]) -> Tensor:
    """The true gradient times the input, which for a `PixelEncoding` is its six channels."""
    return attr.InputXGradient(twin).attribute(_start(twin, images), classes).sum(1)


def grad_cam(twin: Twin, images: np.ndarray, classes: list[int]) -> Tensor:
    """Grad-CAM on the last feature map, enlarged bilinearly."""
    _require_features(twin)
    method = attr.LayerGradCam(twin, twin.features)
    coarse = method.attribute(_start(twin, images), classes, relu_attributions=True)
    return method.interpolate(coarse, images.shape[1:3], "bilinear")[:, 0]


def deeplift(twin: Twin, images: np.ndarray, classes: list[int]) -> Tensor:
    """DeepLIFT's rescale rule, against a picture of the image's mean colour."""
    x = _start(twin, images)
    reference = x.detach().mean((2, 3), keepdim=True).expand_as(x)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting forward, backward hooks")
        return attr.DeepLift(twin).attribute(x, reference, classes).sum(1)


def crp(
    twin: Twin, images: np.ndarray, classes: list[int], concepts: int = 8, composite: Any = None
) -> Tensor:
    """The relevance that flows through a class's most relevant channels of the last feature map.

    Args:
        concepts: the number of those channels. With them all, CRP is LRP.
        composite: Zennit's rules for the layers with weights; by default CRP's own, ε z⁺ ♭.
    """
    _require_features(twin)
    rules = composite or EpsilonPlusFlat()
    ours = [((steps.Power, steps.Affine), Pass()), (steps.Gate, _SignalTakesAll())]
    rules.layer_map = [*ours, (steps.Sum, Norm()), *rules.layer_map]
    with rules.context(twin):
        order = _channel_relevance(twin, images, classes).argsort(descending=True)
    conditions = [
        {"y": [number], "features": channels}
        for number, channels in zip(classes, order[:, :concepts].tolist(), strict=True)
    ]
    seed = functools.partial(_relevance, twin)
    options = {"composite": rules, "init_rel": seed, "exclude_parallel": False}
    return CondAttribution(twin, steps.DEVICE)(_start(twin, images), conditions, **options).heatmap


def _relevance(twin: Twin, logits: Tensor) -> Tensor:
    """±1. The rules divide by the summed evidence, so any other sign would turn the map over."""
    return (logits.detach() - twin.bias).sign()


def _channel_relevance(twin: Twin, images: np.ndarray, classes: list[int]) -> Tensor:
    """(B, channels), under Zennit's rules. Only the head takes a backward pass."""
    maps = []

    def cut(module: Any, inputs: Any, output: Tensor) -> Tensor:
        maps.append(output.detach().requires_grad_())
        return maps[0]

    with twin.features.register_forward_hook(cut):
        logits = twin(twin.encode(images))
    chosen = logits[range(len(classes)), classes]
    return torch.autograd.grad(chosen, maps, _relevance(twin, chosen))[0].sum((2, 3))


def fit_regions(
    method: str,
    scores: Callable[[np.ndarray], np.ndarray],
    regions: int,
    classes: list[int],
    samples: int,
    seed: int,
) -> np.ndarray:
    """The worth (classes, regions) of each region, by "lime" or by kernel "shap".

    Args:
        scores: from which regions are kept (N, regions) to the model's scores (N, all classes).
    """
    known: dict[bytes, Tensor] = {}

    def forward(kept: Tensor) -> Tensor:  # all classes draw the same samples, and share the passes
        key = kept.numpy().tobytes()
        if key not in known:
            known[key] = torch.tensor(scores(kept.numpy() > 0))
        return known[key]

    explainer = {"lime": attr.Lime, "shap": attr.KernelShap}[method](forward)
    options = {"n_samples": samples, "perturbations_per_eval": samples, "return_input_shape": False}
    rows = []
    for number in classes:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            rows.append(explainer.attribute(torch.ones(1, regions), 0, number, **options))
    return torch.stack(rows).reshape(len(classes), regions).numpy()
