import json
from pathlib import Path

import numpy as np
import pytest
from harness import to_numpy
from keras import ops

from hxzoo import quantizers

LARQ = np.load(Path(__file__).parent / "fixtures" / "larq.npz")
CASES = [(i, *case) for i, case in enumerate(json.loads(str(LARQ["quantizers/settings"])))]


def value_and_gradient(quantizer, x):
    upstream = ops.cast(LARQ["quantizers/upstream"], x.dtype)
    gradient = ops.grad(lambda x: ops.sum(quantizer(x) * upstream))(x)
    return to_numpy(quantizer(x)), to_numpy(gradient)


@pytest.mark.parametrize(("index", "name", "settings"), CASES)
def test_equals_larq_after_a_config_round_trip(index, name, settings):
    cls = getattr(quantizers, name)
    quantizer = cls.from_config(cls(**settings).get_config())
    value, gradient = value_and_gradient(quantizer, ops.convert_to_tensor(LARQ["quantizers/x"]))
    np.testing.assert_allclose(value, LARQ["quantizers/values"][index], atol=1e-6)
    np.testing.assert_allclose(gradient, LARQ["quantizers/gradients"][index], atol=1e-5)


@pytest.mark.parametrize(("index", "name", "settings"), CASES)
@pytest.mark.parametrize("scale", [0, 100])
def test_is_finite_in_half_precision(index, name, settings, scale):
    x = ops.cast(LARQ["quantizers/x"] * scale, "float16")
    assert np.isfinite(value_and_gradient(getattr(quantizers, name)(**settings), x)).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: quantizers.get("sign"), "'ste_sign'.*Received: 'sign'"),
        (lambda: quantizers.SteSign(clip_value=0), "`clip_value`.*0"),
        (lambda: quantizers.DoReFa(k_bit=0), "`k_bit`.*0"),
        (lambda: quantizers.DoReFa(mode="kernel"), "`mode`.*'kernel'"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
