"""Every Python block of the README and the manual runs, and every link leads somewhere."""

import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import hxzoo

pytestmark = pytest.mark.only_on("torch")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*-->\n+)?```python\n((?s:.*?))```")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_snippets_run(page, colour_folder, monkeypatch):
    monkeypatch.chdir(colour_folder.parent)
    colour_folder.rename("photos")
    shutil.copy(hxzoo.data.SAMPLE_PHOTO, "photo.jpg")
    keras.utils.set_random_seed(0)
    images = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), "uint8")
    names = {"hxzoo": hxzoo, "keras": keras, "np": np, "images": images}
    names["labels"] = np.array([0, 1, 2, 0])
    text = page.read_text("utf-8")
    blocks = BLOCK.findall(text)
    assert len(blocks) == text.count("```python")
    for excuse, code in blocks:
        compiled = compile(code, page.name, "exec")
        if not excuse:
            exec(compiled, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
