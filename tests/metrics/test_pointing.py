import numpy as np
import pytest
from detector import COLOURS, detector, swatches

import hxzoo
from hxzoo.metrics import PointingGame, localisation, pointing_game
from hxzoo.metrics.pointing import draw_grids

LABELS = np.arange(12) % 4
only_once = pytest.mark.only_on("torch")


def dataset():
    return hxzoo.data.load((swatches(LABELS), LABELS))


def test_a_model_that_counts_colours_points_perfectly():
    np.testing.assert_allclose(pointing_game(detector(), dataset(), grids=2), np.ones((2, 4)))


@only_once
def test_a_grid_holds_its_classes_at_full_size_and_a_flat_map_scores_chance():
    game = PointingGame(detector(), dataset(), grids=3)
    pictures = game.pictures([0, 1, 2])
    assert pictures.shape == (3, 16, 16, 3) and game.model.image_size == (16, 16)
    np.testing.assert_allclose(
        pictures[:, ::8, ::8].reshape(3, 4, 3), COLOURS[game.classes], atol=20
    )
    [scores] = game.play(lambda model, images, classes: np.ones((*classes.shape, 16, 16)), slice(2))
    np.testing.assert_allclose(scores, np.full((2, 4), 0.25))


@only_once
def test_only_positive_evidence_counts():
    maps = np.zeros((1, 9, 6, 6), "float32")
    maps[0, 5, 2, 4], maps[0, 5, 0, 0], maps[0, 5, 5, 5], maps[0, 0] = 3, 1, -7, -1
    np.testing.assert_allclose(localisation(maps), [[0, 0, 0, 0, 0, 0.75, 0, 0, 0]])
    with pytest.raises(ValueError, match="square grid"):
        localisation(maps[:, :8])


@only_once
def test_smoothing_spills_over_the_border_of_a_cell():
    maps = np.zeros((1, 4, 8, 8), "float32")
    maps[0, 0, 3, 3] = 1
    assert localisation(maps, smooth=3)[0, 0] == pytest.approx(4 / 9)


@only_once
def test_grids_take_the_surest_right_images_each_once():
    labels = np.arange(40) % 4
    logits = np.eye(4)[labels] * (np.arange(40)[:, None] - 4.5)
    logits[39, 0] = 99  # the surest of class 3, but wrong
    examples = draw_grids(logits, labels, side=2, grids=3, seed=0)
    assert sorted(examples.ravel()) == list(range(27, 39))
    assert (np.sort(labels[examples]) == np.arange(4)).all()
    assert set(draw_grids(logits, labels, 2, 20, 0).ravel()) == set(range(5, 39))
    with pytest.raises(ValueError, match="needs 9 classes"):
        draw_grids(logits, labels, 3, 1, 0)
