"""The API reference gives each public name its arguments and the errors that it raises."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.only_on("torch")
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def entries():
    """Each function and class that the site shows, by its public name."""
    griffe, yaml = map(pytest.importorskip, ("griffe", "yaml"))
    site = yaml.safe_load((ROOT / "mkdocs.yml").read_text("utf-8"))
    options = site["plugins"][1]["mkdocstrings"]["handlers"]["python"]["options"]
    extensions = [str(ROOT / name) if "/" in name else name for name in options["extensions"]]
    extensions = griffe.load_extensions(*extensions)
    package = griffe.load("hxzoo", search_paths=[ROOT], extensions=extensions)

    def shown(item, path):
        for name in map(str, item.exports if item.is_module else item.all_members):
            member = item.all_members.get(name)
            if member is None or any(re.search(rule[1:], name) for rule in options["filters"]):
                continue
            member = member.final_target if member.is_alias else member
            if member.is_function or member.is_class:
                yield f"{path}.{name}", member
            if member.is_class:
                yield from shown(member, f"{path}.{name}")

    modules = re.findall(r"::: hxzoo\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    return {path: item for name in modules for path, item in shown(package[name], name)}


def text(item):
    return item.docstring.value.partition("Examples:")[0] if item.docstring else ""


def test_every_name_has_a_description(entries):
    assert {"models.Classifier.fit", "layers.PHBcosConv1D", "manifolds.get"} <= set(entries)
    assert [path for path, item in entries.items() if not text(item)] == []


def test_every_argument_is_named(entries):
    missing = [
        f"{path}({parameter.name})"
        for path, item in entries.items()
        for parameter in item.parameters
        if not re.match("self$|cls$|_", parameter.name)
        and not re.search(rf"\b{parameter.name}\b", text(item))
    ]
    assert missing == []


def test_every_error_that_a_function_raises_itself_is_named(entries):
    missing = [
        f"{path}: {error}"
        for path, item in entries.items()
        if item.is_function
        for error in re.findall(r"^ +raise (\w+Error)", item.source, re.MULTILINE)
        if error not in text(item)
    ]
    assert missing == []


def test_examples_are_shown_as_code(entries):
    with_code = [item.docstring for item in entries.values() if ">>>" in item.docstring.value]
    kinds = [[section.kind.value for section in doc.parse("google")] for doc in with_code]
    assert kinds
    assert all("examples" in found for found in kinds)


def test_an_entry_is_taken_from_the_name_that_a_docstring_points_to(entries):
    assert "max_out: the MaxOut units of a B-cos layer." in text(entries["models.ViT"])
    assert "growth" not in text(entries["models.ViT"])
    assert "Raises:\n    ValueError: if `groups`" in text(entries["layers.PHBcosConv3D"])
    assert "adapt_norms: use batch statistics" in text(entries["finetune.Recipe"])
