"""Looking ahead in a stream of batches, without losing any of it."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from hxzoo import data
from hxzoo.backend import hooks


def peek(stream: Any, images: int) -> tuple[Any, list[tuple[np.ndarray, Any]]]:
    """The stream, still whole, and its first batches of (images, labels) up to this many images."""
    seen, pairs, count = [], [], 0
    for batch in stream:
        x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
        seen.append(batch)
        pairs.append((data.as_images(hooks.to_numpy(x)), y if y is None else hooks.to_numpy(y)))
        count += len(pairs[-1][0])
        if count >= images:
            break
    if isinstance(stream, Iterator):  # Keras takes a generator, and no other iterator
        stream = (batch for batch in itertools.chain(seen, stream))
    return stream, pairs
