"""Files that release 0.1 saved, and that every later one must open."""

import io
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from fixtures import record_format_1

import hxzoo

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = dict(np.load(FIXTURES / "outputs_v1.npz"))
IMAGES = RECORDED["images"]


def test_a_preset_also_once_it_is_saved_again(tmp_path):
    hxzoo.from_preset(FIXTURES / "preset_v1").save_to_preset(tmp_path)
    model = hxzoo.from_preset(tmp_path)
    assert model.class_names == ["r", "g", "b"]
    np.testing.assert_allclose(model.predict(IMAGES), RECORDED["logits"], atol=1e-4)


@pytest.mark.only_on("torch", "tensorflow")
def test_a_keras_file_with_its_optimizer():
    model = keras.saving.load_model(FIXTURES / "model_v1.keras")
    np.testing.assert_allclose(model.predict(IMAGES), RECORDED["logits"], atol=1e-4)
    assert model.optimizer.iterations.numpy() == RECORDED["steps"] > 0


@pytest.mark.only_on("torch", "tensorflow")
def test_a_tree():
    tree = hxzoo.from_preset(FIXTURES / "tree_v1")
    np.testing.assert_allclose(tree.predict(IMAGES, verbose=0), RECORDED["tree_logits"], atol=1e-4)
    np.testing.assert_array_equal(tree.symbols(IMAGES), RECORDED["symbols"])


@pytest.mark.only_on("torch")
@pytest.mark.parametrize("imports", ["hxzoo.trees, keras", "keras, hxzoo"])
def test_stock_keras_opens_presets_in_either_order_of_imports(imports):
    program = f"""
import sys; sys.modules.update(tensorflow=None, jax=None)  # as with torch alone, and quicker
import {imports}, numpy as np
recorded = np.load("outputs_v1.npz")
for folder, name in ("tree_v1", "tree_logits"), ("preset_v1", "logits"):
    logits = keras.saving.load_model(folder)(recorded["images"]).numpy(force=True)
    print(np.allclose(logits, recorded[name], atol=1e-4))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=FIXTURES, text=True)
    assert printed.split() == ["True", "True"]


FORMAT_1 = FIXTURES / "format_1"
ANSWERS = dict(np.load(FORMAT_1 / "outputs.npz"))


@pytest.mark.parametrize("name", ["tuned", "plain", "converted", "tree"])
def test_presets_of_format_1(name):
    model = hxzoo.from_preset(FORMAT_1 / name)
    np.testing.assert_allclose(
        model.predict(ANSWERS["images"], verbose=0), ANSWERS[name], 1e-5, 1e-4
    )
    if name == "tree":
        np.testing.assert_array_equal(model.symbols(ANSWERS["images"]), ANSWERS["symbols"])
    else:
        assert model.recipe.learning_rate < 0.01 and not model.recipe.adapt_norms
    if name == "tuned":
        found = model.explain(ANSWERS["images"]).contributions
        np.testing.assert_allclose(found, ANSWERS["contributions"], atol=1e-5)


@pytest.mark.parametrize("name", ["tuned", "dense"])
@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_keras_files_of_format_1_keep_the_whole_optimizer(name):
    model = keras.saving.load_model(FORMAT_1 / f"{name}.keras")
    np.testing.assert_allclose(model.predict(ANSWERS["images"]), ANSWERS[name], atol=1e-4)
    archive = zipfile.ZipFile(FORMAT_1 / f"{name}.keras")
    with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
        stored = [file["optimizer/vars"][str(i)][()] for i in range(len(file["optimizer/vars"]))]
    ours = [v.numpy() for v in model.optimizer.variables]
    np.testing.assert_equal(ours[:2] + [v for v in ours[2:] if v.ndim], stored)
    assert model.recipe.adapt_norms == (name == "dense")


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_fine_tuning_checkpoint_of_format_1_resumes(tmp_path):
    shutil.copytree(FORMAT_1 / "checkpoint", tmp_path / "run")
    model, seen = record_format_1.new_head(), []

    def look(logs):
        seen.append(model.predict(ANSWERS["images"], verbose=0))

    callbacks = [keras.callbacks.LambdaCallback(on_train_begin=look)]
    record_format_1.fine_tune(model, tmp_path / "run", callbacks=callbacks)
    np.testing.assert_allclose(seen[0], ANSWERS["checkpoint"], atol=1e-4)
    assert model.optimizer.iterations.numpy() == 3
