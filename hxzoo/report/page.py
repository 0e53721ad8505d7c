"""One call for the report of a classifier or of a tree."""

import os
from pathlib import Path
from typing import Any

from hxzoo.arguments import whole
from hxzoo.models import Classifier
from hxzoo.report import html
from hxzoo.saving.record import Record
from hxzoo.storage import write_atomically
from hxzoo.trees import SurrogateTree
from hxzoo.typing import Images


def write_html(
    model: Classifier | SurrogateTree,
    images: Images | None = None,
    path: str | os.PathLike[str] = "report.html",
    title: str | None = None,
    limit: int = 1000,
    **options: Any,
) -> Path:
    """Write one HTML file that needs nothing else, and no network. It holds copies of the images.

    Args:
        model: an hxzoo classifier, or a fitted `SurrogateTree`.
        images: anything that `hxzoo.data.load` takes, with labels or without.
            A tree can do without them, and then shows no examples.
        path: the file to write.
        title: the page's heading; by default the name of the preset or the model.
        limit: the most images to show. A classifier's scores and confusion matrix count them all.
        **options: for a classifier, `layers`: the names of those in the atlas. For a tree,
            `pixel_range`: what its teacher takes for black and white, if files are given.

    Returns:
        The file's path.

    Raises:
        ValueError: before any work, if the path does not end in .html.

    Examples:
        >>> hxzoo.report.write_html(model, "photos/", "report.html")
    """
    path, limit = html.destination(path), whole("limit", limit)
    if isinstance(model, SurrogateTree):
        from hxzoo.report.knowledge_page import describe
    elif isinstance(model, Classifier):
        from hxzoo.report.model_page import describe  # type: ignore[assignment]
    else:
        raise ValueError(
            f"A report is of an hxzoo classifier or a SurrogateTree, and this is a "
            f"{type(model).__name__}. Convert it with `hxzoo.convert`, or fit a tree to it."
        )
    record = getattr(model, "origin", None) or Record(model.name)
    if record.class_names not in (None, list(model.class_names)):  # the card of another head
        record = Record(f"Fine-tuned from {record.name}")
    facts: dict[str, Any] = {
        "title": title or record.name,
        "about": record.description,
        "limits": _limits(record),
    }
    page = html.render(**facts | describe(model, images, limit, **options))
    # A file's name may hold bytes that are no text.
    write_atomically(path, lambda draft: draft.write_text(page, "utf-8", "replace"))
    return path


def _limits(record: Record) -> list[str]:
    """The card's limits. If it says nothing of clinical use, the model is not for it."""
    silent = not any("clinical" in limit.lower() for limit in record.limits)
    return ["Not for clinical use."] * silent + list(record.limits)
