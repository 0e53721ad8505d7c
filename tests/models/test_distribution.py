"""Data-parallel training against one device.

JAX counts its devices only once, so the training runs in other processes, of this same file.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hxzoo

pytestmark = pytest.mark.only_on("jax")

LABELS = np.arange(21) % 3  # an odd count, which fills no batch evenly
IMAGES = np.random.default_rng(0).integers(0, 100, (21, 8, 8, 3), "uint8")
IMAGES[np.arange(21), :, :, LABELS] += 150


def train_classifier(folder):
    import keras

    from hxzoo.data import distribution
    from hxzoo.models.checkpoints import fit_resumably

    keras.utils.set_random_seed(0)
    model = hxzoo.models.ResNet(3, n=2, image_size=8, widths=(4,), stem_width=4)
    options = {"batch_size": 8, "validation_data": (255 - IMAGES[:5], LABELS[:5]), "verbose": 0}
    dataset = hxzoo.data.load((IMAGES, LABELS), augment="none")
    fit_resumably(model, dataset, epochs=2, folder=folder, settings={}, **options)
    found = {name: np.array(values) for name, values in model.history.history.items()}
    found["logits"] = model.predict(IMAGES[:5], verbose=0)
    model.fit(IMAGES[:16].astype("f4"), LABELS[:16], 8, shuffle=False, class_weight={}, verbose=0)
    tuned = model.with_new_head(3)
    tuned.recipe = tuned.recipe.for_fine_tuning(tuned)
    tuned.compile()
    tuned.fit(dataset, batch_size=8, verbose=0)
    found["tuned"] = tuned.predict(IMAGES[:5], verbose=0)
    if distribution.shards() > 1 and distribution.is_chief():
        with distribution.alone():
            model.save_to_preset(folder / "preset")
    return found | {weight.path: weight.numpy() for weight in model.weights}


def train_tree():
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    head = [layers.GlobalAveragePooling2D(), layers.Dense(3, None, False, "identity")]
    features = layers.Conv2D(3, 1, kernel_initializer=lambda *_, **k: np.eye(3)[None, None] / 50)
    teacher = keras.Sequential([keras.Input((8, 8, 3)), features, *head])
    tree = hxzoo.SurrogateTree(teacher, (8, 4, 3), grid=2)
    history = tree.fit(TREE_IMAGES, None, 8, 1, steps_per_epoch=6, verbose=0)
    found = {"flips": np.array(history.history["flips"]), "logits": tree.predict(TREE_IMAGES)}
    found |= {f"weight {i}": weight.numpy() for i, weight in enumerate(tree.weights)}
    return found | {f"{i} {v.name[:5]}": v.numpy() for i, v in enumerate(tree.optimizer.variables)}


TREE_IMAGES = IMAGES


def work(folder, address=None, rank=None):
    """Train as one of two processes; or else on one device, and then on two."""
    sys.modules["tensorflow"] = None  # Keras would take seconds to import it
    import keras

    if address:
        keras.distribution.initialize(address, 2, int(rank))
    for name in ["process"] if address else ["one", "devices"]:
        if name != "one":
            keras.distribution.set_distribution(keras.distribution.DataParallel())
            assert keras.distribution.distribution().num_model_replicas == 2
        stem = Path(folder, name + (rank or ""))
        np.savez(f"{stem}-classifier", **train_classifier(Path(folder, name)))
        np.savez(f"{stem}-tree", **train_tree())


def launch(*commands, devices=1, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), **variables}
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling is nearly all of the time
    processes = [
        subprocess.Popen([sys.executable, __file__, *map(str, command)], env=environment)
        for command in commands
    ]
    try:
        assert all(process.wait() == 0 for process in processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distribution")
    launch([folder], devices=2)
    return folder


def assert_same(folder, name, kind):
    expected, found = (np.load(folder / f"{stem}-{kind}.npz") for stem in ("one", name))
    assert list(found) == list(expected)
    print(name, kind, max(abs(found[k] - expected[k]).max() for k in expected))
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-3, atol=1e-4, err_msg=key)


def test_two_devices_train_as_one(folder):
    assert_same(folder, "devices", "classifier")
    assert_same(folder, "devices", "tree")
    tree = np.load(folder / "one-tree.npz")
    assert np.ptp(tree["logits"], axis=0).any()  # a tree that tells images apart


def test_two_processes_train_as_one(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = ([folder, address, rank] for rank in (0, 1))
    # With its devices named, JAX does not go looking for a cluster manager.
    launch(*commands, JAX_COORDINATOR_BIND_ADDRESS=address, JAX_LOCAL_DEVICE_IDS="0")
    for name in ("process0", "process1"):
        assert_same(folder, name, "classifier")
        assert_same(folder, name, "tree")
    assert [path.name for path in (folder / "process").glob("*.h5")] == ["epoch-000002.weights.h5"]
    saved = hxzoo.from_preset(folder / "process" / "preset").weights[0]
    np.testing.assert_array_equal(saved, np.load(folder / "process0-classifier.npz")[saved.path])


def test_the_processes_augmented_shares_make_up_the_batch(monkeypatch):
    from hxzoo.data import distribution

    dataset = hxzoo.data.load((IMAGES, LABELS), batch_size=8, augment="paper")
    whole = list(dataset.for_training(None).images())
    monkeypatch.setattr(distribution, "shards", lambda: 2)
    shares = list(dataset.for_training(None).images())
    np.testing.assert_array_equal(np.reshape(shares, (3, 8, 8, 8, 3)), whole)
    monkeypatch.setattr(distribution, "replicas", lambda: 6)
    with pytest.raises(ValueError, match="A batch of 8 does not divide among 6 devices"):
        dataset.for_training(None)[0]


if __name__ == "__main__":
    work(*sys.argv[1:])
