import csv
import re
from pathlib import Path

import numpy as np
import pytest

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
    return 1 / (1 + np.exp(-hxzoo.from_preset(preset).predict(files)))


def test_it_prints_every_files_likeliest_classes(colour_folder, preset, capsys):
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


def test_its_csv_holds_no_formula(colour_folder, preset, monkeypatch):
    monkeypatch.chdir(colour_folder)
    file = Path("red/0.png").rename("+cmd,=é.png")
    for threshold, count in (("1", 1), ("0", 3)):  # the second run replaces the first's file
        options = ["-p", preset, "--threshold", threshold, "-o", "out/a.csv"]
        assert main(["predict", str(file), *options]) == 0
        text = Path("out/a.csv").read_text("utf-8")
        assert text.startswith("\ufeffpath,label,probability\n")
        assert text.count("\n") == 1 + count
    assert not re.search(r"[\n,;]\"?[=+@-]", text)
    found = {label: float(chance) for _, label, chance in list(csv.reader(text.splitlines()))[1:]}
    expected = dict(zip(["'=1+1", "猫;'@A1", "chain-saw"], chances(preset, [file])[0], strict=True))
    assert found == pytest.approx(expected, abs=1e-5)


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
