"""How far a map reaches beyond the thing that it is about."""

import numpy as np


def _masses(maps: np.ndarray) -> np.ndarray:
    """Each map's positive part, scaled to sum to 1; NaN if it has none."""
    positive = np.clip(maps, 0, None, dtype="float64")
    with np.errstate(invalid="ignore"):
        return positive / positive.sum(axis=(-2, -1), keepdims=True)


def surroundings(maps: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """The share (...) of each map's positive part (..., H, W) outside its object's mask.

    Raises:
        ValueError: unless `objects` are booleans (..., H, W).
    """
    if objects.dtype != bool or objects.shape[-2:] != maps.shape[-2:]:
        raise ValueError(
            f"`objects` must be boolean masks of the maps' size {maps.shape[-2:]}. "
            f"Received: {objects.dtype} of shape {objects.shape}"
        )
    return (_masses(maps) * ~objects).sum(axis=(-2, -1))


def spread(maps: np.ndarray) -> np.ndarray:
    """The root-mean-square distance (...) of each map's positive part from its centre, in pixels.

    It needs no mask, so it suits single units. A ring around a thing has more than the thing.

    Args:
        maps: (..., H, W).
    """
    masses, variance = _masses(maps), 0
    for profile in (masses.sum(axis=-1), masses.sum(axis=-2)):
        places = np.arange(profile.shape[-1])
        variance += (profile * (places - (profile @ places)[..., None]) ** 2).sum(axis=-1)
    return np.sqrt(variance)
