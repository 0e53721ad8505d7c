"""Whether a teacher relies on what a symbol shows, by taking it out of the images."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hxzoo.drawing.trees import cell_mask
from hxzoo.trees import SurrogateTree, Symbol
from hxzoo.trees.leaves import WINDOW
from hxzoo.typing import Images


class Removal(NamedTuple):
    """What became of the teacher's answers on the `images` of one class that hold a symbol."""

    images: int
    changed: float
    """The share of answers that change without the symbol's patches."""
    control_changed: float
    """The same without as many other cells."""
    lead_lost: float
    """The share that the class loses of its mean lead over the runner-up."""
    control_lead_lost: float


def symbol_removal(
    tree: SurrogateTree, images: Images, symbol: Symbol, target: int | str, seed: int = 0
) -> Removal:
    """Paint a symbol's patches in the image's median colour, where the teacher answers `target`.

    A patch is the cells in a token's window. The control paints as many other cells at random, and
    takes background only when nothing else is left. Neither paints more than half of an image.

    Args:
        tree: the fitted tree that has the symbol.
        seed: draws the control's cells.

    Returns:
        How often the teacher's answer changes and how far its lead falls, each with its control.

    Raises:
        ValueError: if no image of that class holds the symbol.
    """
    rng, number, leads = np.random.default_rng(seed), tree.knowledge.class_number(target), []
    shape, side = (-1, tree.grid, tree.grid), 2 * int(max(WINDOW * tree.grid - 1, 0) / 2) + 1

    def lead(batch: np.ndarray) -> np.ndarray:
        logits = tree.read(batch).logits
        return logits[:, number] - np.delete(logits, number, axis=1).max(axis=1)

    for batch in tree.reader.batches(images, "Removing"):
        read = tree.read(batch)
        levels = tree.symbols(read)
        own = levels[symbol.level] == symbol.number
        if not (rows := own.any(axis=1) & (read.logits.argmax(axis=1) == number)).any():
            continue
        batch, own, empty = batch[rows], own[rows], levels[0][rows] == tree.knowledge.background
        region = ndimage.maximum_filter(own.reshape(shape), side, axes=(1, 2)).reshape(own.shape)
        wanted = np.minimum(region.sum(axis=1), own.shape[1] // 2)[:, None]
        ground, edits = np.median(batch, axis=(1, 2), keepdims=True), [batch]
        for priority in (2 * ~region + ~own, 2 * region + empty):
            cells = np.argsort(np.argsort(priority + rng.random(own.shape))) < wanted
            mask = cell_mask(cells.reshape(shape), batch.shape[1:3])
            edits.append(np.where(mask, ground, batch))
        leads.append(np.stack([lead(edit) for edit in edits]))
    if not leads:
        raise ValueError(f"No image that the teacher calls {target!r} holds the symbol {symbol}.")
    before, *after = np.concatenate(leads, axis=1)
    changed = [float(np.mean(x < 0)) for x in after]
    return Removal(len(before), *changed, *(float(1 - x.mean() / before.mean()) for x in after))
