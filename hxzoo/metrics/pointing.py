"""The grid pointing game of Böhle et al. (2021), as the PHB-cos paper plays it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from hxzoo.arguments import whole
from hxzoo.graph.config import rebuilt
from hxzoo.graph.inference import pass_size
from hxzoo.metrics import probing
from hxzoo.metrics.methods import Method, attribute
from hxzoo.models import Classifier
from hxzoo.typing import Images


def localisation(maps: np.ndarray, smooth: int | None = None) -> np.ndarray:
    """From the maps (B, cells, H, W) of each cell's class, the share (B, cells) in that cell.

    Cells run along the rows of a square grid. Maps are smoothed, by default over 15 px, and only
    their positive part counts. A map without one scores 0.

    Args:
        smooth: the side of the box that smooths the maps.

    Raises:
        ValueError: if the number of cells is no square, or they do not divide the maps.
    """
    count, cells, height, width = maps.shape
    side = round(cells**0.5)
    if side**2 != cells or height % side or width % side:
        raise ValueError(f"The maps must be those of a square grid's cells. Received: {maps.shape}")
    smooth = probing.smoothing(min(height, width) // side) if smooth is None else smooth

    def by_cell(plane: np.ndarray) -> np.ndarray:
        positive = probing.smoothed(plane, smooth).clip(0)
        return positive.reshape(side, -1, side, width // side).sum((1, 3), "float64").ravel()

    with ThreadPoolExecutor() as pool:  # on a GPU, the smoothing would take longer than the maps
        mass = np.reshape([*pool.map(by_cell, maps.reshape(-1, height, width))], (count, cells, -1))
    total = mass.sum(axis=2)
    return np.einsum("bcc->bc", mass) / np.where(total == 0, 1, total)


def draw_grids(
    logits: np.ndarray, labels: np.ndarray, side: int, grids: int, seed: int
) -> np.ndarray:
    """Examples (grids, side²), of distinct classes in each grid, that the model is surest of.

    An example qualifies if it is classified rightly, with a probability above a half. A class
    gives its surest examples, each once, and repeats them only if it has too few. They come in
    random order, so that the first grids are a fair sample of them all.
    """
    rng, cells = np.random.default_rng(seed), whole("side", side, 2) ** 2
    own = logits[np.arange(len(labels)), labels]
    sure = np.flatnonzero((logits.argmax(axis=1) == labels) & (own > 0))
    sure = sure[np.argsort(-own[sure], kind="stable")]
    classes = np.unique(labels[sure])
    if len(classes) < cells:
        raise ValueError(
            f"A {side}×{side} grid needs {cells} classes with an image that the model gets right "
            f"with confidence. The data has {len(classes)}."
        )
    drawn = np.array([rng.choice(classes, cells, False) for _ in range(whole("grids", grids))])
    examples = np.empty_like(drawn, int)
    for number in classes:
        needed = np.sum(drawn == number)
        surest = rng.permutation(sure[labels[sure] == number][:needed])
        examples[drawn == number] = np.resize(surest, needed)
    return examples


class PointingGame:
    """Grids of a classifier's surest images, on which any number of methods can play.

    Args:
        dataset: labelled images, from which the cells are taken.
        side, grids: a grid has side × side cells, and each holds a whole image at the model's size.
        seed: draws the classes of each grid, and the order of their images.
        dtype: the policy of the model that sees the grids; by default that of `model`.
        logits: `model.predict(dataset)`, if it is at hand.

    Attributes:
        model: a copy of the classifier that takes a whole grid without shrinking it.
        examples, classes: (grids, side²), what each cell holds.

    Raises:
        ValueError: if the model is sure of images of fewer classes than a grid has cells.
    """

    def __init__(
        self,
        model: Classifier,
        dataset: Images,
        side: int = 2,
        grids: int = 500,
        seed: int = 0,
        dtype: str | None = None,
        logits: np.ndarray | None = None,
    ) -> None:
        self.dataset, self.side = model.align(probing.labelled(dataset)), side
        labels = probing.class_numbers(self.dataset)
        logits = model.predict(self.dataset) if logits is None else logits
        self.examples = draw_grids(logits, labels, side, grids, seed)
        self.classes = labels[self.examples]
        self.size = [side * length for length in self.dataset[0][0].shape[1:3]]
        self.model = rebuilt(model, dtype, self.size)

    def pictures(self, grids: slice | Sequence[int] | np.ndarray) -> np.ndarray:
        """The pictures (B, H, W, 3) of the grids with these numbers."""
        cells = np.concatenate(list(self.dataset.take(self.examples[grids].ravel()).images()))
        cells = cells.reshape(-1, self.side, self.side, *cells.shape[1:])
        return cells.swapaxes(2, 3).reshape(-1, *self.size, 3)

    def play(
        self, method: Method = "bcos", grids: slice = slice(None), **options: Any
    ) -> Iterator[np.ndarray]:
        """Yield the `localisation` (B, side²) of these grids, some at a time.

        Args:
            method, **options: those of `attribute`.
        """
        numbers, step = np.arange(len(self.examples))[grids], pass_size(self.size, copies=2)
        for start in range(0, len(numbers), step):
            rows = numbers[start : start + step]
            maps = attribute(self.model, self.pictures(rows), self.classes[rows], method, **options)
            yield localisation(maps)

    def scores(self, method: Method = "bcos", **options: Any) -> np.ndarray:
        """The `localisation` (grids, side²) of all grids, with a progress bar if that is slow.

        Args:
            method, **options: those of `attribute`.
        """
        scores: list[np.ndarray] = []
        with tqdm(desc="Pointing", total=len(self.examples), delay=1, leave=False) as bar:
            for part in self.play(method, **options):
                scores.append(part)
                bar.update(len(part))
        return np.concatenate(scores)


def pointing_game(
    model: Classifier,
    dataset: Images,
    method: Method = "bcos",
    side: int = 2,
    grids: int = 500,
    seed: int = 0,
    **options: Any,
) -> np.ndarray:
    """For each cell of each grid, the share of its class's positive map that lies in it.

    The result is (grids, side²), and its mean is the score: 1 at best, and 1/side² by chance.
    `method` and `options` are those of `attribute`.

    The other arguments are those of `PointingGame`.

    Raises:
        ValueError: if the model is sure of images of fewer classes than a grid has cells.
    """
    return PointingGame(model, dataset, side, grids, seed).scores(method, **options)
