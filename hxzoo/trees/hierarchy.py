"""The levels of symbols: their places in the space, and the binary edges between them."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from hxzoo import manifolds
from hxzoo.layers.hyperbolic import HyperbolicDense
from hxzoo.layers.vector_quantizer import straight_through
from hxzoo.manifolds.vectors import dot, root
from hxzoo.ops import epsilon
from hxzoo.optimizers import Binary
from hxzoo.trees.stages import principal_axes
from hxzoo.typing import Tensor

LEAF_RADIUS = 3.0
TEMPERATURE = 0.5
"""σ in a symbol's softmax(−D/σ) over its allowed parents."""

RIVAL_LEAVES = 32
"""How many evenly spaced leaves stand for all of them in the leaves' mean distance."""


class Wiring(NamedTuple):
    """What the hierarchy makes of the leaves' codes."""

    points: Tensor
    """The place of every symbol, level after level: (ΣMᵢ, coordinates)."""
    chances: list[Tensor]
    """For each pair of levels, softmax(−D/σ) over a symbol's allowed parents: (Mᵢ₋₁, Mᵢ)."""
    routes: list[Tensor]
    """The nearest allowed parent, one-hot, with the gradient of `chances`."""
    poincare: Tensor
    """The distance along a symbol's edges, over that of unlinked and same-level pairs."""
    commitment: Tensor
    """The mean distance from a query to its parent, which this loss does not move."""


