"""Reading timm's ResNets and DenseNets from their files, without timm or torch."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from keras import layers

from hxzoo.models.conversion.plan import INPUT, Plan

_FILES = ("config.json", "model.safetensors")
_RESNET = r"(wide_)?resnet\d+(_2)?|resnext\d+_\d+x\d+d"
_DENSENET = r"densenet\d+"


def read_timm(source: str | os.PathLike[str], image_size: Any) -> Plan:
    """Read "hf://org/name[@revision]", or a folder with the same files."""
    from safetensors.numpy import load_file

    source = os.fspath(source)
    config_path, weights_path = _locate(source)
    config = json.loads(config_path.read_bytes())
    architecture = config.get("architecture", "")
    if not re.fullmatch(f"{_RESNET}|{_DENSENET}", architecture) or config.get("model_args"):
        raise ValueError(
            f"{source} is a {architecture!r}. Of timm's models, only the unmodified resnetN, "
            "wide_resnetN_2, resnextN_GxWd and densenetN can be converted."
        )
    facts = config["pretrained_cfg"]
    mean, deviation = np.array(facts["mean"]), np.array(facts["std"])
    colours = np.vstack([np.diag(1 / deviation), -mean / deviation])
    name = f"timm/{architecture}" + (f".{facts['tag']}" if facts.get("tag") else "")
    plan = Plan(name, colours, facts["input_size"][1:] if image_size is None else image_size)
    plan.class_names = config.get("label_names")
    reader = _Reader(plan, load_file(weights_path))
    head = reader.densenet() if re.fullmatch(_DENSENET, architecture) else reader.resnet()
    if f"{head}.weight" in reader.state:
        plan.head = reader.state[f"{head}.weight"].T, reader.state[f"{head}.bias"]
    return plan


def _locate(source: str) -> list[Path]:
    if source.startswith("hf://"):
        from huggingface_hub import hf_hub_download

        repo, _, revision = source.removeprefix("hf://").partition("@")
        return [Path(hf_hub_download(repo, name, revision=revision or None)) for name in _FILES]
    paths = [Path(source).expanduser() / name for name in _FILES]
    if not all(path.is_file() for path in paths):
        raise FileNotFoundError(
            f"Expected 'hf://timm/NAME', or a folder with {' and '.join(_FILES)}. "
            f"Received: {source!r}"
        )
    return paths


class _Reader:
    """Follows the names in a torch state. Each network returns the name of its head."""

    def __init__(self, plan: Plan, state: dict[str, np.ndarray]) -> None:
        self.plan, self.state = plan, state
        self.widths = {INPUT: 3}

    def resnet(self) -> str:
        x = self.stem("conv1", "bn1")
        for stage, name in enumerate(self.numbered("layer{}", 1)):
            for index, block in enumerate(self.numbered(name + ".{}", 0)):
                x = self.residual(x, block, 2 if stage and not index else 1)
        return "fc"

    def residual(self, x: str, block: str, stride: int) -> str:
        count, y = len(self.numbered(block + ".conv{}", 1)), x
        for i in range(1, count + 1):  # the first 3×3 convolution takes the stride
            y = self.conv(y, f"{block}.conv{i}", stride if i == count - 1 else 1)
            y = self.norm(y, f"{block}.bn{i}", relu=i < count)
        if f"{block}.downsample.0.weight" in self.state:
            x = self.conv(x, f"{block}.downsample.0", stride)
            x = self.norm(x, f"{block}.downsample.1", relu=False)
        return self.add(
            f"{block}.relu", layers.ReLU, [self.add(f"{block}.add", layers.Add, [x, y])]
        )

    def densenet(self) -> str:
        x = self.stem("features.conv0", "features.norm0")
        for number, block in enumerate(self.numbered("features.denseblock{}", 1), 1):
            for unit in self.numbered(block + ".denselayer{}", 1):
                y = self.conv(self.norm(x, f"{unit}.norm1"), f"{unit}.conv1")
                y = self.conv(self.norm(y, f"{unit}.norm2"), f"{unit}.conv2")
                x = self.add(f"{unit}.concat", layers.Concatenate, [x, y])
            link = f"features.transition{number}"
            if f"{link}.conv.weight" in self.state:
                x = self.conv(self.norm(x, f"{link}.norm"), f"{link}.conv")
                x = self.add(f"{link}.pool", layers.AveragePooling2D, [x], pool_size=2, strides=2)
        self.norm(x, "features.norm5")
        return "classifier"

    def stem(self, conv: str, norm: str) -> str:
        x = self.norm(self.conv(INPUT, conv, 2, name="stem_conv"), norm)
        x = self.add("stem_pad", layers.ZeroPadding2D, [x], padding=1)  # after ReLU, 0 is the least
        return self.add("stem_pool", layers.MaxPooling2D, [x], pool_size=3, strides=2)

    def conv(self, x: str, key: str, stride: int = 1, name: str | None = None) -> str:
        kernel = self.state[f"{key}.weight"].transpose(2, 3, 1, 0)
        options = {"strides": stride, "groups": self.widths[x] // kernel.shape[2]}
        options["padding"] = "same" if stride == 1 else len(kernel) // 2  # type: ignore[assignment]
        name = self.add(name or key, layers.Conv2D, [x], kernel, **options)
        self.widths[name] = kernel.shape[-1]
        return name

    def norm(self, x: str, key: str, relu: bool = True) -> str:
        parts = ("weight", "bias", "running_mean", "running_var")
        weights = [self.state[f"{key}.{part}"] for part in parts]
        x = self.add(key, layers.BatchNormalization, [x], *weights, epsilon=1e-5, momentum=0.9)
        return self.add(f"{key}.relu", layers.ReLU, [x]) if relu else x

    def add(self, key: str, kind: Any, inputs: list[str], *weights: Any, **options: Any) -> str:
        name = key.removeprefix("features.").replace(".", "_")
        name = self.plan.add(name, kind, inputs, *weights, **options)
        widths = [self.widths[x] for x in inputs]
        self.widths[name] = sum(widths) if kind is layers.Concatenate else widths[0]
        return name

    def numbered(self, pattern: str, first: int) -> list[str]:
        """The modules whose names follow `pattern`, counting up from `first`."""
        names: list[str] = []
        while any(key.startswith(pattern.format(first + len(names)) + ".") for key in self.state):
            names.append(pattern.format(first + len(names)))
        return names
