import numpy as np
import pytest

from hxzoo.trees import start
from hxzoo.trees.cache import Cache
from hxzoo.trees.stages import principal_axes


@pytest.mark.parametrize("classes", [2, 3, 10, 11, 100, 1000])
def test_default_sizes_give_each_class_its_own_small_set(classes):
    sizes = start.default_sizes(classes)
    sets = start.class_sets(min(classes, start.MAX_CLASSES), sizes[-1])
    assert len(set(sets)) == min(classes, start.MAX_CLASSES)
    assert max(map(len, sets)) <= 2
    assert set().union(*sets) == set(range(sizes[-1]))
    assert (sizes == (128, 32, 4)) == (classes <= 10)


@pytest.mark.parametrize(
    ("count", "classes", "cells", "sizes"),
    [
        (300, 10, 4, (128, 32, 4)),
        (200, 2, 7, (8, 2)),
        (300, 7, 2, (64, 32, 16, 3)),
        (3, 5, 3, (128, 32, 4)),
        (60, 200, 2, (512, 256, 16)),
    ],
)
def test_the_start_already_follows_a_linear_head(count, classes, cells, sizes):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count, 1, 24)) + rng.normal(size=(count, cells**2, 24))
    logits = features.mean(axis=1) @ rng.normal(size=(24, classes))
    logits -= logits.mean(axis=1, keepdims=True)
    data = Cache(*(a.astype("float32") for a in (features, logits, rng.random((count, 32, 32, 1)))))
    first = start.start(data, sizes, 4, None, rng)

    parts = (features / first.rms, first.projection, first.window, first.lift)
    symbols = np.argmax(
        np.einsum("npf,pfh,tph,thd->ntd", *parts, optimize=True) @ first.codes.T, -1
    )
    for parents, below, above in zip(first.parents, sizes, sizes[1:], strict=False):
        assert len(parents) == below
        assert parents.max() < above
        symbols = parents[symbols]
    scores = first.votes[np.arange(16), symbols].sum(axis=1)
    assert np.mean(scores.argmax(axis=1) == logits.argmax(axis=1)) >= 0.95


@pytest.mark.parametrize("width", [8, 1500])
def test_principal_axes_are_the_first_singular_vectors(width):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(400, 3)) * [9, 5, 2]) @ rng.normal(size=(3, width))
    rows += 0.1 * rng.normal(size=rows.shape)
    expected = np.linalg.svd(rows, full_matrices=False)[2][:3]
    np.testing.assert_allclose(abs(expected @ principal_axes(rows, 3)), np.eye(3), atol=1e-3)