class Hierarchy(keras.Layer):
    """Places each level as a function of the level below, and picks each symbol's parent.

        u⁰ = spread(codes · A⁰);  uⁱ = spread(mean of uⁱ⁻¹ · Aⁱ over the edges Wⁱ);  ζⁱ = exp₀ uⁱ
        parent(j) = argmin over {k: Wⁱ[j, k] = 1} of distance(queryⁱ(ζⁱ⁻¹ⱼ), ζⁱₖ)

    u · A is a hyperbolic linear layer seen from the tangent space, where the mean is taken.
    `spread` centres a level and draws it most of the way to a radius that falls with each level.
    Bop trains `candidates`, the Wⁱ. Training records the choices in `parents`, and inference reads
    only those integers.
    """

    def __init__(
        self, sizes: Sequence[int], code_dim: int, dim: int, geometry: str, curvature: float
    ) -> None:
        super().__init__(name="hierarchy", dtype="float32")
        self.space = manifolds.get(geometry, curvature)
        self.sizes = tuple(sizes)
        self.kernels = [self.add_weight((code_dim, dim), "zeros", name="kernel_0")]
        self.queries, self.candidates, self.parents = [], [], []
        for i, pair in enumerate(itertools.pairwise(sizes), start=1):
            query = HyperbolicDense(
                dim,
                geometry,
                curvature,
                tangent_inputs=True,
                use_bias=False,
                kernel_initializer="zeros",
                name=f"query_{i}",
                dtype="float32",
            )
            query.build((None, dim))
            self.queries.append(query)
            self.kernels.append(self.add_weight((dim, dim), "zeros", name=f"kernel_{i}"))
            self.candidates.append(
                self.add_weight(pair, "zeros", constraint=Binary((0, 1)), name=f"candidates_{i}")
            )
            self.parents.append(
                self.add_weight(pair[:1], "zeros", "int32", trainable=False, name=f"parents_{i}")
            )
        self.built = True

    def start(self, codes: np.ndarray, parents: Sequence[np.ndarray]) -> None:
        """Begin with one edge a symbol, and the leaves near a circle, in the order of the tree.

        Further dimensions start as the codes' principal axes.
        """
        chains = list(itertools.accumulate(parents, lambda below, above: above[below]))
        angles = 2 * np.pi * np.argsort(np.lexsort(chains)) / len(codes)
        circle = np.linalg.lstsq(codes, np.stack([np.cos(angles), np.sin(angles)], 1), 0.01)[0]
        axes = principal_axes(codes - codes.mean(axis=0), self.kernels[0].shape[1] - 2)
        self.kernels[0].assign(np.hstack([circle, axes]))
        for i, (query, parent) in enumerate(zip(self.queries, parents, strict=True)):
            query.kernel.assign(np.eye(query.units))
            self.kernels[i + 1].assign(np.eye(query.units))
            self.parents[i].assign(parent)
            self.candidates[i].assign(np.eye(self.sizes[i + 1])[parent])

    def recorded_routes(self) -> list[Tensor]:
        """`parents`, one-hot: (Mᵢ₋₁, Mᵢ) for each pair of levels."""
        return [ops.one_hot(p, size) for p, size in zip(self.parents, self.sizes[1:], strict=True)]

    def wire(self, codes: Tensor, record: bool = False) -> Wiring:
        """Build every level from the leaves' codes (M₀, D), and `record` the parents if asked."""
        edges = []
        for candidates, last_route in zip(self.candidates, self.recorded_routes(), strict=True):
            orphans = ops.stop_gradient(1 - ops.max(candidates, axis=1, keepdims=True))
            edges.append(candidates + orphans * last_route)  # No flip leaves a symbol parentless.
        tangents = self._place(codes, edges)
        points = self.space.from_tangent(ops.concatenate(tangents))
        queries = ops.concatenate([f(u) for f, u in zip(self.queries, tangents, strict=False)])

        # One table holds every distance, since XLA takes seconds to compile each one.
        leaves, stride = self.sizes[0], max(self.sizes[0] // RIVAL_LEAVES, 1)
        above, rivals = points[leaves:], points[:leaves:stride]
        columns = ops.concatenate([above, ops.stop_gradient(above), rivals])
        table = self.space.pairwise_distance(ops.concatenate([points, queries]), columns)
        count, width = points.shape[0], above.shape[0]
        gaps, reaches = table[:count, :width], table[count:, :width]
        pulls = table[count:, width : 2 * width]

        chances, routes = [], []
        linked, commitment, apart = 0.0, 0.0, ops.mean(table[:leaves, 2 * width :])
        ends = [0, *itertools.accumulate(self.sizes)]
        for i, links in enumerate(edges):
            children, parents = slice(*ends[i : i + 2]), slice(*ends[i + 1 : i + 3])
            block = slice(parents.start - leaves, parents.stop - leaves)
            parent, chance = _choose(reaches[children, block], links)
            route = ops.one_hot(parent, self.sizes[i + 1])
            if record:
                self.parents[i].assign(parent)
            chances.append(chance)
            routes.append(straight_through(route, chance))
            commitment += ops.sum(pulls[children, block] * route) / self.sizes[i]
            # Only spare edges feel this cost, so Bop prunes them and keeps the ones in use.
            linked += ops.sum(gaps[children, block] * (route + (1 - route) * links)) / self.sizes[i]
            apart += ops.mean(gaps[children, block] * ops.stop_gradient(1 - links))
            apart += ops.mean(gaps[parents, block])
        return Wiring(points, chances, routes, linked / (apart + epsilon.DIVISOR), commitment)

    def _place(self, codes: Tensor, edges: Sequence[Tensor]) -> list[Tensor]:
        """Each level's tangent vectors at the origin: (Mᵢ, d)."""
        # The ball's tangent vectors go twice as far as the hyperboloid's.
        reach = LEAF_RADIUS / (2 if isinstance(self.space, manifolds.PoincareBall) else 1)
        levels = [codes]
        for i, kernel in enumerate(self.kernels):
            u = ops.matmul(levels[-1], kernel)
            if i:
                links = ops.stop_gradient(edges[i - 1])
                u = ops.transpose(links / ops.maximum(ops.sum(links, axis=0), 1)) @ u
            u = u - ops.mean(u, axis=0)
            length = root(0.8 * dot(u, u) + 0.2 * ops.mean(dot(u, u)))
            levels.append(u * (reach * (1 - i / len(self.sizes)) / length))
        return levels[1:]


def ascent(routes: Sequence[Tensor]) -> Tensor:
    """(M₀, M_top): the top symbol above each leaf, one-hot."""
    return functools.reduce(ops.matmul, routes)


def _choose(distances: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's nearest allowed column, and chances ∝ exp(−D/σ) ⊙ edges."""
    allowed = ops.stop_gradient(ops.where(edges > 0, distances, float("inf")))
    excess = distances - ops.min(allowed, axis=1, keepdims=True)
    # A nearer parent with no edge counts as a tie, which bounds the gradient of that edge.
    closeness = ops.exp(-ops.where(excess < 0, 0.0, excess) / TEMPERATURE) * edges
    return ops.argmin(allowed, axis=1), closeness / ops.sum(closeness, axis=1, keepdims=True)
