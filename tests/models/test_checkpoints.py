import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from fixtures import record_checkpoint

import hxzoo
from hxzoo.models.checkpoints import fit_resumably, remove_checkpoints
from hxzoo.optimizers.muon import Annealing, Muon

only_once = pytest.mark.only_on("torch")
IMAGES, LABELS = record_checkpoint.IMAGES, np.arange(6) % 3


def build(seed=0):
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    hidden = [layers.Flatten(), layers.BatchNormalization(), layers.Dropout(0.3, seed=seed)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *hidden, layers.Dense(3)])
    model.compile(Muon(), hxzoo.models.SigmoidCrossentropy())
    return model


def train(model, folder, settings=None, learning_rate=None, **hooks):
    dataset = hxzoo.data.load((IMAGES, LABELS), batch_size=2, augment="strong")
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=dataset.set_epoch), Annealing()]
    callbacks.append(keras.callbacks.LambdaCallback(**hooks))
    options = {
        "callbacks": callbacks,
        "shuffle": False,
        "verbose": 0,
        "learning_rate": learning_rate,
    }
    fit_resumably(model, dataset, epochs=3, folder=folder, settings=settings or {}, **options)
    return [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]


def interrupt(epoch, logs):
    if epoch == 1:
        raise KeyboardInterrupt


@pytest.fixture
def stopped(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(build(), tmp_path / "run", on_epoch_begin=interrupt)
    return tmp_path / "run"


def test_a_resumed_run_ends_bit_for_bit_as_an_unbroken_one(stopped, tmp_path):
    (stopped / ".draft-1234-epoch-000002.weights.h5").write_text("half written")
    unbroken = train(build(), tmp_path / "unbroken")
    np.testing.assert_equal(train(build(seed=1), stopped), unbroken)
    assert [path.name for path in stopped.glob("*.h5")] == ["epoch-000003.weights.h5"]
    np.testing.assert_equal(train(build(seed=2), stopped), unbroken)  # with nothing left to do
    remove_checkpoints(stopped)
    assert not stopped.exists()


@only_once
def test_the_first_releases_checkpoint_resumes(tmp_path):
    folder = shutil.copytree(
        Path(record_checkpoint.__file__).parent / "checkpoint", tmp_path / "run"
    )
    model, found = record_checkpoint.build(), {}

    def look(epoch, logs):
        found.update(epoch=epoch, steps=int(model.optimizer.iterations.numpy()))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=look)]
        record_checkpoint.train(model, folder, callbacks=callbacks)
    assert (found["epoch"], found["steps"]) == (1, 2)
    expected = json.loads((folder / "logits.json").read_text())
    np.testing.assert_allclose(model.predict(IMAGES), expected, atol=1e-3)


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(stopped):
    before = (stopped / "epoch-000001.weights.h5").read_bytes()
    with pytest.raises(
        FloatingPointError, match=r"epoch 2: .*too high: it is 1e\+30.*epoch-000001"
    ):
        train(build(), stopped, learning_rate=1e30)
    assert (stopped / "epoch-000001.weights.h5").read_bytes() == before
    if keras.backend.backend() == "torch":  # the others would only compile it once more
        assert all(np.isfinite(x).all() for x in train(build(), stopped, learning_rate=0.01))


@only_once
def test_a_plain_fit_stops_early_in_the_epoch_that_diverges():
    model = record_checkpoint.build()
    model.weights[0].assign(model.weights[0] * np.nan)
    with pytest.raises(FloatingPointError, match=r"at step 1 and stem_conv.* It began so"):
        model.fit(np.tile(IMAGES, (50, 1, 1, 1)), np.tile(LABELS, 50), batch_size=2, verbose=0)
    assert model.optimizer.iterations.numpy() < 50


@only_once
def test_a_full_disk_leaves_the_last_checkpoint(stopped):
    def fail(path):
        path.write_text("half written")
        raise OSError(28, "No space left on device")

    model = build()
    model.save_weights = fail
    with pytest.raises(OSError, match="No space"):
        train(model, stopped)
    assert [path.name for path in stopped.glob("*.h5")] == ["epoch-000001.weights.h5"]


@only_once
def test_checkpoints_that_do_not_fit_are_refused(stopped):
    with pytest.raises(ValueError, match="other settings: seed was None"):
        train(build(), stopped, {"seed": 1})
    with pytest.raises(BlockingIOError, match="Another run"):
        train(build(), stopped, on_train_begin=lambda _: train(build(), stopped))
    checkpoint = stopped / "epoch-000001.weights.h5"
    checkpoint.write_bytes(checkpoint.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"epoch-000001\.weights\.h5 is damaged"):
        train(build(), stopped)
    (stopped / "run.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="newer hxzoo"):
        train(build(), stopped)
