import argparse
import gzip
import itertools
from dataclasses import replace

import keras
import numpy as np
import pytest
from PIL import Image

import hxzoo
from training.common import from_scratch as recipe
from training.recipes import other_data

pytestmark = pytest.mark.only_on("torch")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 96, 96, 3), "uint8")
SHIFTS = itertools.count()


def write_picture(path, mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.roll(PIXELS[0], next(SHIFTS))[:40, :50]).convert(mode).save(path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for index in range(5):
        for name in ("normal-z-line", "polyps"):
            write_picture(root / "kvasir-dataset" / name / f"0a{index}-4f.jpg")
    for split in ("train", "val"):
        for name in ("cat", "dog", "wild"):
            write_picture(root / "afhq" / split / name / f"flickr_{name}_000002.jpg")

    stl = root / "stl10_binary"
    stl.mkdir()
    (stl / "class_names.txt").write_text("airplane\nbird\n")
    for split, pictures in {"train": PIXELS, "test": PIXELS[::-1]}.items():
        planes = (picture[..., c].tobytes(order="F") for picture in pictures for c in range(3))
        (stl / f"{split}_X.bin").write_bytes(b"".join(planes))
        (stl / f"{split}_y.bin").write_bytes(bytes([2, 1, 1, 2]))

    tables = {
        "split": ["dicom_id,study_id,subject_id,split"],
        "metadata": ["dicom_id,subject_id,study_id,ViewPosition"],
        "chexpert": ["subject_id,study_id,Edema,No Finding,Pneumonia,Support Devices"],
    }
    findings = {"ill": "0.0,,1.0,", "well": ",1.0,,1.0", "unsure": "-1.0,,,1.0", "unread": None}
    for subject, split in {10000032: "train", 11000011: "validate", 19000099: "test"}.items():
        for index, (state, finding) in enumerate(findings.items()):
            study = 40000000 + subject + index
            tables["chexpert"] += [f"{subject},{study},{finding}"] * bool(finding)
            for view in ("PA", "LATERAL"):
                name = f"{split}-{state}-{view}"
                tables["split"].append(f"{name},{study},{subject},{split}")
                tables["metadata"].append(f"{name},{subject},{study},{view}")
                folder = root / f"mimic-cxr-jpg/files/p{subject // 10**6}/p{subject}/s{study}"
                write_picture(folder / f"{name}.jpg", "L")
    for name, lines in tables.items():
        path = root / f"mimic-cxr-jpg/mimic-cxr-2.0.0-{name}.csv.gz"
        path.write_bytes(gzip.compress("\n".join(lines).encode()))
    return root


def test_stl10_comes_upright_with_labels_from_zero(root):
    dataset = other_data.STL10.load(root, "test").for_inference((96, 96))
    np.testing.assert_array_equal(dataset[0][0], PIXELS[::-1])
    assert [dataset.class_names[i] for i in dataset.labels[:2]] == ["bird", "airplane"]


def test_mimic_keeps_the_labelled_frontal_views_of_a_split(root):
    dataset = other_data.MIMIC.load(root, "test")
    assert [path.rpartition("test-")[2] for path in dataset.paths] == ["ill-PA.jpg", "well-PA.jpg"]
    assert [dataset.class_names[i] for i in dataset.labels] == ["abnormal", "normal"]


@pytest.mark.parametrize(
    ("name", "split", "classes"),
    [
        ("phbcos_densenet121_n6_kvasir", "a fifth of Kvasir", ["normal-z-line", "polyps"]),
        ("plain_densenet121_real_afhq", "AFHQ val", ["cat", "dog", "wild"]),
        ("plain_densenet121_real_stl10", "STL-10 test", ["airplane", "bird"]),
        ("plain_densenet121_real_mimic_cxr", "MIMIC-CXR test", ["abnormal", "normal"]),
    ],
)
def test_a_recipe_runs_to_a_measured_preset(root, tmp_path, name, split, classes):
    full = other_data.RECIPES[name]
    arguments = {**full.arguments, "growth": 6, "blocks": (1,)}
    small = replace(full, arguments=arguments, epochs=1, crops={0: 16}, image_size=16)
    folders = {"data": root, "runs": tmp_path / "runs", "out": tmp_path}
    options = {"tune": False, "processes": 0, "trained": None, "script": "x.py"}
    recipe.train(name, small, argparse.Namespace(**folders, **options))
    record = hxzoo.presets.Record.read(tmp_path / name)
    assert (record.split, record.class_names, record.terms) == (split, classes, full.data.terms)
    assert record.accuracy is not None


def test_loader_processes_give_each_epochs_batches_once_and_in_order():
    dataset = hxzoo.data.load((PIXELS, [0, 1, 2, 3]), batch_size=1)
    plan = recipe.Recipe("", "ResNet", {}, epochs=2, learning_rate=0.1, crops={0: 8})
    seen = []
    for processes in (0, 2):
        feeder, batches = recipe._Feeder(dataset, plan, processes), []
        model = hxzoo.models.ResNet(4, image_size=8, widths=(4,), stem_width=2)
        step = model.train_step
        model.train_step = lambda batch, step=step, to=batches: to.append(batch[0]) or step(batch)
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=feeder.set_epoch)]
        model.fit(feeder, epochs=2, shuffle=False, callbacks=callbacks, verbose=0)
        seen.append(np.stack(batches))
    feeder.pool.terminate()
    assert len(np.unique(seen[0], axis=0)) == 8
    np.testing.assert_array_equal(*seen)
