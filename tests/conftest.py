import gc
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hxzoo  # chooses the backend, before any test imports keras


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "only_on(*backends): a test that needs these backends, or that needs only one"
    )


def pytest_collection_modifyitems(config, items):
    def applies(item):
        return all(os.environ["KERAS_BACKEND"] in m.args for m in item.iter_markers("only_on"))

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def pytest_collection_finish():
    """Spare the garbage collector the frameworks' modules, which it would scan again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def without_autotuning():
    """On a busy core, TensorFlow's data autotuner often sleeps for seconds after an epoch's end."""
    with pytest.MonkeyPatch.context() as patch:
        if os.environ["KERAS_BACKEND"] == "tensorflow":
            import tensorflow as tf

            options, prefetch = tf.data.Options(), tf.data.Dataset.prefetch
            options.autotune.enabled = False
            patch.setattr(
                tf.data.Dataset, "prefetch", lambda *a: prefetch(*a).with_options(options)
            )
        yield


@pytest.fixture(scope="session")
def data_root():
    """The real data sets."""
    if not os.environ.get("HXZOO_DATA"):
        pytest.skip("HXZOO_DATA is not set")
    return Path(os.environ["HXZOO_DATA"])


@pytest.fixture(scope="session")
def small_model():
    """Builds a B-cos classifier of 16 px pictures that is quick on every backend."""

    def build(num_classes=3, **options):
        defaults = {"n": 2, "image_size": 16, "widths": (8,), "stem_width": 4}
        return hxzoo.models.ResNet(num_classes, **defaults | options)

    return build


@pytest.fixture
def colour_folder(tmp_path):
    """Class folders blue, green and red, with eight noisy pictures of that colour in each."""
    rng = np.random.default_rng(0)
    for name, channel in {"blue": 2, "green": 1, "red": 0}.items():
        (tmp_path / "colours" / name).mkdir(parents=True)
        for index in range(8):
            pixels = rng.integers(0, 100, (20 + index, 24, 3), "uint8")
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(tmp_path / "colours" / name / f"{index}.png")
    return tmp_path / "colours"
