"""Resizing an image's short side and cropping its centre, for sizes that a graph may not know."""

from keras import ops

from hxzoo.typing import Tensor


def resize_and_crop(images: Tensor, size: tuple[int, int], short_side: int) -> Tensor:
    """(B, H, W, C) -> (B, *size, C), as torchvision's `Resize` and `CenterCrop` do with Pillow.

    Images that have `size` already stay as they are.
    """
    sides = [ops.cast(ops.convert_to_tensor(side), "int32") for side in ops.shape(images)[1:3]]
    ready = ops.logical_and(*map(ops.equal, sides, size))

    def weights(axis: int) -> Tensor:
        """(new, old): the triangle of old pixels from which each new one is made."""
        side, kept = sides[axis], size[axis]
        resized = ops.where(ready, side, short_side * side // ops.minimum(*sides))
        first = ops.round(ops.cast(resized - kept, "float32") / 2)
        step = ops.cast(side, "float32") / ops.cast(resized, "float32")
        new = (first + ops.arange(kept, dtype="float32")[:, None] + 0.5) * step
        old = ops.cast(ops.arange(ops.shape(images)[axis + 1]), "float32") + 0.5
        triangle = ops.relu(ops.maximum(step, 1) - ops.abs(old - new))
        return ops.cast(triangle / ops.sum(triangle, 1, keepdims=True), images.dtype)

    return ops.einsum("biwc,jw->bijc", ops.einsum("bhwc,ih->biwc", images, weights(0)), weights(1))
