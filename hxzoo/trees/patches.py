"""Real patches of symbols. They come from the images of a call, and a tree stores none."""

import heapq
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hxzoo.backend.hooks import to_numpy
from hxzoo.explanations.checks import explains_pixels
from hxzoo.trees.explanation import NO_PIXELS, token_maps
from hxzoo.trees.knowledge import Symbol
from hxzoo.trees.leaves import WINDOW
from hxzoo.typing import Images

if TYPE_CHECKING:
    from hxzoo.trees.surrogate import SurrogateTree


class Patch(NamedTuple):
    """One token of one image, with the window around it."""

    row: int
    """The image's number among those that were given."""
    token: int
    box: tuple[int, int, int, int]
    """The window's top, left, bottom and right, in pixels of `image`."""
    image: np.ndarray
    """(H, W, C), as the teacher saw it."""
    pixel_map: np.ndarray | None = None
    """(H, W), each pixel's exact share in the token's match with its leaf."""

    def crop(self, array: np.ndarray | None = None) -> np.ndarray:
        """The window of the image, or of another array of its size."""
        top, left, bottom, right = self.box
        return (self.image if array is None else array)[top:bottom, left:right]


def box(token: int, grid: int, size: tuple[int, ...]) -> tuple[int, int, int, int]:
    """A token's window, moved inside the image where it would reach over the edge."""
    sides = np.array(size[:2])
    extent = np.maximum(np.round(max(WINDOW, 1 / grid) * sides), 1)
    centre = (np.array(divmod(token, grid)) + 0.5) * sides / grid
    corner = np.clip(np.round(centre - extent / 2), 0, sides - extent)
    top, left, bottom, right = np.append(corner, corner + extent).astype(int).tolist()
    return top, left, bottom, right


def draw_patches(
    tree: "SurrogateTree",
    images: Images,
    symbols: Iterable[Symbol] | None,
    count: int,
    pixels: bool,
    seed: int,
) -> dict[Symbol, list[Patch]]:
    """Each token draws a lot. A symbol keeps its lowest ones, with at most one from an image."""
    knowledge, rng, first = tree.knowledge, np.random.default_rng(seed), 0
    if pixels and not explains_pixels(tree.teacher):
        raise ValueError(NO_PIXELS)
    if symbols is None:
        cited = np.flatnonzero(knowledge.points.any(axis=1))
        symbols = (Symbol(len(knowledge.edges), top) for top in cited.tolist())
    kept: dict[Symbol, list[tuple[float, Patch]]] = {Symbol(*symbol): [] for symbol in symbols}
    for batch in tree.reader.batches(images):
        seen, levels = to_numpy(tree.reader.layout.conform(batch)), tree.symbols(batch)
        lots = rng.random(levels[0].shape)
        for symbol, best in kept.items():
            own = np.where(levels[symbol.level] == symbol.number, lots, np.inf)
            least, bar = own.min(axis=1), best[-1][0] if len(best) == count else 1
            for row in np.argsort(least)[: min(count, np.sum(least < bar))].tolist():
                token = int(own[row].argmin())
                window = box(token, tree.grid, seen.shape[1:])
                best.append((least[row], Patch(first + row, token, window, seen[row].copy())))
            best[:] = heapq.nsmallest(count, best, key=lambda pair: pair[0])
        first += len(batch)
    found = {symbol: [patch for _, patch in best] for symbol, best in kept.items()}
    for patches in filter(None, found.values()) if pixels else ():
        whole, tokens = np.stack([p.image for p in patches]), np.array([[p.token] for p in patches])
        maps = token_maps(tree, whole, tokens, weights=False).contributions[:, 0]
        patches[:] = (p._replace(pixel_map=m) for p, m in zip(patches, maps, strict=True))
    return found
