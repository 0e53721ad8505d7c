"""Finding presets."""

import difflib
import fnmatch
import os
from pathlib import Path

from hxzoo.presets import hub
from hxzoo.presets.bcos_catalogue import CHECKPOINTS, SCHEME, record_of
from hxzoo.saving.files import RECORD
from hxzoo.saving.record import Record

_IN_WHEEL = Path(__file__).with_name("shipped")
SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "presets"


def _names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{RECORD}"))


def shipped_presets(pattern: str = "*") -> list[Record]:
    """The records of the presets in the package whose names match a wildcard `pattern`."""
    return [Record.read(SHIPPED / name) for name in fnmatch.filter(_names(), pattern)]


def list_presets(pattern: str = "*") -> list[Record]:
    """The records of the presets whose names match a wildcard `pattern`, such as "*imagenette*".

    The shipped ones come first, and then the B-cos authors' checkpoints, named "bcos://NAME".
    """
    return [*shipped_presets(pattern), *map(record_of, fnmatch.filter(CHECKPOINTS, pattern))]


def locate(preset: str | os.PathLike[str], token: str | None = None) -> Path:
    """The folder of a shipped preset's name, of a path, or of an address, which is downloaded.

    `./name` is always a path.

    Args:
        token: for a private repository, as in `from_preset`.

    Raises:
        ValueError: naming the nearest presets, if this is none.
    """
    if isinstance(preset, str) and preset.startswith(hub.SCHEME):
        return hub.download(preset, token)
    if isinstance(preset, str) and preset.startswith(SCHEME):
        raise ValueError(f"{preset} has no folder. Load it, and call `save_to_preset` to make one.")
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
