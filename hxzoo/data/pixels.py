"""From the samples that a file stores to 8-bit sRGB, and the limit on how many there may be."""

import functools
import io

import numpy as np
from PIL import Image

MAX_PIXELS = 80_000_000
"""A larger picture is refused from its header, before any of it is decoded."""

TURNED = "hxzoo_orientation"
"""Where in a decoded image's `info` the orientation stands by which it was turned."""

_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_OVERSHOOT = 0.1  # resampling takes floats a little past black and white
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


def white_level(samples: np.ndarray) -> float:
    """The value of white, for a file that does not state it: the least usual one that fits.

    Sensors of 10, 12 and 14 bits write 16-bit files, and floats run to 1 or to an integer's white.
    """
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind == "f":
        whites, slack = [1] if high < 10 else _WHITES, _OVERSHOOT
    else:
        widened = not (samples % np.uint16(257)).any()  # from 8 bits to 16, however dark it is
        whites, slack = _WHITES[-1:] if widened else _WHITES, 0
    for white in whites:
        if high <= white * (1 + slack):
            if low >= -white * slack:
                return white
            break
    raise ValueError(
        f"its {samples.dtype} values run from {low:g} to {high:g}, which does not tell black and "
        "white. Save it with floats in 0–1, or with unsigned integers of up to 16 bits."
    )


def to_8_bit(samples: np.ndarray, white: float | None = None, black: float = 0) -> np.ndarray:
    """Map `black` to 0 and `white` to 255."""
    span = (white_level(samples) if white is None else white) - black
    scaled = samples.astype("float32")
    scaled -= black
    scaled *= 255 / (span or 1)
    return scaled.clip(0, 255, out=scaled).round(out=scaled).astype("uint8")


def from_samples(samples: np.ndarray, white: float | None = None) -> Image.Image:
    """An 8-bit picture of grey or RGB samples (H, W[, C]) of any depth, with or without alpha."""
    samples = np.atleast_3d(samples)
    colours = 3 if samples.shape[-1] >= 3 else 1
    parts = [to_8_bit(samples[..., :colours], white)]
    if samples.shape[-1] > colours:
        parts.append(to_8_bit(samples[..., colours:]))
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
