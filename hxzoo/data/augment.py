"""Random changes to training images.

They run in Pillow, on the one image that draws them: Keras's layers would apply every
transform to the whole batch, which on a CPU costs more than training a small network.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from hxzoo.arguments import one_of
from hxzoo.data.images import Size

_BILINEAR = Image.Resampling.BILINEAR
_GREY = (128, 128, 128)
_LUMA = np.array([0.299, 0.587, 0.114])
# The principal components of ImageNet's colours (columns), times their eigenvalues.
_LIGHT = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
) * [0.2175, 0.0188, 0.0045]


def _fill(image: Image.Image) -> tuple[int, ...] | int:
    """What comes into view from beyond the edge is grey, and outside any mask."""
    return _GREY if image.mode == "RGB" else 0


def _warp(
    image: Image.Image, xy: float = 0, yx: float = 0, x: float = 0, y: float = 0
) -> Image.Image:
    width, height = image.size
    matrix = (1, xy, x * width - xy * height / 2, yx, 1, y * height - yx * width / 2)
    affine = Image.Transform.AFFINE
    return image.transform(image.size, affine, matrix, _BILINEAR, fillcolor=_fill(image))


# RandAugment's fourteen transforms, of an image and a signed magnitude in -1 to 1.
_GEOMETRIC = 6  # the first ones, which a mask follows
_TRANSFORMS: list[Callable[[Image.Image, float], Image.Image]] = [
    lambda image, m: image,
    lambda image, m: _warp(image, xy=0.3 * m),
    lambda image, m: _warp(image, yx=0.3 * m),
    lambda image, m: _warp(image, x=0.45 * m),
    lambda image, m: _warp(image, y=0.45 * m),
    lambda image, m: image.rotate(30 * m, _BILINEAR, fillcolor=_fill(image)),
    lambda image, m: ImageEnhance.Brightness(image).enhance(1 + 0.9 * m),
    lambda image, m: ImageEnhance.Color(image).enhance(1 + 0.9 * m),
    lambda image, m: ImageEnhance.Contrast(image).enhance(1 + 0.9 * m),
    lambda image, m: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * m),
    lambda image, m: ImageOps.posterize(image, 8 - round(4 * abs(m))),
    lambda image, m: ImageOps.solarize(image, round(256 * (1 - abs(m)))),
    lambda image, m: ImageOps.autocontrast(image),
    lambda image, m: ImageOps.equalize(image),
]


@dataclass(frozen=True)
class Augment:
    """A recipe of random changes, applied in this order. The defaults are the "light" recipe.

    Attributes:
        min_area: a crop covers between this share of the image and all of it.
        stretch: the most by which a crop's shape differs from the image's.
        flip: mirror half of the images, left to right.
        transforms: how many of RandAugment's transforms to draw.
        magnitude: the range, within 0–1, from which their strength is drawn.
        jitter: the most by which brightness, contrast and saturation change.
        lighting: the standard deviation of a colour cast along ImageNet's principal colours.
        mix: the share of images that are mixed with another of the batch, by mixup or CutMix.
    """

    min_area: float = 0.5
    stretch: float = 4 / 3
    flip: bool = True
    transforms: int = 0
    magnitude: tuple[float, float] = (0, 1)
    jitter: float = 0.1
    lighting: float = 0
    mix: float = 0

    @staticmethod
    def get(augment: "Augment | str | bool | None") -> "Augment | None":
        """Resolve a recipe's name. True is "light", and False or "none" is no augmentation.

        Args:
            augment: "none", "light", "strong" or "paper". An `Augment` or None comes back as it is.

        Raises:
            ValueError: on any other name.
        """
        if augment is None or isinstance(augment, Augment):
            return augment
        name = {True: "light", False: "none"}.get(augment, augment)  # type: ignore[arg-type]
        return RECIPES[one_of("augment", name, RECIPES)]

    def __call__(self, image: Image.Image, size: Size, rng: np.random.Generator) -> np.ndarray:
        """Change one image, giving uint8 (*size, 3)."""
        return self.together([image], size, rng)[0]

    def together(
        self, layers: list[Image.Image], size: Size, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Change an image, and move the masks that follow it in the list in the same way.

        Args:
            layers: the image, and then its masks.
            size: the (height, width) of the results.
            rng: draws the changes.

        Returns:
            An array for each of `layers`: (H, W, 3) for the image, and (H, W) for a mask.
        """
        area, shape, left, top, flip = rng.random(5)
        side, stretch = math.sqrt(1 - area * (1 - self.min_area)), self.stretch ** (shape - 0.5)
        width, height = min(side * stretch, 1), min(side / stretch, 1)
        left, top = left * (1 - width), top * (1 - height)
        box = np.minimum([left, top, left + width, top + height], 1) * (layers[0].size * 2)
        layers = [layer.resize(size[::-1], _BILINEAR, tuple(box)) for layer in layers]
        if self.flip and flip < 0.5:
            layers = [ImageOps.mirror(layer) for layer in layers]
        for _ in range(self.transforms):
            magnitude = rng.uniform(*self.magnitude) * (-1) ** int(rng.integers(2))
            kind = rng.integers(len(_TRANSFORMS))
            count = len(layers) if kind < _GEOMETRIC else 1
            layers[:count] = [_TRANSFORMS[kind](layer, magnitude) for layer in layers[:count]]
        if self.jitter or self.lighting:
            layers[0] = layers[0].convert("RGB", self._colour_matrix(layers[0], rng))
        return [np.asarray(layer) for layer in layers]

    def _colour_matrix(self, image: Image.Image, rng: np.random.Generator) -> tuple[float, ...]:
        """Saturation, contrast, brightness and lighting, as one affine map of the colours."""
        saturation, contrast, brightness = 1 + rng.uniform(-self.jitter, self.jitter, 3)
        grey = np.asarray(image.resize((8, 8), Image.Resampling.NEAREST)).mean((0, 1)) @ _LUMA
        matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        cast = 255 * _LIGHT @ rng.normal(0, self.lighting, 3)
        return tuple(np.column_stack([matrix, brightness * (1 - contrast) * grey + cast]).flat)

    def mix_batch(
        self, images: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mix images (B, H, W, 3) with their neighbours, and their targets (B, N) likewise.

        Both come back in the same shapes. `rng` draws the images that are mixed, and how.
        """
        mixed, shares = images.copy(), np.zeros((len(images), 1), "float32")
        for i in np.flatnonzero(rng.random(len(images)) < self.mix):
            share = rng.uniform(0, 0.5)
            if rng.random() < 0.5:
                own, other = map(Image.fromarray, images[[i, i - 1]])
                mixed[i] = Image.blend(own, other, share)
            else:
                whole = np.array(images.shape[1:3])
                height, width = patch = (whole * math.sqrt(share)).astype(int)
                top, left = rng.integers(whole - patch + 1)
                box = np.s_[top : top + height, left : left + width]
                mixed[i][box], share = images[i - 1][box], patch.prod() / whole.prod()
            shares[i] = share
        return mixed, targets + shares * (np.roll(targets, 1, axis=0) - targets)


RECIPES = {
    "none": None,
    "light": Augment(),
    "strong": Augment(min_area=0.25, transforms=1, jitter=0.2, mix=0.5),
    "paper": Augment(min_area=0.08, transforms=2, magnitude=(0.3, 0.3), jitter=0.4, lighting=0.1),
}
