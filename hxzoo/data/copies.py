"""Finding the same image twice, without reading much of those that differ."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from hxzoo.data.sources import Source

_SAMPLE_BYTES = 4096


def first_copies(*sources: Source) -> np.ndarray:
    """For each example of the sources in turn, the number of the first with the same image."""
    examples = [(source, key) for source in sources for key in source.keys]
    suspects = [list(range(len(examples)))]
    for effort in range(3):
        alike = defaultdict(list)
        for number, members in enumerate(suspects):
            for i in members:
                alike[number, _fingerprint(*examples[i], effort)].append(i)
        suspects = [members for members in alike.values() if len(members) > 1]
    first = np.arange(len(examples))
    for members in suspects:
        first[members] = members[0]
    return first


def refuse_shared(train: Source, held_out: Source) -> None:
    first = first_copies(train, held_out)[len(train) :]
    if len(shared := np.flatnonzero(first < len(train))):
        raise ValueError(
            f"{len(shared)} of the {len(held_out)} validation images are also training images, so "
            f"that scores would be too high: {held_out.name(shared[0])} is the same as "
            f"{train.name(first[shared[0]])} of the training data. Remove them from one side, or "
            "split with `hold_out`."
        )


def _fingerprint(source: Source, key: Hashable, effort: int) -> Hashable:
    """An image's size; with more effort, a sample from its middle; with the most, all of it."""
    if source.kind == "records":
        return key if isinstance(key, str) else (id(source.read), key)
    if source.kind == "arrays":
        image = np.asarray(source.read(key))
        part = image[len(image) // 2] if effort == 1 else image
        return _digest(part.astype("float32").tobytes()) if effort else image.shape
    try:
        size = os.path.getsize(str(key))
        if not effort:
            return size
        with open(str(key), "rb") as file:
            file.seek(size // 2 if effort == 1 else 0)
            return _digest(file.read(_SAMPLE_BYTES if effort == 1 else -1))
    except OSError:  # `check` names it
        return key


def _digest(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()
