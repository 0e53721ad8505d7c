"""Regenerate the shipped cards, and the table in docs/presets.md, from the presets' records."""

from pathlib import Path

import hxzoo
from hxzoo.presets import card, update_record

PAGE = Path(__file__).parents[1] / "docs" / "presets.md"
START, END = "<!-- presets: written by training/write_docs.py -->\n", "<!-- end of presets -->\n"


def table() -> str:
    lines = ["| Preset | Parameters | Pixels | Accuracy | Licence |", "|---|--:|--:|---|---|"]
    for record in sorted(hxzoo.presets.shipped_presets(), key=lambda record: not record.pretrained):
        score = "not measured" if record.pretrained else "no weights"
        if record.accuracy is not None:
            score = f"{record.accuracy:.2%} on {card.as_text(record.split)}"
        cells = [
            f"[`{record.name}`](../presets/{record.name}/README.md)",
            f"{record.params / 1e6:.2f}M",
            " × ".join(map(str, record.image_size or ["any"])),
            score,
            card.as_text(record.license),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def page() -> str:
    """The page as it should be."""
    before, rest = PAGE.read_text("utf-8").split(START)
    return f"{before}{START}\n{table()}\n{END}{rest.split(END)[1]}"


if __name__ == "__main__":
    for record in hxzoo.presets.shipped_presets():
        update_record(hxzoo.presets.locate(record.name), record)
    PAGE.write_text(page(), "utf-8")
