"""The HTML reports, as a browser shows them, and the notebook displays."""

import base64
import io
import re

import numpy as np
import pytest
from detector import NAMES, detector, swatches
from PIL import Image

import hxzoo
from hxzoo.cli import main
from hxzoo.report import html, write_html

pytestmark = pytest.mark.only_on("torch")

MARKUP = "<img src=x onerror=\"document.title='ran'\"> {{ 7 }} $&amp;"
CLASSES = [MARKUP, *NAMES[1:]]
FILE = "\"><b id='file'>.png"


@pytest.fixture(scope="module")
def model():
    return detector(class_names=CLASSES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three pictures of each class, and a magenta one among the first class's."""
    root, labels = tmp_path_factory.mktemp("secret_place"), [*np.arange(12) % 4, 2]
    for number, image in enumerate(swatches(labels).astype("uint8")):
        path = root / CLASSES[number % 4] / (FILE if number == 12 else f"{number}.png")
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(path)
    return root


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def texts(browser, selector):
    return [element.get_attribute("textContent") for element in find(browser, selector)]


def assert_sound(browser, title):
    """No error, no request, no broken picture, and no name taken for markup."""
    assert browser.get_log("browser") == []
    assert browser.title == title and not find(browser, "#file, img[src=x]")
    broken = """const images = [...document.querySelectorAll("img[src]")];
        return Promise.all(images.map((image) => image.decode())).then(
            () => images.filter((image) => !image.src.startsWith("data:")).length);"""
    assert browser.execute_script(broken) == 0


def test_a_classifiers_report_in_a_browser(browser, model, folder, tmp_path):
    browser.get(write_html(model, folder, tmp_path / "report.html", MARKUP).as_uri())
    assert texts(browser, "#accuracy") == ["92.3%"]
    assert texts(browser, "#mistakes figcaption")[:3] == [
        f"{MARKUP}/{FILE}",
        "why magenta",
        f"why {MARKUP}",
    ]
    assert texts(browser, "tbody tr:first-child td") == ["3", "", "1", "", "75%"]
    assert len(find(browser, "#atlas img")) == 4
    assert len(find(browser, "#cards img")) == 26

    find(browser, "td button:not(.right)")[0].click()
    assert texts(browser, "#cards .card:not([hidden]) .file") == [f"{MARKUP}/{FILE}"]
    assert_sound(browser, MARKUP)


def test_the_command_writes_a_report_that_names_no_folder_above_the_data(model, folder, tmp_path):
    model.save_to_preset(tmp_path / "counter")
    output = tmp_path / "new" / "out.html"
    arguments = ["report", str(folder), "-p", str(tmp_path / "counter"), "--limit", "4", "-o"]
    assert main([*arguments, str(output)]) == 0
    page = output.read_text("utf-8")
    assert "<h1>counter</h1>" in page and "of 4 of the 13 images" in page and "92.3%" in page
    assert "secret_place" not in page and MARKUP not in page

    photo = next(folder.glob("cyan/*"))
    before = photo.read_bytes()
    assert main([*arguments, str(photo)]) == 1 and photo.read_bytes() == before


def test_a_report_says_what_it_cannot_show(small_model, colour_folder, tmp_path):
    plain = small_model(b=None, class_names=["x", "y", "z"])
    page = write_html(plain, colour_folder, tmp_path / "a.html").read_text("utf-8")
    assert "not a B-cos network" in page and "nothing is scored" in page
    assert page.count("<img") == 24 and 'id="confusion"' not in page
    with pytest.raises(ValueError, match="needs images"):
        write_html(plain, path=tmp_path / "c.html")


def test_a_thousand_images_of_pure_noise_would_fit_in_25_mb():
    noise = np.random.default_rng(0).integers(0, 2, (512, 512, 3)) * 255
    pictures = [html.picture(noise[:side, :side]) for side in (64, 176, 512)]
    large = html.picture(noise, **hxzoo.report.model_page._LARGE)
    markup, mistakes_and_units = 1000, 12 * 4 + 3 * 8
    assert 1000 * (2 * max(map(len, pictures)) + markup) + mistakes_and_units * len(large) < 25e6


def shown(thing):
    page = thing._repr_html_()
    files = [io.BytesIO(base64.b64decode(x)) for x in re.findall('base64,([^"]*)"', page)]
    assert "<img src=x" not in page and "<b id" not in page
    return page, [Image.open(file) for file in files]


def test_explanations_and_atlases_display_themselves(model):
    images = swatches(np.arange(9) % 4)
    page, [figure] = shown(model.explain(images))
    assert "8 of 9 images, 1 of 1 targets" in page and figure.height > 2 * figure.width
    assert "4 of 4 units" in shown(hxzoo.atlas(model, images, "colours"))[0]
    assert model.explain(images, weights=False)._repr_html_() is None


def test_models_stand_side_by_side(model):
    images, models = swatches([1, 3]), {"$a": model, "b": detector(16)}
    figure = hxzoo.report.side_by_side(models, images)
    titles = ["b: yellow", "b: cyan", "$a: yellow", "$a: cyan", "", ""]
    assert [axes.get_title() for axes in figure.axes] == titles
    np.testing.assert_allclose(figure.axes[1].images[0].get_array()[8, 8], [0, 255, 255], atol=30)

    atlases = {name: hxzoo.atlas(m, images, "colours", [3], top=1) for name, m in models.items()}
    figure = hxzoo.report.plot_atlases(atlases)
    assert [axes.get_title() for axes in figure.axes] == ["$a, unit 3", "b, unit 3"]
