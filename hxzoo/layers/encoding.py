"""The first layer of a B-cos network."""

from typing import Any

import keras
from keras import ops

from hxzoo.arguments import per_axis
from hxzoo.backend.hooks import register
from hxzoo.data.images import CenterCrop
from hxzoo.layers import mode
from hxzoo.ops.cropping import resize_and_crop
from hxzoo.typing import Ints, Shape, Tensor


class FullPrecision(keras.layers.Layer):
    """A layer that stays in float32 under mixed precision."""

    dynamic_linear = True

    def __init__(self, dtype: str | keras.DTypePolicy | None = None, **kwargs: Any) -> None:
        wide = keras.dtype_policies.get(dtype).compute_dtype == "float64"
        super().__init__(dtype="float64" if wide else "float32", **kwargs)


@register
class PixelEncoding(FullPrecision):
    """RGB in 0–255 (B, H, W, 3) -> [r, g, b, 1 − r, 1 − g, 1 − b] in 0–1 (B, *image_size, 6).

    Every colour then has a direction of its own, so that weights aligned with it show it, and dark
    pixels weigh as much as bright ones.

    Args:
        image_size: the whole image is resized to this, with antialiasing. None keeps its size.
        crop: in place of that, resize the image's short side to the longer side of `image_size`
            divided by this, such as 0.875, and take the centre. One of `image_size` stays whole.

    Raises:
        ValueError: on a `crop` outside (0, 1], or without an `image_size`.
    """

    def __init__(
        self, image_size: Ints | None = None, crop: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(image_size, CenterCrop):
            crop = max(image_size) / image_size.short_side
        if crop is not None and (image_size is None or not 0 < crop <= 1):
            raise ValueError(f"`crop` must be in (0, 1], with an `image_size`. Received: {crop!r}")
        self._size = None if image_size is None else per_axis("image_size", image_size, 2)
        self.crop = crop
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: 3})

    @property
    def image_size(self) -> Any:
        """None or (height, width). With a `crop` it is a `CenterCrop`, which datasets follow."""
        if self._size is None or self.crop is None:
            return self._size
        return CenterCrop(self._size, round(max(self._size) / self.crop))

    def resize(self, images: Tensor) -> Tensor:
        """The images that the network sees, still in 0–255."""
        images = ops.cast(images, self.compute_dtype)
        if self.image_size in (None, tuple(images.shape[1:3])):
            return images
        if self.crop:
            return resize_and_crop(images, self.image_size, self.image_size.short_side)
        return ops.image.resize(
            images, self.image_size, antialias=True, data_format="channels_last"
        )

    def call(self, images: Tensor) -> Tensor:
        if (encoded := mode.current().encoded) is not None:
            return encoded
        rgb = self.resize(images) / 255
        return ops.concatenate([rgb, 1 - rgb], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *(self.image_size or input_shape[1:3]), 6)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"image_size": self._size, "crop": self.crop}
