"""Every preset that the package carries."""

import re

import numpy as np
import pytest
from scipy import stats

import hxzoo
from hxzoo.saving import card, files
from hxzoo.saving.writing import describe
from training import write_docs
from training.common import results
from training.common.data_sets import CHEST_XRAY, IMAGENETTE
from training.recipes import table1
from training.recipes.mnist_teacher import MNIST, load_mnist

pytestmark = pytest.mark.only_on("torch")
RECORDS = {record.name: record for record in hxzoo.presets.shipped_presets()}
SOURCES = {f"{source.title} {source.split}": source for source in (IMAGENETTE, CHEST_XRAY, MNIST)}
PAPER_MILLIONS = {
    "plain_densenet121_real_imagenette": 5.7,
    "plain_densenet121_quaternion_imagenette": 1.8,
    "plain_densenet121_n3_imagenette": 2.5,
    "bcos_densenet121_real_imagenette": 11.3,
    "phbcos_densenet121_quaternion_imagenette": 2.7,
    "phbcos_densenet121_n3_imagenette": 3.8,
    "phbcos_densenet121_n6_imagenette": 1.6,
}
FALSE_ALARM = 1e-3  # the chance that a true card fails on a sample


@pytest.fixture(scope="module", params=RECORDS)
def shipped(request):
    record = RECORDS[request.param]
    return record, hxzoo.from_preset(record.name, load_weights=record.pretrained)


def test_it_loads_as_its_record_and_card_say(shipped):
    record, model = shipped
    assert re.fullmatch("[a-z0-9]+(_[a-z0-9]+){3,}", record.name)
    assert record.description and record.recipe and record.limits and record.license != "unknown"
    assert (record.data and record.terms) or not record.pretrained
    own = describe(model, record.name)
    assert (own.kind, own.params) == (record.kind, record.params)
    assert own.class_names in (record.class_names, None)
    assert own.image_size in (record.image_size, None)
    assert "xray" not in record.name or "Not for clinical use." in record.limits
    stored = files.read(hxzoo.presets.locate(record.name), files.CARD)
    assert stored == card.render(record), "Run `python -m training.write_docs`."


def test_a_sample_of_its_split_agrees_with_its_accuracy(shipped, request):
    """This finds only a gross error in a card. `test_shipped_answers` holds the logits."""
    record, model = shipped
    if record.split not in SOURCES:
        pytest.skip("it claims no accuracy on the data that tests have")
    source, root = SOURCES[record.split], request.getfixturevalue("data_root")
    if source is MNIST:
        images, labels = load_mnist(root, source.split)
    else:
        dataset = hxzoo.data.load(root / source.folder, source.split)
        dataset = dataset.relabelled(record.class_names, source.names)
        images, labels = np.array(dataset.paths), dataset.labels
    total, claimed = len(labels), round(record.accuracy * len(labels))
    assert record.accuracy == pytest.approx(claimed / total, abs=1e-9), "not a share of this split"

    size = 2000 if source is MNIST else 128 if "tiny" in record.name else 48
    sample = np.random.default_rng(0).choice(total, size, replace=False)
    inputs = images[sample] if source is MNIST else images[sample].tolist()
    right = (model.predict(inputs, verbose=0).argmax(axis=1) == labels[sample]).sum()
    least, most = stats.hypergeom(total, claimed, size).interval(1 - FALSE_ALARM)
    assert least <= right <= most


@pytest.mark.parametrize("name", results.BCOS)
def test_its_explanations_point_at_the_right_cell(name, data_root):
    """A check against regressions, on a few grids. The control shows that the game can be lost."""
    model = hxzoo.from_preset(name)
    dataset = hxzoo.data.load(data_root / "imagenette", "val").take(slice(None, None, 100))
    grids = 4 if "tiny" in name else 2
    game = hxzoo.metrics.PointingGame(model, dataset, grids=grids)
    assert game.scores().mean() > 0.93 and game.scores("random").mean() < 0.3


@pytest.mark.parametrize("name", PAPER_MILLIONS)
def test_table_one_has_the_papers_sizes(name):
    arguments = table1.RECIPES[name].arguments
    records = hxzoo.list_presets(name)
    if name not in table1.WITHOUT_WEIGHTS:  # its preset comes from another recipe
        records.append(describe(hxzoo.models.DenseNet(**arguments), name))
    else:
        assert arguments.items() <= records[0].architecture["arguments"].items()
    for record in records:
        assert record.params / 1e6 == pytest.approx(PAPER_MILLIONS[name], abs=0.1)


def test_the_table_in_the_manual_is_current():
    assert write_docs.PAGE.read_text("utf-8") == write_docs.page(), "Run training.write_docs."
