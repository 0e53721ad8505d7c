"""From the samples that a file stores to 8-bit sRGB, and the limit on how many there may be."""

import functools
import importlib
import io
from types import ModuleType

import numpy as np
from PIL import Image

from hxzoo.data.levels import Scale, extent_of

MAX_PIXELS = 80_000_000
"""A larger image is refused from its header, before any of it is decoded."""

TURNED = "hxzoo_orientation"
"""Where in a decoded image's `info` the orientation stands by which it was turned."""

_PROFILE_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}
_TURN = Image.Transpose
_UPRIGHT = {
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_90,
}


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(f"{width} x {height} pixels")


def too_large(size: str) -> ValueError:
    return ValueError(f"it has {size}, and the limit is {MAX_PIXELS:,}. Scale it down, or tile it.")


def extra(module: str, name: str) -> ModuleType:
    """A decoder that comes with the extra of this `name`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(f"it needs {module}. Install hxzoo with its `{name}` extra.") from None


def to_8_bit(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255."""
    scaled = samples.astype("float32")
    scaled -= black
    scaled *= 255 / (white - black or 1)
    return (
        np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).round(out=scaled).astype("uint8")
    )


def from_samples(samples: np.ndarray, scale: Scale, white: float | None = None) -> Image.Image:
    """An 8-bit image of grey or RGB samples (H, W[, C]) of any depth, with or without alpha."""
    samples = np.atleast_3d(samples)
    colours = 3 if samples.shape[-1] >= 3 else 1
    level = (0, white) if white else scale(extent_of(samples[..., :colours]))
    parts = [to_8_bit(samples[..., :colours], *level)]
    if samples.shape[-1] > colours:
        alpha = samples[..., colours:]
        opaque = next(top for top in (1, 255, level[1], np.inf) if alpha.max() <= top)
        parts.append(to_8_bit(alpha, 0, min(opaque, 2**16 - 1)))
    pixels = np.dstack(parts)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def as_shown(image: Image.Image, orientation: object, profile: bytes | None) -> Image.Image:
    """Upright, in sRGB, and on white where it is transparent."""
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if _PROFILE_MODES.get(image.mode) == "L" else "RGBA")
        alpha = image.getchannel("A")
    mode = _PROFILE_MODES.get(image.mode, "RGB")
    if profile and (transform := _to_srgb(profile, mode)):
        image = transform.point(image.convert(mode))
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image = upright(image, orientation)
    image.info[TURNED] = orientation
    return image


def upright(image: Image.Image, orientation: object) -> Image.Image:
    """Turn an image as its EXIF orientation says."""
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


@functools.lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> Image.ImagePointHandler | None:
    """None if the profile is sRGB itself, or is damaged or for another mode: viewers ignore it."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            ImageCms.getOpenProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except ImageCms.PyCMSError:
        return None
    probe = Image.frombytes(mode, (256, 1), np.random.default_rng(0).bytes(256 * len(mode)))
    change = np.asarray(transform.point(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if abs(change).max() > 1 else None
