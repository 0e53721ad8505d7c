"""The B-cos authors' package, as an oracle."""

import numpy as np
from harness import to_numpy

from benchmarks.peer import import_bcos

import_bcos()


def copy_kernel(layer, module):
    """Give one of the oracle's convolutions or dense layers our layer's kernel."""
    import torch

    kernel = np.moveaxis(to_numpy(layer.kernel), (-1, -2), (0, 1))
    module.linear.weight.data = torch.tensor(kernel.copy())


def to_torch(x):
    """Channels first, with a gradient."""
    import torch

    return torch.tensor(np.moveaxis(x, -1, 1).copy(), requires_grad=True)


def from_torch(x):
    return np.moveaxis(x.detach().numpy(), 1, -1)


def assert_close(ours, theirs, tolerance=1e-4):
    """Within `tolerance` of the largest value."""
    ours = ours if isinstance(ours, np.ndarray) else to_numpy(ours)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())
