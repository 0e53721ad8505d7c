"""Timing tasks in processes of their own, since a process has only one backend."""

import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any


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
        self.names = self.pipe.recv()

    def run(self, name: Any) -> tuple[float, float]:
        """The seconds that a task took, and the MB by which memory has so far peaked."""
        self.pipe.send(name)
        return self.pipe.recv()

    def close(self) -> None:
        self.pipe.send(None)
        self.process.join()


def _serve(pipe: Any, backend: str, make: Callable[..., Any], args: Any) -> None:
    os.environ["KERAS_BACKEND"] = backend
    tasks = make(*args)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    pipe.send(list(tasks))
    for name in iter(pipe.recv, None):
        start = time.perf_counter()
        tasks[name]()
        seconds = time.perf_counter() - start
        pipe.send((seconds, (resource.getrusage(0).ru_maxrss * 1024 - resident) / 1e6))


def in_turns(entries: Mapping[Any, tuple[Worker, Any]], repeats: int) -> dict[Any, float]:
    """The median seconds of each (worker, task). Taking turns, they share the machine's moods."""
    rounds = [
        {key: w.run(task)[0] for key, (w, task) in entries.items()} for _ in range(repeats + 1)
    ]
    return {key: statistics.median(times[key] for times in rounds[1:]) for key in entries}


def print_table(rows: Iterable[Mapping[str, Any]]) -> None:
    """Print Markdown."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns)]
    for row in rows:
        cells = (row.get(column, "") for column in columns)
        lines.append([f"{c:.3g}" if isinstance(c, float) and c < 999 else str(c) for c in cells])
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)
