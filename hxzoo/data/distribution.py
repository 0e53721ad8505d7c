"""Batches for `keras.distribution.DataParallel`, such that any devices give one device's result.

Keras hands each process whole batches in turn, and needs every batch to divide among the devices.
Here `batch_size` is always that of a step over all the devices together.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from hxzoo.backend import private


def _data_parallel() -> Any:
    current = keras.distribution.distribution()
    return current if isinstance(current, keras.distribution.DataParallel) else None


def replicas() -> int:
    """The number of devices that share a batch."""
    return current.num_model_replicas if (current := _data_parallel()) else 1


def shards() -> int:
    """The number of processes among which Keras deals batches out."""
    current = _data_parallel()
    return current.num_data_shards if current and current.auto_shard_dataset else 1


def is_chief() -> bool:
    """Whether this is the one process that writes files."""
    current = keras.distribution.distribution()
    return current is None or current.data_shard_id == 0


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """A scope for work that the other processes take no part in, such as saving.

    Under a distribution every new variable waits for all of them, and Keras makes some to save.
    """
    current = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(current)


def share(rows: int, index: int, count: int) -> slice:
    """The part of a step's `rows` that makes batch `index`, if `count` processes take turns."""
    if rows % replicas():
        raise ValueError(
            f"A batch of {rows} does not divide among {replicas()} devices. "
            f"Choose a `batch_size` that is a multiple of {2 * replicas()}."
        )
    size = rows // count
    return slice(index % count * size, (index % count + 1) * size)


class Shared(keras.utils.PyDataset):
    """Full batches that every process makes alike, of which each then keeps its own rows."""

    def __init__(self, batches: keras.utils.PyDataset) -> None:
        super().__init__()
        self.batches, self.count = batches, shards()

    def __len__(self) -> int:
        return len(self.batches) * self.count

    def __getitem__(self, index: int) -> Any:
        batch = self.batches[index // self.count]
        return keras.tree.map_structure(lambda x: x[share(len(x), index, self.count)], batch)


class _AnyBatch(keras.distribution.DataParallel):
    def get_data_layout(self, data_shape: Any) -> Any:
        if self.num_processes == 1 and data_shape[0] % self.num_model_replicas == 0:
            return super().get_data_layout(data_shape)
        return keras.distribution.TensorLayout([None] * len(data_shape), self.device_mesh)


def whole_batches(options: dict[str, Any] | None = None) -> contextlib.AbstractContextManager[Any]:
    """A scope for inference, in which batches have any size and every process sees them all.

    Args:
        options: those of `evaluate`, which must not go by the share of batches that `fit` keeps.
    """
    if options and shards() > 1:
        options.pop(private.FROM_FIT, None)
    if not (current := _data_parallel()):
        return contextlib.nullcontext()
    return _AnyBatch(current.device_mesh, auto_shard_dataset=False).scope()
