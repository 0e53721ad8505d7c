"""Finding presets."""

import difflib
import fnmatch
import os
from pathlib import Path

from hxzoo.presets import hub
from hxzoo.saving.files import RECORD
from hxzoo.saving.record import Record

_IN_WHEEL = Path(__file__).with_name("shipped")
SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "presets"


def _names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{RECORD}"))


def list_presets(pattern: str = "*") -> list[Record]:
    """The records of the shipped presets whose names match a wildcard, such as "*imagenette*"."""
    return [Record.read(SHIPPED / name) for name in fnmatch.filter(_names(), pattern)]


def locate(preset: str | os.PathLike[str], token: str | None = None) -> Path:
    """The folder of a shipped preset's name, of a path, or of an address, which is downloaded.

    `./name` is always a path.
    """
    if isinstance(preset, str) and preset.startswith(hub.SCHEME):
        return hub.download(preset, token)
    if isinstance(preset, str) and preset in _names():
        return SHIPPED / preset
    folder = Path(preset).expanduser()
    if not folder.is_dir():
        nearest = difflib.get_close_matches(folder.name, _names(), 3, 0)
        raise ValueError(
            f"{os.fspath(preset)!r} is neither a preset's name, a folder nor hf://org/name. "
            f"The nearest names are: {', '.join(nearest)}. `hxzoo list` shows all."
        )
    return folder
