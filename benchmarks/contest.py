"""hxzoo beside the `bcos` package, on one network."""

from collections.abc import Sequence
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


def _limit_tasks(flops: float) -> Tasks:
    """As much arithmetic as eight passes, in the convolution that this machine does fastest."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    repeats = round(8 * flops / (2 * 8 * 56 * 56 * 9 * 128 * 64))

    def task(dtype: Any) -> Any:
        x, kernel = (
            torch.randn(shape).to(device, dtype, memory_format=torch.channels_last)
            for shape in ((8, 128, 56, 56), (64, 128, 3, 3))
        )
        return lambda: [
            torch.conv2d(x, kernel, padding=1)[0, 0, 0, 0].item() for _ in range(repeats)
        ]

    return dict(zip(DTYPES, map(task, (torch.float32, torch.bfloat16)), strict=True))


def run(
    network: str, backends: Sequence[str], batch: int, repeats: int, bfloat16: bool
) -> list[dict[str, Any]]:
    """Images a second; the ratio to the peer at its best, or for float32 to its float32."""
    dtypes = DTYPES[: 1 + bfloat16]
    names = [("bcos", dtype) for dtype in dtypes]
    names += [(backend, "float32") for backend in backends]
    if bfloat16:
        names += [(who, DTYPES[1]) for who in backends]
    workers = {
        (who, dtype): Worker(
            "torch" if who in ("bcos", WHOLE) else who, _tasks, network, who, dtype, batch
        )
        for who, dtype in names
    }
    limit = Worker("torch", _limit_tasks, _flops(network))
    rows = {name: {"network": network, "contender": " ".join(name)} for name in names}

    def rivals(values: dict[Any, float], dtype: str) -> list[float]:
        return [values["bcos", other] for other in DTYPES[: DTYPES.index(dtype) + 1]]

    for task, passes in PASSES.items():
        turns = max(repeats, 3 * repeats // passes)  # a short task is noisier
        entries = {name: (worker, task) for name, worker in workers.items()}
        for (who, _), worker in workers.items():
            if who == WHOLE:  # it compiles at the second call, which is then the one that warms up
                worker.run(task)
        seconds = in_turns(entries | {dtype: (limit, dtype) for dtype in dtypes}, turns)
        images = 1 if task == "explain_all" else batch
        for name, row in rows.items():
            ratio = min(rivals(seconds, name[1])) / seconds[name]
            share = seconds[name[1]] / 8 * passes * images / seconds[name]
            against = "" if name[0] == "bcos" else f"{ratio:.2f}×, "
            row[task] = f"{images / seconds[name]:.3g} ({against}{share:.0%})"
        if task == "train":
            peaks = {name: worker.run(task)[1] for name, worker in workers.items()}
    for name, row in rows.items():
        against = (
            "" if name[0] == "bcos" else f" ({peaks[name] / min(rivals(peaks, name[1])):.2f}×)"
        )
        row["training memory, MB"] = f"{peaks[name]:.0f}{against}"
    for worker in (*workers.values(), limit):
        worker.close()
    return list(rows.values())
