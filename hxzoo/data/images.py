"""Pictures from files and arrays, as the RGB in 0–255 that models take."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

SAMPLE_PHOTO = Path(__file__).with_name("sample.jpg")
"""A photo to try things on. Its credit is in `sample.txt` beside it."""

Size = tuple[int, int]
"""Height, then width."""


def open_image(path: str | os.PathLike[str] | IO[bytes]) -> Image.Image:
    """Decode a file as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no image at {path}") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image: {error}") from error
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def resize(image: Image.Image | np.ndarray, size: Size | None) -> np.ndarray:
    """Squash a whole picture to (*size, 3) float32, unrounded, as a model's own resizing does."""
    pixels = np.asarray(image)
    if size in (None, pixels.shape[:2]):
        return pixels.astype("float32")
    assert size is not None
    planes = (Image.fromarray(pixels[..., channel].astype("float32")) for channel in range(3))
    return np.stack([p.resize(size[::-1], Image.Resampling.BILINEAR) for p in planes], axis=-1)


def read_image(path: str | os.PathLike[str], size: Size | None = None) -> np.ndarray:
    """Read a file as (H, W, 3) float32 RGB in 0–255, resized if `size` is given."""
    return resize(open_image(path), size)


def is_paths(inputs: Any) -> bool:
    """Whether `inputs` is a path, or a list of paths."""
    if isinstance(inputs, Sequence | np.ndarray) and not isinstance(inputs, str) and len(inputs):
        inputs = inputs[0]
    return isinstance(inputs, str | os.PathLike)


def as_images(images: Any) -> np.ndarray:
    """Check a batch of RGB or grey pictures in 0–255, and return it as (B, H, W, 3)."""
    images = np.asarray(images)
    if images.ndim == 3 and images.shape[-1] > 4:
        images = images[..., None]
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or not images.size:
        hint = " For one picture, pass image[None]." if images.ndim in (2, 3) else ""
        raise ValueError(
            "Images must have shape (batch, height, width, 3), or 1 channel if they are grey. "
            f"Received shape {images.shape}.{hint}"
        )
    check_range(images)
    return np.broadcast_to(images, (*images.shape[:3], 3)) if images.shape[-1] == 1 else images


def check_range(images: np.ndarray) -> None:
    """Refuse pixels that are plainly not in 0–255. Noise may overshoot it a little."""
    if images.dtype == "uint8":
        return
    low, high = float(images.min()), float(images.max())
    scaled = images.dtype.kind not in "iu" and (0 < high <= 1.01 or (low < 0 and high < 10))
    if scaled or not -512 <= low <= high <= 768:
        advice = " Multiply them by 255." if scaled and low >= 0 else ""
        raise ValueError(
            f"Images must be RGB in 0–255, not normalised. Received {images.dtype} values from "
            f"{low:.3g} to {high:.3g}.{advice}"
        )


def to_pillow(image: Image.Image | np.ndarray) -> Image.Image:
    """An 8-bit picture."""
    if isinstance(image, Image.Image):
        return image
    return Image.fromarray(
        image if image.dtype == "uint8" else image.clip(0, 255).round().astype("uint8")
    )
