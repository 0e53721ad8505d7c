"""Training that can be stopped at any moment and taken up again, and that stops if it diverges.

A run's folder holds `run.json`, its settings, and `epoch-N.weights.h5`: Keras's file of the weights
and the optimizer, plus the state of the layers' random generators.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import h5py
import keras

from hxzoo import storage
from hxzoo.backend.private import random_states
from hxzoo.data import distribution
from hxzoo.finetune.divergence import StopIfDiverged
from hxzoo.typing import Images, Labels

FORMAT = 1
_SETTINGS, _CHECKPOINTS, _LOCK, _GENERATORS = "run.json", "epoch-*.weights.h5", "lock", "generators"


def fit_resumably(
    model: keras.Model,
    *data: Images | Labels,
    epochs: int,
    folder: str | os.PathLike[str],
    settings: Mapping[str, Any],
    every: float = 0,
    learning_rate: float | None = None,
    **options: Any,
) -> None:
    """`model.fit(*data, epochs=epochs, **options)`, from the last checkpoint in `folder` if any.

    A resumed run ends as an unbroken one does if its batches follow from the epoch's number, as
    those of an `hxzoo.data.Dataset` do, and if any dropout has a `seed`. Of several processes all
    read `folder`, and one writes it.

    Args:
        settings: all that defines the run, as JSON. A checkpoint of other settings is refused.
        every: the least number of seconds between checkpoints, which fall at the ends of epochs.
        learning_rate: in place of the optimizer's or the checkpoint's, as after a divergence.
    """
    folder = Path(folder).expanduser()
    wanted = json.loads(json.dumps({**settings, "format": FORMAT, "epochs": epochs}))
    with _locked(folder) if distribution.is_chief() else contextlib.nullcontext():
        if hasattr(model, "apply_recipe"):  # now, as it may replace the optimizer
            model.apply_recipe()
        done = _resume(model, folder, wanted)
        if learning_rate is not None:
            model.optimizer.learning_rate = learning_rate
        callbacks = [Checkpoints(folder, every), *(options.pop("callbacks", None) or ())]
        model.fit(*data, epochs=epochs, initial_epoch=done, callbacks=callbacks, **options)


def remove_checkpoints(folder: Path) -> None:
    """Delete a finished run's files, the settings last, so that no checkpoint is ever without."""
    for path in (*folder.glob(_CHECKPOINTS), folder / _SETTINGS, folder / _LOCK):
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # it holds somebody else's files too
        folder.rmdir()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise BlockingIOError(f"Another run is training in {folder} right now.") from None
    with lock:
        for draft in list(folder.glob(f"{storage.DRAFT}*")):  # of a run that was killed
            draft.unlink()
        yield


def _resume(model: keras.Model, folder: Path, wanted: dict[str, Any]) -> int:
    """Load the last checkpoint, and return the number of epochs that it has behind it."""
    last = max(folder.glob(_CHECKPOINTS), default=None)
    if last is None:
        if distribution.is_chief():
            text = json.dumps(wanted, indent=2)
            storage.write_atomically(folder / _SETTINGS, lambda p: p.write_text(text, "utf-8"))
        return 0
    with _reading(folder / _SETTINGS):
        found = json.loads((folder / _SETTINGS).read_bytes())
        is_newer = found["format"] > FORMAT
    if is_newer:
        raise ValueError(f"{folder} was written by a newer hxzoo. Upgrade to resume it.")
    keys = sorted({*wanted, *found} - {"format"})
    if changed := [f"{k} was {found.get(k)!r}" for k in keys if wanted.get(k) != found.get(k)]:
        raise ValueError(
            f"{folder} holds a run with other settings: {', '.join(changed)}. "
            "Repeat that run's settings to resume it, or delete the folder to start anew."
        )
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    with _reading(last):
        model.load_weights(last)
        with h5py.File(last) as file:
            for generator, state in zip(
                random_states(model), file.get(_GENERATORS, ()), strict=False
            ):
                generator.assign(state)
    return int(last.name.split(".")[0].removeprefix("epoch-"))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or is another model's. Delete its folder to start anew. {error}"
        ) from error


class Checkpoints(StopIfDiverged):
    """Keeps the latest finite weights, with the optimizer's state."""

    def __init__(self, folder: Path, every: float) -> None:
        super().__init__()
        self.folder, self.every, self.last = folder, every, time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        older = list(self.folder.glob(_CHECKPOINTS))
        self.advice = f" The last good checkpoint is {max(older)}." if older else ""
        super().on_epoch_end(epoch, logs)
        due = epoch + 1 == self.params["epochs"] or time.monotonic() - self.last >= self.every
        if due and distribution.is_chief():
            storage.write_atomically(self.folder / f"epoch-{epoch + 1:06}.weights.h5", self._save)
            for path in older:
                path.unlink()
            self.last = time.monotonic()

    def _save(self, path: Path) -> None:
        with distribution.alone():
            self.model.save_weights(path)
        with h5py.File(path, "a") as file:
            file[_GENERATORS] = [generator.numpy() for generator in random_states(self.model)]
