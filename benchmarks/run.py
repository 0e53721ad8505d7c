"""Run the benchmarks, and print their tables. It needs Linux, and the `dev` dependency group."""

import argparse
import importlib
import os
import re
from pathlib import Path
from typing import Any

import contest
import features
import shapes
import waits
from peer import NETWORKS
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


def _hardware() -> dict[str, Any]:
    import torch

    import hxzoo

    gpu = torch.cuda.is_available() and torch.cuda.get_device_name()
    name = gpu or re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return dict.fromkeys([name, hxzoo.graph.config.resolve_dtype("auto"), bool(gpu)])


def main() -> None:
    sections = {
        "peer": lambda: [
            row
            for name in args.networks
            for row in contest.run(name, args.backends, args.batch_size, args.repeats, *hardware)
        ],
        "algebra": lambda: milliseconds(shapes.algebra_tasks, repeats=args.repeats),
        "sizes": lambda: milliseconds(shapes.size_tasks, repeats=args.repeats),
        "layers": lambda: milliseconds(shapes.layer_tasks, repeats=args.repeats),
        "waits": lambda: waits.run(args.backends),
        "loader": lambda: milliseconds(
            waits.loader_tasks, args.data / "imagenette", repeats=args.repeats
        ),
        "features": lambda: features.run(args.data / "flowers"),
        "distance": lambda: importlib.import_module("distance").run(),
        "exported": lambda: importlib.import_module("exported").run(),
        "memory": lambda: importlib.import_module("memory").run(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(sections)}; by default all")
    parser.add_argument("--backends", nargs="+", default=BACKENDS, help=f"and {contest.WHOLE}")
    parser.add_argument("--networks", nargs="+", default=NETWORKS, choices=NETWORKS)
    parser.add_argument("--batch-size", type=int, default=8, help="against the peer")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("HXZOO_DATA"), help="for loader and features"
    )
    args = parser.parse_args()
    if unknown := set(args.sections) - set(sections):
        parser.error(f"no section {', '.join(unknown)}")
    probe = Worker("torch", _hardware)
    probe.close()
    processor, dtype, gpu = probe.names
    print(f"On {processor}, whose fastest dtype is {dtype}.\n")
    hardware = dtype == "mixed_bfloat16", gpu
    for name in args.sections or sections:
        print(f"## {name}\n", flush=True)
        if name in ("loader", "features") and not args.data:
            print("Skipped: it needs --data, a folder that holds imagenette/ and flowers/.\n")
        else:
            print_table(sections[name]())


if __name__ == "__main__":
    main()
