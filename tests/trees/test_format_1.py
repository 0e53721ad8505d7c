"""Trees that hxzoo 0.1 saved. `format_1/tree_readings.npz` is from `record_format_1_tree.py`."""

import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import hxzoo

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDER = FIXTURES / "format_1" / "tree"
RECORDED = dict(np.load(FOLDER.parent / "outputs.npz"))
IMAGES = RECORDED["images"]


def assert_as_recorded(tree):
    np.testing.assert_allclose(tree.predict(IMAGES), RECORDED["tree"], atol=1e-4)
    np.testing.assert_array_equal(tree.symbols(IMAGES), RECORDED["symbols"])


def test_it_gives_the_same_symbols_and_answers():
    assert_as_recorded(hxzoo.from_preset(FOLDER))


@pytest.mark.only_on("torch")
def test_through_keras_files_and_after_saving_again(tmp_path):
    with zipfile.ZipFile(tmp_path / "old.keras", "w") as archive:
        for name in ("config.json", "metadata.json", "model.weights.h5"):
            archive.write(FOLDER / name, name)
    assert_as_recorded(tree := keras.saving.load_model(tmp_path / "old.keras"))
    tree.save(tmp_path / "new.keras")
    tree.save_to_preset(tmp_path / "preset")
    assert_as_recorded(keras.saving.load_model(tmp_path / "new.keras"))
    assert_as_recorded(hxzoo.from_preset(tmp_path / "preset"))


@pytest.mark.only_on("torch")
def test_it_reads_as_it_did_and_is_not_trained_further(tmp_path):
    tree, recorded = hxzoo.from_preset(FOLDER), np.load(FOLDER.parent / "tree_readings.npz")
    e = tree.explain(IMAGES)
    found = {
        "places": np.concatenate(tree.embeddings()),
        "painted": tree.decode(e.symbols[0]),
        "votes": tree.knowledge.votes,
        "matches": e.matches,
        "contributions": e.contributions,
    }
    for name, value in found.items():
        np.testing.assert_allclose(value, recorded[name], atol=1e-4, err_msg=name)
    np.testing.assert_array_equal(e.predictions, RECORDED["tree"].argmax(axis=1))
    tree.save_rules(tmp_path)
    assert "pf(ash, z2_" in (tmp_path / "rules.txt").read_text("utf-8")
    with pytest.raises(ValueError, match=r"SurrogateTree\(tree.teacher\)"):
        tree.fit(IMAGES)
