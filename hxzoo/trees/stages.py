"""The stages around the hierarchy: features to tokens, symbols to classes, codes to pictures."""

import keras
import numpy as np
from keras import ops

from hxzoo.backend.hooks import to_numpy
from hxzoo.layers.vector_quantizer import straight_through
from hxzoo.trees.teacher import THUMBNAIL_SIDE
from hxzoo.typing import Tensor


class Modulation(keras.Layer):
    """Features (B, P cells, F) -> tokens (B, T, D), by a linear map with no bias.

        u[p] = (x[p] / rms) · projection[p];  v[t] = Σₚ window[t, p] ⊙ u[p];  z[t] = v[t] · lift[t]

    It is a separable convolution whose weights differ from place to place. `gains` scale the three
    stored weights, so that one learning rate suits any teacher's width.
    """

    def __init__(self, cells: int, channels: int, width: int, tokens: int, code_dim: int) -> None:
        super().__init__(name="modulation", dtype="float32")
        self.rms = self.add_weight((channels,), "ones", trainable=False, name="rms")
        self.projection = self.add_weight((cells, channels, width), "zeros", name="projection")
        self.window = self.add_weight((tokens, cells, width), "ones", name="window")
        self.lift = self.add_weight((tokens, width, code_dim), "zeros", name="lift")
        self.gains = (4 / channels, 1 / cells, 1 / width**0.5)
        self.built = True

    def start(self, rms: np.ndarray, *weights: np.ndarray) -> None:
        """Set `rms`, and the projection, window and lift as they are after their gains."""
        self.rms.assign(rms)
        stored = (self.projection, self.window, self.lift)
        for weight, value, gain in zip(stored, weights, self.gains, strict=True):
            weight.assign(value / gain)

    def call(self, features: Tensor) -> Tensor:
        projection = ops.divide(self.projection, self.rms[:, None] / float(np.prod(self.gains)))
        cells = ops.einsum("bpf,pfh->bph", features, projection)
        regions = ops.einsum("bph,tph->bth", cells, self.window)
        return ops.einsum("bth,thd->btd", regions, self.lift)


class Head(keras.Layer):
    """Top symbols, one-hot (B, T, M) -> logits (B, N): a scale times a sum of integer votes.

    forward: votes = round(16 w);    backward: ∂votes/∂w = 16
    """

    LEVELS = 16

    def __init__(self, tokens: int, symbols: int, num_classes: int) -> None:
        super().__init__(name="head", dtype="float32")
        self.latent = self.add_weight((tokens, symbols, num_classes), "zeros", name="latent")
        self.log_scale = self.add_weight((), "zeros", name="log_scale")
        self.built = True

    def votes(self) -> Tensor:
        """Whole numbers (T, M, N): what top symbol m at token t gives to class n."""
        latent = self.latent * self.LEVELS
        return straight_through(ops.round(latent), latent)

    def support(self, symbols: Tensor) -> Tensor:
        """(B, N): the mean vote for each class, over 16. Only `symbols` get its gradient."""
        votes = ops.stop_gradient(self.votes()) / (self.LEVELS * self.latent.shape[0])
        return ops.einsum("btm,tmn->bn", symbols, votes)

    def call(self, symbols: Tensor) -> Tensor:
        scale = ops.exp(self.log_scale) / self.latent.shape[0]
        return scale * ops.einsum("btm,tmn->bn", symbols, self.votes())


