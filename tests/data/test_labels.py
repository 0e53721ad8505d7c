import numpy as np
import pytest
from PIL import Image

from hxzoo.data import labels, load
from hxzoo.data.inputs import align

pytestmark = pytest.mark.only_on("torch")

BLANK = np.zeros((12, 4, 4, 3), "uint8")


def named(dataset):
    return [dataset.class_names[label] for label in dataset.labels]


@pytest.mark.parametrize(
    "names", [range(12), range(1, 13), [-10, -2, -1, 0, 1], [0.5, 2.5, 10.5], [5, 20, 100]]
)
def test_every_source_numbers_the_classes_alike(tmp_path, names):
    values, names = np.array(names)[::-1], list(map(str, names))
    for name in names:
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / "photos" / name / "a.png")
    (tmp_path / "t.csv").write_text("".join(f"photos/{n}/a.png,{n}\n" for n in values))
    images = BLANK[: len(names)]
    np.savez(tmp_path / "a.npz", x_train=images[:1], y_train=values[:1], x_val=images, y_val=values)
    found = [load(tmp_path / "t.csv"), load(tmp_path / "a.npz", "val"), load((images, names[::-1]))]
    assert [named(dataset) for dataset in found] == [names[::-1]] * 3
    found += [load(tmp_path / "photos"), load(tmp_path / "a.npz")]
    assert [dataset.class_names for dataset in found] == [names] * 5


def test_a_number_fits_its_class_however_a_spreadsheet_spelt_it():
    assert named(align((BLANK[:2], ["2", "1.0"]), ["01", "02"])) == ["02", "01"]
    assert named(align((BLANK[:2], ["01", "1"]), ["1", "01"])) == ["01", "1"]
    for theirs, ours in [
        (["01", "001"], ["1"]),
        (["1", "2"], ["1", "01"]),
        (["1.10", "2"], ["1.1"]),
    ]:
        with pytest.raises(ValueError, match="are not the model's"):
            align((BLANK[: len(ours)], ours), theirs)


def test_bare_numbers_never_change_places_with_names_that_are_numbers():
    grades = ["1", "2", "3"]
    assert named(align((BLANK[:2], [3, 1]), grades)) == ["3", "1"]
    assert named(align((BLANK[:2], [2, 0]), grades)) == ["3", "1"]
    with pytest.raises(ValueError, match="or their places"):
        align((BLANK[:2], [2, 1]), grades)
    assert named(load((BLANK[:2], [2, 1]), class_names=[1, 2, 3])) == ["3", "2"]
    with pytest.raises(ValueError, match="must hold each"):
        load((BLANK[:2], ["0", "1"]), class_names=grades)


def test_weights_balance_classes_and_a_single_logit():
    skewed = np.array([0, 0, 0, 1])
    for form in (skewed, np.eye(2)[skewed], skewed[:, None]):
        assert labels.balancing_weights(form) == pytest.approx({0: 2 / 3, 1: 2})
        assert labels.balancing_weights(form, ratio=3) is None
        assert not labels.is_multi_label(form)
    assert labels.is_multi_label(np.array([[1, 0], [0, 0]]))
