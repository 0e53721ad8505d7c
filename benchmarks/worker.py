"""Timing tasks in processes of their own, since a process has only one backend."""

import functools
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

_TURN = 0.5  # seconds, for which a short task is repeated


class Worker:
    """Holds the tasks that `make(*args)` returns, by name, and runs one when asked."""

    def __init__(self, backend: str, make: Callable[..., Mapping[Any, Any]], *args: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=_serve, args=(theirs, backend, make, args), daemon=True
        )
        self.process.start()
        theirs.close()

    @functools.cached_property
    def names(self) -> list[Any]:
        """Those of the tasks, once they are ready."""
        return self.pipe.recv()

    def start(self, name: Any, least: float = 0) -> None:
        """Begin a task, which is repeated until `least` seconds have passed."""
        if name not in self.names:
            raise KeyError(name)
        self.pipe.send((name, least))

    def result(self) -> tuple[float, float]:
        """The median seconds of that task, and the MB by which memory has so far peaked."""
        return self.pipe.recv()

    def run(self, name: Any, least: float = 0) -> tuple[float, float]:
        self.start(name, least)
        return self.result()

    def close(self) -> None:
        self.pipe.send(None)
        self.process.join()


def _serve(pipe: Any, backend: str, make: Callable[..., Any], args: Any) -> None:
    os.environ["KERAS_BACKEND"] = backend
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share one GPU
    tasks = make(*args)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    pipe.send(list(tasks))
    for name, least in iter(pipe.recv, None):
        seconds: list[float] = []
        while not seconds or sum(seconds) < least:
            start = time.perf_counter()
            tasks[name]()
            seconds.append(time.perf_counter() - start)
        peak = _gpu_peak(backend) or resource.getrusage(0).ru_maxrss * 1024 - resident
        pipe.send((statistics.median(seconds), peak / 1e6))


def _gpu_peak(backend: str) -> int:
    """The most bytes that this process has had in use on a GPU."""
    library = sys.modules.get(backend)
    if backend == "jax":
        return (library.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    if backend == "torch":
        return library and library.cuda.is_initialized() and library.cuda.max_memory_allocated()
    gpus = library.config.list_logical_devices("GPU")
    return gpus and library.config.experimental.get_memory_info("GPU:0")["peak"]


def in_turns(entries: Mapping[Any, tuple[Worker, Any]], repeats: int) -> dict[Any, float]:
    """The median seconds of each (worker, task). Taking turns, they share the machine's moods."""
    for worker, task in entries.values():
        worker.run(task)
    rounds = [
        {key: worker.run(task, _TURN)[0] for key, (worker, task) in entries.items()}
        for _ in range(repeats)
    ]
    return {key: statistics.median(times[key] for times in rounds) for key in entries}


def print_table(rows: Iterable[Mapping[str, Any]]) -> None:
    """Print Markdown."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns)]
    for row in rows:
        cells = (row.get(column, "") for column in columns)
        lines.append([f"{c:.3g}" if isinstance(c, float) and c < 999 else str(c) for c in cells])
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)
