"""How steady a model's maps and a tree's symbols are under noise, on the same noisy copies."""

import functools
from typing import Any, NamedTuple

import keras
import numpy as np

from hxzoo.graph.inference import outputs
from hxzoo.metrics import probing
from hxzoo.metrics.methods import Method, attribute
from hxzoo.metrics.noise import Robustness, noise_robustness
from hxzoo.trees import SurrogateTree
from hxzoo.typing import Images


def map_robustness(
    model: keras.Model,
    images: Images,
    kind: str = "gaussian",
    method: Method = "bcos",
    copies: int = 100,
    **options: Any,
) -> Robustness:
    """`noise_robustness` of the map of each copy's own prediction, which is what a user is shown.

    Args:
        images: two or more, in 0–255. The noise is added at the size at which the model sees them.
        kind, copies: the noise, as in `add_noise`, and the noisy copies of each image.
        method, **options: those of `attribute`.
    """
    return noise_robustness(
        functools.partial(attribute, model, method=method, **options),
        probing.as_seen(model, images),
        kind,
        copies=copies,
        predict=functools.partial(outputs, model),
    )


class TreeRobustness(NamedTuple):
    """The figures of one tree under one kind of noise."""

    pictures: Robustness
    """Of the top symbols' pictures, with the teacher's flip rate."""
    changed: list[float]
    """For each level from the leaves up, the share of copies whose image tree has other symbols."""
    moved: list[float]
    """For each level from the leaves up, the share of tokens that take another symbol."""
    class_flips: float
    """The share of copies on which the tree changes its class."""


def tree_robustness(
    tree: SurrogateTree, images: Images, kind: str = "gaussian", copies: int = 100
) -> TreeRobustness:
    """How a tree's pictures and image trees change, on the copies that `map_robustness` draws.

    Args:
        kind: the noise, as in `add_noise`.
        copies: the noisy copies of each image.

    Raises:
        ValueError: on fewer than two images, or a tree that was made with `decoder=False`.
    """
    reads = []  # the clean images, then the copies of each

    def pictures(batch: np.ndarray) -> np.ndarray:
        reads.append(tree.read(batch))
        leaves, *_, tops = tree.symbols(reads[-1])
        numbers = np.arange(tree.codebook_sizes[-1])[:, None]
        return tree.decode(leaves[:, None], tops[:, None] == numbers)

    figures = noise_robustness(
        pictures,
        np.concatenate([*tree.reader.batches(images)]),
        kind,
        copies=copies,
        predict=lambda _: reads[-1].logits,
        value_range=tree.pixel_range or (0, 255),
    )
    knowledge, (clean, *noisy) = tree.knowledge, (tree.symbols(read)[0] for read in reads)
    before, after = np.repeat(clean, copies, axis=0), np.concatenate(noisy)
    levels = list(zip(knowledge.ascend(before), knowledge.ascend(after), strict=True))
    return TreeRobustness(
        figures,
        [float(np.mean([set(a) != set(b) for a, b in zip(*x, strict=True)])) for x in levels],
        [float(np.mean(old != new)) for old, new in levels],
        float(np.mean(knowledge.predict(before) != knowledge.predict(after))),
    )
