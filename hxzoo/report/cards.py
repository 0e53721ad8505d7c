"""The pictures of a classifier's report: each image with its explanations, and the atlas."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import ndimage

from hxzoo.data import Dataset
from hxzoo.drawing import overlays
from hxzoo.drawing.explanations import on_white
from hxzoo.explanations import atlas, explain_batches
from hxzoo.graph.walk import layers
from hxzoo.models import Classifier
from hxzoo.report.html import picture

PAGE_BYTES = 16_000_000
"""What all images' pictures may take together. As text, they take a third more."""

_LARGEST, _MAP, _PLANE = 1200, 256, 96  # pixels along an image, a colour map and an evidence map
_IMAGE_SHARE, _MOST_BYTES, _LEAST_BYTES = 3, 50_000, 1_000  # the last two are of one share
_UNITS, _SERVED, _CLASSES_AT_ONCE = 8, 2, 12
_PIXELS_A_BYTE = 16  # of a smooth image, such as a scan
_FAINTER = 1 / 3  # the share of the images whose evidence is nowhere fully red or blue
_NEGLIGIBLE = 0.25  # of an average unit's strength
_CROP = {"side": 192, "budget": 4_000}


@dataclass
class Pictures:
    """One image as data addresses, with two maps for each class that is explained.

    Attributes:
        tints: what is laid over the image: one for each class, and with two, their difference.
        positions: each class's `Explanation.offset_share`.
    """

    image: str
    shape: tuple[int, ...]
    colours: list[str] = field(default_factory=list)
    tints: list[str] = field(default_factory=list)
    positions: list[float] = field(default_factory=list)


def pictures_of(
    model: Classifier, dataset: Dataset, classes: Sequence[Sequence[int]]
) -> list[Pictures]:
    """For each image, with the explanations of its `classes`. Evidence is on one scale."""
    counts = np.array([len(numbers) for numbers in classes])
    shares = _IMAGE_SHARE * len(counts) + 2 * counts.sum() + np.sum(counts == 2)
    budget = int(np.clip(PAGE_BYTES // shares, _LEAST_BYTES, _MOST_BYTES))
    found = [_image(dataset, row, _IMAGE_SHARE * budget) for row in range(len(counts))]
    maps = []
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        batches = explain_batches(
            model, dataset.take(rows), np.array([classes[r] for r in rows.tolist()])
        )
        for row, e in zip(rows, (b[i] for b in batches for i in range(len(b))), strict=True):
            box, shape = tuple(e.boxes[0]), found[row].shape
            colours = (overlays.placed(x, shape, box) for x in on_white(e.to_rgba()[0]))
            found[row].colours = [picture(x, _MAP, budget) for x in colours]
            found[row].positions = e.offset_share[0].tolist()
            planes = overlays.evidence(e.contributions[0])
            planes = ndimage.zoom(planes, np.r_[1, np.divide(_PLANE, planes.shape[1:])], order=1)
            leads = planes[:1] - planes[1:] if count == 2 else planes[:0]
            maps.append((found[row], box, np.concatenate([planes, leads])))
    strengths = [overlays.full_strength(planes[0]) for _, _, planes in maps]
    limit = float(np.quantile(strengths, _FAINTER)) if maps else 1
    for entry, box, planes in maps:
        entry.tints = [
            picture(overlays.tint(x, limit, entry.shape, box), _MAP, budget) for x in planes
        ]
    return found


def _image(dataset: Dataset, row: int, budget: int) -> Pictures:
    pixels = np.asarray(dataset.source.read(dataset.source.keys[row]))
    side = min(_LARGEST, math.isqrt(_PIXELS_A_BYTE * budget))
    return Pictures(picture(pixels, side, budget), overlays.fitted(pixels, _MAP).shape[:2])


def spread_layers(model: Classifier) -> list[str]:
    """The last convolution before the head, a middle one and an early one."""
    found = [x for x in layers(model.backbone) if hasattr(x, "kernel")]
    found = [x for x in found if max(getattr(x, "kernel_size", [1])) > 1] or found
    return list(dict.fromkeys(found[(len(found) * k - 1) // 3].name for k in (3, 2, 1) if found))


def units_of(
    model: Classifier, dataset: Dataset, layer: str, classes: np.ndarray
) -> Iterator[dict[str, Any]]:
    """The units that stand out most, each with its crops and the classes that it serves.

    Args:
        classes: each image's likeliest. A model with many classes is asked only about those.
    """
    found = atlas(model, dataset, layer, limit=_UNITS)
    asked = np.arange(model.num_classes)
    if len(asked) > _CLASSES_AT_ONCE:
        asked = np.unique(classes[found.examples])
    strengths, squares = found.serves(model, asked.tolist()), iter(found.squares())
    for row, crops in enumerate(found.crops()):
        order, strength = np.argsort(-strengths[row]), strengths[row]
        listed = [i for i in order[:_SERVED] if strength[i] > _NEGLIGIBLE]
        listed += [order[-1]] * int(strength[order[-1]] < -_NEGLIGIBLE)
        views = []
        for example, (crop, rgba), image in zip(
            found.examples[row], crops, found[row].explanation.images, strict=True
        ):
            (rows, columns), (height, width) = next(squares), image.shape[:2]
            box = (rows.start, columns.start, height - rows.stop, width - columns.stop)
            views.append(
                {
                    "example": example,
                    "crop": picture(crop, **_CROP),
                    "colours": picture(on_white(rgba), **_CROP),
                    "whole": picture(image),
                    "inset": (100 * np.divide(box, [height, width] * 2))[[0, 3, 2, 1]].round(1),
                }
            )
        serves = [(asked[i], strength[i]) for i in listed]
        yield {"number": found.units[row], "serves": serves, "crops": views}
