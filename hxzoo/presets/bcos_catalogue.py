"""The B-cos authors' ImageNet checkpoints: their files, and the builders that match them."""

from dataclasses import dataclass
from typing import Any

from hxzoo.saving.record import Record

SCHEME = "bcos://"
RELEASE = "https://github.com/B-cos/B-cos-v2/releases/download/v0.0.1-weights"
IMAGE_SIZE = 224

_TERMS = (
    "Weights by Böhle, Singh, Fritz and Schiele (github.com/B-cos/B-cos-v2), whose code is under "
    "Apache-2.0. The weights have no licence of their own. They were trained on ImageNet, whose "
    "terms allow only non-commercial research and education."
)


@dataclass(frozen=True)
class Checkpoint:
    """One file of the authors' release.

    Attributes:
        file: its name, which ends in the first digits of its SHA-256.
        top1: the authors' accuracy on ImageNet, in percent.
        millions: of parameters.
        short_side: an image is resized to this before its centre is cropped.
    """

    file: str
    top1: float
    millions: float
    builder: str
    arguments: dict[str, Any]
    short_side: int = 256

    @property
    def hash_prefix(self) -> str:
        return self.file.removesuffix(".pth").rpartition("-")[2]


def _resnet(*blocks: int, **more: Any) -> tuple[str, dict[str, Any]]:
    return "StandardResNet", {"blocks": blocks} | more


def _densenet(growth: int, *blocks: int) -> tuple[str, dict[str, Any]]:
    return "DenseNet", {"growth": growth, "blocks": (6, 12, *blocks), "max_out": 1, "norm": "batch"}


def _convnext(width: int, depth: int, norm: str) -> tuple[str, dict[str, Any], int]:
    shape = {"widths": [width << stage for stage in range(4)], "blocks": (3, 3, depth, 3)}
    return "ConvNeXt", shape | {"norm": norm, "rescale": False}, 232


def _vit(width: int, depth: int, *stem: int) -> tuple[str, dict[str, Any]]:
    shape = {"width": width, "depth": depth, "heads": width // 64, "stem_widths": stem}
    return "ViT", shape | {"rescale": False}


_R50, _R152, _D121 = _resnet(3, 4, 6, 3), _resnet(3, 8, 36, 3), _densenet(32, 24, 16)
_X50 = _resnet(3, 4, 6, 3, groups=32, inner_width=128)
_CENTRED, _DEEP_STEM = "centered_position", (64, 128, 128, 256, 256, 512)

# fmt: off
_ROWS: dict[str, tuple[Any, ...]] = {
    "resnet18": ("resnet_18-68b4160fff", 68.736, 11.69, *_resnet(2, 2, 2, 2, bottleneck=False)),
    "resnet34": ("resnet_34-a63425a03e", 72.284, 21.80, *_resnet(3, 4, 6, 3, bottleneck=False)),
    "resnet50": ("resnet_50-ead259efe4", 75.882, 25.52, *_R50),
    "resnet101": ("resnet_101-84c3658278", 76.532, 44.50, *_resnet(3, 4, 23, 3)),
    "resnet152": ("resnet_152-42051a77c1", 76.484, 60.13, *_R152),
    "resnext50_32x4d": ("resnext_50_32x4d-57af241ab9", 75.820, 25.00, *_X50),
    "densenet121": ("densenet_121-b8daf96afb", 73.612, 7.95, *_D121),
    "densenet161": ("densenet_161-9e9ea51353", 76.622, 28.58, *_densenet(48, 36, 24)),
    "densenet169": ("densenet_169-7037ee0604", 75.186, 14.08, *_densenet(32, 32, 32)),
    "densenet201": ("densenet_201-00ac87066f", 75.480, 19.91, *_densenet(32, 48, 32)),
    "vgg11_bnu": ("vgg_11_bnu-34036029f0", 69.310, 132.86, "VGG", {"hidden_norm": False}),
    "convnext_tiny": ("convnext_tiny_pn-539b1bfb37", 77.488, 28.54, *_convnext(96, 9, _CENTRED)),
    "convnext_base": ("convnext_base_pn-b0495852c6", 79.650, 88.47, *_convnext(128, 27, _CENTRED)),
    "convnext_tiny_bnu":
        ("convnext_tiny_bnu-dbd7f5ef9d", 76.826, 28.54, *_convnext(96, 9, "batch")),
    "convnext_base_bnu":
        ("convnext_base_bnu-7c32a704b3", 80.142, 88.47, *_convnext(128, 27, "batch")),
    "densenet121_long": ("densenet_121_long-5175461597", 77.302, 7.95, *_D121, 232),
    "resnet50_long": ("resnet_50_long-ef38a88533", 79.468, 25.52, *_R50, 232),
    "resnet152_long": ("resnet_152_long-0b4b434939", 80.144, 60.13, *_R152, 232),
    "simple_vit_ti_patch16_224":
        ("bcos_simple_vit_ti_patch16_224-4b0824b1c1", 59.960, 5.80, *_vit(192, 12)),
    "simple_vit_s_patch16_224":
        ("bcos_simple_vit_s_patch16_224-75e99d1f73", 69.246, 22.28, *_vit(384, 12)),
    "simple_vit_b_patch16_224":
        ("bcos_simple_vit_b_patch16_224-1fc4750806", 74.408, 86.90, *_vit(768, 12)),
    "simple_vit_l_patch16_224":
        ("bcos_simple_vit_l_patch16_224-9613b2ad0a", 75.060, 178.79, *_vit(1024, 14)),
    "vitc_ti_patch1_14":
        ("bcos_vitc_ti_patch1_14-ddd6193a77", 67.260, 5.32, *_vit(192, 11, 24, 48, 96, 192)),
    "vitc_s_patch1_14":
        ("bcos_vitc_s_patch1_14-cf55c88f0c", 74.504, 20.88, *_vit(384, 11, 48, 96, 192, 384)),
    "vitc_b_patch1_14":
        ("bcos_vitc_b_patch1_14-a13c46397b", 77.152, 81.37, *_vit(768, 11, *_DEEP_STEM)),
    "vitc_l_patch1_14":
        ("bcos_vitc_l_patch1_14-8739e18b8d", 77.782, 167.44, *_vit(1024, 13, *_DEEP_STEM)),
}
# fmt: on
CHECKPOINTS = {
    SCHEME + name: Checkpoint(f"{file}.pth", *rest) for name, (file, *rest) in _ROWS.items()
}


def record_of(address: str) -> Record:
    """The facts of "bcos://NAME"."""
    checkpoint = CHECKPOINTS[address]
    return Record(
        address,
        description=f"The B-cos authors' {address.removeprefix(SCHEME)}, from {checkpoint.file}.",
        params=round(checkpoint.millions * 1e6),
        image_size=[IMAGE_SIZE] * 2,
        accuracy=round(checkpoint.top1 / 100, 5),
        split="ImageNet val, by its authors",
        data="ImageNet-1k",
        license="other",
        terms=_TERMS,
    )
