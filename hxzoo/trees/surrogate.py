"""A small discrete tree that gives a classifier's answers, and what can be read from it."""

import itertools
import pathlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops
from scipy.special import softmax

from hxzoo.arguments import whole
from hxzoo.backend.hooks import register, to_numpy
from hxzoo.data import kinds
from hxzoo.drawing.notebook import notebook_html
from hxzoo.explanations.checks import explains_pixels
from hxzoo.layers import VectorQuantizer
from hxzoo.optimizers import Bop, Router
from hxzoo.saving.record import Record
from hxzoo.saving.writing import save_to_preset
from hxzoo.trees import figures, format_1, layers, settings
from hxzoo.trees.explanation import TreeExplanation, explain
from hxzoo.trees.fitting import Fitting
from hxzoo.trees.knowledge import Knowledge, Symbol
from hxzoo.trees.leaves import WIDTH
from hxzoo.trees.patches import Patch, draw_patches
from hxzoo.trees.reading import Reader
from hxzoo.trees.space import Space
from hxzoo.trees.teacher import Cache, declared_shape, layouts
from hxzoo.trees.training import default_bop
from hxzoo.typing import Images, Labels, Path, Shape, Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_IMAGES, STEPS = 60_000, 800


@register
class SurrogateTree(keras.Model):
    """A hyperbolic knowledge tree (Santhirasekaram et al., 2023) over any image classifier.

    Each cell of a grid is a token, and takes the leaf that it looks like to the teacher. Edges lead
    from that leaf to a top symbol, and a class scores points for a few top symbols.

    Until `fit`, the methods that predict, explain, draw or save a preset raise a `ValueError`.

    Args:
        teacher: a Keras model from images (B, H, W[, C]) to logits or probabilities. It is never
            changed, and is saved with the tree.
        codebook_sizes: the number of symbols on each of two or more levels, from the leaves up,
            with the background as one of them. By default they follow from the images.
        dim, geometry, curvature: the space of the symbols. See `hxzoo.manifolds.get`.
        feature_layer: the name of the teacher's layer to read, or several names. By default, the
            deepest one that `fit` measures to be local.
        grid: the side of the grid of tokens. By default that layer's own, or at most 14.
        decoder: whether to keep what each leaf paints, for pictures without any images.
        class_names: by default the teacher's, or else numbers.
        pixel_range: what a stock teacher takes for black and white, where files are given. By
            default the range of the arrays that the tree is fitted on, or else 0–255.
        stored: what `get_config` recorded of the weights' shapes.

    Raises:
        TypeError: if `teacher` is no Keras model.
        ValueError: if it has no such layer, and from any method that needs `fit` before it.

    Examples:
        >>> tree = hxzoo.SurrogateTree(model)
        >>> tree.fit(images, epochs=1)
        >>> tree.explain(images[:1]).save("why.png")
    """

    built: bool

    def __init__(
        self,
        teacher: keras.Model,
        codebook_sizes: Sequence[int] | None = None,
        dim: int = 2,
        geometry: str = "hyperboloid",
        curvature: float = 1.0,
        feature_layer: str | Sequence[str] | None = None,
        grid: int | None = None,
        *,
        decoder: bool = True,
        class_names: Sequence[str] | None = None,
        pixel_range: tuple[float, float] | None = None,
        name: str | None = None,
        stored: settings.Stored | None = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        if not isinstance(teacher, keras.Model):
            raise TypeError(f"`teacher` must be a Keras model. Received: teacher={teacher!r}")
        self.teacher = teacher
        self.origin = getattr(teacher, "origin", None)  # A tree's preset inherits its terms.
        self.codebook_sizes: Any = settings.sizes(codebook_sizes)
        self.dim, self.geometry = whole("dim", dim, least=2), geometry
        self.space = Space(geometry, curvature)
        self.curvature, self.has_decoder = float(self.space.manifold.curvature), bool(decoder)
        names = [feature_layer] if isinstance(feature_layer, str) else feature_layer
        self.reader = Reader(self, teacher, names, settings.grid(grid), None)
        self.pixel_range = pixel_range
        self.class_names: Any = class_names
        self.format_1: Any = stored and stored.format_1
        self._bop: Bop | None = None
        if stored:
            self.reader.layout = stored.layout
            self.assemble(self.codebook_sizes or ())
        elif shape := declared_shape(teacher):  # a wrong argument fails before any image is read
            classes = layouts(teacher, shape, names=names)[0].num_classes
            self.class_names = settings.class_names(class_names, teacher, classes)

    def assemble(self, sizes: Sequence[int]) -> None:
        """Make the weights, once the layout and the sizes are known."""
        if self.built:
            return
        layout, grid = self.reader.layout, self.grid
        self.codebook_sizes, classes = tuple(sizes), layout.num_classes
        self.class_names = settings.class_names(self.class_names, self.teacher, classes)
        parts: Any = format_1 if self.format_1 else layers
        if self.format_1:
            width = self.format_1[1]
            self.modulation: Any = format_1.Modulation(layout, grid**2, *self.format_1)
            self.hierarchy: Any = format_1.Hierarchy(sizes, self.dim, width)
        else:
            width = min(layout.channels, WIDTH) + 2
            self.modulation = layers.Projection(layout.channels, width)
            self.hierarchy = layers.Hierarchy(sizes, self.dim)
        self.quantizer: Any = VectorQuantizer(
            sizes[0], unit_length=True, codebook_initializer="zeros", name="leaves", dtype="float32"
        )
        self.quantizer.build((None, grid**2, width))
        self.head = parts.Head(grid**2, sizes, classes)
        rows = width if self.format_1 else sizes[0]
        self.decoder = parts.Decoder(grid, rows, layout.colours) if self.has_decoder else None
        self.class_counts, self.token_counts = (
            self.add_weight((rows, sizes[0]), "zeros", "int32", trainable=False, name=name)
            for rows, name in ((classes, "class_counts"), (grid**2, "token_counts"))
        )
        self.built = True

    def build(self, input_shape: Shape) -> None:
        if not self.built:
            self._require_fit()

    def call(self, images: Tensor) -> Tensor:
        layout = self.reader.layout
        symbols = self.leaves_of(layout.run(self.teacher, layout.conform(images))[0])
        for parents in self.hierarchy.parents:
            symbols = ops.take(parents, symbols, axis=0)
        return self.head(symbols)

    def leaves_of(self, features: Tensor) -> Tensor:
        """The teacher's features (B, cells², channels) -> leaves (B, tokens)."""
        return self.quantizer.symbols(self.modulation(features))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], len(self.class_names))

    def compile(self, optimizer: Bop | Router | None = None) -> None:
        """Optional: choose the `Bop` of the edges. The rules are solved for, with no optimizer."""
        bop = optimizer.bop if isinstance(optimizer, Router) else optimizer
        if not isinstance(bop, Bop | None):
            warnings.warn(f"Only a Bop trains a tree, so {bop!r} is not used.", stacklevel=2)
        self._bop = bop if isinstance(bop, Bop) else None

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        """An optimizer belongs to one run, and is not restored."""

    def fit(
        self,
        x: Images | Cache,
        y: Labels | None = None,
        batch_size: int = 128,
        epochs: int = 10,
        *,
        verbose: int | str = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Images | Cache | None = None,
        steps_per_epoch: int | None = None,
        max_images: int = MAX_IMAGES,
        seed: int | None = None,
    ) -> keras.callbacks.History:
        """Distil the teacher. A later call keeps the leaves, and trains the edges further.

        Args:
            x: images as the teacher takes them, in any form, or the result of `read`.
            y: ignored, like a dataset's labels. The teacher's answers are the targets.
            batch_size, verbose, callbacks, validation_data: as in Keras.
            epochs: 0 leaves the edges as the geometry alone has them.
            validation_split: the share of the images to hold out, drawn at random.
            steps_per_epoch: by default 80, or more where that makes under 800 in all.
            max_images: the size of the random sample that is used.
            seed: by default one from NumPy's global generator, which Keras's seed sets.

        Returns:
            Each epoch's "agreement" and "flips", and "val_agreement" if images are held out.

        Raises:
            ValueError: if the tree was fitted by hxzoo 0.1.
        """
        if self.format_1:
            raise ValueError(
                "This tree was fitted by hxzoo 0.1, and cannot be trained further. "
                "Fit a new one: `SurrogateTree(tree.teacher).fit(images)`."
            )
        batch_size, epochs = whole("batch_size", batch_size), whole("epochs", epochs, least=0)
        steps = whole("steps_per_epoch", steps_per_epoch or max(STEPS // max(epochs, 1), 80))
        if steps_per_epoch and (isinstance(x, Iterator) or kinds.is_endless(x)):
            x = itertools.islice(x, steps * max(epochs, 1))  # type: ignore[arg-type]
        rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)
        source, rows = self.reader.draw(x, whole("max_images", max_images), rng)
        held = 0 if validation_data is not None else settings.held_out(validation_split, len(rows))
        fitting = Fitting(self, source, rows[held:], rng)
        validation = fitting.read(source, rows[:held]) if held else None
        if validation_data is not None:
            validation = fitting.read(
                *self.reader.draw(validation_data, max_images, rng.spawn(1)[0])
            )
        self.optimizer = Bop.from_config((self._bop or default_bop(epochs * steps)).get_config())
        history = fitting.run(batch_size, epochs, steps, validation, callbacks, verbose)
        if epochs and not isinstance(source, Cache):
            fitting.confirm_locality(self.reader.probe(source, rows[held:]))
        return history

    def evaluate(
        self,
        x: Images | Cache,
        y: Labels | None = None,
        batch_size: int | None = None,
        verbose: int | str = 0,
        return_dict: bool = False,
    ) -> list[float] | dict[str, float]:
        """The "loss", a cross-entropy, and the "agreement" with the teacher. Labels are ignored.

        Args:
            x: images, or the result of `read`.
            y, batch_size, verbose: unused, and here for Keras's sake.
            return_dict: give the two figures by name, and not as a list.
        """
        leaves, answers = self.leaves_and_answers(x)
        logits = self.head.temper(self.knowledge.scores(leaves))
        chances = softmax(logits, axis=1)[np.arange(len(leaves)), answers]
        agreement = float(np.mean(logits.argmax(axis=1) == answers))
        figures = {"loss": float(-np.log(chances + 1e-12).mean()), "agreement": agreement}
        return figures if return_dict else [*figures.values()]

    def predict(
        self, x: Images, batch_size: int | None = None, verbose: int | str = 0
    ) -> np.ndarray:
        """The logits (B, classes) of images `x`, `batch_size` at a time. `verbose` is unused."""
        self._require_fit()
        batches = self.reader.batches(x, "Predicting", batch_size)
        return np.concatenate([self.reader.run("call", self, batch)[0] for batch in batches])

    def probabilities(self, images: Images | Cache) -> np.ndarray:
        """(B, classes), with rows that sum to 1: the chance that the teacher gives each class."""
        leaves = self.leaves_and_answers(images)[0]
        return softmax(self.head.temper(self.knowledge.scores(leaves)), axis=1)

    def uncertainty(self, images: Images | Cache) -> np.ndarray:
        """(B,), in 0–1: the chance that the teacher answers otherwise than the tree."""
        return 1 - self.probabilities(images).max(axis=1)

    def read(self, images: Images | Cache) -> Cache:
        """Run the teacher once on each image. Trees of one teacher can share the result."""
        if self.reader.layout is None:
            if kinds.is_stream(images):
                images = np.concatenate([*self.reader.batches(images)])
            self.reader.settle(*self.reader.draw(images, 1024, np.random.default_rng(0)))
        return Cache.join([*self.reader.parts(images, "Reading")])

    def leaves_and_answers(self, images: Images | Cache) -> tuple[np.ndarray, np.ndarray]:
        """Each token's leaf (B, tokens) and the teacher's class (B,), from one pass."""
        self._require_fit()
        parts = [
            (self.reader.run("leaves", self.leaves_of, part.features, 32)[0], part.logits.argmax(1))
            for part in self.reader.parts(images, "Reading")
        ]
        leaves, answers = map(np.concatenate, zip(*parts, strict=True))
        return leaves, answers

    def symbols(self, images: Images | Cache) -> list[np.ndarray]:
        """Each token's symbol: one int array (B, tokens) a level, from the leaves up."""
        return self.knowledge.ascend(self.leaves_and_answers(images)[0])

    def explain(self, images: Images, pixels: bool = True) -> TreeExplanation:
        """Image trees and rules. With `pixels`, a B-cos teacher gives pixel maps on request."""
        return explain(self, images, pixels)

    def patches(
        self,
        images: Images,
        symbols: Iterable[Symbol] | None = None,
        count: int = 8,
        pixels: bool = False,
        seed: int = 0,
    ) -> dict[Symbol, list[Patch]]:
        """For each symbol, real patches from up to `count` of the images, drawn at random.

        Args:
            symbols: by default the top symbols that a rule cites.
            pixels: whether to add each one's exact pixel map, which needs a B-cos teacher.
            seed: that of the draw.
        """
        return draw_patches(self, images, symbols, whole("count", count), pixels, seed)

    def decode(self, leaves: np.ndarray, shares: np.ndarray | float = 1.0) -> np.ndarray:
        """Pictures (..., 32, 32, C) in 0–1, of `leaves` (..., tokens), painted at their `shares`.

        Raises:
            ValueError: if the tree was made with `decoder=False`.
        """
        self._require_fit()
        if self.decoder is None:
            raise ValueError("This tree has no pictures: it was made with decoder=False.")
        leaves, shares = np.broadcast_arrays(leaves, np.asarray(shares, "float32"))
        return self.decoder.paint(leaves, shares, to_numpy(self.quantizer.codes()))

    def symbol_pictures(self, target: int | str | None = None) -> Mapping[Symbol, np.ndarray]:
        """What each symbol paints in the mean training image, or in that of the class `target`."""
        knowledge = self.knowledge
        subtree = knowledge.tree() if target is None else knowledge.class_tree(target)
        counts = knowledge.class_counts
        total = counts.sum() if target is None else counts[knowledge.class_number(target)].sum()
        places = self.token_counts.numpy().T[subtree.leaves]
        uses = subtree.counts * places.shape[1] / total / places.sum(axis=1)
        pictures = self.decode(subtree.leaves[:, None], places * uses[:, None])
        return {s: pictures[subtree.chains[:, s.level] == s.number].sum(0) for s in subtree.symbols}

    def places(self) -> list[np.ndarray]:
        """The symbols' tangent vectors at the origin, (Mᵢ, dim) a level."""
        self._require_fit()
        return self.hierarchy.places(to_numpy(self.quantizer.codes()))

    def embeddings(self) -> list[np.ndarray]:
        """The symbols' places, (Mᵢ, dim) a level: in the Poincaré ball, or in flat space."""
        return [self.space.chart(level) for level in self.places()]

    def plot_class(
        self, target: int | str, leaves: int = figures.MAX_LEAVES, images: Images | None = None
    ) -> "Figure":
        """A class's rule with real patches of `images`; or else its tree as the decoder paints.

        Args:
            target: the class's number or name.
            leaves: the most that a tree without `images` shows.
        """
        if images is None:
            return figures.class_figure(
                self.knowledge, target, self.symbol_pictures(target), leaves
            )
        rule, exact = self.knowledge.rule(target), explains_pixels(self.teacher)
        return figures.rule_figure(self.knowledge, target, self.patches(images, rule, pixels=exact))

    def plot_disc(self) -> "Figure":
        """The knowledge tree in the Poincaré disc."""
        radius = None if self.space.flat else self.curvature**-0.5
        return figures.disc_figure(self.knowledge, self.embeddings(), radius)

    def save_rules(self, folder: Path, images: Images | None = None) -> None:
        """Write the rules, the integers, the disc and each class's figure into `folder`.

        Args:
            images: from which the figures take real patches.
        """
        figures.save_rules(self, pathlib.Path(folder), images)

    def _repr_html_(self) -> str | None:
        """In a notebook, the disc and the rules."""
        return notebook_html([(self.plot_disc(), str(self.knowledge))]) if self.fitted else None

    @property
    def fitted(self) -> bool:
        """Whether `fit` has run, here or before it was saved."""
        return self.built and bool(self.token_counts.numpy().any())

    def _require_fit(self) -> None:
        if not self.fitted:
            raise ValueError("This tree has learned nothing yet. Call `fit(images)` first.")

    @property
    def edges(self) -> list[np.ndarray]:
        """For each pair of levels, {0, 1} (children, parents)."""
        self._require_fit()
        pairs = zip(self.hierarchy.parents, self.codebook_sizes[1:], strict=True)
        return [np.eye(size, dtype=int)[parents.numpy()] for parents, size in pairs]

    @property
    def knowledge(self) -> Knowledge:
        """The tree as integers, with its knowledge tree, class trees and rules."""
        edges = self.edges
        return self.head.knowledge(edges, self.class_counts.numpy(), list(self.class_names))

    @property
    def grid(self) -> Any:
        """The side of the grid of tokens; None until it is chosen."""
        return self.reader.grid or (self.reader.layout and self.reader.layout.cells)

    @property
    def feature_layer(self) -> Sequence[str] | None:
        """The names of the layers that it reads; None until they are chosen."""
        return self.reader.layout.feature_layers if self.reader.layout else self.reader.names

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The size at which the teacher sees images, or None if it does not say."""
        return self.reader.image_size

    @property
    def pixel_range(self) -> tuple[float, float] | None:
        """What the teacher takes for black and white, or None for 0 and 255."""
        return self.reader.pixel_range

    @pixel_range.setter
    def pixel_range(self, value: tuple[float, float] | None) -> None:
        self.reader.pixel_range = settings.pixel_range(value)

    def save_to_preset(self, folder: Path, **facts: Any) -> Record:
        """Save the tree with its teacher, for `hxzoo.from_preset`.

        The arguments and the errors are those of `hxzoo.presets.save_to_preset`.
        """
        self._require_fit()
        return save_to_preset(self, folder, **facts)

    def get_config(self) -> dict[str, Any]:
        return settings.config_of(self)

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> "SurrogateTree":
        return cls(**settings.arguments_of(config, custom_objects))
