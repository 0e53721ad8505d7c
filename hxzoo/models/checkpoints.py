"""Training that can be stopped at any moment and taken up again."""

import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hxzoo.storage import write_atomically


def fit_resumably(
    model: keras.Model,
    *data: Any,
    epochs: int,
    folder: str | os.PathLike[str],
    settings: Mapping[str, Any],
    every: float = 0,
    **options: Any,
) -> None:
    """`model.fit(*data, epochs=epochs, **options)`, from the last checkpoint in `folder` if any.

    Args:
        settings: all that defines the run, as JSON. A checkpoint of other settings is refused.
        every: the least number of seconds between checkpoints, which fall at the ends of epochs.
    """
    folder = Path(folder)
    wanted = json.loads(json.dumps({"format": 1, "epochs": epochs, **settings}))
    saved, done = folder / "run.json", 0
    if checkpoints := sorted(folder.glob("epoch-*.weights.h5")):
        found = json.loads(saved.read_text("utf-8"))
        if changed := sorted(k for k in {*wanted, *found} if wanted.get(k) != found.get(k)):
            raise ValueError(
                f"{folder} holds a run with another {' and '.join(changed)}. "
                "Repeat that run's settings to resume it, or delete the folder to start anew."
            )
        model.optimizer.build(model.trainable_variables)
        model.load_weights(checkpoints[-1])
        done = int(checkpoints[-1].name.split(".")[0].removeprefix("epoch-"))
    else:
        write_atomically(saved, lambda path: path.write_text(json.dumps(wanted, indent=2), "utf-8"))
    callbacks = [_Checkpoints(folder, every), *options.pop("callbacks", ())]
    model.fit(*data, epochs=epochs, initial_epoch=done, callbacks=callbacks, **options)


class _Checkpoints(keras.callbacks.Callback):
    """Keeps the latest finite weights, with the optimizer's state."""

    def __init__(self, folder: Path, every: float) -> None:
        super().__init__()
        self.folder, self.every, self.last = folder, every, time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        due = epoch + 1 == self.params["epochs"] or time.monotonic() - self.last >= self.every
        if not due and math.isfinite(logs["loss"]):
            return
        broken = (w.path for w in self.model.weights if not np.isfinite(w.numpy()).all())
        if (weight := next(broken, None)) or not math.isfinite(logs["loss"]):
            raise FloatingPointError(
                f"Training diverged in epoch {epoch + 1}: the loss is {logs['loss']}"
                + (f", and {weight} is not finite" if weight else "")
                + f". Try a lower learning rate. The last good checkpoint stays in {self.folder}."
            )
        older = list(self.folder.glob("epoch-*.weights.h5"))
        write_atomically(self.folder / f"epoch-{epoch + 1:06}.weights.h5", self.model.save_weights)
        for path in older:
            path.unlink()
        self.last = time.monotonic()
