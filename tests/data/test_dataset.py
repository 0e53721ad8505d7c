import io
import pickle
import sys

import keras
import numpy as np
import pytest
from PIL import Image

import hxzoo
from hxzoo.data import load, progress, read_image, sources
from hxzoo.data.images import CenterCrop
from hxzoo.data.inputs import image_batches

only_once = pytest.mark.only_on("torch")


def numbered(count, **options):
    """Pictures that are filled with their own number."""
    images = np.arange(count, dtype="uint8")[:, None, None, None] * np.ones((4, 4, 3), "uint8")
    return load((images, np.arange(count) % 3), **options)


def numbers(batches):
    return [int(image[0, 0, 0]) for images, _ in batches for image in images]


def test_a_stock_keras_model_learns_from_a_folder(colour_folder):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, None, False, "zeros")]
    model = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(1e-5), loss, metrics=["accuracy"])
    dataset = load(colour_folder, image_size=8, batch_size=10, augment="light")
    model.fit(dataset, epochs=3, verbose=0)
    assert model.evaluate(dataset, verbose=0)[1] == 1
    assert (model.predict(dataset.for_inference(), verbose=0).argmax(1) == dataset.labels).all()


def test_keras_gets_each_example_once_even_while_it_builds_the_model():
    model = keras.Sequential([keras.layers.GlobalAveragePooling2D()])
    model.compile(loss=lambda _, means: means[:, 0])
    assert model.evaluate(numbered(60, batch_size=2, workers=4), verbose=0) == pytest.approx(29.5)


@only_once
def test_each_epoch_is_a_new_order_that_follows_from_the_seed():
    dataset = numbered(50, batch_size=8)
    first, second = numbers(dataset), numbers(dataset)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second != numbers(numbered(50, batch_size=8, seed=1))
    dataset.set_epoch(0)
    assert numbers(pickle.loads(pickle.dumps(dataset))) == first
    assert all((images[:, 0, 0, 0] % 3 == labels).all() for images, labels in dataset)
    assert numbers(dataset.for_inference()) == list(range(50))


@only_once
def test_batches_do_not_depend_on_threads_or_on_the_order_of_asking(colour_folder):
    options = {"image_size": 12, "batch_size": 5, "augment": "strong"}
    in_turn = list(load(colour_folder, workers=3, **options).for_training(None))
    other = load(colour_folder, workers=1, **options).cached().for_training(None)
    for index in (3, 0, 4, 1, 2):
        assert in_turn[index][0].shape == (5, 12, 12, 3)
        np.testing.assert_equal(other[index], in_turn[index])


@only_once
def test_only_the_batches_at_hand_are_read():
    reads = []
    source = sources.Source(range(1000), lambda i: reads.append(i) or np.zeros((2, 2, 3)))
    batches = hxzoo.data.Dataset(source, 2, batch_size=10).images()
    assert not reads
    next(batches), next(batches)
    assert 20 <= len(reads) <= 40


@only_once
def test_training_and_prediction_see_a_file_alike(tmp_path, small_model):
    upright = np.random.default_rng(0).integers(0, 256, (24, 40), "uint16")
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(upright) * 257).save(tmp_path / "a.png", exif=exif)
    files, model = [tmp_path / "a.png"], small_model()
    whole = hxzoo.data.Augment(min_area=1, stretch=1, flip=False, jitter=0)
    trained_on = load((files, [0]), augment=whole).for_training((16, 16))[0][0]
    np.testing.assert_allclose(trained_on[0], read_image(files[0], 16), atol=1)
    np.testing.assert_allclose(model.predict(files), model.predict(upright[None]), atol=1e-4)


