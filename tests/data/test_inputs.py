import itertools
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from hxzoo.data import inputs, load, read_image

once = pytest.mark.only_on("torch")
IMAGES = np.random.default_rng(0).integers(0, 256, (7, 6, 8, 3), "uint8")
LABELS = np.arange(7) % 3


class Series:
    """What matters of a pandas series: it is indexed by label, and not by place."""

    def __init__(self, values):
        self.values = np.array(list(values), object)
        self.shape, self.ndim = self.values.shape, self.values.ndim

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __iter__(self):
        return iter(self.values)

    def __len__(self):
        return len(self.values)

    def __getitem__(self, key):
        raise KeyError(key)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, i):
        return IMAGES[3 * i : 3 * i + 3], LABELS[3 * i : 3 * i + 3], np.ones(3)


def torch_set():
    torch = pytest.importorskip("torch")
    return torch.utils.data.TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))


def torch_loader():
    return pytest.importorskip("torch").utils.data.DataLoader(torch_set(), batch_size=3)


def one_buffer():
    buffer = np.empty_like(IMAGES[:1])
    for i in range(7):
        buffer[:] = IMAGES[i]
        yield buffer, LABELS[i : i + 1]


def tf_data(values):
    if keras.backend.backend() != "tensorflow":
        pytest.skip("imports TensorFlow")
    return pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices(values)


@pytest.fixture
def files(tmp_path):
    for i, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{i}.png")
    return sorted(map(str, tmp_path.iterdir()))


KINDS = {
    "arrays": lambda _: (IMAGES, LABELS),
    "tensors": lambda _: tuple(map(keras.ops.convert_to_tensor, (IMAGES, LABELS))),
    "a list of tensors": lambda _: (list(map(keras.ops.convert_to_tensor, IMAGES)), list(LABELS)),
    "nested lists": lambda _: (IMAGES.tolist(), LABELS.tolist()),
    "Pillow": lambda files: (list(map(Image.open, files)), LABELS),
    "paths": lambda files: (list(map(Path, files)), LABELS),
    "an array of paths": lambda files: (np.array(files), LABELS.astype(str)),
    "a generator of paths": lambda files: (map(Path, files), LABELS),
    "series": lambda files: (Series(files), Series(LABELS.tolist())),
    "pairs": lambda _: list(zip(IMAGES, LABELS, strict=True)),
    "paths and names in turn": lambda files: zip(files, "abcabca", strict=True),
    "Pillow images in turn": lambda _: zip(map(Image.fromarray, IMAGES), LABELS, strict=True),
    "lists in turn": lambda _: ((list(x), y) for x, y, _ in Batches()),
    "one buffer": lambda _: one_buffer(),
    "PyDataset": lambda _: Batches(),
    "torch dataset": lambda _: torch_set(),
    "torch loader": lambda _: torch_loader(),
    "tf.data": lambda _: tf_data((IMAGES, LABELS)).batch(3),
    "tf.data of examples": lambda _: tf_data((IMAGES, LABELS)),
    "tf.data of strings": lambda files: tf_data((files, list("abcabca"))).batch(3),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_the_same_examples(files, kind):
    dataset = inputs.as_dataset(KINDS[kind](files))
    np.testing.assert_array_equal(dataset.labels, LABELS)
    np.testing.assert_array_equal(dataset.for_inference((6, 8))[0][0], IMAGES)
    batches = inputs.image_batches(KINDS[kind](files), (6, 8))
    np.testing.assert_array_equal(np.concatenate(list(batches)), IMAGES)
    some = inputs.sample(KINDS[kind](files), 4, np.random.default_rng(0), (6, 8))
    some = {image.astype("uint8").tobytes() for x in inputs.image_batches(some) for image in x}
    assert len(some & {image.tobytes() for image in IMAGES}) == 4


@once
def test_images_of_several_sizes_and_modes(files, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(IMAGES[0]).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(IMAGES[1, ..., 0].astype("uint16") * 257).save(tmp_path / "deep.png")
    paths = [tmp_path / "turned.png", tmp_path / "deep.png"]
    opened = list(map(Image.open, paths))
    expected = np.stack([read_image(path, 5) for path in paths])
    ragged = [np.rot90(IMAGES[0], -1), IMAGES[1, ..., 0].astype("float32")]
    for x in (opened, tuple(opened), ragged, iter([opened]), tuple(paths)):
        np.testing.assert_allclose(*inputs.image_batches(x, (5, 5)), expected, atol=1e-3)
    assert opened[0].size == (8, 6)
    assert load([np.full((4, 4), 0.5), np.full((5, 5), 200.0)]).num_examples == 2
    assert load(tmp_path.glob("?.png")).num_examples == len(files)


@once
def test_a_model_of_another_range_gets_files_in_it_and_arrays_as_they_are(files):
    options = {"size": (6, 8), "pixels": False, "pixel_range": (-1, 1)}
    [mapped] = inputs.image_batches(files, **options)
    np.testing.assert_allclose(mapped, IMAGES / 127.5 - 1, atol=1e-6)
    np.testing.assert_array_equal(
        *inputs.image_batches(mapped[..., :2], **options), mapped[..., :2]
    )


@once
def test_peeking_leaves_a_generator_whole():
    stream, seen = inputs.peek(one_buffer(), 3)
    np.testing.assert_array_equal(seen.for_inference()[0][0], IMAGES[:3])
    np.testing.assert_array_equal([x[0].copy() for x, _ in stream], IMAGES)


@once
def test_a_stream_is_sampled_from_end_to_end():
    stream = (np.full((10, 2, 2, 1), i) for i in range(100))
    assert inputs.sample(stream, 300, np.random.default_rng(0)).mean() == pytest.approx(50, abs=5)


@once
def test_endless_streams_are_read_lazily_or_refused(monkeypatch):
    monkeypatch.setattr("hxzoo.data.kinds.MAX_STREAM_BYTES", 10**6)
    assert next(inputs.image_batches(itertools.repeat(IMAGES))).shape == IMAGES.shape
    with pytest.raises(ValueError, match="or no end"):
        load(itertools.repeat((IMAGES, LABELS)))


def test_a_repeating_tf_dataset_is_refused():
    with pytest.raises(ValueError, match="has no end"):
        load(tf_data(IMAGES).batch(2).repeat())


@once
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (iter([]), "read only once"),
        (iter([{"image": IMAGES}]), r"dict of \['image'\]"),
        ({"image": IMAGES}, "Received: dict"),
        (None, "Received: NoneType"),
        ([(IMAGES[0].transpose(2, 0, 1), 0)], "channels last"),
        (iter([IMAGES / 255]), "Multiply them by 255"),
        ([IMAGES[0] / 255, IMAGES[1, 1:] / 255], "Multiply them by 255"),
        ((IMAGES[:2], ["cat", None]), "Example 1 has no label"),
        ((IMAGES[:2], ["cat", float("nan")]), "Example 1 has no label"),
        ((IMAGES[:2], ["cat", "Cat"]), "both 'Cat' and 'cat'"),
    ],
)
def test_wrong_inputs_are_named(x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        load(x)
