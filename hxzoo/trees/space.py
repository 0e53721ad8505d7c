"""The places of the symbols, which know nothing of classes."""

import keras
import numpy as np
from keras import ops
from scipy import linalg
from scipy.special import entr, softmax

from hxzoo import manifolds
from hxzoo.backend import hooks
from hxzoo.trees.leaves import spread_out
from hxzoo.typing import Tensor

PERPLEXITY = 8
"""How many neighbours of its code a leaf's place is fitted to, in effect."""

_STEPS, _ROUNDS = 150, 10


class Space:
    """A manifold, with each place as a tangent vector at the origin whose length is its radius."""

    def __init__(self, geometry: str, curvature: float) -> None:
        self.manifold = manifolds.get(geometry, curvature)
        self.flat = isinstance(self.manifold, manifolds.Euclidean)
        self._distances = hooks.jit(lambda _, u, v: self._between(u, v))

    def _points(self, places: Tensor) -> Tensor:
        # The ball's tangent vectors go twice as far as the hyperboloid's.
        halved = isinstance(self.manifold, manifolds.PoincareBall)
        return self.manifold.from_tangent(places / 2 if halved else places)

    def _between(self, u: Tensor, v: Tensor) -> Tensor:
        return self.manifold.pairwise_distance(self._points(u), self._points(v))

    def distances(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """(m, d), (n, d) -> (m, n)."""
        return hooks.to_numpy(self._distances((), u.astype("float32"), v.astype("float32")))

    def chart(self, places: np.ndarray) -> np.ndarray:
        """The same places in the Poincaré ball, or in flat space."""
        return places if self.flat else hooks.to_numpy(self.manifold.to_ball(self._points(places)))

    def centroids(self, places: np.ndarray, parents: np.ndarray, old: np.ndarray) -> np.ndarray:
        """Each parent's place among its children, or its `old` one if it has none.

        It is the Lorentzian centroid, which falls towards the origin as the children spread.
        """
        members = np.eye(len(old))[parents].T
        sizes = members.sum(axis=1, keepdims=True)
        if self.flat:
            return np.where(sizes > 0, members @ places / np.maximum(sizes, 1), old)
        root = float(self.manifold.curvature) ** 0.5
        radii = root * np.linalg.norm(places.astype("float64"), axis=1, keepdims=True) + 1e-12
        spatial, time = members @ (root * places * np.sinh(radii) / radii), members @ np.cosh(radii)
        length = np.linalg.norm(spatial, axis=1, keepdims=True) + 1e-12
        radii = np.arcsinh(length / np.sqrt(np.maximum(time**2 - length**2, 1)))
        return np.where(sizes > 0, spatial / length * radii / root, old)

    def cluster(
        self, places: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """k-means on all but symbol 0, which goes to parent 0: the parents and their places."""
        costs = self.distances(places, places)[1:, 1:] ** 2
        centres = places[
            [0, *1 + np.array(spread_out(costs.__getitem__, len(costs), count - 1, rng))]
        ]
        for _ in range(_ROUNDS):
            parents = np.append(0, 1 + self.distances(places, centres)[1:, 1:].argmin(axis=1))
            centres = self.centroids(places, parents, centres)
        return parents, centres

    def embed(self, codes: np.ndarray, dim: int, rng: np.random.Generator) -> np.ndarray:
        """Places at which softmax(−distance) gives each leaf the neighbours of its code.

        Leaf 0, the background, is at the origin.
        """
        count = len(codes) - 1
        if count < 3:
            return np.vstack([np.zeros(dim), np.eye(count, dim)])
        targets = _neighbours(codes[1:]).astype("float32")
        places = keras.Variable(_spectral(targets, dim, rng), dtype="float32")

        def gradient(constants: list[Tensor], u: Tensor) -> Tensor:
            def loss(u: Tensor) -> Tensor:
                chances = ops.log_softmax(-self._between(u, u) - constants[1])
                return -ops.sum(constants[0] * chances)

            return hooks.pull_back(loss, u, lambda y: ops.ones_like(y)[None])[2][0]

        constants = [*map(ops.convert_to_tensor, (targets, 1e4 * np.eye(count, dtype="float32")))]
        rate = keras.optimizers.schedules.PolynomialDecay(0.7 if self.flat else 0.15, _STEPS, 3e-3)
        optimizer, step = keras.optimizers.Adam(rate), hooks.jit(gradient)
        for _ in range(_STEPS):
            optimizer.apply([step(constants, places.value)], [places])
        return np.vstack([np.zeros(dim), places.numpy()])


def _neighbours(codes: np.ndarray) -> np.ndarray:
    """Each code's chances of the others: a softmax of their cosines, at a set perplexity."""
    cosines = codes @ codes.T - 1e4 * np.eye(len(codes), dtype="float32")
    sharpness = np.full((len(codes), 1), 150, "float32")
    for halving in range(1, 12):
        chances = softmax(sharpness * cosines, axis=1)
        excess = entr(chances).sum(axis=1, keepdims=True) - np.log(PERPLEXITY)
        sharpness += np.sign(excess) * 150 / 2**halving
    return chances


def _spectral(chances: np.ndarray, dim: int, rng: np.random.Generator) -> np.ndarray:
    """Laplacian eigenmaps, with a little noise: (n, dim)."""
    links, count = chances + chances.T, len(chances)
    scale = links.sum(axis=1, keepdims=True) ** -0.5
    top = [max(count - 1 - dim, 0), count - 2]
    vectors = scale * linalg.eigh(scale * links * scale.T, subset_by_index=top)[1]
    vectors = vectors @ np.eye(vectors.shape[1], dim) / vectors.std()
    return vectors / (2 * dim) ** 0.5 + 0.05 * rng.standard_normal((count, dim))
