"""Regenerate the shipped cards, the table in docs/presets.md, and the tutorial's notebook."""

import json
import re
from pathlib import Path

import hxzoo
from hxzoo.presets import card, update_record

PAGE = Path(__file__).parents[1] / "docs" / "presets.md"
TUTORIAL, NOTEBOOK = PAGE.with_name("tutorial.md"), PAGE.with_name("tutorial.ipynb")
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


def notebook() -> str:
    """The tutorial, with a cell for each block of Python. A figure is shown where it is saved."""
    text = re.sub(r"!\[.*\n\n| The same steps.*\n.*", "", TUTORIAL.read_text("utf-8"))
    cells = []
    for number, part in enumerate(re.split(r"```python\n(.*?)```", text, flags=re.DOTALL)):
        cell = {"cell_type": "markdown", "id": str(number), "metadata": {}, "source": part.strip()}
        if number % 2:
            cell |= {"cell_type": "code", "execution_count": None, "outputs": []}
            for figure in re.findall(r'save\((".*png")\)', part):
                cell["source"] += f"\n\nfrom IPython.display import Image\n\nImage({figure})"
        cells.append(cell)
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    whole = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(whole, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    for record in hxzoo.presets.shipped_presets():
        update_record(hxzoo.presets.locate(record.name), record)
    PAGE.write_text(page(), "utf-8")
    NOTEBOOK.write_text(notebook(), "utf-8")
