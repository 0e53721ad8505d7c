import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from detector import detector
from PIL import Image
from scipy import special

import hxzoo
from hxzoo.cli import main

pytestmark = pytest.mark.only_on("torch")

NAMES = ["=1+1", "猫;@A1", "chain-saw"]


@pytest.fixture(scope="module")
def preset(tmp_path_factory, small_model):
    folder = tmp_path_factory.mktemp("preset")
    small_model(class_names=NAMES).save_to_preset(folder)
    return str(folder)


def chances(preset, files):
    return special.softmax(hxzoo.from_preset(preset).predict(files), axis=1)


def test_it_prints_every_files_likeliest_classes(colour_folder, preset, capsys):
    with pytest.warns(UserWarning, match="not calibrated"):
        assert main(["predict", str(colour_folder), "-p", preset, "--top", "2"]) == 0
    printed = capsys.readouterr()
    lines, files = (
        [x.split("\t") for x in printed.out.splitlines()],
        sorted(colour_folder.glob("*/*")),
    )
    assert [line[0] for line in lines] == list(map(str, files))
    for line, row in zip(lines, chances(preset, files), strict=True):
        assert line[1::2] == [NAMES[i] for i in np.argsort(-row)[:2]]
        np.testing.assert_allclose(np.array(line[2::2], float), np.sort(row)[:0:-1], atol=6e-4)
    assert not printed.err


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_its_table_keeps_the_users_columns_and_holds_no_formula(colour_folder, preset, monkeypatch):
    monkeypatch.chdir(colour_folder)
    Path("red/0.png").rename("+cmd,=é.png")
    own = [
        {"file": "+cmd,=é.png", "label": "red", "patient": "007", "split": "test", "note": "=A1"},
        {"file": "blue/1.png", "label": "blue", "patient": "8", "split": "train", "note": ""},
    ]
    with open("scans.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([own[0], *(row.values() for row in own)])
    Path("a.csv").write_text("path,label,probability\nx.png,cat,0.5\n")  # of the first release
    for options, answers in ((["--threshold", "1"], 0), (["--top", "2"], 2), ([], 1)):
        assert main(["predict", "scans.csv", "-p", preset, "-o", "a.csv", *options]) == 0
        rows = rows_of("a.csv")
        assert [len(list(filter(None, re.split(";'? ", row["prediction"])))) for row in rows] == [
            answers
        ] * 2
    assert not re.search(r"[\n,;]\"?[=+@-]", Path("a.csv").read_text("utf-8"))
    names = ["=1+1", "猫;'@A1", "chain-saw"]
    assert list(rows[1]) == [
        *own[1],
        "prediction",
        *(f"probability_{n}" for n in names),
        "unfamiliar",
    ]
    assert own[1].items() < rows[1].items()
    assert (rows[0]["patient"], rows[0]["note"]) == ("007", "'=A1")
    for row, expected in zip(rows, chances(preset, [row["file"] for row in own]), strict=True):
        assert [float(row[f"probability_{n}"]) for n in names] == pytest.approx(expected, abs=1e-5)
        assert row["prediction"].lstrip("'") == names[expected.argmax()]


def test_predictions_are_never_read_back_as_the_truth(colour_folder, preset, capsys):
    answers = str(colour_folder / "answers.csv")
    assert main(["predict", str(colour_folder), "-p", preset, "-o", answers]) == 0
    assert main(["evaluate", answers, "-p", preset]) == 1
    assert "label" in capsys.readouterr().err
    again = str(colour_folder / "again.csv")
    assert main(["predict", answers, "-p", preset, "-o", again]) == 0
    assert all(row["prediction"] == row["prediction_earlier"] for row in rows_of(again))


def test_a_column_that_a_reader_added_to_the_predictions_is_never_lost(colour_folder, preset):
    path = colour_folder / "answers.csv"
    path.write_text(text := "path,prediction,probability_a,second opinion\nx.png,a,0.9,b\n")
    assert main(["predict", str(colour_folder), "-p", preset, "-o", str(path)]) == 1
    assert path.read_text() == text


def test_it_applies_the_operating_point_and_shows_the_flag(colour_folder, tmp_path, capsys):
    model = detector(class_names=["black", "red", "magenta", "cyan"])
    reds, blue = sorted(map(str, colour_folder.glob("red/*"))), str(colour_folder / "blue/0.png")
    model.fit_familiarity(reds * 2)
    point = hxzoo.models.OperatingPoint([3], [1.0], [0.0])
    model.reliability = replace(model.reliability, operating_point=point)
    model.save_to_preset(preset := str(tmp_path / "model"))
    assert (model.predict(reds).argmax(axis=1) != 3).all()
    with pytest.warns(UserWarning, match="1 of 2 images are unfamiliar"):
        assert main(["predict", reds[0], blue, "-p", preset]) == 0
    lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [line[1] for line in lines] == ["cyan"] * 2
    assert [line[3:] for line in lines] == [[], ["unfamiliar"]]
    assert main(["predict", reds[0], blue, "-p", preset, "-o", str(tmp_path / "a.csv")]) == 0
    assert [row["unfamiliar"] for row in rows_of(tmp_path / "a.csv")] == ["False", "True"]
    with pytest.warns(UserWarning, match="0.png is unfamiliar"):
        assert (
            main(["explain", blue, "-p", preset, "--overlay", "-o", str(tmp_path / "a.png")]) == 0
        )
    assert Image.open(tmp_path / "a.png").size == Image.open(blue).size


def test_it_reads_a_table_and_never_overwrites_it(colour_folder, preset, capsys):
    table = colour_folder / "labels.csv"
    table.write_text("path,label\nred/1.png,red\n")
    assert main(["predict", str(table), "-p", preset]) == 0
    assert capsys.readouterr().out.startswith(f"{colour_folder / 'red/1.png'}\t")
    assert main(["predict", str(table), "-p", preset, "-o", str(table)]) == 1
    assert "holds no predictions" in capsys.readouterr().err
    assert table.read_text() == "path,label\nred/1.png,red\n"


def test_missing_and_broken_files_are_named(colour_folder, preset, capsys):
    assert main(["predict", str(colour_folder / "gone.jpg"), "-p", preset]) == 1
    assert "gone.jpg" in capsys.readouterr().err
    whole = hxzoo.data.SAMPLE_PHOTO.read_bytes()
    (colour_folder / "red" / "cut.jpg").write_bytes(whole[:-2000])
    assert main(["predict", str(colour_folder), "-p", preset]) == 1
    assert re.search(r"cut\.jpg cannot be read.*truncated", capsys.readouterr().err)
