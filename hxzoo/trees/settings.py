"""A tree's arguments: their checks, and their form in a saved config."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from hxzoo.arguments import whole
from hxzoo.trees import format_1
from hxzoo.trees.teacher import THUMBNAIL_SIDE, Layout

FORMAT = 2
"""The version of the saved config. The weights file is keyed by the attributes that `assemble`
sets, so renaming one of them, or its class, also needs a new version."""

MAX_SYMBOLS = 4096
_PLAIN = "name codebook_sizes dim geometry curvature class_names pixel_range".split()  # noqa: SIM905


@dataclasses.dataclass(frozen=True)
class Stored:
    layout: Layout
    format_1: tuple[int, int] | None = None
    """The two widths of the modulation in a tree of hxzoo 0.1."""


def config_of(tree: Any) -> dict[str, Any]:
    teacher = keras.saving.serialize_keras_object(tree.teacher) | {"compile_config": None}
    config = {name: getattr(tree, name) for name in _PLAIN} | {
        "feature_layer": tree.reader.names,
        "grid": tree.reader.grid,
        "decoder": tree.has_decoder,
        "format_1": tree.format_1,
    }
    layout = dataclasses.asdict(tree.reader.layout) if tree.built else None
    more = {"format": FORMAT, "teacher": teacher, "layout": layout and _each(list, layout)}
    return _each(list, config) | more


def arguments_of(config: Mapping[str, Any], custom_objects: Any) -> dict[str, Any]:
    arguments = dict(config)
    if (version := arguments.pop("format")) > FORMAT:
        raise ValueError(
            f"This tree has format {version}, and this hxzoo reads up to {FORMAT}. Upgrade hxzoo."
        )
    teacher = keras.saving.deserialize_keras_object(arguments.pop("teacher"), custom_objects)
    arguments = _each(tuple, format_1.migrate(arguments, teacher) if version == 1 else arguments)
    layout, widths = arguments.pop("layout", None), arguments.pop("format_1", None)
    stored = layout and Stored(Layout(**_each(tuple, layout)), widths)
    return arguments | {"teacher": teacher, "stored": stored}


def _each(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """With every list or tuple as `kind`."""
    return {k: kind(v) if isinstance(v, list | tuple) else v for k, v in values.items()}


def sizes(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    levels = list(given) if isinstance(given, Sequence | np.ndarray) else []
    levels = [whole("codebook_sizes", size, least=2) for size in levels]
    if len(levels) < 2 or any(a < b for a, b in itertools.pairwise([MAX_SYMBOLS, *levels])):
        raise ValueError(
            "`codebook_sizes` must be two or more numbers that fall from the leaves to the top, "
            f"such as (512, 96, 24), and at most {MAX_SYMBOLS}. Received: {given!r}"
        )
    return tuple(levels)


def grid(given: int | None) -> int | None:
    if given is not None and whole("grid", given, least=2) > THUMBNAIL_SIDE:
        raise ValueError(f"`grid` must be from 2 to {THUMBNAIL_SIDE}. Received: {given!r}")
    return given and int(given)


def pixel_range(given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    if np.shape(given) != (2,) or not -math.inf < given[0] < given[1] < math.inf:
        raise ValueError(f"`pixel_range` must be black, then white: (0, 1). Received: {given!r}")
    return float(given[0]), float(given[1])


def class_names(given: Any, teacher: keras.Model, classes: int) -> list[str]:
    if given is None:
        holder = teacher if hasattr(teacher, "class_names") else getattr(teacher, "origin", None)
        inherited = getattr(holder, "class_names", None) or ()
        given = inherited if len(inherited) == classes else range(classes)
    if not len(given) == len(set(map(str, given))) == classes:
        raise ValueError(f"The tree needs {classes} distinct class names. Received: {given}")
    return [str(name) for name in given]


def held_out(share: float, images: int) -> int:
    if share and not 0 < round(share * images) < images:
        raise ValueError(
            f"`validation_split` must leave some of the {images} images on each side. "
            f"Received: {share!r}"
        )
    return round(share * images)
