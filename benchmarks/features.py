"""Whole tasks as a user calls them, on few and on many photos. Each is run once, on torch."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from peer import DEFAULT_PRESET
from worker import Worker

SIZES = (100, 1000)


def _tasks(folder: Path) -> dict[tuple[str, int], Any]:
    import hxzoo

    warnings.simplefilter("ignore")  # of a tree on 100 photos
    scratch, everything = tempfile.TemporaryDirectory(), hxzoo.data.load(folder)
    order = np.random.default_rng(0).permutation(everything.num_examples)
    parts = {size: everything.take(order[:size]) for size in SIZES}

    def new(**options: Any) -> Any:
        return hxzoo.from_preset(DEFAULT_PRESET, class_names=everything.class_names, **options)

    def fit(photos: Any, alignment: bool = True, masks: bool = False) -> None:
        tuned = new(image_size=64)
        tuned.recipe.alignment *= alignment
        if masks:
            boxes = [None if row % 5 else (0.2, 0.2, 0.8, 0.8) for row in range(len(photos.paths))]
            examples = photos.paths, photos.labels
            photos = hxzoo.data.load(examples, masks=boxes, class_names=photos.class_names)
        tuned.fit(photos, verbose=0)

    def frozen(photos: Any) -> Any:
        tuned = new()
        tuned.backbone.trainable, tuned.recipe.augment = False, None
        tuned.compile()
        tuned.fit(photos, epochs=5, verbose=0)
        return tuned

    def overlays(photos: Any) -> None:
        for why in hxzoo.explain_batches(model, photos):
            for row in range(len(why)):
                why.overlay(row)

    model, page = frozen(parts[SIZES[0]]), Path(scratch.name, "report.html")
    tasks = {
        "Scores with their intervals": lambda x: str(hxzoo.metrics.score(model, x)),
        "Calibration and an operating point": lambda x: model.calibrate(x, {x.class_names[0]: 0.9}),
        "Overlays at the photos' own size": overlays,
        "The atlas of a layer": lambda x: hxzoo.atlas(model, x, "block3_conv2", limit=16),
        "A report": lambda x, _=scratch: hxzoo.report.write_html(model, x, page),
        "A tree's fit": lambda x: hxzoo.SurrogateTree(model).fit(x, verbose=0, seed=0),
        "Five epochs of a head on a frozen backbone": frozen,
        "An epoch at 64 px, without alignment": partial(fit, alignment=False),
        "The same with alignment": fit,
        "The same with alignment and masks": partial(fit, masks=True),
    }
    return {(name, n): partial(task, parts[n]) for name, task in tasks.items() for n in SIZES}


def run(folder: Path) -> list[dict[str, Any]]:
    """Seconds, for the default preset and the photos of class folders."""
    worker, rows = Worker("torch", _tasks, folder), {}
    for name, size in worker.names:
        seconds, _ = worker.run((name, size))
        rows.setdefault(name, {"seconds": name})[f"{size:,} photos"] = seconds
    worker.close()
    return list(rows.values())
