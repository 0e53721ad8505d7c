import os
import shutil

import numpy as np
import pytest
from PIL import Image

from hxzoo.data import load, load_all
from hxzoo.data.inputs import refuse_overlap

pytestmark = pytest.mark.only_on("torch")


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), "uint8")


def cohort(seed, patients=150):
    """Patients with one to eight images each, of whom a tenth have the rare class."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(patients), rng.integers(1, 9, patients)))
    labels = np.where(groups % 10 == 0, 2, groups % 2)
    return load((noise(len(groups)), labels), groups=groups, seed=seed)


@pytest.fixture
def table(tmp_path):
    for i, image in enumerate(noise(6)):
        Image.fromarray(image).save(tmp_path / f"{i}.png")

    def write(heading, cells, name="study.csv", start=0):
        rows = (f"{i}.png,{'ab'[i % 2]},{cell}\n" for i, cell in enumerate(cells, start))
        (tmp_path / name).write_text(f"path,label,{heading}\n" + "".join(rows))
        return tmp_path / name

    return write


@pytest.mark.parametrize("seed", range(5))
def test_holding_out_parts_no_group_and_takes_a_share_of_each_class(seed):
    data = cohort(seed)
    train, held = data.hold_out(0.2)
    assert not set(train.groups) & set(held.groups)
    assert sorted([*train.indices, *held.indices]) == list(range(data.num_examples))
    np.testing.assert_allclose(np.bincount(held.labels) / np.bincount(data.labels), 0.2, atol=0.04)


@pytest.mark.parametrize("grouped", [True, False])
def test_folds_hold_each_example_out_once(grouped):
    data = cohort(0) if grouped else load(cohort(0), group_column=False)
    answers = np.full(data.num_examples, -1)
    for train, held in data.folds(5):
        assert (answers[held.indices] == -1).all()
        answers[held.indices] = held.labels
        assert train.num_examples + held.num_examples == data.num_examples
        assert not set(train.groups) & set(held.groups) if grouped else held.groups is None
        shares = np.bincount(held.labels) / np.bincount(data.labels)
        np.testing.assert_allclose(shares, 0.2, atol=0.04)
    np.testing.assert_array_equal(answers, data.labels)


def test_rare_findings_reach_every_fold():
    rows = np.zeros((200, 3))
    rows[:120, 0], rows[:10, 2] = 1, 1
    folds = load((noise(200), rows), groups=np.arange(200) // 2).folds(5)
    assert [held.labels[:, 2].sum() for _, held in folds] == [2] * 5


def test_too_few_groups_are_refused():
    data = load((noise(6), [0, 1] * 3), groups=list("aabbcc"))
    with pytest.raises(ValueError, match="6 images in 3 groups are too few for 4 folds"):
        data.folds(4)
    with pytest.raises(ValueError, match="example 1 has nan"):
        load(noise(2), groups=[1, np.nan])
    with pytest.raises(ValueError, match="2 images but 1 groups"):
        load(noise(2), groups=[1])


@pytest.mark.parametrize("heading", ["patient", "Patient ID", "subject_id", "MRN", "subject"])
def test_a_patients_column_counts_by_default(table, heading):
    path = table(heading, ["P1", "p1 ", "2", "2.0", "3", "3"])
    assert load(path).groups.tolist() == ["P1", "P1", "2", "2", "3", "3"]
    assert load(path, group_column=False).groups is None
    assert load(path).take([4, 2]).columns[heading] == ["3", "2"]


def test_other_columns_count_when_named(table):
    path = table("site", "xxyyzz")
    assert load(path).groups is None
    assert load(path, group_column="Site").groups.tolist() == list("xxyyzz")
    with pytest.raises(ValueError, match="no column 'ward'"):
        load(path, group_column="ward")
    with pytest.raises(ValueError, match=r"row 3: 1\.png has no patient"):
        load(table("patient_id", ["a", "", "b"]))


def test_a_given_split_that_parts_a_group_is_refused(table):
    path = table("patient,split", ["A,train", "B,train", "a,val", "B,test", "C,test"])
    with pytest.raises(ValueError, match=r"A \(train, val\), B \(train, test\)"):
        load(path)
    assert load(path, group_column=False).num_examples == 2
    assert load_all(path).columns["split"] == ["train", "train", "val", "test", "test"]
    table("patient", "CD", "val.csv", start=2)
    with pytest.raises(ValueError, match=r"C \(train\.csv, val\.csv\)"):
        load(table("patient", "AC", "train.csv"))


@pytest.mark.parametrize("make", [shutil.copy, os.link, os.symlink])
def test_an_image_on_both_sides_is_named(table, tmp_path, make):
    train = load(table("site", "xxxx"))
    refuse_overlap(train, load([tmp_path / "4.png", tmp_path / "5.png"]))
    make(tmp_path / "2.png", tmp_path / "again.png")
    with pytest.raises(ValueError, match=r"1 of the 2 .*again\.png is the same as .*2\.png"):
        refuse_overlap(train, load([tmp_path / "4.png", tmp_path / "again.png"]))


def test_arrays_and_groups_on_both_sides_are_named():
    images = noise(6)
    nearly = images[:2].copy()
    nearly[:, 0, 0] ^= 1
    refuse_overlap(load(images), load(nearly))
    with pytest.raises(ValueError, match="example 0 is the same as example 3"):
        refuse_overlap(load(images), load(images[3:5].astype("float32")))
    with pytest.raises(ValueError, match=r"7 \(training, validation\)"):
        refuse_overlap(load(images[:2], groups=[7, 8]), load(images[2:4], groups=["7", "9"]))


@pytest.mark.parametrize("groups", [None, np.arange(80) // 3])
def test_copies_stay_on_one_side(groups):
    images = noise(80)
    images[40:50] = images[:10]
    data = load((images, np.arange(80) % 2), groups=groups)
    for _, held in [data.hold_out(0.5), *data.folds(3)]:
        sides = np.isin(np.arange(80), held.indices)
        np.testing.assert_array_equal(sides[40:50], sides[:10])
