import numpy as np
import pytest
from detector import NAMES, detector, swatches
from PIL import Image

import hxzoo
from hxzoo.cli import main

pytestmark = pytest.mark.only_on("torch")


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    root = tmp_path_factory.mktemp("evaluate")
    detector().save_to_preset(root / "model")
    for number, image in enumerate(swatches(np.arange(8) % 4).astype("uint8")):
        (folder := root / "data" / NAMES[number % 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    return ["evaluate", str(root / "data"), "-p", str(root / "model")]


def figures(capsys):
    lines = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    return {name: float(value) for name, value in lines}


def test_by_default_only_the_answers_are_scored(command, capsys):
    assert main(command) == 0
    found = figures(capsys)
    perfect = dict.fromkeys(["accuracy", "balanced_accuracy", "auroc", "npv_cyan", "f1_black"], 1)
    assert (perfect | {"images": 8}).items() < found.items() and "colour_fidelity" not in found
    assert found["sensitivity_cyan_low"] == pytest.approx(0.025**0.5, abs=1e-3)


def test_it_prints_a_table_and_draws_the_plots(command, capsys, tmp_path):
    assert main([*command, "--table", "--plot", str(tmp_path / "curves.png")]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[:3] == [
        "cyan",
        "1.000",
        "(0.158-1.000)",
    ]
    assert Image.open(tmp_path / "curves.png").width > 1000


def test_each_measure_is_printed_for_each_method(command, capsys):
    measures = "--pointing 2 --grids 3 --deletion --random-weights --robustness --copies 2"
    methods = "--colour-fidelity --method bcos --method random"
    assert main(command + measures.split() + methods.split()) == 0
    found = figures(capsys)
    assert found["bcos.pointing_2x2"] == 1 and 0.15 < found["random.pointing_2x2"] < 0.35
    assert found["colour_fidelity"] == pytest.approx(0.75, abs=0.02)  # black has no hue to match
    assert found["colour_fidelity_wrong_class"] < 0.1
    assert {"bcos.deletion", "bcos.random_weights", "random.poisson_ratio"} < set(found)


@pytest.mark.parametrize("name", [record.name for record in hxzoo.list_presets("*mnist")])
def test_it_prints_the_accuracy_on_the_card_of_a_tree_or_a_stock_model(name, data_root, capsys):
    assert main(["evaluate", str(data_root / "mnist.npz"), "-p", name]) == 0
    [record] = hxzoo.list_presets(name)
    assert figures(capsys)["accuracy"] == pytest.approx(record.accuracy, abs=2e-4)


def test_a_tree_is_scored_by_class_name(command, capsys):
    assert main([*command[:-1], "tree_cnn7_real_mnist"]) == 1
    assert "are not the model's ['0', '1'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pointing 3", "needs 9 classes"),
        ("--deletion --method cam", "must be one of"),
        ("--method lime", "--method needs"),
    ],
)
def test_errors_name_their_cause(command, capsys, options, message):
    assert main(command + options.split()) == 1
    assert message in capsys.readouterr().err
