import os
import shutil
import signal
import subprocess
import sys

import keras
import numpy as np
import pytest

import hxzoo
from hxzoo.cli import main

pytestmark = pytest.mark.only_on("torch")


@pytest.fixture(scope="module")
def base(tmp_path_factory, small_model):
    folder = tmp_path_factory.mktemp("base")
    keras.utils.set_random_seed(1)  # not every random backbone this narrow can learn two labels
    small_model(5).save_to_preset(folder)
    return folder


def arguments(data, base, output, *more):
    return list(map(str, ["train", data, "-p", base, "-o", output, "--batch-size", 8, *more]))


def weights(folder):
    return hxzoo.from_preset(folder).get_weights()


def test_a_killed_run_resumes_to_the_same_weights(colour_folder, base, tmp_path, capsys):
    options = ("--epochs", 10, "--augment", "strong")
    assert main(arguments(colour_folder, base, tmp_path / "unbroken", *options)) == 0
    assert "No images were held out" in capsys.readouterr().out
    command = [
        sys.executable,
        "-um",
        "hxzoo",
        *arguments(colour_folder, base, tmp_path / "a", *options),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch 3/"))
        process.kill()
    assert process.returncode == -signal.SIGKILL

    moved = colour_folder.rename(tmp_path / "moved")
    assert main(arguments(moved, base, tmp_path / "a", *options, "--seed", 1)) == 1
    assert "other settings: seed was 0" in capsys.readouterr().err
    assert main(arguments(moved, base, tmp_path / "a", *options)) == 0
    assert "Epoch 2/" not in capsys.readouterr().out
    np.testing.assert_equal(weights(tmp_path / "a"), weights(tmp_path / "unbroken"))
    assert not (tmp_path / "a" / ".checkpoints").exists()


def test_a_stop_at_any_change_to_the_disk_resumes(colour_folder, base, tmp_path, monkeypatch):
    """The output is copied before each rename and deletion, as a kill there would leave it."""
    output, copies = tmp_path / "out", []

    def copying(change):
        def changed(path, *args, **kwargs):
            if str(path).startswith(str(output)) and os.path.exists(path):
                copies.append(shutil.copytree(output, tmp_path / f"stopped{len(copies)}"))
            return change(path, *args, **kwargs)

        return changed

    options = ("--epochs", 2, "--freeze", "--batch-size", 24)
    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        assert main(arguments(colour_folder, base, output, *options)) == 0
    assert len(copies) > 6
    expected = weights(output)
    for copy in copies:
        assert main(arguments(colour_folder, base, copy, *options)) == 0
        np.testing.assert_equal(weights(copy), expected)


def test_the_held_out_split_is_scored_and_recorded(colour_folder, base, tmp_path):
    shutil.copytree(colour_folder, tmp_path / "set" / "train")
    shutil.copytree(colour_folder / "red", tmp_path / "set" / "test" / "red")
    assert main(arguments(tmp_path / "set", base, tmp_path / "out")) == 1  # they are trained on
    assert not (tmp_path / "out").exists()
    for index in range(8):
        (tmp_path / "set" / ("train", "test")[index % 2] / "red" / f"{index}.png").unlink()
    assert main(arguments(tmp_path / "set", base, tmp_path / "out", "--epochs", 10)) == 0
    model = hxzoo.from_preset(tmp_path / "out")
    assert model.class_names == ["blue", "green", "red"]
    assert (model.origin.accuracy, model.origin.split) == (1, "the test split")


def test_a_table_with_several_labels_an_image(colour_folder, base, tmp_path):
    labels = {"blue": "cold|primary", "green": "cold", "red": "primary"}
    files = sorted(colour_folder.glob("*/*.png"))
    rows = (f"{file.relative_to(tmp_path)},{labels[file.parent.name]}\n" for file in files)
    (tmp_path / "a.csv").write_text("path,kind\n" + "".join(rows))
    options = ("--epochs", 15, "--hold-out", 0.25, "--label-column", "kind")
    assert main(arguments(tmp_path / "a.csv", base, tmp_path / "out", *options)) == 0
    model = hxzoo.from_preset(tmp_path / "out")
    assert model.origin.split == "a held-out 25% of the training images"
    np.testing.assert_array_equal(
        model.predict(files) > 0, np.repeat([[1, 1], [1, 0], [0, 1]], 8, 0)
    )


def test_faults_in_the_data_stop_it_before_anything_is_written(
    colour_folder, base, tmp_path, capsys
):
    def error(data, *options):
        assert main(arguments(data, base, tmp_path / "out", *options)) == 1
        assert not (tmp_path / "out").exists()
        return capsys.readouterr().err

    assert "have no labels" in error(colour_folder / "red")
    other = shutil.copytree(colour_folder / "red", tmp_path / "other" / "pink").parent
    assert "the one class 'pink'" in error(other)
    assert "classes ['pink'] are not the model's" in error(colour_folder, "--validation", other)
    (other / "pink" / "empty.jpg").touch()
    assert "empty.jpg cannot be read" in error(colour_folder, "--validation", other)
    assert "must be a positive" in error(colour_folder, "--learning-rate", "nan")
    assert main(arguments(colour_folder, base, other)) == 1
    assert "not a preset" in capsys.readouterr().err


def test_a_diverged_run_says_why_and_writes_no_preset(colour_folder, base, tmp_path, capsys):
    assert main(arguments(colour_folder, base, tmp_path / "out", "--learning-rate", 1e30)) == 1
    assert "learning rate that is too high" in capsys.readouterr().err
    assert not list((tmp_path / "out").glob("[!.]*"))


def test_a_table_with_patients_gives_folds_and_an_operating_point(colour_folder, base, capsys):
    table, output = colour_folder / "scans.csv", colour_folder.parent / "study"
    files = sorted(colour_folder.glob("[br]*/*"))
    rows = [f"{file},{file.parent.name},p{number // 2}" for number, file in enumerate(files)]
    table.write_text("\n".join(["path,label,who", *rows]))
    options = ("--epochs", 1, "--freeze", "--group-column", "who", "--folds", 2, "--sensitivity")
    assert main(arguments(table, base, output, *options, "0.9")) == 1
    assert "--sensitivity red=0.95" in capsys.readouterr().err
    assert main(arguments(table, base, output, *options, "red=0.9")) == 0
    assert "Out of fold: 16 images in 8 groups" in capsys.readouterr().out
    header, *lines = output.with_name("study-folds.csv").read_text("utf-8-sig").splitlines()
    assert header.startswith("path,label,who,fold,prediction,probability_blue,probability_red")
    assert [line.rsplit(",", 5)[0] for line in lines] == rows
    folds = [line.split(",")[3] for line in lines]
    assert folds[::2] == folds[1::2] and set(folds) == {"1", "2"}
    assert hxzoo.from_preset(output).reliability.operating_point.classes == [1]
    assert not list(output.glob(".checkpoints*"))
