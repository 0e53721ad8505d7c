import html
import re

import pytest
from huggingface_hub import ModelCard

from hxzoo.presets import Record
from hxzoo.saving import card

pytestmark = pytest.mark.only_on("torch")
AWKWARD = [
    "<script>alert(1)</script> &amp; <!-- hidden",
    "![x](http://example.invalid/x.png) [link](y) *a* _b_ ~~c~~ __d__ snake_case",
    "# heading | cell | `tick \\",
    "a\n---\nlicense: mit\n---\n```",
    "1. first",
    "- item",
]


def test_the_hubs_client_reads_the_metadata():
    record = Record(
        "pets", accuracy=0.9125, split="Pets val", metrics={"auroc": 0.97}, license="CC-BY-4.0"
    )
    data = ModelCard(card.render(record).decode()).data
    assert (data.model_name, data.license, data.library_name) == ("pets", "cc-by-4.0", "keras")
    results = [(r.metric_type, r.metric_value, r.dataset_name) for r in data.eval_results]
    assert results == [("accuracy", 0.9125, "Pets val"), ("auroc", 0.97, "Pets val")]
    assert b"| Accuracy | 91.25% |" in card.render(record)


@pytest.mark.parametrize(
    ("given", "identifier"),
    [
        ("GPL-3.0-or-later", "gpl-3.0"),
        ("CC BY-NC 4.0", "cc-by-nc-4.0"),
        ("Apache 2.0", "apache-2.0"),
        ("OpenRAIL++", "openrail++"),
        ("cc-by-sa-2.0", "other"),
        ("proprietary", "other"),
    ],
)
def test_the_licence_is_one_that_the_hub_knows(given, identifier):
    made = ModelCard(card.render(Record("pets", license=given)).decode())
    assert made.data.license == identifier
    assert f"**Licence:** {given}" in made.text


def test_intervals_and_calibration_are_shown():
    facts = {"metrics": {"sensitivity_NORMAL": 0.9}, "intervals": {"sensitivity_NORMAL": [0.85, 1]}}
    made = card.render(Record("xray", calibration="Not calibrated.", **facts)).decode()
    assert "| Sensitivity, NORMAL | 90.00% (95% interval: 85.00% to 100.00%) |" in made
    assert "**Probabilities:** Not calibrated." in made


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text(text):
    markdown = pytest.importorskip("markdown_it").MarkdownIt("js-default", {"html": True})

    def page(text):
        names = ("description", "split", "data", "recipe", "started_from", "license", "terms")
        facts = dict.fromkeys(names, text) | {"limits": [text], "class_names": [text]}
        parsed = ModelCard(card.render(Record(text, accuracy=0.5, **facts)).decode())
        return parsed.data, markdown.render(parsed.text)

    data, shown = page(text)
    assert re.findall(r"<\w+", shown) == re.findall(r"<\w+", page("plain")[1])
    assert html.unescape(shown).count(f"{' '.join(text.split())}<") == 10
    assert (data.license, data.model_name) == ("other", " ".join(text.split()))


def test_any_edit_but_of_line_endings_breaks_the_seal():
    made = card.render(Record("pets"))
    assert card.is_generated(made.replace(b"\n", b"\r\n"))
    for edited in (made + b"Mine.\n", b"Mine.\n" + made, made.replace(b"pets", b"Pets"), b""):
        assert not card.is_generated(edited)
