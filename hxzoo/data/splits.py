"""The names that people give to the parts of a data set."""

import re
import warnings
from collections.abc import Collection

from hxzoo.data.labels import clean_name, fold

USUAL = ("train", "val", "test")
_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_FILLERS = {"data", "dataset", "images", "img", "imgs", "seg", "set", "split"}


def usual_name(name: str) -> str:
    """One of `USUAL` for the likes of "Validation" and "test_set", and otherwise `name`."""
    word = " ".join(w for w in re.findall(r"[^\W_]+", fold(name)) if w not in _FILLERS)
    word = _SYNONYMS.get(word, word)
    return word if word in USUAL else clean_name(name)


def is_held_out(name: str | None) -> bool:
    return usual_name(name or "") in USUAL[1:]


def choose(split: str | None, available: Collection[str], where: object) -> str:
    """The usual name of `split`, by default "train", if it is among the `available` ones."""
    wanted = usual_name(split or "train")
    if wanted not in available:
        has = f"It has: {sorted(available)}" if available else "It is not divided into splits."
        raise ValueError(f"{where} has no split {split or wanted!r}. {has}")
    if split is None and (others := sorted(set(available) - set(USUAL))):
        warnings.warn(
            f"The images under {others} in {where} are left out: that is not train, val or test. "
            "Ask for such a split by its name.",
            stacklevel=2,
        )
    return wanted
