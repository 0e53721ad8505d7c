import keras
import numpy as np
import pytest
from keras import ops
from scipy import ndimage, optimize

import hxzoo
from hxzoo.layers import PHBcosConv2D
from training.common import projection

pytestmark = pytest.mark.only_on("torch")


def smooth(*shape):
    noise = np.random.default_rng(0).normal(size=shape)
    return ndimage.gaussian_filter(noise, (0, 1, 1, 0.5)).astype("float32")


def built(maps, filters, size, **options):
    layer = PHBcosConv2D(filters, size, padding="same", **options)
    layer.build(maps.shape)
    return layer


def error(given, wanted):
    given, wanted = map(ops.convert_to_numpy, (given, wanted))
    return np.mean((given - wanted) ** 2) / np.mean(wanted**2)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("algebra", ["quaternion", "learned"])
def test_a_layer_that_the_student_can_hold_is_found_again(algebra, size):
    keras.utils.set_random_seed(0)
    maps = smooth(8, 9, 12, 8)
    layer, twin = (built(maps, 8, size, algebra=algebra, max_out=2) for _ in range(2))
    assert error(layer(maps), twin(maps)) > 0.5
    projection.solve(layer, twin, maps, maps, np.random.default_rng(0))
    assert error(layer(maps), twin(maps)) < 1e-4


@pytest.mark.parametrize("options", [{"n": 3}, {"algebra": "quaternion"}])
def test_no_filter_of_unit_norm_fits_the_responses_better(options):
    keras.utils.set_random_seed(0)
    maps = smooth(4, 6, 6, 12)
    width = options.get("n", 4)
    layer, twin = built(maps, width, 1, **options), built(maps, width, 1, scale=30)
    projection.solve(layer, twin, maps, maps, np.random.default_rng(0))
    rows = maps.reshape(-1, 12) / np.linalg.norm(maps.reshape(-1, 12), axis=1)[:, None] ** 0.5

    def responses(of):
        kernel = ops.convert_to_numpy(of.kernel)[0, 0]
        return rows @ kernel / np.linalg.norm(kernel, axis=0) * of.scale**0.5

    def loss(filters):
        layer.components.assign(filters.reshape(layer.components.shape))
        return error(responses(layer), responses(twin))

    solved = loss(layer.components.numpy())
    searched = optimize.minimize(loss, np.ones(12), method="Powell").fun
    assert solved == pytest.approx(searched, abs=1e-3)


def dense(growth):
    return hxzoo.models.DenseNet(growth=growth, blocks=(1, 2), bottleneck=2, image_size=32)


def test_a_network_that_the_student_can_hold_gives_the_same_logits_on_new_images(monkeypatch):
    monkeypatch.setattr(projection, "_TILES", 800)
    keras.utils.set_random_seed(0)
    student, teacher = dense(4), dense(4)
    seen, unseen = np.split(np.clip(128 + 300 * smooth(840, 32, 32, 3), 0, 255), [800])
    wanted = teacher(unseen) - teacher.head.logits.bias
    assert error(student(unseen) - student.head.logits.bias, wanted) > 0.5
    projection.project(student, teacher, seen)
    assert error(student(unseen) - student.head.logits.bias, wanted) < 0.15  # a short stem fit


def test_spare_channels_stand_for_the_first_of_their_own_layer():
    transition, first, second = [0, 1, 2, 3, 4, 5, 0], [6, 7, 8, 9, 6], [10, 11, 12, 13, 10]
    assert projection.origins(dense(5), dense(4)).tolist() == transition + first + second
