import itertools
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import hxzoo
from hxzoo.presets import Record
from hxzoo.saving.record import read_verified
from hxzoo.saving.writing import update_record

pytestmark = pytest.mark.only_on("torch")

# Copies presets through the real commit, as a save does, without the seconds that Keras takes.
SAVER = """
import os, sys
from pathlib import Path
from hxzoo.saving import files
import filelock

target, last_step, *sources = sys.argv[1:]
steps = 0

def die_at_the_last(event, arguments):
    global steps
    if event.startswith(("open", "os.")) and target in str(arguments[0]):
        steps += 1
        if steps == int(last_step):
            os.kill(os.getpid(), 9)

def save(source):
    with files.drafting(Path(target)) as draft:
        own = set(files.MAX_BYTES) - {files.SHEET}
        files.commit(draft, {name: Path(source, name).read_bytes() for name in own})

sys.addaudithook(die_at_the_last)
for source in sources:
    save(source)
"""


def saver(target, sources, last_step=0):
    return subprocess.Popen([sys.executable, "-c", SAVER, target, str(last_step), *sources])


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def other(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    small_model(5).save_to_preset(folder, name="other")
    return folder


def test_a_classifier_round_trips(saved, pictures):
    model = hxzoo.from_preset(saved[1])
    np.testing.assert_array_equal(model.predict(pictures), saved[0].predict(pictures))
    assert (model.class_names, model.origin.accuracy) == (["cat", "犬", "eel"], 0.75)
    assert model.compiled


def test_half_precision_is_smaller_and_close(small_model, pictures, tmp_path):
    model = small_model(widths=(48,))
    model.save_to_preset(tmp_path / "half", half=True)
    model.save_to_preset(tmp_path / "whole")
    half, whole = ((tmp_path / n / "model.weights.h5").stat().st_size for n in ("half", "whole"))
    assert whole - half > model.count_params()
    loaded = hxzoo.from_preset(tmp_path / "half")
    for ours, theirs in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@keras.saving.register_keras_serializable(package="tests")
class Doubled(keras.Layer):
    def call(self, x):
        return 2 * x


@pytest.mark.parametrize("kind", ["sequential", "functional"])
def test_a_stock_model_round_trips_without_its_optimizer(kind, pictures, tmp_path):
    stock, images = keras.layers, keras.Input((16, 16, 3))
    body = [stock.Normalization(mean=99, variance=4e3), stock.Conv2D(4, 3, activation="gelu")]
    body += [stock.BatchNormalization(), stock.Dropout(0.1), Doubled(), stock.Flatten()]
    model = keras.Sequential([images, *body, stock.Dense(2, kernel_regularizer="l2")])
    if kind == "functional":
        model = keras.Model(images, keras.ops.softmax(model(images[..., ::1]) * 0.5))
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    hxzoo.save_to_preset(model, tmp_path, terms="Research only.")
    loaded = hxzoo.from_preset(tmp_path)
    np.testing.assert_array_equal(*(m.predict(pictures, verbose=0) for m in (loaded, model)))
    assert not loaded.compiled
    assert hxzoo.save_to_preset(loaded, tmp_path).terms == "Research only."
    with pytest.raises(ValueError, match="only as it was saved"):
        hxzoo.from_preset(tmp_path, num_classes=2)


def test_a_tree_round_trips(pictures, tmp_path):
    tree = hxzoo.from_preset(Path(__file__).parents[1] / "fixtures" / "tree_v1")
    tree.save_to_preset(tmp_path)
    loaded = hxzoo.from_preset(tmp_path)
    np.testing.assert_array_equal(*(t.predict(pictures, verbose=0) for t in (loaded, tree)))
    np.testing.assert_equal(loaded.edges, tree.edges)


def test_a_folder_that_is_no_preset_is_left_alone(saved, tmp_path):
    for name, content, error in [
        ("config.json", "{}", FileExistsError),
        ("preset.json", '{"equaliser": 3}', ValueError),
        ("preset.json", '{"format": 99}', ValueError),
    ]:
        (tmp_path / name).write_text(content)
        before = snapshot(tmp_path)
        for target in (tmp_path, tmp_path / name):
            with pytest.raises(error if target == tmp_path else FileExistsError):
                saved[0].save_to_preset(target)
        assert snapshot(tmp_path) == before


def test_a_save_keeps_an_edited_card_and_other_files(saved, preset):
    saved[0].save_to_preset(preset, accuracy=np.float32(0.5))
    edited = (preset / "README.md").read_text("utf-8") + "My words.\n"
    assert "50.00%" in edited
    (preset / "README.md").write_text(edited, "utf-8")
    (preset / "notes.txt").write_text("mine")
    saved[0].save_to_preset(preset, accuracy=0.25)
    assert Record.read(preset).accuracy == 0.25
    assert (preset / "README.md").read_text("utf-8") == edited
    assert (preset / "notes.txt").read_text() == "mine"


def test_what_would_not_load_is_not_saved(saved, preset, other):
    before = snapshot(preset)
    with_code = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)])
    for attempt, words in [
        (lambda: hxzoo.save_to_preset(with_code, preset), "Lambda"),
        (lambda: hxzoo.save_to_preset(keras.Sequential([Doubled()]), preset), "no weights yet"),
        (lambda: saved[0].save_to_preset(preset, accuracy=93), "fraction"),
        (lambda: saved[0].save_to_preset(preset, limits="none"), "list"),
        (lambda: saved[0].save_to_preset("hf://me/pets"), "upload_preset"),
        (lambda: update_record(preset, replace(Record.read(other), split="x")), "other weights"),
    ]:
        with pytest.raises(ValueError, match=words):
            attempt()
    assert snapshot(preset) == before


@pytest.mark.parametrize("half", [False, True])
def test_a_full_disk_leaves_the_old_preset(small_model, preset, half):
    resource = pytest.importorskip("resource")
    before, limits = snapshot(preset), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # writes past it fail
    try:
        with pytest.raises(OSError, match="too large"):
            small_model(5).save_to_preset(preset, half=half)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(preset) == before


def test_a_save_killed_at_any_step_leaves_a_whole_preset(saved, other, tmp_path):
    names, half_moved = [], None
    for step in itertools.count(1):
        folder = shutil.copytree(saved[1], tmp_path / str(step))
        status = saver(folder, [other], step).wait()
        names.append(read_verified(folder)[0].name)
        if status == 0:
            break
        assert status == -signal.SIGKILL
        if len(list(folder.glob(".committed/*"))) == 4:
            half_moved = folder
    committed = names.index("other")
    assert committed > 5 and set(names[committed:]) == {"other"}
    assert hxzoo.from_preset(half_moved).num_classes == 5
    for folder in (half_moved, tmp_path / str(committed)):  # the next save tidies up
        saved[0].save_to_preset(folder)
        assert sorted(os.listdir(folder)) == sorted(os.listdir(saved[1]))
        assert hxzoo.from_preset(folder).num_classes == 3


def test_two_processes_save_while_a_third_loads(saved, other, preset):
    children = [saver(preset, [source] * 40) for source in (saved[1], other)]
    while any(child.poll() is None for child in children):
        model = hxzoo.from_preset(preset)
        assert model.num_classes == len(model.origin.class_names)
    assert [child.returncode for child in children] == [0, 0]
    assert read_verified(preset)[0] in (Record.read(saved[1]), Record.read(other))
