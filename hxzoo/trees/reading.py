"""From a user's images to the teacher's view of them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from hxzoo.data import inputs, kinds
from hxzoo.graph.inference import compiled, in_passes, pass_size
from hxzoo.models import Classifier
from hxzoo.trees import teacher as teachers
from hxzoo.trees.leaves import choose_layout
from hxzoo.trees.teacher import Cache, Layout
from hxzoo.typing import Images, Shape, Tensor

PROBE_IMAGES = 192
"""The feature layer is chosen on this many images."""


@dataclasses.dataclass(eq=False)
class Reader:
    """Runs the teacher for the tree `owner`. Its `layout` is None until it has seen images."""

    owner: keras.Model
    teacher: keras.Model
    names: Sequence[str] | None
    grid: int | None
    pixel_range: tuple[float, float] | None
    layout: Any = None
    matchers: dict[Shape, keras.Model] = dataclasses.field(default_factory=dict)
    """The models behind the pixel maps, kept so that each compiles once."""

    @property
    def image_size(self) -> tuple[int, int] | None:
        shape = self.layout.image_shape if self.layout else teachers.declared_shape(self.teacher)
        size: Any = (shape or [None])[:2]
        return getattr(self.teacher, "image_size", None) if None in size else size

    def batches(
        self,
        images: Images,
        description: str | None = None,
        batch_size: int | None = None,
        pixel_range: tuple[float, float] | None = None,
    ) -> Iterator[np.ndarray]:
        """Float32 batches (B, H, W, C). Arrays keep their values, and files get `pixel_range`."""
        ours = isinstance(self.teacher, Classifier)
        span = pixel_range or self.pixel_range or (0, 255)
        levels = getattr(self.teacher, "levels", None)
        for batch in inputs.image_batches(images, self.image_size, description, ours, span, levels):
            if batch.ndim not in (3, 4) or (batch.ndim == 3 and batch.shape[-1] in (1, 3)):
                raise ValueError(
                    "Images must have shape (batch, height, width[, channels]). For one image, "
                    f"pass image[None]. Received: shape={batch.shape}"
                )
            if not len(batch):
                raise ValueError("There are no images.")
            size = batch_size or 8 * pass_size(batch.shape[1:3])
            for start in range(0, len(batch), size):
                part = batch[start : start + size].astype("float32")
                yield part if part.ndim == 4 else part[..., None]

    def run(
        self, key: Any, function: Callable[..., Any], batch: np.ndarray, size: int | None = None
    ) -> list[np.ndarray]:
        """The flat results of a compiled function on a batch, `size` rows at a time."""
        size = size or pass_size(batch.shape[1:3], self.image_size or ())
        results = in_passes(compiled(self.owner, key, function), batch, size=size)
        if not all(np.isfinite(array).all() for array in (batch, *results)):
            raise ValueError("The images, or the teacher's answers to them, hold NaN or infinity.")
        return results

    def _outputs(self, batch: np.ndarray, layout: Layout) -> list[np.ndarray]:
        def function(images: Tensor) -> list[Tensor]:
            images = layout.conform(images)
            thumbnails = teachers.area_resize(images, teachers.THUMBNAIL_SIDE)
            return [*layout.run(self.teacher, images), thumbnails]

        return self.run(("read", dataclasses.replace(layout, probabilities=None)), function, batch)

    def read(self, batch: np.ndarray, layout: Layout | None = None) -> Cache:
        layout = layout or self.layout
        features, outputs, thumbnails = self._outputs(batch, layout)
        return Cache(
            features, teachers.to_logits(outputs, layout.probabilities), thumbnails, layout
        )

    def parts(self, images: Images | Cache, description: str | None = None) -> Iterator[Cache]:
        """The teacher's view of the images, a batch at a time."""
        if not isinstance(images, Cache):
            yield from map(self.read, self.batches(images, description))
        elif images.layout != self.layout:
            raise ValueError("This cache was read from another teacher or layer. Pass the images.")
        else:
            yield from (images.take(slice(i, i + 256)) for i in range(0, len(images.logits), 256))

    def draw(self, images: Any, limit: int, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
        """Images that can be indexed, and up to `limit` of their rows in random order."""
        if isinstance(images, Cache):
            return images, rng.permutation(len(images.logits))[:limit]
        source: Any = inputs.sample(images, limit, rng, self.image_size)
        return source, np.arange(len(source) if kinds.is_array(source) else source.num_examples)

    def take(self, source: Any, rows: np.ndarray) -> Cache:
        return Cache.join([*self.parts(_rows(source, rows))])

    def probe(self, source: Any, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([*self.batches(_rows(source, rows[:PROBE_IMAGES]))])

    def settle(self, source: Any, rows: np.ndarray) -> Any:
        """Choose the layout on the first of these rows, unless that has been done."""
        if self.layout is None and isinstance(source, Cache):
            self._adopt(source.layout)
            self._note_range(source.thumbnails[rows[:PROBE_IMAGES]])
        elif self.layout is None:
            images = self.probe(source, rows)
            shape = teachers.declared_shape(self.teacher) or images.shape[1:]
            options = teachers.layouts(
                self.teacher, shape, images.shape[1:3], self.names, self.grid
            )
            kind = teachers.are_probabilities(self._outputs(images[:16], options[0])[1])
            options = [dataclasses.replace(option, probabilities=kind) for option in options]
            self.layout = choose_layout(options, self.read, images, np.random.default_rng(0))
            self._note_range(images)
        return self.layout

    def _note_range(self, images: np.ndarray) -> None:
        """Take the images' range for that of later files, unless it is about 0–255."""
        low, high = float(images.min()), float(images.max())
        if not (self.pixel_range or (low > -64 and 10 < high < 320) or low == high):
            self.pixel_range = (min(low, 0), max(high, 1))

    def _adopt(self, layout: Layout) -> None:
        names, grid = layout.feature_layers, layout.cells
        [own] = teachers.layouts(
            self.teacher, layout.image_shape, names=self.names or names, grid=self.grid or grid
        )
        self.layout = dataclasses.replace(own, probabilities=layout.probabilities)


def _rows(source: Any, rows: np.ndarray) -> Any:
    return source[rows] if isinstance(source, np.ndarray) else source.take(rows)
