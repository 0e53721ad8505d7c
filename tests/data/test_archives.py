import numpy as np
import pytest

import hxzoo

pytestmark = pytest.mark.only_on("torch")
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 7, 8), "uint8")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_splits_come_by_their_usual_names(tmp_path, save):
    labels, path = np.array([0, 2, 1, 0, 1, 2]), tmp_path / "set.npz"
    save(path, x_train=IMAGES, y_train=labels, x_valid=IMAGES[4:], y_valid=labels[4:, None])
    assert hxzoo.data.sources.labelled_splits(path) == ["train", "val"]
    assert hxzoo.data.load(path).class_names == ["0", "1", "2"]
    images, found = hxzoo.data.load(path, "val")[0]
    np.testing.assert_array_equal(images, np.stack([IMAGES[4:]] * 3, axis=-1))
    assert found.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"no split 'test'. It has: \['train', 'val'\]"):
        hxzoo.data.load(path, "test")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: np.savez(path, IMAGES), "such as `x_train`"),
        (lambda path: np.savez(path, x_train=[{}], y_train=[0]), "not an archive of plain arrays"),
        (lambda path: np.savez(path, x_train=IMAGES, y_train=[0]), "6 images but 1 labels"),
        (lambda path: path.write_bytes(b"PK\3\4 cut short"), "not an archive"),
    ],
)
def test_other_archives_are_refused(tmp_path, write, message):
    write(tmp_path / "set.npz")
    with pytest.raises(ValueError, match=message):
        hxzoo.data.load(tmp_path / "set.npz")
