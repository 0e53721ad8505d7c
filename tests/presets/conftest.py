import shutil

import keras
import numpy as np
import pytest
from hub_server import hub  # noqa: F401


@pytest.fixture(scope="session")
def pictures():
    return np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), "uint8")


@pytest.fixture(scope="session")
def saved(small_model, tmp_path_factory):
    """A classifier, and the folder that it was saved to."""
    keras.utils.set_random_seed(0)
    model, folder = small_model(class_names=["cat", "犬", "eel"]), tmp_path_factory.mktemp("saved")
    model.save_to_preset(folder, name="pets", accuracy=0.75, split="pets val")
    return model, folder


@pytest.fixture
def preset(saved, tmp_path):
    """A copy of that folder, to spoil."""
    return shutil.copytree(saved[1], tmp_path / "pets")
