"""One contender's speed and memory on the original B-cos DenseNet121, in a process of its own."""

import importlib.util
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

Tasks = dict[str, Callable[[], Any]]


def import_bcos() -> types.ModuleType:
    """The `bcos` package without its `__init__` files, which need torchvision."""
    for name in ("bcos", "bcos.models"):
        if name not in sys.modules:
            sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
    return importlib.import_module("bcos.models.densenet")


def peer_densenet(num_classes: int = 10, **options: Any) -> Any:
    """The original B-cos DenseNet121, from the authors' own modules."""
    import torch

    densenet = import_bcos()
    from bcos.modules.bcosconv2d import BcosConv2dWithScale

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return densenet.BcosDenseNet(
            num_classes=num_classes,
            norm_layer=torch.nn.Identity,
            conv_layer=lambda *args, **kwargs: BcosConv2dWithScale(*args, max_out=2, **kwargs),
            logit_temperature=1e-3,
            **options,
        )


def peer_tasks(images: np.ndarray, labels: np.ndarray, dtype: str) -> Tasks:
    """The peer at its best: channels last, no autograd in inference, its own `explain`."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    model = peer_densenet().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5)
    autocast = torch.autocast(device, torch.bfloat16, enabled=dtype != "float32")

    def encode(batch: np.ndarray) -> Any:
        rgb = torch.from_numpy(batch).to(device) / 255
        return torch.cat([rgb, 1 - rgb], -1).permute(0, 3, 1, 2)

    def train() -> float:
        model.train()
        targets = torch.eye(10)[labels].to(device)
        with autocast:
            logits = model(encode(images))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def predict() -> Any:
        with torch.no_grad(), autocast:
            return model.eval()(encode(images)).float().cpu().numpy()

    def explain(image: np.ndarray, target: int | None = None) -> Any:
        with autocast:
            return model.eval().explain(encode(image[None]).requires_grad_(), target)

    return {
        "train": train,
        "predict": predict,
        "explain": lambda: [explain(image) for image in images],
        "explain_all": lambda: [explain(images[0], target) for target in range(10)],
    }


def our_tasks(images: np.ndarray, labels: np.ndarray, dtype: str) -> Tasks:
    """hxzoo as a user gets it, but for the dtype, and the alignment loss that the peer lacks."""
    import hxzoo

    model = hxzoo.models.DenseNet(dtype=dtype)
    model.recipe.alignment = 0
    return {
        "train": lambda: model.train_on_batch(images, labels),
        "predict": lambda: model.predict(images),
        "explain": lambda: model.explain(images).to_rgba(),
        "explain_all": lambda: model.explain(images[:1], "all").to_rgba(),
    }
