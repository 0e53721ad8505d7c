"""Reading timm's ResNets and DenseNets from their files, without timm or torch."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from keras import layers

from hxzoo.models.conversion.plan import INPUT, Plan
from hxzoo.typing import Ints

_FILES = ("config.json", "model.safetensors")
_RESNET = r"(wide_)?resnet\d+(_2)?|resnext\d+_\d+x\d+d"
_DENSENET = r"densenet\d+"
_USUAL = {"input_size": (3, 224, 224), "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

# Arguments that show in the weights' names and shapes, or that only training reads.
_HARMLESS = re.compile(
    "num_classes|in_chans|layers|channels|cardinality|base_width|stem_width|block_reduce_first"
    r"|growth_rate|block_config|bn_size|\w*drop\w*_rate|zero_init_last|memory_efficient"
)
# Arguments that would change what is computed, with the values that we follow.
_FOLLOWED: dict[str, tuple[Any, ...]] = {
    "global_pool": ("avg", "fast", "max", "fastmax"),
    "output_stride": (32,),
    "act_layer": ("relu",),
    "norm_layer": ("batchnorm", "batchnorm2d"),
    "down_kernel_size": (1,),
    **dict.fromkeys(["stem_type", "replace_stem_pool", "avg_down", "aa_layer"], ("", False, None)),
    **dict.fromkeys(["block_args", "label_offset", "features_only"], ({}, False, None)),
}


def read_timm(source: str | os.PathLike[str], image_size: Ints | None) -> Plan:
    """Read "hf://org/name[@revision]", or a folder with the same files."""
    from safetensors.numpy import load_file

    source = os.fspath(source)
    config_path, weights_path = _locate(source)
    config = json.loads(config_path.read_bytes())
    architecture = config.get("architecture", "")
    if not re.fullmatch(f"{_RESNET}|{_DENSENET}", architecture):
        raise ValueError(
            f"{source} is a {architecture!r}. Of timm's models, only resnetN, wide_resnetN_2, "
            "resnextN_GxWd and densenetN can be converted."
        )
    facts = _USUAL | config.get("pretrained_cfg", config)  # up to timm 0.6, one flat dict
    settings = {"global_pool": config.get("global_pool") or "avg"}
    settings |= {"label_offset": facts.get("label_offset")} | (config.get("model_args") or {})
    for key, value in settings.items():
        if not _HARMLESS.fullmatch(key) and value not in _FOLLOWED.get(key, ()):
            raise ValueError(f"{source} sets {key}={value!r}, which `convert` cannot follow.")
    state = load_file(weights_path)
    dense = bool(re.fullmatch(_DENSENET, architecture))
    name = f"timm/{architecture}" + (f".{facts['tag']}" if facts.get("tag") else "")
    plan = Plan(name, np.empty(0), facts["input_size"][1:] if image_size is None else image_size)
    reader = _Reader(plan, _State(state, source))
    head = reader.densenet() if dense else reader.resnet()
    plan.colours = _colours(facts, plan.nodes[0].weights[0].shape[2])
    if "max" in settings["global_pool"]:
        reader.add("global_pool", layers.GlobalMaxPooling2D, [plan.nodes[-1].name], keepdims=True)
    if f"{head}.weight" in state:
        plan.head = reader.state[f"{head}.weight"].T, reader.state[f"{head}.bias"]
        plan.class_names = _class_names(config, facts, len(plan.head[1]))
    if unread := sorted(k for k in set(state) - reader.state.read if "num_batches" not in k):
        raise ValueError(f"{source} has weights that a plain {architecture} lacks: {unread[:5]}")
    return plan


def _colours(facts: dict[str, Any], channels: int) -> np.ndarray:
    """The `Plan.colours` of a network that reads standardised RGB, or grey."""
    mean, deviation = np.array(facts["mean"]), np.array(facts["std"])
    if channels not in (1, 3) or not {len(mean), len(deviation)} <= {1, channels}:
        raise ValueError(
            f"Only a model of 1 or 3 channels with a mean and std for each can be converted. This "
            f"one has {channels}, with mean={facts['mean']} and std={facts['std']}."
        )
    mixing = np.eye(3) if channels == 3 else np.full((3, 1), 1 / 3)
    return np.vstack([mixing, np.broadcast_to(-mean, channels)]) / deviation


def _class_names(config: dict[str, Any], facts: dict[str, Any], count: int) -> list[str] | None:
    """timm stores a list, or {number: name} with gaps, in one of three places."""
    names = config.get("label_names") or config.get("labels")
    if not names and facts.get("num_classes", count) == count:  # else they are an older head's
        names = facts.get("label_names")
    if not isinstance(names, dict):
        return names
    if strange := set(names) - set(map(str, range(count))):
        raise ValueError(
            f"`label_names` has keys that are no class's number: {sorted(strange)[:5]}"
        )
    return [names.get(str(number), str(number)) for number in range(count)]


class _State(dict[str, np.ndarray]):
    """Weights that note which of them have been read."""

    def __init__(self, weights: dict[str, np.ndarray], source: str) -> None:
        super().__init__(weights)
        self.source, self.read = source, set[str]()

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self:
            raise ValueError(f"{self.source} lacks the weight {key!r}.")
        self.read.add(key)
        return super().__getitem__(key)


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

    def __init__(self, plan: Plan, state: _State) -> None:
        self.plan, self.state = plan, state
        self.widths: dict[str, int] = {}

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
        groups = 1 if x == INPUT else self.widths[x] // kernel.shape[2]
        options = {"strides": stride, "groups": groups}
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
        widths = [self.widths.get(x, 0) for x in inputs]
        self.widths[name] = sum(widths) if kind is layers.Concatenate else widths[0]
        return name

    def numbered(self, pattern: str, first: int) -> list[str]:
        """The modules whose names follow `pattern`, counting up from `first`."""
        names: list[str] = []
        while any(key.startswith(pattern.format(first + len(names)) + ".") for key in self.state):
            names.append(pattern.format(first + len(names)))
        return names
