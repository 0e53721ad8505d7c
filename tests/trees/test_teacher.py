import itertools

import keras
import numpy as np
import pytest
from harness import to_numpy
from keras import layers
from scipy.special import expit, log_softmax, softmax

from hxzoo.trees import SurrogateTree
from hxzoo.trees.teacher import area_resize, layouts, to_logits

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
    logits = 2 * np.random.default_rng(0).normal(size=(20, 4))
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


def test_stages_are_whole_hidden_maps_also_inside_nested_models():
    x = inputs = keras.Input((32, 32, 1))
    x = layers.ReLU(name="stem")(layers.Conv2D(4, 1, **ZEROS)(x))
    branch = layers.Conv2D(4, 1, **ZEROS)(layers.Conv2D(2, 1, **ZEROS)(x))
    x = layers.MaxPooling2D()(layers.Add(name="sum")([x, branch]))
    x = layers.Conv2D(5, 1, strides=2, name="last", **ZEROS)(x)
    scores = layers.Conv2D(3, 1, **ZEROS)
    teacher = sequence(
        keras.Model(inputs, x), scores, layers.GlobalAveragePooling2D(), shape=(32, 32, 1)
    )
    found = [(*x.feature_layers, x.cells, x.channels) for x in layouts(teacher, (32, 32, 1))]
    assert found == [("stem", 10, 4), ("sum", 10, 4), ("last", 8, 5)]
    [both] = layouts(teacher, (32, 32, 1), names=["sum", "last"], grid=4)
    assert (both.cells, both.channels, both.num_classes) == (4, 9, 3)


def widening(*sides):
    """A teacher whose layers each mix a square of the given side."""
    first = keras.initializers.RandomNormal
    convs = (
        layers.Conv2D(6, k, padding="same", kernel_initializer=first(seed=i), name=f"side{k}")
        for i, k in enumerate(sides)
    )
    head = layers.GlobalAveragePooling2D(), layers.Dense(3, kernel_initializer=first(seed=9))
    return sequence(*convs, *head, shape=(10, 10, 1))


@pytest.mark.only_on("torch")
def test_the_deepest_local_layer_is_chosen_or_the_lack_of_one_is_told():
    images = np.random.default_rng(0).normal(size=(96, 10, 10, 1))
    assert SurrogateTree(widening(1, 3, 13, 15)).read(images).layout.feature_layers == ("side3",)
    with pytest.warns(UserWarning, match="local") as caught:
        SurrogateTree(widening(13, 15), (16, 6)).fit(images, epochs=1, steps_per_epoch=2, verbose=0)
    assert [str(w.message)[:18] for w in caught if w.category is UserWarning] == [
        "No layer is local ",
        "The tree's symbols",
    ]


@pytest.mark.filterwarnings("ignore:The teacher gives one class")
def test_a_subclassed_binary_teacher_is_read_untouched_and_restored(tmp_path):
    images = np.random.default_rng(0).uniform(size=(4, 4, 4, 3)).astype("float32")
    tree = SurrogateTree(Subclassed(), (3, 2))
    features, logits, *_ = tree.read(images)
    np.testing.assert_allclose(features[..., 0], images.sum(axis=-1).reshape(4, 16), rtol=1e-5)
    assert logits.shape == (4, 2) and "call" not in vars(tree.teacher.conv)
    tree.fit(images, epochs=0)
    tree.save(tmp_path / "tree.keras")
    restored = keras.saving.load_model(tmp_path / "tree.keras")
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
        ({"codebook_sizes": (128, 32, 1)}, "at least 2"),
        ({"codebook_sizes": (10**6, 32)}, "at most 4096"),
        ({"codebook_sizes": (4, 32, 128)}, "fall from the leaves"),
        ({"codebook_sizes": (8,)}, "two or more"),
        ({"curvature": 0}, "c > 0"),
        ({"curvature": -1.0}, "c > 0"),
        ({"geometry": "sphere"}, "hyperboloid"),
        ({"dim": 0}, "`dim`"),
        ({"grid": 99}, "`grid`"),
        ({"pixel_range": (1, 0)}, "`pixel_range`"),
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


@pytest.mark.only_on("torch")
@pytest.mark.filterwarnings("ignore:No layer is local")
@pytest.mark.parametrize("grey", [0.0, 1.0])
def test_an_endless_stream_is_cut_and_a_teacher_of_one_answer_is_reported(grey):
    tree = SurrogateTree(classifier(2), (4, 2), decoder=False)
    with pytest.warns(UserWarning, match="one class") as caught:
        tree.fit(itertools.repeat(np.full((2, 8, 8), grey)), epochs=0, steps_per_epoch=3, verbose=0)
    assert tree.knowledge.class_counts.sum(axis=1).tolist() == [6 * 36, 0]
    assert RuntimeWarning not in [warning.category for warning in caught]


def test_an_unfitted_tree_explains_nothing():
    with pytest.raises(ValueError, match="fit"):
        SurrogateTree(classifier()).explain(np.zeros((1, 8, 8)))


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade"):
        SurrogateTree.from_config({"format": 99})
