"""From images to a fitted tree: the layer, the leaves, the places, and then Keras's epochs."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from hxzoo.data import progress
from hxzoo.trees import training
from hxzoo.trees.knowledge import count
from hxzoo.trees.leaves import LOCAL, TRIALS, Codebook, find_codebook, locality
from hxzoo.trees.rules import Rules
from hxzoo.trees.teacher import Cache
from hxzoo.trees.wiring import Wiring

if TYPE_CHECKING:
    from hxzoo.trees.surrogate import SurrogateTree

CODEBOOK_IMAGES, CODEBOOK_BYTES = 8192, 2**28
"""The leaves and the decoder are found on this many images, or on this much of their features."""

CHUNK = 256
_NEVER = -(10**6)


class Fitting:
    """One call of `fit`. It keeps each image's leaves and logits, and no more of it.

    Args:
        source, rows: images that can be indexed, and which of them to use, in random order.
    """

    def __init__(
        self, tree: "SurrogateTree", source: Any, rows: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.tree, self.rng = tree, rng
        layout = tree.reader.settle(source, rows)
        reading = self._read(source, rows)
        wanted = min(CODEBOOK_IMAGES, CODEBOOK_BYTES // (4 * layout.cells**2 * layout.channels))
        first = Cache.join([*itertools.islice(reading, max(wanted // CHUNK, 1))])
        if tree.fitted:
            self.sizes = tree.codebook_sizes
            weights = tree.modulation.kernel, tree.modulation.bias, tree.quantizer.codebook
            self.codebook = Codebook(*(weight.numpy() for weight in weights))
        else:
            answers = first.logits.argmax(axis=1)
            self.sizes = tree.codebook_sizes or training.default_sizes(
                len(rows), layout.cells**2, answers
            )
            self.codebook = find_codebook(first.features, self.sizes[0], rng)
        self.thumbnails = first.thumbnails
        self.leaves, self.logits = self._encode(itertools.chain([first], reading))
        self.answers = self.logits.argmax(axis=1)
        self.classes = training.learned_classes(self.answers)

    def read(self, source: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The leaves and the logits of other images."""
        return self._encode(self._read(source, rows))

    def _encode(self, parts: Iterable[Cache]) -> tuple[np.ndarray, np.ndarray]:
        leaves, logits = zip(
            *((self.codebook.leaves(p.features), p.logits) for p in parts), strict=True
        )
        return np.concatenate(leaves), np.concatenate(logits)

    def _read(self, source: Any, rows: np.ndarray) -> Iterator[Cache]:
        with progress.bar("Reading", len(rows)) as bar:
            for start in range(0, len(rows), CHUNK):
                yield self.tree.reader.take(source, rows[start : start + CHUNK])
                bar.update(min(CHUNK, len(rows) - start))

    def run(
        self,
        batch_size: int,
        epochs: int,
        steps: int,
        validation: tuple[np.ndarray, np.ndarray] | None,
        callbacks: Sequence[keras.callbacks.Callback] | None,
        verbose: int | str,
    ) -> keras.callbacks.History:
        """Train for `epochs` of `steps`. Callbacks see a finished tree after each epoch."""
        tree, top = self.tree, self.sizes[-1]
        wiring = self._start(spare=training.SPARE if epochs else 1)
        logits = self.logits[:, self.classes]
        trainer = training.Trainer(wiring, self.leaves, logits, top, tree.optimizer, self.rng)
        earlier, watched = int(tree.hierarchy.flips.numpy()), callbacks or validation is not None
        tree.stop_training = False
        listeners = keras.callbacks.CallbackList(
            list(callbacks or ()),
            True,
            verbose != 0,
            tree,
            verbose=verbose,
            epochs=epochs,
            steps=steps,
        )
        listeners.on_train_begin()
        logs: dict[str, float] = {}
        for epoch in range(epochs):
            listeners.on_epoch_begin(epoch)
            before = trainer.flips
            for step in range(steps):
                listeners.on_train_batch_begin(step)
                trainer.step(epoch * steps + step, epochs * steps, batch_size)
                listeners.on_train_batch_end(step, {})
            if watched or epoch == epochs - 1:
                self._store(trainer.result(), earlier + trainer.flips)
                answers = tree.knowledge.predict(self.leaves)
            else:
                answers = self.classes[wiring.rules.logits(wiring.counts(self.leaves)).argmax(1)]
            logs = {"agreement": float(np.mean(answers == self.answers))}
            logs["flips"] = trainer.flips - before
            if validation is not None:
                agrees = tree.knowledge.predict(validation[0]) == validation[1].argmax(axis=1)
                logs["val_agreement"] = float(agrees.mean())
            listeners.on_epoch_end(epoch, logs)
            if tree.stop_training:
                break
        if not epochs:
            self._store(trainer.result(), earlier)
        listeners.on_train_end(logs)
        return tree.history

    def confirm_locality(self, images: np.ndarray) -> None:
        """Warn if the trained symbols are not local on the first images."""
        tree, size = self.tree, len(images)
        tops = tree.knowledge.ascend(self.leaves[:size])[-1]
        share, trials = locality(
            lambda mixed: tree.symbols(mixed)[-1],
            *(images, tops, self.answers[:size], LOCAL, TRIALS, self.rng),
        )
        if trials and share < LOCAL:
            warnings.warn(
                f"The tree's symbols have a locality of {share:.2f}, below {LOCAL}, so their "
                f"patches may mislead. Name a `feature_layer` before {tree.feature_layer}.",
                stacklevel=3,
            )

    def _start(self, spare: int) -> Wiring:
        """The edges as the tree has them; or for a new tree, from the leaves' places alone."""
        tree, sizes, tokens = self.tree, self.sizes, self.leaves.shape[1]
        shape = len(self.classes), max(tokens // 6, 2)
        if tree.fitted:
            allowed = [edges.numpy() > 0 for edges in tree.hierarchy.allowed]
            return Wiring(tree.space, tree.places(), allowed, Rules(sizes[-1], *shape))
        leaves = tree.space.embed(self.codebook.codes, tree.dim, self.rng)
        plain = training.initialise(tree.space, leaves, sizes, *shape, self.rng)
        tree.assemble(sizes)
        tree.modulation.kernel.assign(self.codebook.kernel)
        tree.modulation.bias.assign(self.codebook.bias)
        tree.quantizer.codebook.assign(self.codebook.codes)
        tree.hierarchy.initial_tops.assign(plain.tops().astype("int32"))
        if tree.decoder is not None:
            tree.decoder.adapt(self.leaves[: len(self.thumbnails)], self.thumbnails)
        if (wide := min(spare * sizes[-1], sizes[-2])) == sizes[-1]:
            return plain
        tops = training.initialise(
            tree.space, plain.places[-2], (sizes[-2], wide), *shape, self.rng
        )
        places, allowed = plain.places[:-2] + tops.places, plain.allowed[:-1] + tops.allowed
        return Wiring(tree.space, places, allowed, tops.rules)

    def _store(self, wiring: Wiring, flips: int) -> None:
        """Write finished edges and rules into the tree, with what each class's images hold."""
        tree, rules, classes = self.tree, wiring.rules, self.logits.shape[1]
        kept = np.argsort(~wiring.open, kind="stable")[: self.sizes[-1]]
        parents = [*wiring.parents[:-1], np.cumsum(wiring.open)[wiring.parents[-1]] - 1]
        points, biases = np.zeros((len(kept), classes)), np.full(classes, _NEVER)
        points[:, self.classes] = np.round(rules.weights[kept] / rules.unit)
        biases[self.classes] = np.round((rules.biases - rules.biases.min()) / rules.unit)
        hierarchy, head = tree.hierarchy, tree.head
        _assign(hierarchy.tangents, [*wiring.places[:-1], wiring.places[-1][kept]])
        _assign(hierarchy.allowed, [*wiring.allowed[:-1], wiring.allowed[-1][:, kept]])
        _assign([*hierarchy.parents, hierarchy.flips], [*parents, flips])
        _assign([head.points, head.biases, head.cap], [points, biases, rules.cap])

        presence, symbols = np.zeros(head.presence.shape), self.leaves
        class_counts, start = np.zeros(tree.class_counts.shape), 0
        for size, above in zip(self.sizes, [*parents, None], strict=True):
            for number in np.unique(self.answers):
                held = count(symbols[self.answers == number], size)
                presence[number, start : start + size] = np.mean(held > 0, axis=0)
                class_counts[number] += 0 if start else held.sum(axis=0)
            symbols, start = symbols if above is None else above[symbols], start + size
        _assign(
            [head.presence, tree.class_counts, tree.token_counts],
            [presence, class_counts, count(self.leaves.T, self.sizes[0])],
        )
        head.scale.assign(self._scale(tree.knowledge.scores(self.leaves[:CODEBOOK_IMAGES])))

    def _scale(self, scores: np.ndarray) -> float:
        """The logit of a point at which the softmax is the chance of the teacher's answer."""
        answers, known = self.answers[: len(scores)], scores[:, self.classes]
        rows, columns = np.nonzero(answers[:, None] == self.classes)

        def loss(log_scale: float) -> float:
            logs = log_softmax(np.exp(log_scale) * known[rows], axis=1)
            # One imagined miss keeps a tree that made none from claiming certainty.
            return -logs[np.arange(len(rows)), columns].sum() - logs.mean()

        return float(np.exp(optimize.minimize_scalar(loss, bounds=(-8, 3)).x))


def _assign(weights: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.assign(np.asarray(value, weight.dtype))