class Decoder(keras.Layer):
    """Codes (B, T, D) -> a picture (B, 32, 32, colours) in 0–1.

    Each token paints a patch two cells wide, under a tent window, and the patches add up. There is
    no bias, so a zeroed code paints nothing, and a parent's picture is the sum of its children's.
    """

    WIDTH, GAIN = 64, 16.0

    def __init__(self, grid: int, code_dim: int, colours: int) -> None:
        super().__init__(name="decoder", dtype="float32")
        self.windows = _patch_lines(grid)[1]
        side = self.windows.shape[1]
        self.hidden = self.add_weight((grid**2, code_dim, self.WIDTH), "zeros", name="hidden")
        self.basis = self.add_weight((self.WIDTH, side * side * colours), "zeros", name="basis")
        self.value_range = self.add_weight((2,), "zeros", trainable=False, name="value_range")
        self.built = True

    def start(self, codes: np.ndarray, thumbnails: np.ndarray) -> None:
        """Begin as the best linear decoder, since relu(a) − relu(−a) = a."""
        low, high = thumbnails.min(), thumbnails.max()
        self.value_range.assign(np.array([low, high if high > low else low + 1]))
        targets = to_numpy(crops(self.to_unit_range(thumbnails), len(self.windows)))
        basis = principal_axes(targets, self.WIDTH // 2)
        x = codes.transpose(1, 2, 0)
        ridge = 0.3 * np.eye(codes.shape[-1])
        hidden = np.linalg.solve(x @ x.swapaxes(1, 2) + ridge, x @ targets.swapaxes(0, 1) @ basis)
        self.hidden.assign(np.concatenate([hidden, -hidden], axis=-1) / self.GAIN)
        self.basis.assign(np.concatenate([basis.T, -basis.T]))

    def to_unit_range(self, images: Tensor) -> Tensor:
        """Scale so that the training images span 0–1."""
        low, high = self.value_range[0], self.value_range[1]
        return (ops.convert_to_tensor(images) - low) / (high - low)

    def _patches(self, codes: Tensor) -> Tensor:
        hidden = ops.relu(self.GAIN * ops.einsum("btd,tdh->bth", codes, self.hidden))
        return ops.matmul(hidden, self.basis)

    def error(self, codes: Tensor, thumbnails: Tensor) -> Tensor:
        """The mean squared error of each patch by itself, so that no two learn to cancel out."""
        targets = crops(self.to_unit_range(thumbnails), len(self.windows))
        return ops.mean(ops.square(self._patches(codes) - targets))

    def call(self, codes: Tensor) -> Tensor:
        grid, side, _ = self.windows.shape
        shape = (-1, grid, grid, side, side, self.basis.shape[1] // side**2)
        rows = ops.einsum(
            "bijyxc,iyh->bhjxc", ops.reshape(self._patches(codes), shape), self.windows
        )
        return ops.einsum("bhjxc,jxw->bhwc", rows, self.windows)


def crops(thumbnails: Tensor, grid: int) -> Tensor:
    """(B, 32, 32, C) -> (B, grid², values): what lies under each cell's patch."""
    lines, colours = _patch_lines(grid)[0], thumbnails.shape[-1]
    under = lines[:, None, :, None] * THUMBNAIL_SIDE + lines[:, None]
    pixels = ops.reshape(thumbnails, (-1, THUMBNAIL_SIDE**2, colours))
    values = lines.shape[1] ** 2 * colours
    return ops.reshape(ops.take(pixels, under.ravel(), axis=1), (-1, grid**2, values))


def principal_axes(vectors: np.ndarray, count: int) -> np.ndarray:
    """(..., D) -> (D, count): the directions of most energy, strongest first; 0 beyond D."""
    rows = vectors.reshape(-1, vectors.shape[-1])
    if rows.shape[1] > 1024:  # Too wide to solve outright, so search where some of the rows point.
        span = np.linalg.qr(rows.T @ (rows @ rows[:: len(rows) // 256 + 1].T))[0]
        return span @ principal_axes(rows @ span, count)
    axes = np.linalg.eigh(rows.T @ rows)[1][:, ::-1]
    return axes @ np.eye(len(axes), count, dtype=axes.dtype)


def _patch_lines(grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the pixel that each line of each patch lies on, (grid, side), and a matrix
    (grid, side, 32) that puts it there at its tent's weight. The tents add up to 1."""
    cell, pixels = THUMBNAIL_SIDE / grid, np.arange(THUMBNAIL_SIDE)
    centres = (np.arange(grid)[:, None] + 0.5) * cell
    tents = np.maximum(1 - abs(pixels + 0.5 - centres) / cell, 0)
    lines = (np.floor(centres - cell + 0.5) + np.arange(np.ceil(2 * cell))).astype(int)
    windows = (lines[..., None] == pixels) * (tents / tents.sum(axis=0))[:, None]
    return lines.clip(0, THUMBNAIL_SIDE - 1), windows.astype("float32")
