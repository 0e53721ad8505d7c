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


@pytest.mark.only_on("torch")
def test_torch_code_that_reads_or_overwrites_values_is_never_replayed_wrongly():
    import torch

    def accumulate(_, x):
        total = torch.zeros(1)
        total += x
        return total

    def overwrite(_, x):
        y = torch.zeros(1)
        y[:] = x
        return y

    for function in (lambda _, x: x if x > 0 else -x, accumulate, overwrite):
        compiled = hooks.jit(function)
        inputs = [2.0, 3.0, -4.0] if function.__name__ == "<lambda>" else [2.0, 3.0, 4.0]
        assert [compiled(None, torch.tensor([x])).item() for x in inputs] == [2, 3, 4]


@pytest.mark.only_on("torch", "tensorflow")
def test_bfloat16_is_not_chosen_on_a_processor_without_it(monkeypatch):
    monkeypatch.setattr(hooks, "on_accelerator", lambda: False)
    monkeypatch.setattr(hooks.Path, "read_text", lambda *_: "flags: avx2 avx512f")
    assert hooks.fastest_dtype.__wrapped__() == "float32"
