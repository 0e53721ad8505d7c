"""hxzoo beside the `bcos` package, on one network."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from peer import NETWORKS, Tasks, our_tasks, peer_tasks
from worker import Worker, in_turns

DTYPES = ("float32", "mixed_bfloat16")
WHOLE = "torch-compiled"
"""Among the backends, torch with `jit_compile=True`."""
PASSES = {"train": 3, "predict": 1, "explain": 2, "explain_all": 11}
"""The passes through the network that each task cannot do without."""


def _tasks(network: str, who: str, dtype: str, batch: int) -> Tasks:
    rng, side = np.random.default_rng(0), NETWORKS[network]
    data = rng.integers(0, 256, (batch, side, side, 3), "uint8"), rng.integers(0, 10, batch)
    if who == "bcos":
        return peer_tasks(network, *data, dtype)
    return our_tasks(network, *data, dtype, who == WHOLE)


def _flops(network: str) -> float:
    """The arithmetic of the products of one pass over one image."""
    import torch
    from peer import peer_network
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter, torch.no_grad():
        peer_network(network).eval()(torch.rand(1, 6, NETWORKS[network], NETWORKS[network]))
    return counter.get_total_flops()


def _limit_tasks(network: str, batch: int) -> Tasks:
    """As much arithmetic as a pass, in the convolution that this machine does fastest."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    repeats = round(_flops(network) / (2 * 56 * 56 * 9 * 128 * 64))

    def task(dtype: Any) -> Any:
        x, kernel = (
            torch.randn(shape).to(device, dtype, memory_format=torch.channels_last)
            for shape in ((batch, 128, 56, 56), (64, 128, 3, 3))
        )
        return lambda: sum(
            torch.conv2d(x, kernel, padding=1)[0, 0, 0, 0] for _ in range(repeats)
        ).item()

    return dict(zip(DTYPES, map(task, (torch.float32, torch.bfloat16)), strict=True))


def _warm_up(workers: Mapping[Any, Worker], together: bool) -> dict[Any, float]:
    """Each one's peak of memory in training. Where cores abound, all tasks compile `together`."""
    tasks = ["train", "train", *(PASSES if together else ())]
    peaks = {}
    for group in [list(workers)] if together else ([name] for name in workers):
        for name, task in itertools.product(group, tasks):
            workers[name].start(task)
        peaks |= {name: [workers[name].result() for _ in tasks][1][1] for name in group}
    for task in ("predict", "explain", "explain_all"):  # the second call compiles
        for name in (name for name in workers if name[0] == WHOLE):
            workers[name].run(task)
    return peaks


def run(
    network: str, backends: Sequence[str], batch: int, repeats: int, bfloat16: bool, gpu: bool
) -> list[dict[str, Any]]:
    """Images a second; the ratio to the peer at its best, or for float32 to its float32."""
    dtypes = DTYPES[: 1 + bfloat16]
    names = [("bcos", dtype) for dtype in dtypes]
    names += [(who, dtype) for dtype in dtypes[-1 if gpu else 0 :] for who in backends]
    workers = {
        (who, dtype): Worker(
            "torch" if who in ("bcos", WHOLE) else who, _tasks, network, who, dtype, batch
        )
        for who, dtype in names
    }
    limit = Worker("torch", _limit_tasks, network, batch)
    rows = {name: {"network": network, "contender": " ".join(name)} for name in names}

    def rivals(values: dict[Any, float], dtype: str) -> list[float]:
        return [values["bcos", other] for other in DTYPES[: DTYPES.index(dtype) + 1]]

    peaks = _warm_up(workers, together=gpu)
    for task, passes in PASSES.items():
        entries = {name: (worker, task) for name, worker in workers.items()}
        seconds = in_turns(entries | {dtype: (limit, dtype) for dtype in dtypes}, repeats)
        images = 1 if task == "explain_all" else batch
        for name, row in rows.items():
            ratio = min(rivals(seconds, name[1])) / seconds[name]
            share = seconds[name[1]] / batch * passes * images / seconds[name]
            against = "" if name[0] == "bcos" else f"{ratio:.2f}×, "
            row[task] = f"{images / seconds[name]:.3g} ({against}{share:.0%})"
    for name, row in rows.items():
        against = (
            "" if name[0] == "bcos" else f" ({peaks[name] / min(rivals(peaks, name[1])):.2f}×)"
        )
        row["training memory, MB"] = f"{peaks[name]:.0f}{against}"
    for worker in (*workers.values(), limit):
        worker.close()
    return list(rows.values())