@only_once
def test_broken_images_are_all_named_before_the_first_step(colour_folder, small_model):
    sound = load(colour_folder, image_size=16)
    (colour_folder / "red" / "cut.png").write_bytes((colour_folder / "red/0.png").read_bytes()[:99])
    (colour_folder / "blue" / "gone.png").symlink_to("nowhere")
    broken, ours = load(colour_folder, image_size=16, batch_size=1), small_model()
    stock = keras.Sequential(
        [keras.Input((16, 16, 3)), keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    stock.compile("sgd", "sparse_categorical_crossentropy")
    for model, x, held_out in ((ours, broken, None), (ours, sound, broken), (stock, broken, None)):
        with pytest.raises(ValueError, match=r"(?s)2 images cannot be read.*gone\.png.*cut\.png"):
            model.fit(x, validation_data=held_out, verbose=0)
        assert model.optimizer.iterations.numpy() == 0


@only_once
def test_class_names_reorder_or_name_but_never_swap(colour_folder):
    dataset = load(colour_folder, class_names=["red", "black", "green", "blue"])
    assert all(
        dataset.class_names[y] in p for p, y in zip(dataset.paths, dataset.labels, strict=True)
    )
    with pytest.raises(ValueError, match="must hold each of the data's classes"):
        load(colour_folder, class_names=["Red", "Green", "Blue"])
    files = dataset.paths[:3]
    assert load((files, ["b", "a", "b"])).labels.tolist() == [1, 0, 1]
    assert load((files, ["2", "0", "2"]), class_names="xyz").labels.tolist() == [2, 0, 2]
    with pytest.raises(ValueError, match=r"Label 2 \(example 1\) is out of range"):
        load((files, [0, 2, 1]), class_names="xy")


@only_once
def test_mixed_targets_have_the_models_classes_when_the_data_lacks_one():
    dataset = numbered(6, augment="strong").relabelled(list("abcd"), {})
    assert dataset[0][1].shape == (6, 4)


@only_once
def test_holding_out_takes_a_share_of_each_class_and_leaves_none_empty():
    labels = np.repeat([0, 1, 2], [41, 1, 20])
    dataset = load((np.zeros((62, 2, 2, 3), "uint8"), labels))
    for share in (0.25, 0.5, 0.9):
        rest, held = dataset.hold_out(share)
        assert sorted([*rest.source.keys, *held.source.keys]) == list(range(62))
        assert set(rest.labels) == {0, 1, 2}
        np.testing.assert_allclose(np.bincount(held.labels), np.bincount(labels) * share, atol=1)


@only_once
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.full((2, 8, 8, 3), 0.5), "Multiply them by 255"),
        (np.full((2, 8, 8, 3), np.nan), "0–255"),
        (np.full((2, 8, 8), 4095), "0–255"),
        (np.zeros((8, 8, 3)), r"image\[None\]"),
        (np.zeros((2, 3, 8, 8)), "must have shape"),
        ((np.zeros((2, 8, 8, 3)), [0]), "2 images but 1 labels"),
        ((np.zeros((2, 8, 8, 3)), [0, -1]), "Label -1"),
        ((np.zeros((2, 8, 8, 3)), [0, 0.5]), "Label 0.5"),
        ((np.zeros((2, 8, 8, 3)), [[0, 2], [1, 0]]), "targets in 0–1"),
    ],
)
def test_wrong_arrays_are_refused(source, message):
    with pytest.raises(ValueError, match=message):
        load(source)


@only_once
@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with progress.bar("Checking", 3) as bar:
        bar.refresh()
    assert ("Checking" in stream.getvalue()) == terminal


@only_once
@pytest.mark.parametrize("shape", [(50, 37), (21, 64), (12, 12)])
def test_a_centre_crop_is_a_resize_and_then_a_crop_for_images_and_masks(shape):
    image = np.random.default_rng(0).random(shape, "float32") * 255
    size, expected = pickle.loads(pickle.dumps(CenterCrop(12, 16))), image
    if shape != size:
        height, width = (16 * side // min(shape) for side in shape)
        top, left = round((height - 12) / 2), round((width - 12) / 2)
        small = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
        expected = np.asarray(small)[top : top + 12, left : left + 12]
    images, masks = load(image[None], masks=image[None] / 255, image_size=size).examples([0])
    [batch] = image_batches(image[None], size)
    for found in (images[0, ..., 0], masks[0] * 255, batch[0, ..., 2]):
        np.testing.assert_allclose(found, expected, atol=0.01)
