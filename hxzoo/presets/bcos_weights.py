"""Where each layer of our builders finds its weights in a state dict of the B-cos authors'."""

import re
from collections.abc import Callable, Iterator

import keras
import numpy as np

from hxzoo.models import Classifier

_Key = str | Callable[..., str]

HEADS = {
    "StandardResNet": "fc",
    "DenseNet": "classifier",
    "VGG": "classifier.2",
    "ConvNeXt": "classifier.1",
    "ViT": "0.linear_head.linear",
}
_UNIT = r"features.denseblock\1.denselayer\2"
_ENCODER = "0.transformer.encoder_{}.".format
_CONVNEXT_BLOCK = {"depthwise": "block.0", "norm": "block.1", "expand": "block.2"}
_CONVNEXT_BLOCK |= {"project": "block.3", "scale": "layer_scale"}
_VIT_BLOCK = {"norm1": "attn.norm", "output": "attn.to_out", "norm2": "ff.net.norm"}
_VIT_BLOCK |= {"expand": "ff.net.linear1", "project": "ff.net.linear2"}
_THIRDS = ("query", "key", "value")

# A pattern for our layer's name, and their module: a template, or a function of the groups.
_MODULES: dict[str, dict[str, _Key]] = {
    "StandardResNet": {
        "stem_conv": "conv1",
        "stem_norm": "bn1",
        r"stage(\d+)_block(\d+)_(\w+)": lambda stage, block, part: (
            f"layer{stage}.{block - 1}."
            + {"shortcut": "downsample.0", "shortcut_norm": "downsample.1"}.get(
                part, part.replace("norm", "bn")
            )
        ),
    },
    "DenseNet": {
        "stem_(conv|norm)": r"features.\g<1>0",
        r"block(\d+)_layer(\d+)_conv(\d)": _UNIT + r".conv\3",
        r"block(\d+)_layer(\d+)_conv(\d)_norm": _UNIT + r".norm\3",
        r"(transition\d+)_(?:conv_)?(conv|norm)": r"features.\1.\2",
        "final_norm": "features.norm5",
    },
    "VGG": {r"hidden(\d)": lambda number: f"classifier.{number - 1}"},
    "ConvNeXt": {
        "stem_conv": "features.0",
        "stem_norm": "features.1",
        r"stage(\d+)_(norm|conv)": lambda s, part: f"features.{2 * s - 1}.{int(part == 'conv')}",
        r"stage(\d+)_block(\d+)_(\w+)": lambda stage, block, part: (
            f"features.{2 * stage}.{block - 1}.{_CONVNEXT_BLOCK[part]}"
        ),
        "final_norm": "classifier.0",
    },
    "ViT": {
        r"stem_(conv|norm)(\d+)": lambda part, number: (
            f"0.to_patch_embedding.conv_stem.{3 * (number - 1) + (part == 'norm')}"
        ),
        "patches": "0.to_patch_embedding.linear",
        r"block(\d+)_(\w+)": lambda n, part: _ENCODER(n - 1) + _VIT_BLOCK.get(part, "attn.to_qkv"),
        "final_norm": "0.linear_head.norm",
    },
}


def assign(model: Classifier, builder: str, state: dict[str, np.ndarray], source: str) -> None:
    """Give `model` the weights of `state`, which must have all of them and no others."""
    wanted = list(_places(model, builder))
    keys = {key for _, _, key in wanted}
    unused = re.compile(r".*\.(running_mean|num_batches_tracked)")
    missing = sorted(keys - set(state))
    extra = sorted(key for key in set(state) - keys if not unused.fullmatch(key))
    if missing or extra:
        raise ValueError(
            f"{source} does not fit this network. {len(missing)} keys are missing: {missing[:3]}; "
            f"{len(extra)} are extra: {extra[:3]}."
        )
    for layer, weight, key in wanted:
        values, shape = state[key], tuple(weight.shape)
        thirds = key.endswith("to_qkv.weight")
        theirs: tuple[int, ...]
        if len(shape) == 1:
            theirs = (*shape, 1, 1) if key.endswith("layer_scale") else shape
        elif values.ndim == 4:
            theirs = (shape[3], shape[2], *shape[:2])
        else:  # a linear layer's inputs are (row, column, channel)
            theirs = (shape[3] * (3 if thirds else 1), int(np.prod(shape[:3])))
        if values.shape != theirs or not np.isfinite(values).all():
            raise ValueError(
                f"{source} does not fit this network: {key!r} must hold finite numbers in the "
                f"shape {theirs}, and has the shape {values.shape}."
            )
        if thirds:
            values = np.split(values, 3)[_THIRDS.index(layer.name.partition("_")[2])]
        values = values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T
        weight.assign(values.reshape(shape))


def _places(model: Classifier, builder: str) -> Iterator[tuple[keras.Layer, keras.Variable, str]]:
    """Each weight, with its layer and its key."""
    for place, layer in enumerate([*model.backbone.layers[2:], model.head.conv]):
        for weight in layer.weights:
            module = HEADS[builder] if layer is model.head.conv else _module(builder, layer.name)
            module = module or f"features.{place}"  # VGG's are numbered in order
            suffix = {"gamma": ".weight", "moving_variance": ".running_var"}.get(weight.name)
            suffix = suffix or (".weight" if module.endswith("to_qkv") else ".linear.weight")
            yield layer, weight, module if module.endswith("layer_scale") else module + suffix


def _module(builder: str, name: str) -> str | None:
    for pattern, key in _MODULES[builder].items():
        if match := re.fullmatch(pattern, name):
            groups = (int(group) if group.isdigit() else group for group in match.groups())
            return key(*groups) if callable(key) else match.expand(key)
    return None
