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
