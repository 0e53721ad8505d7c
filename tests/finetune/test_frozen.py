"""A frozen backbone's maps are computed once, and nothing else changes."""

import keras
import numpy as np
import pytest

import hxzoo
from hxzoo.finetune import frozen

IMAGES = np.random.default_rng(0).integers(0, 256, (26, 16, 16, 3), "uint8")
LABELS = np.arange(26) % 3


def fitted(small_model, inputs, **options):
    keras.utils.set_random_seed(0)
    model = small_model().with_new_head(3)
    model.backbone.trainable, model.recipe.initialise_head = False, True
    model.compile()
    seen = []
    watch = keras.callbacks.LambdaCallback(lambda *_: seen.append(model.predict(IMAGES[:2])))
    options |= {"validation_data": (IMAGES[20:], LABELS[20:]), "callbacks": [watch]}
    history = model.fit(*inputs, batch_size=8, epochs=2, verbose=0, **options).history
    return [history["loss"], history["val_loss"], seen, model.predict(IMAGES)]


@pytest.mark.parametrize(
    "arrays", [False, pytest.param(True, marks=pytest.mark.only_on("torch"))], ids=str
)
def test_it_gives_what_running_the_backbone_in_every_step_does(small_model, monkeypatch, arrays):
    pair, passes, with_maps = (IMAGES[:20], LABELS[:20]), [], frozen.with_maps
    inputs = pair if arrays else [hxzoo.data.load(pair, augment="none")]
    monkeypatch.setattr(frozen, "with_maps", lambda *args: passes.append(1) or with_maps(*args))
    quick = fitted(small_model, inputs, shuffle=not arrays)
    monkeypatch.setattr(frozen, "_MOST_BYTES", 0)
    slow = fitted(small_model, inputs, shuffle=not arrays)
    assert len(passes) == 2  # the first fit's training and validation images
    for found, expected in zip(quick, slow, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.only_on("torch")
def test_augmented_images_go_through_the_backbone(small_model, monkeypatch):
    monkeypatch.setattr(frozen, "with_maps", lambda *_: pytest.fail("maps were stored"))
    losses, *_ = fitted(small_model, [hxzoo.data.load((IMAGES[:20], LABELS[:20]))])
    assert np.isfinite(losses).all()
