"""The recipe's losses on explanations and on masks."""

import keras
import numpy as np
import pytest
from harness import to_numpy
from scipy import ndimage

import hxzoo
from hxzoo.finetune.alignment import misalignment, stray_evidence
from hxzoo.finetune.masks import Swapped

only_once = pytest.mark.only_on("torch")
LABELS = np.arange(96) % 2
BELOW = np.arange(16)[:, None] * np.ones(16) >= 6


def blobs(seed, marked=None):
    """Noise with a faint patch of the class's colour, and a bright mark on the class `marked`."""
    rng = np.random.default_rng(seed)
    images = rng.uniform(70, 170, (96, 16, 16, 3)).astype("float32")
    images[np.arange(96), 9:14, 5:11, LABELS] += 50
    images[marked == LABELS, :4, 6:10] = (0, 0, 255)
    return images


def fitted(small_model, images, masks=None, epochs=10, **parts):
    keras.utils.set_random_seed(0)
    model = small_model(2, stem_width=8)
    for name, value in parts.items():
        setattr(model.recipe, name, value)
    dataset = hxzoo.data.load((images, LABELS), masks=masks, augment="none", batch_size=16)
    model.fit(dataset, epochs=epochs, verbose=0)
    return model


def test_misalignment_is_its_formula_and_least_for_the_image_itself():
    rng = np.random.default_rng(0)
    rgb = rng.uniform(size=(1, 12, 11, 3))
    x, w = np.concatenate([rgb, 1 - rgb], -1), rng.normal(size=(1, 12, 11, 6))
    norms, box = np.linalg.norm(w[0], axis=-1), {"size": 9, "mode": "constant"}
    near = ndimage.uniform_filter(norms, **box) / ndimage.uniform_filter(np.ones((12, 11)), **box)
    shown, wanted = (w[..., :3] - w[..., 3:]).ravel(), (near[..., None] * (2 * rgb - 1)).ravel()
    shape = 1 - shown @ wanted / np.linalg.norm(shown) / np.linalg.norm(wanted)
    unit = x / np.linalg.norm(x, axis=-1, keepdims=True)
    weights = np.concatenate([w, 1e-9 * w, unit, 0 * w]).astype("float32")
    tensors = map(keras.ops.convert_to_tensor, (weights, x.repeat(4, 0).astype("float32")))
    found = to_numpy(misalignment(*tensors))
    np.testing.assert_allclose(found[:2], shape + 0.3 * (1 - (w * unit).sum() / norms.sum()), 1e-4)
    assert found[2] < 0.01 and found[3] == pytest.approx(1.3)


def test_alignment_makes_explanations_follow_the_image(small_model):
    def patches(seed):
        """Large patches of any colour, and a stripe that lies or stands."""
        images = np.random.default_rng(seed).uniform(0, 255, (96, 2, 2, 3))
        images = images.repeat(8, 1).repeat(8, 2)
        images[LABELS == 0, 6:10] = images[LABELS == 1, :, 6:10] = 255
        return images.astype("float32")

    def distance(alignment):
        keras.utils.set_random_seed(0)
        model = small_model(2, stem_width=8)
        model.recipe.alignment, model.recipe.localisation = alignment, 0
        model.fit(patches(0), LABELS, 16, epochs=10, shuffle=False, verbose=0)
        rows = hxzoo.contrast(model, patches(1), LABELS[:, None]).weights[:, 0]
        encoded = model.encoding(patches(1))
        return to_numpy(misalignment(keras.ops.convert_to_tensor(rows), encoded)).mean()

    assert hxzoo.finetune.Recipe().alignment > 0
    assert distance(5) < distance(0) - 0.08


@only_once
def test_a_plain_network_and_a_frozen_backbone_go_without(small_model):
    plain, frozen = small_model(2, b=None), small_model(2)
    frozen.backbone.trainable = False
    for model in (plain, frozen):
        model.adapt_norms = False
        model.compile(keras.optimizers.SGD(0.0))
        [loss] = model.fit(blobs(0), LABELS, verbose=0).history["loss"]
        assert loss == pytest.approx(model.evaluate(blobs(0), LABELS, verbose=0)[0], rel=1e-5)


def test_masks_on_one_image_in_five_change_what_the_model_uses(small_model):
    masks = np.full((96, 16, 16), np.nan)
    masks[::5] = BELOW

    def accuracy_with_the_mark_moved(masks):
        model = fitted(small_model, blobs(0, marked=0), masks, 20, alignment=0)
        return (model.predict(blobs(1, marked=1)).argmax(1) == LABELS).mean()

    assert accuracy_with_the_mark_moved(None) < 0.2
    assert accuracy_with_the_mark_moved(masks) >= 0.95


@only_once
def test_a_swap_keeps_the_inside_and_leaves_the_donors_evidence_behind():
    images = (
        np.zeros((8, 16, 16, 3), "uint8")
        + (20 + 10 * np.arange(8, dtype="u1"))[:, None, None, None]
    )
    masks = np.zeros((8, 16, 16))
    masks[::2, :8, :8] = masks[1::2, 8:, 8:] = 1
    images[masks == 1] = 250
    dataset = hxzoo.data.load((images, LABELS[:8]), masks=masks, augment="none")
    swapped = Swapped(dataset.for_training((16, 16)))
    for seed in range(5):
        originals, copies = swapped.swap(np.arange(8), np.random.default_rng(seed))
        np.testing.assert_array_equal(originals, images)
        assert copies[masks == 1].min() > 240 and copies[masks == 0].max() < 140
        assert (copies[:, 0, -1] != images[:, 0, -1]).any()
    x, y = swapped[0]
    assert len(x) == len(y) == 8 + 2 * swapped.pairs
    np.testing.assert_array_equal(y[8:10], y[10:])


@only_once
def test_a_seam_tells_no_class_where_only_lesions_have_masks():
    """Each image is of one grey, so a copy of two greys has a seam."""
    images = np.ones((16, 16, 16, 3), "uint8") * (100 * LABELS[:16] + 4 * np.arange(16))[
        :, None, None, None
    ].astype("uint8")
    masks = np.full((16, 16, 16), np.nan)
    masks[1::2] = BELOW * np.arange(16) >= 8
    dataset = hxzoo.data.load((images, LABELS[:16]), masks=masks, augment="none")
    batches, _ = Swapped(dataset.for_training((16, 16))).sample(128)
    copies, labels = map(np.concatenate, zip(*batches, strict=True))
    seams = np.ptp(copies, axis=(1, 2, 3)) > 1
    assert labels.mean() == 0.5 and seams[labels == 0].mean() > 0.75 < seams[labels == 1].mean()
    assert copies[labels == 0].max() < 100  # no lesion comes along


def test_stray_evidence_is_that_for_absent_classes():
    evidence = np.zeros((2, 1, 2, 3), "float32") - 1
    evidence[:, 0, 0, 1] = 0.9
    rows = np.float32([[1, 0, 0], [0.5, 0.5, 0]])
    found = to_numpy(stray_evidence(*map(keras.ops.convert_to_tensor, (evidence, rows))))
    np.testing.assert_allclose(found, [(0.9 + 0.3) / 6, 0], atol=1e-6)
