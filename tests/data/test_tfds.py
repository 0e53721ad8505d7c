"""The real Imagenette builder, with a few made-up pictures in place of its download."""

import numpy as np
import pytest
from PIL import Image

import hxzoo
from hxzoo.cli import main

pytestmark = pytest.mark.only_on("tensorflow")  # preparing a set needs it

NAME = "imagenette/160px-v2"
FOLDERS = {"n01440764": 0, "n03028079": 4, "n03888257": 9}


@pytest.fixture
def imagenette(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    for split, count in (("train", 3), ("val", 2)):
        for folder, label in FOLDERS.items():
            (place := tmp_path / "imagenette2-160" / split / folder).mkdir(parents=True)
            for index in range(count):
                picture = Image.new("L", (20 + index, 16), 25 * label)
                picture.save(place / f"{folder}_{index}.JPEG")
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "prepared"))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: tmp_path)


def test_a_named_set_loads_and_evaluates(imagenette, small_model, tmp_path, capsys):
    train, val = hxzoo.data.load(NAME, image_size=8, batch_size=2), hxzoo.data.load(NAME, "val")
    assert (train.num_examples, val.num_examples, train.num_classes) == (9, 6, 10)
    assert (tmp_path / "prepared" / "imagenette").is_dir()
    assert {name: train.class_names.index(name) for name in FOLDERS} == FOLDERS
    for images, labels in train:
        np.testing.assert_allclose(images.mean(axis=(1, 2, 3)), 25 * labels, atol=1)

    model = small_model(class_names=["tench", "church", "parachute"])
    model.class_aliases.update(dict(zip(FOLDERS, model.class_names, strict=True)))
    model.save_to_preset(tmp_path / "model")
    right = model.predict(val).argmax(axis=1) == np.searchsorted([0, 4, 9], val.labels)
    capsys.readouterr()
    assert main(["evaluate", NAME, "--preset", str(tmp_path / "model")]) == 0
    assert f"images\t6\naccuracy\t{right.mean():.4f}" in capsys.readouterr().out

    with pytest.raises(ValueError, match=r"no split 'test'. It has: \['train', 'val'\]"):
        hxzoo.data.load(NAME, "test")
    with pytest.raises(FileNotFoundError, match="nor a tensorflow-datasets name"):
        hxzoo.data.load("my_photos")


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", None])
def test_a_set_is_shared_with_tensorflow_datasets(imagenette, file_format):
    import tensorflow_datasets as tfds

    if file_format:
        tfds.builder(NAME, file_format=file_format).download_and_prepare()
    ours = hxzoo.data.load(NAME, "val", image_size=4)
    if file_format == "array_record":
        theirs = tfds.data_source(NAME, split="validation")
    else:
        theirs = tfds.load(NAME, split="validation")
    assert [int(example["label"]) for example in theirs] == ours.labels.tolist()
    np.testing.assert_allclose(ours[0][0].mean(axis=(1, 2, 3)), 25 * ours.labels, atol=1)
    hxzoo.data.inputs.refuse_overlap(hxzoo.data.load(NAME), ours)
    with pytest.raises(ValueError, match="6 of the 6"):
        hxzoo.data.inputs.refuse_overlap(hxzoo.data.load(NAME, "validation"), ours)
