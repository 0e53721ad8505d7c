"""Cross-validation."""

import numpy as np
import pytest
from detector import detector, swatches

import hxzoo

pytestmark = pytest.mark.only_on("torch")
LABELS = np.arange(80) // 2 % 4
DATA = hxzoo.data.load((swatches(LABELS), LABELS), groups=np.arange(80) // 2).take(slice(16, None))


def test_each_image_is_answered_by_a_model_that_neither_learned_nor_calibrated_on_its_group():
    models, used = [], []

    def fitted(fold, train, validation):
        assert not set(train.groups) & set(validation.groups)
        used.append({*train.groups, *validation.groups})
        models.append(detector())
        models[-1].head.logits.temperature = fold  # so that its answers can be told apart
        return models[-1]

    found = hxzoo.metrics.out_of_fold(fitted, DATA, folds=3)
    table = found.table()
    assert table["image"] == list(range(16, 80)) and table["label"] == table["prediction"]
    assert all(g not in used[fold - 1] for g, fold in zip(DATA.groups, table["fold"], strict=True))
    logits = np.stack([model.predict(DATA) for model in models])
    expected = logits[np.array(table["fold"]) - 1, np.arange(64)]
    np.testing.assert_allclose(found.assessment.logits, expected, atol=1e-4)
    assert found.scores().groups.max() == 31


def test_a_model_that_an_earlier_fold_has_trained_is_refused():
    model = detector()
    model.compile()
    with pytest.raises(ValueError, match="new model for each fold"):
        hxzoo.metrics.cross_validate(lambda: model, DATA, folds=2, verbose=0)
    assert model.reliability.calibration.images < 12
