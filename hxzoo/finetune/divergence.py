"""Stopping a run that has diverged."""

import math
from typing import Any

import keras
import numpy as np


class StopIfDiverged(keras.callbacks.Callback):
    """Raises `FloatingPointError` within a few steps of a loss that is not finite."""

    async_safe = True  # so that a GPU need not wait for it
    _failed_step: int | None = None
    advice = ""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # On JAX, `self.model` touches the weights, which another thread may be updating.
        self._failed_step, self._running = None, self.model

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._failed_step is None and not math.isfinite(logs.get("loss", 0)):
            self._failed_step, self._running.stop_training = batch + 1, True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        weights = self.model.weights
        broken = next((w.path for w in weights if not np.isfinite(w.numpy()).all()), None)
        if not broken and self._failed_step is None:
            return
        signs = [f"the loss was not finite at step {self._failed_step}"] * bool(self._failed_step)
        signs += [f"{broken} holds NaN or infinity"] * bool(broken)
        if (epoch, self._failed_step) == (0, 1):
            cause = "It began so: look for NaN in the data, the starting weights or the loss."
        else:
            optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
            rate = optimizer.get_config().get("learning_rate")  # the peak, or else a schedule
            value = f": it is {rate:.3g}" if isinstance(rate, float) else ""
            cause = f"The likeliest cause is a learning rate that is too high{value}."
            cause += " In a stream, a label that is out of range does the same."
        raise FloatingPointError(
            f"Training diverged in epoch {epoch + 1}: {' and '.join(signs)}. {cause}{self.advice}"
        )
