"""Training a tree on its teacher's answers."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo.arguments import whole
from hxzoo.backend.hooks import to_numpy
from hxzoo.data import distribution
from hxzoo.data.images import check_range
from hxzoo.graph.inference import compiled, in_passes
from hxzoo.layers.vector_quantizer import straight_through
from hxzoo.models import Classifier
from hxzoo.ops import epsilon
from hxzoo.optimizers import Bop, Router
from hxzoo.trees import cache, start
from hxzoo.trees.cache import Batches, Cache
from hxzoo.trees.hierarchy import ascent
from hxzoo.trees.network import TreeNetwork
from hxzoo.typing import Tensor

LOSS_WEIGHTS = {
    "distillation": 1.0,
    "wiring": 1.0,
    "quantization": 0.02,
    "usage": 0.05,
    "poincare": 0.2,
    "commitment": 0.02,
    "reconstruction": 1.0,
}
LEAF_TEMPERATURE = 0.05
"""σ in the softmax(−‖z − e‖²/σ) whose gradient stands in for that of the nearest leaf."""

STORED_CODE_LENGTH = 10
"""Only a code's direction counts, so long ones learn slowly. Fast ones drift and cost agreement."""

LEARNING_RATE, BOP_RATE, BOP_THRESHOLD = 1e-3, 1e-2, 1e-4
MIN_STEPS_PER_EPOCH = 50
ROWS_A_PASS, _START_IMAGES = 256, 2048


