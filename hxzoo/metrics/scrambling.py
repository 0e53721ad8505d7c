"""Random weights in a model's place, to check that an explanation depends on what it learned."""

import contextlib
from collections.abc import Iterator

import keras
import numpy as np


@contextlib.contextmanager
def scrambled(model: keras.Model, rng: np.random.Generator, centre: bool = False) -> Iterator[None]:
    """For a while, shuffle the entries of each of a model's kernels.

    `centre` also removes each kernel's mean, which holds much of what a small network learned.
    """
    kernels = [(w, w.numpy().copy()) for w in model.weights if len(w.shape) > 1]
    try:
        for weight, value in kernels:
            weight.assign(
                rng.permutation(value.ravel() - centre * value.mean()).reshape(value.shape)
            )
        yield
    finally:
        for weight, value in kernels:
            weight.assign(value)
