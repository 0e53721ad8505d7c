"""Groups of images, such as a patient's, and splits that keep each group on one side."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hxzoo.data import decoding, dicom
from hxzoo.data.labels import first_class, fold
from hxzoo.data.listing import Listing

_NAMED = 10
_NOBODY = r"anon|anonymous|anonymi[sz]ed|unknown|none|null|nan|n/?a|removed|deidentified|no ?id|\W*"


def is_nobody(name: str) -> bool:
    """Whether this stands in the place of a patient's name."""
    return bool(re.fullmatch(_NOBODY, fold(name)))


def spelt_alike(names: Iterable[str]) -> np.ndarray:
    """The names, with "p01" spelt as an earlier "P01" is."""
    first: dict[str, str] = {}
    return np.array([first.setdefault(fold(name), name) for name in names])


def given(groups: Iterable[object]) -> np.ndarray:
    """Check a user's groups."""
    names = list(groups)
    for number, name in enumerate(names):
        if name is None or str(name).strip() in ("", "nan", "<NA>"):
            raise ValueError(f"Every image needs a group, and example {number} has {name!r}.")
    found = np.array(names)
    if found.ndim != 1:
        raise ValueError(f"`groups` must hold one name an image. Received shape {found.shape}")
    return found if found.dtype.kind in "iuf" else spelt_alike(str(n).strip() for n in names)


def of_dicom(listing: Listing, keyword: str, where: object) -> np.ndarray | None:
    """Groups from an attribute of DICOM files. A file without it is a group of its own."""
    if not any(map(decoding.may_be_dicom, listing.files)):
        return None
    sides = listing.splits()
    files = {file for side in (listing.files, *sides.values()) for file in side}
    found = {file: dicom.attribute(file, keyword) for file in filter(decoding.may_be_dicom, files)}
    found = {file: name for file, name in found.items() if not is_nobody(name) and name.strip("0")}
    if len(set(found.values())) < 2:  # what anonymisers leave
        return None
    refuse_parted({k: [found[f] for f in side if f in found] for k, side in sides.items()}, where)
    return spelt_alike(found.get(file, file) for file in listing.files)


def refuse_parted(sides: Mapping[str, Iterable[object]], where: object) -> None:
    """Name the groups that lie on more than one of the `sides`."""
    found: dict[str, dict[str, object]] = defaultdict(dict)
    for side, names in sides.items():
        for name in dict.fromkeys(names):
            found[fold(str(name))].setdefault(side, name)
    parted = [f"{next(iter(s.values()))} ({', '.join(s)})" for s in found.values() if len(s) > 1]
    if parted:
        more = f" and {len(parted) - _NAMED} more" if len(parted) > _NAMED else ""
        raise ValueError(
            f"{where} has the same patient or group in several splits, so that scores would be "
            f"too high: {', '.join(parted[:_NAMED])}{more}. Keep each in one split. If these "
            "are not groups, pass `group_column=False` (--group-column none)."
        )


def hold_out(
    labels: np.ndarray, groups: np.ndarray | None, copies: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Which examples make up a `share` of each class.

    Args:
        copies: for each example, the first one with the same image.
    """
    classes, units = first_class(labels), _units(labels, groups, copies)
    if groups is None:
        held = np.zeros(len(units), bool)
        held[_by_class(classes, seed)] = np.diff(np.floor(np.arange(len(held) + 1) * share + 0.5))
        held = held[units]
    else:
        held = _dealt(labels, units, np.array([1 - share, share]), seed) == 1
    for lost in np.setdiff1d(classes, classes[~held]):  # a class is learned before it is tested
        held[units == units[np.argmax(classes == lost)]] = False
    return held


def folds(
    labels: np.ndarray, groups: np.ndarray | None, copies: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """The fold of each example."""
    units = _units(labels, groups, copies)
    if groups is None and (units == np.arange(len(units))).all():
        return np.argsort(_by_class(first_class(labels), seed)) % count
    return _dealt(labels, units, np.full(count, 1 / count), seed)


def _by_class(classes: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(classes))
    return order[np.argsort(classes[order], kind="stable")]


def _units(labels: np.ndarray, groups: np.ndarray | None, copies: np.ndarray) -> np.ndarray:
    """For each example, the first of all those that must stay with it."""
    if len(np.unique(copies)) <= len(np.unique(first_class(labels))):  # no split could avoid copies
        copies = np.arange(len(copies))
    if groups is None:
        return copies
    numbers, units = np.unique(groups, return_inverse=True)[1], copies
    while True:
        before = units
        for sets in (numbers, copies):
            least = np.full(len(units), len(units))
            np.minimum.at(least, sets, units)
            units = least[sets]
        if (units == before).all():
            return units


def _dealt(labels: np.ndarray, units: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Give each unit, the large ones first, to the part that is furthest short of its classes."""
    if labels.ndim == 2:  # an image with no finding has a class of its own
        examples, classes = np.nonzero(np.c_[labels >= 0.5, (labels < 0.5).all(axis=1)])
    else:
        examples, classes = np.arange(len(labels)), np.unique(labels, return_inverse=True)[1]
    members: dict[int, Counter[int]] = defaultdict(Counter)
    for unit, label in zip(units[examples].tolist(), classes.tolist(), strict=True):
        members[unit][label] += 1
    totals, names = np.bincount(classes), list(members)
    sizes = np.bincount(units)[names] * np.random.default_rng(seed).uniform(0.5, 1, len(names))
    filled, whole = np.zeros((len(shares), len(totals))), np.zeros(len(shares))
    parts = np.zeros(len(units), int)
    for unit in np.take(names, np.argsort(-sizes)):
        own: Sequence[int] = list(members[unit])
        counts = np.array(list(members[unit].values()))
        growth = (2 * filled[:, own] + counts) @ (counts / totals[own])
        growth += (2 * whole + counts.sum()) * counts.sum() / len(classes) / 10
        parts[unit] = part = np.argmin(growth / shares)
        filled[part, own] += counts
        whole[part] += counts.sum()
    return parts[units]
