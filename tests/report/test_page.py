"""The HTML reports, as a browser shows them, and the notebook displays."""

import base64
import io
import re

import numpy as np
import pytest
from detector import NAMES, detector, swatches
from PIL import Image
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import hxzoo
from hxzoo.cli import main
from hxzoo.report import cards, write_html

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


@pytest.fixture(scope="module")
def report(model, folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return write_html(model, folder, path, MARKUP).as_uri()


@pytest.fixture
def page(browser, report):
    browser.get("about:blank")
    browser.get(report)
    yield browser
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


def visible(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
    return browser.execute_script(script, selector)


def files(browser):
    return [card.get_attribute("data-title") for card in visible(browser, "#cards .card")]


def test_it_has_the_scores_the_limits_and_a_key_before_the_first_image(page):
    assert texts(page, "#accuracy") == ["92.3%"] and "Not for clinical use." in texts(
        page, "#limits li"
    )
    assert texts(page, "#classes tbody tr:first-child b")[:4] == [
        "75.0%",
        "100.0%",
        "100.0%",
        "90.0%",
    ]
    assert texts(page, "#matrix tbody tr:first-child td") == ["3", "", "1", ""]
    assert len(visible(page, ".plots img")) == 3
    key, first = visible(page, ".key")[0], visible(page, ".original")[0]
    assert 0 < first.rect["y"] - key.rect["y"] < 300
    assert texts(page, "main .key b")[:4] == ["Colour", "White", "Red", "Blue"]
    assert_sound(page, MARKUP)


def test_a_unit_names_the_class_that_it_serves_and_each_crops_class_and_file(page):
    [unit] = [unit for unit in find(page, ".unit") if unit.text.startswith("Unit 1 ")]
    assert "speaks for yellow (4.0×)" in unit.text
    assert texts(unit, "figcaption b") == ["yellow"] * 3
    assert sorted(texts(unit, ".file")) == ["1.png", "5.png", "9.png"]


def test_a_picture_opens_large_with_its_name_and_both_explanations(page):
    find(page, "#cards .card.wrong")[0].send_keys(Keys.ENTER)
    assert texts(page, "#large h2") == [f"{MARKUP}/{FILE}"]
    captions = [caption.text for caption in visible(page, "#large figcaption")]
    assert captions[1].startswith("Explanation of magenta (the answer)")
    assert (
        captions[3].startswith(f"Explanation of {MARKUP} (the true class)") and len(captions) == 6
    )
    assert min(image.rect["width"] for image in visible(page, "#large img")) > 400
    assert_sound(page, MARKUP)
    page.switch_to.active_element.send_keys(Keys.ENTER)
    assert not visible(page, "#large")


def test_after_back_and_from_a_link_the_filters_and_the_cards_agree(page, report):
    Select(find(page, "[name=truth]")[0]).select_by_value("1")
    yellow, link = files(page), page.current_url
    assert sorted(yellow) == ["yellow/1.png", "yellow/5.png", "yellow/9.png"]
    find(page, "[name=wrong]")[0].click()
    assert files(page) == []
    page.get("about:blank")
    page.back()
    assert files(page) == [] and find(page, "[name=wrong]")[0].is_selected()
    page.back()
    assert files(page) == yellow and not find(page, "[name=wrong]")[0].is_selected()
    page.get("about:blank")
    page.get(link)
    assert files(page) == yellow and find(page, "[name=truth]")[0].get_attribute("value") == "1"
    page.get(f"{report}#truth=99&show=x&at=%22")
    assert len(files(page)) == 12 and page.get_log("browser") == []


def test_a_search_ignores_spaces_around_it_and_can_be_reset(page):
    search = find(page, "[name=file]")[0]
    search.send_keys(" Yellow/5.png ")
    assert files(page) == ["yellow/5.png"]
    search.send_keys("x")
    assert "No image matches" in texts(page, "#count")[0]
    find(page, "[type=reset]")[0].click()
    assert len(files(page)) == 12 and not search.get_attribute("value")
    find(page, "#rest")[0].click()
    assert len(files(page)) == 13 and not visible(page, "#rest")


def test_enter_on_a_cell_and_then_tab_goes_on_in_its_images(page):
    find(page, "#matrix button:not(.right)")[0].send_keys(Keys.ENTER)
    page.switch_to.active_element.send_keys(Keys.TAB)
    assert [page.switch_to.active_element.get_attribute("data-title")] == files(page)
    assert files(page) == [f"{MARKUP}/{FILE}"] and "truth=0&predicted=2" in page.current_url


def test_on_a_phone_the_rows_keep_their_names_and_each_section_has_a_link(page):
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    swipe = """const name = document.querySelector("#matrix tbody tr:last-child th");
        const box = name.closest(".scroll"); box.scrollLeft = 999;
        const {scrollWidth, scrollHeight} = document.documentElement;
        return [box.scrollLeft, name.getBoundingClientRect().left, scrollWidth, scrollHeight];"""
    swiped, left, width, height = page.execute_script(swipe)
    assert swiped > 50 and left >= 0 and width == 390 and height < 12_000
    links = find(page, "#contents a")
    assert len(links) == len(find(page, "section")) == 5
    links[3].click()
    top = page.execute_script("return predictions.getBoundingClientRect().top")
    assert 0 < top < 100 and links[0].is_displayed()


def test_in_print_no_image_or_table_is_cut_off_and_evidence_is_an_image(page):
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    assert len(files(page)) == 13 and not visible(page, "#contents, .action")
    assert {box.value_of_css_property("overflow-x") for box in find(page, ".scroll")} == {"visible"}
    assert len(visible(page, "#cards .layered img")) == 26


def test_the_command_writes_a_report_that_names_no_folder_above_the_data(model, folder, tmp_path):
    model.save_to_preset(tmp_path / "counter")
    output = tmp_path / "new" / "out.html"
    arguments = ["report", str(folder), "-p", str(tmp_path / "counter"), "--limit", "4", "-o"]
    assert main([*arguments, str(output)]) == 0
    page = output.read_text("utf-8")
    assert "<h1>counter</h1>" in page and "holds 4 of the 13 images" in page and "92.3%" in page
    assert "secret_place" not in page and MARKUP not in page

    photo = next(folder.glob("cyan/*"))
    before = photo.read_bytes()
    assert main([*arguments, str(photo)]) == 1 and photo.read_bytes() == before


def test_a_report_says_what_it_cannot_show(small_model, colour_folder, tmp_path):
    plain = small_model(b=None, class_names=["x", "y", "z"])
    page = write_html(plain, colour_folder, tmp_path / "a.html").read_text("utf-8")
    assert "not a B-cos network" in page and "nothing is scored" in page
    assert page.count('class="original"') == 24 and 'id="confusion"' not in page
    with pytest.raises(ValueError, match="needs images"):
        write_html(plain, path=tmp_path / "c.html")


def test_images_of_pure_noise_keep_to_the_pages_budget_and_to_their_proportions(model, monkeypatch):
    monkeypatch.setattr(cards, "PAGE_BYTES", cards.PAGE_BYTES // 250)  # for 4 in place of 1,000
    noise = np.random.default_rng(0).integers(0, 2, (4, 300, 600, 3), "uint8") * 255
    found = cards.pictures_of(model, model.align(noise), [[0], [1], [2, 0], [3]])
    addresses = [address for p in found for address in (p.image, *p.colours, *p.tints)]
    assert len(addresses) == 15 and 250 * sum(map(len, addresses)) < 22e6
    for address in addresses:
        width, height = Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))).size
        assert width / height == pytest.approx(2, abs=0.1)


def test_independent_findings_are_scored_and_unfamiliar_images_are_marked(tmp_path):
    model, labels = detector(), np.arange(12) % 3
    model.multi_label = True
    model.fit_familiarity(swatches(np.arange(60) % 3))
    rows = np.vstack([np.eye(4)[labels], [0, 1, 0, 1]])
    images = swatches([*labels, 3])
    page = write_html(model, (images, rows), tmp_path / "a.html", layers=[]).read_text("utf-8")
    assert f'id="accuracy">{51 / 52:.1%}' in page and 'id="confusion"' not in page
    assert re.search(r'wrong unfamiliar"[^>]*data-title="image 12"[^>]*data-truth="1 3"', page)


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
