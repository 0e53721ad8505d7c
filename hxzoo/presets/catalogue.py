"""Finding presets."""

import difflib
import fnmatch
import os
from pathlib import Path

from hxzoo.presets.record import RECORD, Record
from hxzoo.presets.saving import finish_interrupted_save

_IN_WHEEL = Path(__file__).with_name("shipped")
SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "presets"


def _names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{RECORD}"))


def list_presets(pattern: str = "*") -> list[Record]:
    """The records of the shipped presets whose names match a wildcard, such as "*imagenette*"."""
    return [Record.read(SHIPPED / name) for name in fnmatch.filter(_names(), pattern)]


def locate(preset: str | os.PathLike[str]) -> Path:
    """The folder of a preset, given a shipped one's name or a path. `./name` is always a path."""
    if isinstance(preset, str) and preset in _names():
        return SHIPPED / preset
    folder = Path(preset).expanduser()
    if not folder.is_dir():
        nearest = difflib.get_close_matches(folder.name, _names(), 3, 0)
        raise ValueError(
            f"{os.fspath(preset)!r} is neither a preset's name nor a folder. "
            f"The nearest names are: {', '.join(nearest)}. `hxzoo list` shows all."
        )
    finish_interrupted_save(folder)
    return folder
