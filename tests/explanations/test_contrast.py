import pytest
from detector import COLOURS, detector, on_grey

import hxzoo

pytestmark = pytest.mark.only_on("torch")


def two_squares():
    image = on_grey(1, 0, 0, side=4)
    image[5:, 5:] = COLOURS[3]
    return image[None]


def test_the_prediction_is_set_against_the_runner_up():
    model = detector()
    e, [logits] = hxzoo.contrast(model, two_squares()), model.predict(two_squares())
    [[plane]] = e.contributions
    assert e.names.tolist() == [["yellow, not cyan"]] and not e.bias.any()
    assert plane.sum() == pytest.approx(logits[1] - logits[3], rel=1e-4)
    assert e.logits[0, 0] == pytest.approx(plane.sum(), rel=1e-4)
    assert (plane[:4, :4] > 0).all() and (plane[5:, 5:] < 0).all()


@pytest.mark.parametrize(
    ("target", "rival", "name"),
    [
        ("black", None, "black, not yellow"),
        (None, 1, "cyan, not yellow"),
        (2, 0, "magenta, not black"),
    ],
)
def test_a_class_that_is_left_out_is_the_best_other_one(target, rival, name):
    assert hxzoo.contrast(detector(), two_squares(), target, rival).names[0, 0] == name


@pytest.mark.parametrize(("target", "rival"), [(1, "yellow"), ([0, 1], None), ("white", None)])
def test_bad_classes_are_refused(target, rival):
    with pytest.raises(ValueError, match="class"):
        hxzoo.contrast(detector(), two_squares(), target, rival)
