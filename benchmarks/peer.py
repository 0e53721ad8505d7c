"""The same networks and the same tasks, in the `bcos` package and in hxzoo."""

import importlib.util
import itertools
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

Tasks = dict[str, Callable[[], Any]]
DEFAULT_PRESET = "phbcos_resnet_tiny_n3_imagenette"
NETWORKS = {
    "densenet": 224,
    "resnet50": 224,
    "convnext_tiny": 224,
    "simple_vit_s_patch16_224": 224,
    DEFAULT_PRESET: 160,
}
"""The original B-cos DenseNet121, three of the authors' checkpoints and ours, with their sizes."""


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


def _peer_tiny() -> Any:
    """The default preset's layers, with real kernels, from the authors' own modules."""
    from torch import nn

    import_bcos()
    from bcos import modules

    def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
        layer = modules.BcosConv2d(inputs, outputs, size, stride, size // 2)
        return nn.Sequential(layer, modules.norms.BatchNormUncentered2d(outputs, bias=False))

    class Block(nn.Module):
        def __init__(self, inputs: int, width: int) -> None:
            super().__init__()
            self.pool = nn.Identity() if inputs == width else nn.AvgPool2d(2)
            self.shortcut = nn.Identity() if inputs == width else conv(inputs, width, 1)
            self.branch = nn.Sequential(conv(inputs, width, 3), conv(width, width, 3))

        def forward(self, x: Any) -> Any:
            x = self.pool(x)
            return self.shortcut(x) + self.branch(x)

    blocks = itertools.starmap(Block, itertools.pairwise([48, 96, 96, 192, 192, 384]))
    head = modules.BcosConv2d(384, 10), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return modules.BcosSequential(nn.AvgPool2d(2, 1), conv(6, 48, 5, 2), *blocks, *head)


def peer_network(name: str) -> Any:
    """One of `NETWORKS`, with random weights."""
    if name in ("densenet", DEFAULT_PRESET):
        return _peer_tiny() if name == DEFAULT_PRESET else peer_densenet()
    from bcos_zoo import import_pretrained

    return getattr(import_pretrained(), name)(pretrained=False)


def peer_tasks(name: str, images: np.ndarray, labels: np.ndarray, dtype: str) -> Tasks:
    """The peer at its best: channels last, no autograd in inference, its own `explain`."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    model = peer_network(name).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5)
    autocast = torch.autocast(device, torch.bfloat16, enabled=dtype != "float32")

    def encode(batch: np.ndarray) -> Any:
        rgb = torch.from_numpy(batch).to(device) / 255
        return torch.cat([rgb, 1 - rgb], -1).permute(0, 3, 1, 2)

    def train() -> float:
        model.train()
        with autocast:
            logits = model(encode(images))
        targets = torch.eye(logits.shape[1], device=device)[labels]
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


def our_tasks(name: str, images: np.ndarray, labels: np.ndarray, dtype: str, whole: bool) -> Tasks:
    """hxzoo as a user gets it, but trained as the peer is: by Adam, and without alignment."""
    import hxzoo

    if name == "densenet":
        model = hxzoo.models.DenseNet(dtype=dtype)
    else:
        preset = name if name == DEFAULT_PRESET else f"bcos://{name}"
        model = hxzoo.from_preset(preset, load_weights=False, dtype=dtype)
    model.recipe.alignment, model.recipe.adam, model.recipe.learning_rate = 0, "", 1e-5
    model.compile(jit_compile=whole or "auto")
    return {
        "train": lambda: model.train_on_batch(images, labels),
        "predict": lambda: model.predict(images, verbose=0),
        "explain": lambda: model.explain(images).to_rgba(),
        "explain_all": lambda: model.explain(images[:1], list(range(10))).to_rgba(),
    }
