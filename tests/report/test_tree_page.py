"""The report of a tree, in a browser."""

import base64
import io
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import hxzoo
from hxzoo.report import write_html

pytestmark = pytest.mark.only_on("torch")
NAMES = ["</script><b id='file'>", "green", "blue"]
LIMIT = "Only for <i>squares</i>."


def squares(count):
    """A red, green or blue square in one cell of a dark 4×4 grid."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 20, (count, 16, 16, 3), "uint8")
    for row, (y, x) in enumerate(4 * rng.integers(4, size=(count, 2))):
        images[row, y : y + 4, x : x + 4, row % 3] += 200
    return images


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    layers, same = keras.layers, keras.initializers.Constant(np.eye(3).tolist())
    stack = [layers.AveragePooling2D(4), layers.Dense(3, kernel_initializer=same)]
    stack += [layers.GlobalMaxPooling2D(), layers.Dense(3, kernel_initializer=same)]
    teacher = keras.Sequential([keras.Input((16, 16, 3)), *stack])
    tree = hxzoo.SurrogateTree(teacher, (16, 8, 5), class_names=NAMES)
    tree.fit(squares(90), epochs=1, steps_per_epoch=60, verbose=0, seed=0)
    tree.save_to_preset(folder := tmp_path_factory.mktemp("tree") / "squares", limits=[LIMIT])
    return hxzoo.from_preset(folder)


@pytest.fixture(scope="module")
def report(tree, tmp_path_factory):
    return write_html(tree, squares(90), tmp_path_factory.mktemp("page") / "tree.html").as_uri()


@pytest.fixture
def page(browser, report):
    browser.get("about:blank")
    browser.get(report)
    yield browser
    assert browser.get_log("browser") == []
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


def find(page, selector):
    return page.find_elements("css selector", selector)


def texts(page, selector):
    return [element.get_attribute("textContent") for element in find(page, selector)]


def click(page, selector):
    element = find(page, selector)[0]
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def pixels(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot_as_png)).convert("RGB")).astype(int)


def in_view(page, selector):
    return page.execute_script(
        """const box = document.querySelector(arguments[0]).getBoundingClientRect();
        return box.left >= 0 && box.right <= innerWidth && box.top >= 0 && box.top < innerHeight""",
        selector,
    )


def test_a_rule_is_a_sentence_with_its_patches_and_frequencies(page, tree):
    assert LIMIT in texts(page, "#limits li") and not find(page, "#file, #limits i")
    assert {"model", "cells", "symbol", "patches", "points"} <= set(texts(page, "dfn"))
    page.execute_script("location.hash = 'left=1&right=2'")
    for side, number in (("left", 1), ("right", 2)):
        symbol, points = next(iter(tree.knowledge.rule(number).items()))
        here, elsewhere = tree.knowledge.occurrence(symbol, number)
        term = texts(page, f"#{side}-rule .term")[0]
        assert re.match(f"It earns {points} points? for each cell with symbol {symbol},", term)
        assert f"in {here.images:.0%} of images; {16 * here.tokens:.1f} cells" in term
        assert f"other classesin {elsewhere.images:.0%} of images" in term
        patch = find(page, f"#{side}-rule .patch .frame")[0]
        page.execute_script("arguments[0].scrollIntoView({block: 'center'})", patch)
        cell = pixels(patch.find_element("css selector", "i"))
        assert np.median(cell, axis=(0, 1))[number] > 150  # the outlined cell is the square
    click(page, "#left-rule .patch")
    assert texts(page, "#large-title")[0].startswith("image ")
    assert [frame.is_displayed() for frame in find(page, "#large .frame")] == [True, True]


def test_the_state_is_in_the_address_and_survives_back(page, report):
    find(page, "#left option")[2].click()
    click(page, "#left-rule a")
    click(page, "#kinds a")
    path, address = texts(page, "#path"), page.current_url
    assert re.fullmatch(r"blue › z2_\d+ › z1_\d+", path[0])
    page.get("about:blank")
    page.back()
    assert texts(page, "#path") == path and texts(page, "#left-rule b")[0] == "blue"
    assert find(page, "#left")[0].get_attribute("value") == "2"
    page.back()
    assert texts(page, "#path")[0].count("›") == 1
    page.get("about:blank")
    page.get(address)
    assert texts(page, "#path") == path and in_view(page, "#path")
    page.get(f"{report}#class=99&symbol=constructor&left=x")
    assert texts(page, "#path") == NAMES[:1]


def test_all_30_images_of_a_class_can_be_seen(page):
    assert texts(page, "#about")[0].startswith("24 of the 30 images")
    click(page, "#all")
    assert len(find(page, "#examples .card")) == 30 and not find(page, "#all")[0].is_displayed()


def test_at_390_px_a_tap_shows_the_next_level(page):
    size = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    for selector, depth in (("#right-rule a", 1), ("#kinds a", 2), ("#kinds a", 3)):
        click(page, selector)
        assert texts(page, "#path")[0].count("›") == depth and in_view(page, "#path")
        assert depth == 3 or in_view(page, "#kinds a")
        assert page.execute_script("return document.documentElement.scrollWidth") == 390
    assert len(find(page, "#contents a")) == 7


def test_print_shows_the_marked_cells_and_every_rule(page, tree):
    for selector in ("#right-rule a", "#kinds a", "#kinds a"):
        click(page, selector)
    assert base64.b64decode(page.print_page()).startswith(b"%PDF")
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    page.execute_script("dispatchEvent(new Event('beforeprint'))")
    mark = find(page, "#examples .frame i")[0]
    # A printer drops or fills backgrounds and shadows, and keeps borders.
    assert mark.value_of_css_property("background-color") == "rgba(0, 0, 0, 0)"
    assert mark.value_of_css_property("box-shadow") == "none"
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", mark)
    seen = pixels(mark)
    assert (abs(seen - [255, 196, 0]).sum(axis=-1) < 10).any() and np.median(seen[..., 0]) < 80
    terms = [term for term in find(page, "#all-rules .term") if term.is_displayed()]
    assert len(terms) == np.count_nonzero(tree.knowledge.points) > 0
    cut_off = """return [...document.querySelectorAll("main *")].filter(
        (e) => !e.matches(".frame") && getComputedStyle(e).overflowY != "visible"
            && e.scrollHeight > e.clientHeight + 1 && !e.closest("svg, select")).length"""
    assert page.execute_script(cut_off) == 0


def test_without_images_and_from_the_first_release(browser, tree, tmp_path):
    browser.get(write_html(tree, path=tmp_path / "bare.html").as_uri())
    assert "without images" in texts(browser, "#reading")[0] and find(browser, "#right-rule img")
    old = hxzoo.from_preset(Path(__file__).parents[1] / "fixtures" / "format_1" / "tree")
    browser.get(write_html(old, iter([squares(6)]), tmp_path / "old.html").as_uri())
    assert "hxzoo 0.1" in texts(browser, "#reading")[0]
    assert any("Evidence map" in text for text in texts(browser, "#all-rules .patch"))
    assert browser.get_log("browser") == []
