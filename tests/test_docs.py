"""Every Python block of the README and the manual runs, and every link leads somewhere."""

import ast
import doctest
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import hxzoo
from training import write_docs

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
        if not excuse and page != write_docs.TUTORIAL:  # which runs as a notebook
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


def test_the_notebook_is_the_tutorial_and_runs(colour_folder):
    nbformat, nbclient = map(pytest.importorskip, ("nbformat", "nbclient"))
    assert write_docs.NOTEBOOK.read_text("utf-8") == write_docs.notebook(), "Run write_docs."
    home = colour_folder.rename(colour_folder.with_name("photos")).parent
    notebook = nbclient.execute(nbformat.read(write_docs.NOTEBOOK, 4), cwd=str(home))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert "My flowers" in (home / "report.html").read_text("utf-8")
    assert hxzoo.from_preset(home / "my_model").class_names == ["blue", "green", "red"]


EXAMPLES = {
    f"{path.stem}.{node.name}": "".join(example.source for example in examples)
    for path in sorted(ROOT.glob("hxzoo/**/*.py"))
    for node in ast.walk(ast.parse(path.read_bytes()))
    if isinstance(node, ast.FunctionDef | ast.ClassDef)
    and (examples := doctest.DocTestParser().get_examples(ast.get_docstring(node) or ""))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_docstring_s_example_runs(name, colour_folder, small_model, monkeypatch):
    monkeypatch.chdir(colour_folder.parent)
    shutil.rmtree(colour_folder / "blue")
    classes = ["NORMAL", "PNEUMONIA"]
    Path("photos").mkdir()
    for colour, kind in zip(sorted(colour_folder.iterdir()), classes, strict=True):
        colour.rename(Path("photos", kind))
    shutil.copy(hxzoo.data.SAMPLE_PHOTO, "photo.jpg")
    files = enumerate(sorted(Path("photos").glob("*/*")))
    rows = [f"{file},{file.parent.name},{number},2 2 9 9" for number, file in files]
    Path("scans.csv").write_text("\n".join(["path,label,patient,lesion", *rows]))
    keras.utils.set_random_seed(0)
    scans, stock = hxzoo.data.load("scans.csv"), keras.layers
    layers = [stock.Conv2D(4, 3), stock.GlobalAveragePooling2D(), stock.Dense(2)]
    names = {"hxzoo": hxzoo, "keras": keras, "scans": scans, "held_out": scans}
    names |= {"model": small_model(2, class_names=classes), "SelfGate": type("A", (), {})}
    names["keras_model"] = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    names["images"] = np.random.default_rng(0).integers(0, 256, (32, 16, 16, 3), "uint8")
    exec(EXAMPLES[name], names)
