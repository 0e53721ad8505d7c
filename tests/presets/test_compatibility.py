"""Files that release 0.1 saved, and that every later one must open."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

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
