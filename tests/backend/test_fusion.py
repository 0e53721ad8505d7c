import numpy as np
import pytest

from hxzoo import layers

pytestmark = pytest.mark.only_on("torch")


def test_fused_bfloat16_kernels_agree_with_float32(monkeypatch, recwarn):
    import torch

    from hxzoo.backend import fusion

    def value_and_gradient(layer, x):
        x = x.clone().requires_grad_()
        y = layer(x).float()
        return y, torch.autograd.grad(y.square().sum(), x)[0]

    exact, fast = (
        layers.PHBcosDense(32, max_out=2, dtype=d) for d in ("float32", "mixed_bfloat16")
    )
    exact.build((None, 16)), fast.build((None, 16))
    fast.set_weights(exact.get_weights())
    fusion._kernel.cache_clear()
    ran, compile_ = set(), torch.compile

    def counted(function, **options):
        fused = compile_(function, **options)
        return lambda *args: (fused(*args), ran.add(function.__name__))[0]

    monkeypatch.setattr(torch, "compile", counted)
    for rows in (2048, 3001):
        x = torch.tensor(np.random.default_rng(0).normal(size=(rows, 16)).astype("float32"))
        for ours, truth in zip(
            value_and_gradient(fast, x), value_and_gradient(exact, x), strict=True
        ):
            assert (ours - truth).norm() < 0.06 * truth.norm()
    assert ran == {"_tail", "_true_derivative"}
    assert not [warning for warning in recwarn if "unfused" in str(warning.message)]
