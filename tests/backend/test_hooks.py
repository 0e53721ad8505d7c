import keras
import numpy as np
import pytest

from hxzoo.backend import hooks


def test_a_compiled_function_follows_its_state_and_its_inputs():
    def function(state, x):
        left, right = keras.ops.split(x * (state[0] + 1), 2)
        return left, keras.ops.concatenate([right, left, x])

    compiled, rng = hooks.jit(function), np.random.default_rng(0)
    for weight in (1.0, 3.0):
        state = [keras.ops.convert_to_tensor(weight)]
        for size in (4, 4, 6, 4):
            x = rng.normal(size=size).astype("float32")
            _, joined = compiled(state, x)
            expected = [*np.roll(x, size // 2) * (weight + 1), *x]
            np.testing.assert_allclose(hooks.to_numpy(joined), expected, rtol=1e-6)


@pytest.mark.only_on("torch", "tensorflow")
def test_bfloat16_is_not_chosen_on_a_processor_without_it(monkeypatch):
    monkeypatch.setattr(hooks, "on_accelerator", lambda: False)
    monkeypatch.setattr(hooks.Path, "read_text", lambda *_: "flags: avx2 avx512f")
    assert hooks.fastest_dtype.__wrapped__() == "float32"
