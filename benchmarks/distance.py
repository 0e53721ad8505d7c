"""Time pairwise hyperbolic distance against geoopt, in float32 on the CPU.

KERAS_BACKEND=jax python benchmarks/distance.py
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import geoopt
import keras
import numpy as np
import torch

from hxzoo import manifolds

ROWS, COLUMNS, DIM = 4096, 512, 16


def milliseconds(function: Callable[[], object], repeats: int = 7) -> float:
    """The median time of a call, after one that warms up."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


class Pairwise(keras.Model):
    """`pairwise_distance` as a model, so that Keras runs it as it would in `fit` or `predict`."""

    def __init__(self, space: manifolds.Manifold) -> None:
        super().__init__()
        self.space = space

    def call(self, points: list[np.ndarray]) -> np.ndarray:
        return self.space.pairwise_distance(*points)


def run() -> list[dict]:
    """One row a geometry: both times, their ratio, and the largest difference of the results."""
    rng, rows = np.random.default_rng(0), []
    for geometry, peer in [("poincare", geoopt.PoincareBall()), ("hyperboloid", geoopt.Lorentz())]:
        space = manifolds.get(geometry)
        x, y = (
            keras.ops.convert_to_numpy(space.from_tangent(rng.standard_normal((n, DIM), "f4") / 4))
            for n in (ROWS, COLUMNS)
        )
        ours = partial(Pairwise(space).predict_on_batch, [x, y])
        theirs = partial(peer.dist, torch.tensor(x)[:, None], torch.tensor(y)[None])
        with torch.no_grad():
            difference = float(np.abs(ours() - theirs().numpy()).max())
            our_time, their_time = milliseconds(ours), milliseconds(theirs, repeats=5)
        rows.append(
            {
                "name": f"pairwise distance, {geometry}",
                "backend": keras.backend.backend(),
                "hxzoo_ms": round(our_time, 1),
                "geoopt_ms": round(their_time, 1),
                "speedup": round(their_time / our_time, 1),
                "max_difference": difference,
            }
        )
    return rows


if __name__ == "__main__":
    for row in run():
        print(row)
