"""Refit the heads of Imagenette presets so that they point better, and save them as new presets.

A network that only ever sees whole pictures may put its evidence against the absent classes in
one place, such as the top edge, and let faint evidence for them stand everywhere else. In a grid,
that lands in the wrong cells. So this trains the head alone, on the cells of grids of training
images, with a penalty wherever a place does not speak against an absent class.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np
import proof_common as common
from keras import ops
from proof_common import Row, having

from hxzoo.metrics.probing import scores
from hxzoo.models.editing import rebuilt

STEPS, BATCH, RATE = 150, 48, 2e-3
OFF_TARGET, MARGIN, PENALTY = 0.001, 1.0, 0.05
FACTS = ("description", "data", "started_from", "license", "terms", "limits")


def _features(model: Any, dataset: Any, dtype: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The feature map of each image as a cell of a 2×2 grid, then of half of them alone."""
    images = np.concatenate(list(dataset.images()))
    count, side = len(images), images.shape[1]
    grids = (
        images.reshape(-1, 2, 2, side, side, 3).swapaxes(2, 3).reshape(-1, 2 * side, 2 * side, 3)
    )
    whole = scores(rebuilt(model, dtype, 2 * side).backbone, grids)
    alone = scores(rebuilt(model, dtype).backbone, images[: count // 2])
    cells = whole.reshape(-1, 2, alone.shape[1], 2, *alone.shape[2:]).swapaxes(2, 3)
    labels = np.concatenate([dataset.labels, dataset.labels[: count // 2]])
    return np.concatenate([cells.reshape(-1, *alone.shape[1:]), alone]), labels


def _refit(model: Any, features: np.ndarray, labels: np.ndarray) -> None:
    conv, last = model.get_layer("head_conv"), model.get_layer("head_logits")
    kernel = conv.components.numpy()
    conv.components.assign(kernel / np.linalg.norm(kernel, axis=2))  # the scale that RATE is for
    crossentropy = hxzoo.models.SigmoidCrossentropy(OFF_TARGET)

    def loss(rows: Any, evidence: Any) -> Any:
        stray = ops.relu(evidence / last.temperature + MARGIN) * (1 - rows[:, None, None])
        return crossentropy(rows, last(ops.mean(evidence, (1, 2)))) + PENALTY * ops.mean(stray)

    head = keras.Sequential([keras.Input(features.shape[1:]), conv])
    head.compile(keras.optimizers.Adam(RATE), loss, jit_compile=False)
    targets = np.eye(model.num_classes, dtype="float32")[labels]
    for rows in np.random.default_rng(0).integers(len(labels), size=(STEPS, BATCH)):
        head.train_on_batch(features[rows], targets[rows])


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    for preset in (name for name in args.presets if not having(rows, preset=name)):
        model = hxzoo.from_preset(preset)
        record, head = model.origin, model.layers[-3:]
        training = model.align(hxzoo.data.load(args.data / "imagenette", "train"))
        chosen = np.random.default_rng(0).permutation(training.num_examples)[: args.images // 4 * 4]
        features, labels = _features(model, training.take(chosen), args.dtype)
        held_out = common.validation(model, args)
        backbone = rebuilt(model, args.dtype).backbone
        seen = np.concatenate([scores(backbone, batch) for batch in held_out.images()])

        before = _accuracy(head, seen, held_out.labels)
        _refit(model, features, labels)
        after = _accuracy(head, seen, held_out.labels)
        recipe = f"{record.recipe} Then its head was refitted: `python training/proof_heads.py`."
        facts = {name: getattr(record, name) for name in FACTS}
        model.save_to_preset(args.out / record.name, half=True, recipe=recipe, **facts)
        if not args.subset:
            fidelity = hxzoo.metrics.mean_colour_fidelity(model, held_out)
            folder = args.out / record.name
            hxzoo.presets.measure(folder, held_out, record.split, colour_fidelity=fidelity)
        yield {"preset": preset, "images": len(seen), "before": before, "after": after}


def _accuracy(head: list[Any], features: np.ndarray, labels: np.ndarray) -> float:
    model = keras.Sequential([keras.Input(features.shape[1:]), *head])
    return float(np.mean(model.predict(features, verbose=0).argmax(axis=1) == labels))


def tabulate(rows: list[Row]) -> list[list[str]]:
    table = [["Preset", "Val images", "Accuracy before", "Accuracy after"]]
    for row in rows:
        figures = (f"{row[name]:.1%}" for name in ("before", "after"))
        table.append([f"`{row['preset']}`", str(row["images"]), *figures])
    return table


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__, common.BCOS)
    parser.add_argument("--out", type=Path, default="runs/refit", help="for the new presets")
    parser.add_argument("--images", type=int, default=400, help="of the training split")
    parser.add_argument("--dtype", help="in which the features are computed (float32)")
    common.run(parser.parse_args(argv), measure, tabulate)


if __name__ == "__main__":
    main()
