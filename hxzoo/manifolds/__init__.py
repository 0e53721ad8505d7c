"""Geometry on `keras.ops`: the Poincaré ball, the hyperboloid and flat space."""

from hxzoo.manifolds.base import Curvature, Manifold
from hxzoo.manifolds.euclidean import Euclidean
from hxzoo.manifolds.hyperbolic import Hyperboloid, PoincareBall

__all__ = ["GEOMETRIES", "Euclidean", "Hyperboloid", "Manifold", "PoincareBall", "get"]

GEOMETRIES: dict[str, type[Manifold]] = {
    "poincare": PoincareBall,
    "hyperboloid": Hyperboloid,
    "euclidean": Euclidean,
}


def get(geometry: str, curvature: Curvature = 1.0) -> Manifold:
    """The manifold of a geometry.

    Args:
        geometry: "poincare", "hyperboloid" or "euclidean".
        curvature: as in `Manifold`.

    Raises:
        ValueError: on any other name, or a curvature that is not positive.
    """
    if not isinstance(geometry, str) or geometry not in GEOMETRIES:
        raise ValueError(
            f"`geometry` must be one of {list(GEOMETRIES)}. Received: geometry={geometry!r}"
        )
    return GEOMETRIES[geometry](curvature)
