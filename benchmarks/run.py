"""Run the benchmarks, and print their tables. It needs Linux, and the `dev` dependency group."""

import argparse
import importlib
import os
from pathlib import Path
from typing import Any

import densenet
import shapes
import waits
from worker import Worker, in_turns, print_table

from hxzoo.backend.select import BACKENDS


def milliseconds(make: Any, *arguments: Any, repeats: int) -> list[dict[str, Any]]:
    """Time tasks on torch. Their names are (row, column), or a column alone."""
    worker, rows = Worker("torch", make, *arguments), {}
    times: dict[Any, float] = {}
    for training in (False, True):  # apart, or each step would make inference start anew
        names = [name for name in worker.names if ("train" in str(name)) == training]
        times |= in_turns({name: (worker, name) for name in names}, repeats)
    for name, seconds in times.items():
        row, column = name if isinstance(name, tuple) else ("", name)
        rows.setdefault(row, {"ms": row})[column] = round(1000 * seconds, 1)
    worker.close()
    return list(rows.values())


def main() -> None:
    sections = {
        "peer": lambda: densenet.run(
            args.backends, args.batch_size, args.repeats, not args.float32
        ),
        "algebra": lambda: milliseconds(shapes.algebra_tasks, repeats=args.repeats),
        "sizes": lambda: milliseconds(shapes.size_tasks, repeats=args.repeats),
        "layers": lambda: milliseconds(shapes.layer_tasks, repeats=args.repeats),
        "waits": lambda: waits.run(args.backends),
        "loader": lambda: milliseconds(
            waits.loader_tasks, args.data / "imagenette", repeats=args.repeats
        ),
        "distance": lambda: importlib.import_module("distance").run(),
        "exported": lambda: importlib.import_module("exported").run(),
        "memory": lambda: importlib.import_module("memory").run(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(sections)}; by default all")
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    parser.add_argument("--batch-size", type=int, default=8, help="against the peer")
    parser.add_argument(
        "--float32", action="store_true", help="leave out bfloat16, against the peer"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("HXZOO_DATA"), help="for loader"
    )
    args = parser.parse_args()
    if unknown := set(args.sections) - set(sections):
        parser.error(f"no section {', '.join(unknown)}")
    for name in args.sections or sections:
        print(f"## {name}\n", flush=True)
        if name == "loader" and not args.data:
            print("Skipped: it needs --data, a folder that holds imagenette/.\n")
        else:
            print_table(sections[name]())


if __name__ == "__main__":
    main()
