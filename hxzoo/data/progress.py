"""Progress bars, for work that takes a while, and only on a terminal."""

from typing import Any

from tqdm import tqdm


def bar(description: str | None, total: int, items: Any = None) -> Any:
    """A tqdm bar of `total` images, on standard error. Without a `description` it is hidden."""
    hidden = None if description else True  # None leaves it to whether there is a terminal
    return tqdm(items, description, total, leave=False, disable=hidden, unit="image", delay=1)
