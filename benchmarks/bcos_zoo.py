"""Compare `from_preset("bcos://NAME")` with the B-cos authors' own package, in logits and maps.

python benchmarks/bcos_zoo.py                  # all 26, with random weights and statistics
python benchmarks/bcos_zoo.py resnet18 --real  # downloads the real checkpoint
"""

import argparse
import importlib
import importlib.util
import sys
import tempfile
import types
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import hxzoo
from hxzoo.presets.bcos_catalogue import CHECKPOINTS, SCHEME

TOLERANCE = 1e-4


def import_pretrained() -> types.ModuleType:
    """The authors' entry points, with stand-ins for what only their training needs."""
    import torch

    for name in ("bcos", "bcos.models", "bcos.experiments", "bcos.data"):
        if name not in sys.modules and (spec := importlib.util.find_spec(name)):
            sys.modules[name] = importlib.util.module_from_spec(spec)
    vision = mock.MagicMock()
    vision.ops.StochasticDepth = torch.nn.Identity  # which it is in inference
    absent = {"torchvision": vision, "torchvision.ops": vision.ops}
    absent["bcos.data.presets"] = presets = mock.MagicMock()
    presets.ImageNetClassificationPresetEval = dict
    before = {name: sys.modules.get(name) for name in absent}
    sys.modules.update(absent)
    try:
        for family in ("bcos_final", "bcos_final_long", "vit_final"):
            importlib.import_module(f"bcos.experiments.ImageNet.{family}.experiment_parameters")
            importlib.import_module(f"bcos.experiments.ImageNet.{family}.model")
        return importlib.import_module("bcos.models.pretrained")
    finally:
        for name, module in before.items():
            sys.modules.update({name: module}) if module else sys.modules.pop(name)


def encode(images: np.ndarray) -> Any:
    import torch

    return torch.tensor(np.concatenate([images, 255 - images], -1) / 255).movedim(-1, 1).float()


def randomise(peer: Any, images: np.ndarray) -> Any:
    """Give every weight a random value, and the norms statistics near those of `images`."""
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in peer.named_parameters():
            if "to_qkv" in name:
                weight.normal_(0, weight.shape[1] ** -0.5)
            elif weight.squeeze().ndim > 1:
                weight.normal_()
            else:
                weight.uniform_(0.5, 1.5).mul_(len(weight) / 8 if "layer_scale" in name else 1)
        norms = [m for m in peer.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        peer.train()(encode(images))
        for norm in norms:
            norm.running_var.add_(norm.running_var.mean()).div_(2)
    return peer.eval()


def differences(model: Any, peer: Any, images: np.ndarray) -> tuple[float, float]:
    """The largest differences in the evidence and in explanation weights, each as a share.

    The evidence is the logits less their constant, beside which it would be next to nothing.
    """
    import torch

    ours, x = model.explain(images), encode(images).requires_grad_()
    for module in peer.modules():
        if hasattr(module, "detach"):
            module.detach = True
        if hasattr(module, "logit_bias") and module.logit_bias:
            np.testing.assert_allclose(model.head.logits.bias, module.logit_bias, 1e-6)
            module.logit_bias = None
    evidence = peer(x)
    [weights] = torch.autograd.grad(evidence[range(len(x)), ours.targets[:, 0]].sum(), x)
    without_constant = hxzoo.graph.up_to(model, model.head.pool.name).predict(images, verbose=0)
    pairs = [
        (without_constant * model.head.logits.factor, evidence),
        (ours.weights[:, 0], weights.movedim(1, -1)),
    ]
    a, b = (
        abs(mine - theirs.numpy(force=True)).max() / theirs.abs().max() for mine, theirs in pairs
    )
    return a.item(), b.item()


def main() -> int:
    import torch

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[a.removeprefix(SCHEME) for a in CHECKPOINTS])
    parser.add_argument("--real", action="store_true", help="download the trained weights")
    args, pretrained, failed = parser.parse_args(), import_pretrained(), False
    images = hxzoo.data.read_image(hxzoo.data.SAMPLE_PHOTO, 224)[None]
    print("| Checkpoint | Logits | Explanation |\n|---|--:|--:|")
    for name in args.names:
        peer = getattr(pretrained, name)(pretrained=args.real).eval()
        with tempfile.TemporaryDirectory() as folder:
            path = None if args.real else Path(folder, "random.pth")
            if path:
                torch.save(randomise(peer, images).state_dict(), path)
            model = hxzoo.from_preset(SCHEME + name, weights=path)
        found = differences(model, peer, images)
        failed |= not max(found) <= TOLERANCE
        print(f"| `{name}` | {found[0]:.0e} | {found[1]:.0e} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
