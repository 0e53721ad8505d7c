"""Other sizes and layers than the DenseNet's, and what hypercomplex kernels cost."""

from functools import partial
from typing import Any

import numpy as np
from peer import DEFAULT_PRESET, import_bcos

_RNG = np.random.default_rng(0)


def size_tasks() -> dict[Any, Any]:
    """The default preset at small and large batches and pictures."""
    import hxzoo

    tasks = {}
    for batch, side in ((1, 32), (64, 32), (1, 160), (64, 160), (1, 512)):
        model = hxzoo.from_preset(DEFAULT_PRESET, num_classes=10, image_size=side)
        model.recipe.alignment = 0
        images = _RNG.integers(0, 256, (batch, side, side, 3), "uint8")
        row = f"batch {batch}, {side} px"
        tasks[row, "predict"] = partial(model.predict, images)
        tasks[row, "explain"] = partial(model.explain, images)
        tasks[row, "train"] = partial(model.train_on_batch, images, np.arange(batch) % 10)
    return tasks


def algebra_tasks() -> dict[Any, Any]:
    """The default DenseNet and ResNet, real and hypercomplex, at the same widths."""
    import hxzoo

    tasks = {}
    for build, batch, n in ((hxzoo.models.DenseNet, 8, 4), (hxzoo.models.ResNet, 32, 3)):
        for title, options in (("n = 1", {}), ("hypercomplex", {"n": n})):
            model = build(dtype="auto", **options)
            model.recipe.alignment = 0
            images = _RNG.integers(0, 256, (batch, *model.image_size, 3), "uint8")
            name = f"{build.__name__} (n = {n}), batch {batch}"
            tasks[f"{name}, predict", title] = partial(model.predict, images)
            tasks[f"{name}, train", title] = partial(
                model.train_on_batch, images, np.arange(batch) % 10
            )
    return tasks


def layer_tasks() -> dict[Any, Any]:
    """Dense, 1D and 3D layers with 256 outputs, beside Keras's, and the peer's where it has one."""
    import keras
    import torch

    from hxzoo import layers

    import_bcos()
    from bcos.modules import BcosLinear

    cases = {
        "dense (64, 4096)": ((64, 4096), (), keras.layers.Dense, layers.PHBcosDense),
        "1D (64, 256, 128)": ((64, 256, 128), (3,), keras.layers.Conv1D, layers.PHBcosConv1D),
        "3D (1, 24, 24, 24, 32)": (
            (1, 24, 24, 24, 32),
            (3,),
            keras.layers.Conv3D,
            layers.PHBcosConv3D,
        ),
    }

    def step(layer: Any, x: Any) -> None:
        layer(x).sum().backward()

    tasks = {}
    for row, (shape, window, plain, ours) in cases.items():
        x = torch.randn(shape, requires_grad=True)
        tasks[row, "Keras, plain"] = partial(step, plain(256, *window), x)
        tasks[row, "B-cos"] = partial(step, ours(256, *window), x)
        tasks[row, "PHB-cos, n = 4"] = partial(step, ours(256, *window, n=4), x)
        if not window:
            tasks[row, "bcos"] = partial(step, BcosLinear(shape[-1], 256), x)
    return tasks