class Distiller(TreeNetwork):
    """`fit` and `evaluate` for a tree: Keras's own loops, over the teacher's cached features."""

    _trackers: tuple[keras.metrics.Mean, ...] = ()
    _default_optimizer = False

    def read(self, images: Any) -> Cache:
        """Run the teacher once on each image. Trees of one teacher can share the result."""
        if not isinstance(images, Cache):
            return cache.join([self._run(self.reader, batch) for batch in self._batches(images)])
        if not self.built or images.features.shape[1:] != self.modulation.projection.shape[:2]:
            raise ValueError("This cache was read from another teacher or layer. Pass the images.")
        return images

    def _batches(self, images: Any, batch_size: int | None = None) -> Iterator[np.ndarray]:
        for batch in cache.image_batches(images, self.image_size, batch_size):
            if isinstance(self.teacher, Classifier):
                check_range(batch)
            if not self.built:
                self.build((*batch.shape, 1)[:4])
            yield batch

    def _run(self, model: keras.Model, images: np.ndarray) -> Any:
        """Call the tree or its reader. Our own teachers are faster with their kernels assembled."""
        if not isinstance(self.teacher, Classifier):
            with distribution.whole_batches():
                return model.predict_on_batch(images)
        return keras.tree.map_structure(to_numpy, compiled(model, "call", model)(images))

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 128,
        epochs: int = 10,
        *,
        steps_per_epoch: int | None = None,
        validation_data: Any = None,
        validation_split: float = 0.0,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Distil the teacher. The first call starts the weights from `x`; later ones carry on.

        Args:
            x: images as the teacher takes them: an array, files, a folder, a finite dataset of
                batches, or the result of `read`.
            y: ignored, like a dataset's labels. The teacher's answers are the targets.
            steps_per_epoch: by default one pass over the images, and at least 50.
            validation_split: the share of the images to hold out, drawn at random.
            **kwargs: `verbose`, `callbacks` and the like, as in Keras.
        """
        for name in ("sample_weight", "class_weight"):
            if kwargs.get(name) is not None:
                raise ValueError(
                    f"A tree follows its teacher on every image: it takes no `{name}`."
                )
        whole("batch_size", batch_size)
        if steps_per_epoch and (isinstance(x, Iterator) or cache.is_endless(x)):
            x = itertools.islice(x, steps_per_epoch * max(epochs, 1))
        data, rng = self.read(x), np.random.default_rng(np.random.randint(2**31))
        if validation_split and validation_data is None:
            data, validation_data = data.hold_out(validation_split, rng)
        if validation_data is not None:
            validation_data = Batches(self.read(validation_data), batch_size)
        steps = steps_per_epoch or max(
            math.ceil(len(data.logits) / batch_size), MIN_STEPS_PER_EPOCH
        )
        if not self.fitted:
            self._start(data, rng)
        if self._default_optimizer or not self.compiled:
            self._compile_default(steps * max(epochs - kwargs.get("initial_epoch", 0), 1))
        batches = distribution.Shared(Batches(data, batch_size, steps, rng))
        kwargs |= {"validation_data": validation_data, "shuffle": False}
        try:
            return super().fit(batches, epochs=epochs, **kwargs)
        finally:
            self._count(data)

    def evaluate(self, x: Any, y: Any = None, batch_size: int | None = None, **kwargs: Any) -> Any:
        """The losses, and the "agreement" with the teacher. Labels are ignored."""
        if not isinstance(x, Batches):
            x = Batches(self.read(x), batch_size or ROWS_A_PASS)
        if not self.compiled:
            self._compile_default(1)
        with distribution.whole_batches(kwargs):
            return super().evaluate(x, **kwargs)

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = 0) -> np.ndarray:
        """Logits (B, classes) of an array, files, a folder or a dataset. `verbose` is unused."""
        return np.concatenate([self._run(self, b) for b in self._batches(x, batch_size)])

    def compile(self, optimizer: Any = "adam", **kwargs: Any) -> None:
        """Optional: choose the optimizer of the real weights, or a `Router` to choose Bop too."""
        if kwargs.get("loss") or kwargs.get("metrics"):
            raise ValueError("A tree has its own losses and metrics. Pass only an optimizer.")
        if not isinstance(optimizer, Router):
            optimizer = Router(optimizer, Bop(BOP_THRESHOLD, BOP_RATE))
        super().compile(optimizer, **kwargs)
        names = [name for name in LOSS_WEIGHTS if self.has_decoder or name != "reconstruction"]
        # Out of sight of Keras's tracking, so that presets hold no metrics.
        self.__dict__["_trackers"] = tuple(
            keras.metrics.Mean(name) for name in ("agreement", *names)
        )
        self._default_optimizer = False

    def _compile_default(self, steps: int) -> None:
        """Both rates fall to 0 over `steps`, Bop's sooner, so that the leaves settle last."""
        decay = keras.optimizers.schedules.CosineDecay
        adam = keras.optimizers.Adam(decay(LEARNING_RATE, steps))
        self.compile(Router(adam, Bop(BOP_THRESHOLD, decay(BOP_RATE, math.ceil(0.8 * steps)))))
        self._default_optimizer = True

    def get_compile_config(self) -> dict[str, Any]:
        return {} if self._default_optimizer else super().get_compile_config()

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, *self._trackers]

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not isinstance(inputs, dict):
            return super().call(inputs)
        tokens, codes = self.modulation(inputs["features"]), self.quantizer.codes()
        distances = self.quantizer.distances(tokens)
        leaves = ops.argmin(distances, axis=-1)
        chosen = ops.take(codes, leaves, axis=0)
        chances = ops.softmax(distances / -LEAF_TEMPERATURE)
        wiring = self.hierarchy.wire(ops.stop_gradient(codes), record=training)
        above = ascent(wiring.routes if training else self.hierarchy.recorded_routes())
        tops = ops.take(above, leaves, axis=0)
        soft_tops = ops.matmul(chances, ops.stop_gradient(above))
        usage = ops.mean(chances, axis=(0, 1)) * self.quantizer.num_codes
        results = {
            "logits": self.head(straight_through(tops, soft_tops)),
            "support": self.head.support(tops),
            "quantization": self.quantizer.penalty(tokens, chosen),
            "usage": ops.mean(usage * ops.log(usage + epsilon.DIVISOR)),
            "poincare": wiring.poincare,
            "commitment": wiring.commitment * float(self.commitment),
        }
        if self.decoder is not None:
            originals = inputs["thumbnails"]
            known = ops.stop_gradient(chosen[: ops.shape(originals)[0]])
            results["reconstruction"] = self.decoder.error(known, originals)
        return results

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """The weighted sum of `LOSS_WEIGHTS`'s terms.

        "wiring" is the class loss that the edges get. It is linear in them, so its gradient tells
        the whole cost of a flip. Cross-entropy's is near 0 wherever the tree is already right, and
        would let a few hard images rewire it.
        """
        terms = dict(y_pred)
        logits, support = terms.pop("logits"), terms.pop("support")
        targets = ops.one_hot(y, logits.shape[-1])
        terms["distillation"] = -ops.mean(ops.sum(targets * ops.log_softmax(logits), axis=1))
        terms["wiring"] = 1 - ops.mean(ops.sum(targets * support, axis=1))
        agreement = ops.take_along_axis(targets, ops.argmax(logits, axis=1)[:, None], axis=1)
        for tracker in self._trackers:
            tracker.update_state(terms.get(tracker.name, agreement))
        return sum(LOSS_WEIGHTS[name] * term for name, term in terms.items())

    def _start(self, data: Cache, rng: np.random.Generator) -> None:
        sample = data.take(rng.permutation(len(data.logits))[:_START_IMAGES])
        first = start.start(sample, self.codebook_sizes, self.grid, self.context, rng)
        self.modulation.start(first.rms, first.projection, first.window, first.lift)
        self.quantizer.codebook.assign(STORED_CODE_LENGTH * first.codes)
        self.hierarchy.start(first.codes, first.parents)
        self.head.latent.assign(first.votes)
        if self.decoder is not None:
            self.decoder.start(first.codes[self._leaves(sample)], sample.thumbnails)
        self._count(sample)

    def _distances(self, data: Cache) -> Iterator[np.ndarray]:
        """From every token to every leaf, (rows, tokens, leaves), some rows at a time."""
        run = compiled(
            self, "distances", lambda features: self.quantizer.distances(self.modulation(features))
        )
        return (distances for _, [distances] in in_passes(run, ROWS_A_PASS, data.features))

    def _leaves(self, data: Cache) -> np.ndarray:
        return np.concatenate([distances.argmin(axis=-1) for distances in self._distances(data)])

    def _count(self, data: Cache) -> None:
        """Record which leaves each class and each token takes."""
        leaves = self._leaves(data)
        for weight, rows in (
            (self.class_counts, data.logits.argmax(axis=1)[:, None]),
            (self.token_counts, np.arange(leaves.shape[1])),
        ):
            counts = np.zeros(weight.shape, "int32")
            np.add.at(counts, (rows, leaves), 1)
            weight.assign(counts)
