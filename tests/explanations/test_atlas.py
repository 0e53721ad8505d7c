from dataclasses import replace

import keras
import numpy as np
import pytest
from detector import detector, on_grey

import hxzoo

only_once = pytest.mark.only_on("torch")
IMAGES = np.random.default_rng(0).uniform(0, 255, (11, 16, 16, 3)).astype("float32")


def test_each_unit_gets_its_strongest_images_from_one_reading_of_each(small_model):
    model, reads = small_model(), []
    dataset = hxzoo.data.load(IMAGES, batch_size=4)
    dataset.source = replace(dataset.source, read=lambda i: reads.append(i) or IMAGES[i])
    atlas = hxzoo.atlas(model, dataset, "block1_conv1", units=[5, 2], top=2)

    part = keras.Model(model.inputs[0], model.get_layer("block1_conv1").output)
    peaks = part.predict(IMAGES, verbose=0).max(axis=(1, 2)).T[[5, 2]]
    assert sorted(reads) == list(range(11))
    np.testing.assert_array_equal(atlas.examples, np.argsort(-peaks)[:, :2])
    np.testing.assert_allclose(atlas.activations, -np.sort(-peaks)[:, :2], rtol=1e-3)
    np.testing.assert_array_equal(atlas.explanation.images, IMAGES[atlas.examples.ravel()])
    sums = atlas[1].explanation.contributions.sum(axis=(1, 2, 3))
    np.testing.assert_allclose(sums, atlas.activations[1], rtol=1e-3)


@only_once
def test_a_crop_shows_what_excites_the_unit_and_a_limit_keeps_the_choosy_units():
    images = np.stack([on_grey(k, 40, 30, 2, size=48) for k in (3, 1, 3, 3, 3)])
    atlas = hxzoo.atlas(detector(48), images, "colours", top=1, limit=1)
    assert atlas.units.tolist() == [1] and atlas.examples.tolist() == [[1]]
    [[(crop, rgba)]] = atlas.crops()
    assert crop.shape == (20, 20, 3) and np.sum(crop[..., 2] == 0) == 4
    np.testing.assert_allclose(rgba[crop[..., 2] == 0][0], [1, 1, 0, 1], atol=1e-4)


@only_once
def test_an_atlas_refuses_what_it_cannot_explain(small_model):
    with pytest.raises(ValueError, match="not dynamic linear"):
        hxzoo.atlas(small_model(b=None), IMAGES, "block1_conv1")
    with pytest.raises(ValueError, match="0–3"):
        hxzoo.atlas(detector(), IMAGES, "colours", units=[4])


def test_what_a_unit_serves_is_what_the_logit_loses_without_it():
    """Under a linear head, on a layer just below it, silencing a unit is an exact oracle."""
    model = hxzoo.models.Classifier(detector().backbone, 3, linear_head=True)
    images = np.stack([on_grey(k) for k in range(4)])
    atlas = hxzoo.atlas(model, images, "colours", units=[2], top=1)
    kernel, whole = model.head.conv.components.numpy(), model.predict(images[2:3], verbose=0)[0]
    found, parts = atlas.serves(model), []
    for unit in range(4):
        model.head.conv.components.assign(kernel * (np.arange(4) != unit)[:, None])
        parts.append(whole - model.predict(images[2:3], verbose=0)[0])
    expected = parts[2] / np.clip(parts, 0, None).mean(axis=0).max()
    np.testing.assert_allclose(found, [expected], rtol=1e-2, atol=1e-3)
