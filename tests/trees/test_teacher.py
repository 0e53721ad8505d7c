import itertools

import keras
import numpy as np
import pytest
from harness import to_numpy
from keras import layers
from scipy.special import expit, log_softmax, softmax

from hxzoo.trees import SurrogateTree
from hxzoo.trees.teacher import area_resize, to_logits

ZEROS = {"kernel_initializer": "zeros"}  # JAX takes a while to draw random weights


def sequence(*parts, shape=(8, 8, 1)):
    return keras.Sequential([keras.Input(shape), *parts])


def classifier(classes=10):
    return sequence(layers.Conv2D(12, 3, **ZEROS), layers.Flatten(), layers.Dense(classes, **ZEROS))


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.conv, self.dense = (
            layers.Conv2D(4, 1, kernel_initializer="ones"),
            layers.Dense(1, **ZEROS),
        )

    def call(self, images):
        return self.dense(keras.ops.mean(self.conv(images), axis=(1, 2)))


def test_outputs_of_any_kind_become_the_same_logits():
    logits = 5 * np.random.default_rng(0).normal(size=(20, 4))
    for outputs in (logits, softmax(logits, axis=1), log_softmax(logits, axis=1)):
        np.testing.assert_allclose(to_logits(outputs), logits - logits.mean(1)[:, None], atol=1e-5)
    np.testing.assert_allclose(
        to_logits(expit(logits[:, :1])), logits[:, :1] * [-0.5, 0.5], atol=1e-5
    )
    assert np.array_equal(to_logits(logits[:, :1]).argmax(axis=1), logits[:, 0] > 0)
    assert np.isfinite(to_logits(np.eye(3))).all()


def test_area_resize_averages_equal_cells():
    maps = np.random.default_rng(0).normal(size=(2, 7, 3, 2)).astype("float32")
    expected = maps.repeat(4, axis=1).repeat(4, axis=2).reshape(2, 4, 7, 4, 3, 2).mean(axis=(2, 4))
    np.testing.assert_allclose(to_numpy(area_resize(maps, 4)), expected, atol=1e-5)


def test_finds_the_last_map_inside_nested_models():
    body = sequence(
        layers.Conv2D(4, 1, name="early", **ZEROS),
        layers.Conv2D(5, 3, strides=2, kernel_initializer="ones"),
        layers.GlobalAveragePooling2D(keepdims=True),
        layers.Conv2D(9, 1, **ZEROS),
    )
    teacher = sequence(layers.Rescaling(2), body, layers.Flatten(), layers.Dense(3, **ZEROS))
    layout = SurrogateTree(teacher).reader.layout
    assert (layout.cells, layout.channels, layout.num_classes) == (
        3,
        5 + 9,
        3,
    )  # and the hidden head
    assert SurrogateTree(teacher, feature_layer="early").reader.layout.channels == 4
    assert not any("call" in vars(layer) for layer in body.layers)


def test_a_map_of_class_scores_is_joined_by_the_features():
    convs = (layers.Conv2D(width, 1, **ZEROS) for width in (5, 6, 3))
    assert SurrogateTree(sequence(*convs, layers.GlobalMaxPooling2D())).reader.layout.channels == 9


def test_a_maximum_joins_the_map_that_it_was_taken_over():
    head = (layers.GlobalMaxPooling2D(), layers.Dense(3, **ZEROS))
    assert SurrogateTree(sequence(layers.Conv2D(5, 1, **ZEROS), *head)).reader.layout.channels == 10


def test_a_subclassed_binary_teacher_is_read_and_restored():
    images = np.random.default_rng(0).uniform(size=(2, 4, 4, 3)).astype("float32")
    tree = SurrogateTree(Subclassed())
    features, logits, _ = tree.read(images)
    np.testing.assert_allclose(features[..., 0], images.sum(axis=-1).reshape(2, 16), rtol=1e-5)
    assert logits.shape == (2, 2)
    restored = SurrogateTree.from_config(tree.get_config())
    np.testing.assert_allclose(restored.read(images).features, features)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: sequence(layers.Rescaling(2), layers.Flatten(), layers.Dense(3, **ZEROS)),
            "no feature map",
        ),
        (lambda: sequence(layers.Dense(3, **ZEROS), shape=(64,)), "no feature map"),
        (lambda: sequence(layers.Conv2D(3, 1, **ZEROS)), "must be a classifier"),
    ],
)
def test_unfit_teachers(make, message):
    with pytest.raises(ValueError, match=message):
        SurrogateTree(make())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codebook_sizes": (128, 32, 3)}, "10 classes need a last size of at least .* 4"),
        ({"codebook_sizes": (4, 32, 128)}, "fall from the leaves"),
        ({"codebook_sizes": (8,)}, "two or more"),
        ({"curvature": 0}, "c > 0"),
        ({"curvature": -1.0}, "c > 0"),
        ({"geometry": "sphere"}, "hyperboloid"),
        ({"dim": 0}, "`dim`"),
        ({"grid": 9}, "`grid`"),
        ({"context": 2}, "`context`"),
        ({"feature_layer": "missing"}, "last ones are .*conv2d"),
        ({"class_names": ["a", "b"]}, "10 distinct"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        SurrogateTree(classifier(), **options)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((8, 8)), r"image\[None\]"),
        (np.zeros((8, 8, 3)), r"image\[None\]"),
        (np.zeros((0, 8, 8)), "no images"),
        (np.zeros((2, 8, 8, 2)), "height, width, 1"),
        (np.full((2, 8, 8), np.nan), "NaN"),
    ],
)
def test_bad_images(images, message):
    with pytest.raises(ValueError, match=message):
        SurrogateTree(classifier()).fit(images)


@pytest.mark.parametrize("grey", [0.0, 1.0])
def test_an_endless_stream_is_cut_and_a_teacher_of_one_answer_is_reported(grey):
    tree = SurrogateTree(classifier(2), (4, 2), decoder=False)
    with pytest.warns(UserWarning, match="one class") as caught:
        tree.fit(itertools.repeat(np.full((2, 8, 8), grey)), epochs=0, steps_per_epoch=3, verbose=0)
    assert tree.knowledge.class_counts.sum(axis=1).tolist() == [6 * 16, 0]
    assert RuntimeWarning not in [warning.category for warning in caught]


def test_an_unfitted_tree_explains_nothing():
    with pytest.raises(ValueError, match="fit"):
        SurrogateTree(classifier()).explain(np.zeros((1, 8, 8)))


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade"):
        SurrogateTree.from_config({"format": 99})
