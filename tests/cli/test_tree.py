import json

import keras
import pytest

import hxzoo
from hxzoo.cli import main

pytestmark = pytest.mark.only_on("torch")  # It compiles nothing, and the library runs on all three.


@pytest.fixture
def teacher(tmp_path):
    """Names the strongest colour of pictures in 0–1."""
    identity = {
        "kernel_initializer": keras.initializers.Constant([[1, 0, 0], [0, 1, 0], [0, 0, 1]])
    }
    layers = [keras.layers.Dense(3, **identity), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save(tmp_path / "teacher.keras")
    return str(tmp_path / "teacher.keras")


def test_distils_a_keras_file_then_explains_with_the_preset(
    teacher, colour_folder, tmp_path, capsys
):
    out, scale = tmp_path / "out", ["--pixel-range", "0", "1"]
    options = ["--sizes", "8", "4", "--epochs", "0", "--quick", "-o", str(out), *scale]
    assert main(["tree", str(colour_folder), "-p", teacher, *options]) == 0
    assert "agreement with the teacher: 100.00%" in (out / "checks.txt").read_text()
    rules = (out / "rules.txt").read_text("utf-8")
    assert [line[:4] for line in rules.splitlines()[:3]] == ["0 = ", "1 = ", "2 = "]
    drawn = {f"class_{line[-1]}" for line in rules.splitlines() if line.startswith("# class")}
    assert len(drawn) >= 2 and {path.stem for path in out.glob("*.png")} == {"disc", *drawn}
    assert hxzoo.from_preset(out / "preset").pixel_range == (0, 1)

    green = str(colour_folder / "green" / "0.png")
    assert main(["tree", "-p", str(out / "preset"), "--explain", green, "-o", str(out)]) == 0
    [answer] = json.loads((out / "image_0_0.json").read_text())
    assert answer["class"] == answer["teacher_class"] == "1"
    assert "green/0.png: 1, uncertainty 0.0" in capsys.readouterr().out

    assert main(["tree", "-p", str(out / "preset"), "--dim", "2"]) == 1
    assert "a tree already" in capsys.readouterr().err


def test_a_teacher_needs_data(teacher, capsys):
    assert main(["tree", "-p", teacher]) == 1
    assert "Name a folder" in capsys.readouterr().err
