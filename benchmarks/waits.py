"""What a user waits for besides the steps: imports, loading, first calls and the data loader."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from peer import DEFAULT_PRESET as PRESET
from worker import Worker

COMMANDS = {
    "`import hxzoo`": ["-c", "import hxzoo"],
    "`hxzoo list`": ["-m", "hxzoo", "list"],
    "`import keras`": ["-c", "import keras"],
    "`hxzoo explain`": ["-m", "hxzoo", "explain"],
}


def _command_seconds(backend: str, arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start, environment = time.perf_counter(), os.environ | {"KERAS_BACKEND": backend}
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


def _first_calls() -> dict[str, Any]:
    import hxzoo

    hxzoo.models  # noqa: B018
    images, held = np.random.default_rng(0).integers(0, 256, (32, 160, 160, 3), "uint8"), []
    return {
        "`from_preset`": lambda: held.append(hxzoo.from_preset(PRESET)),
        "first `predict`": lambda: held[0].predict(images[:1]),
        "first `explain`": lambda: held[0].explain(images[:1]),
        "first training step": lambda: held[0].train_on_batch(images, np.arange(32) % 10),
        "second training step": lambda: held[0].train_on_batch(images, np.arange(32) % 10),
    }


def run(backends: list[str]) -> list[dict[str, Any]]:
    """Seconds. Commands are the median of three new processes."""
    rows = []
    for backend in backends:
        row: dict[str, Any] = {"backend": backend}
        for name, arguments in COMMANDS.items():
            row[name] = statistics.median(_command_seconds(backend, arguments) for _ in range(3))
        worker = Worker(backend, _first_calls)
        rows.append(row | {name: worker.run(name)[0] for name in worker.names})
        worker.close()
    return rows


def loader_tasks(folder: Path) -> dict[str, Any]:
    """An epoch of 256 images from files, and one from the same batches in memory."""
    import hxzoo

    model = hxzoo.from_preset(PRESET, dtype="auto")
    files = hxzoo.data.load(folder)
    files = files.take(np.linspace(0, files.num_examples - 1, 256).astype(int))
    batches = model.align(files).for_training(model.image_size)
    images, labels = map(np.concatenate, zip(*batches, strict=True))
    return {
        "from files": lambda: model.fit(files, verbose=0),
        "from memory": lambda: model.fit(images, labels, verbose=0),
    }
