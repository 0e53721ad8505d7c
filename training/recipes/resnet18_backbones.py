"""Turn timm's ResNet-18 into a B-cos backbone: a recovery, then distillations. Resumable.

The data folder holds `imagenette/`, Caltech-101's `101_ObjectCategories/`, `imagen/`, and for the
score alone the NIPS 2017 development set as `nips/images/` and `nips/images.csv`.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np
from huggingface_hub import hf_hub_download

from training.common.calibration import PLANS, calibrate
from training.common.distillation import Distillation, broad_photos
from training.common.from_scratch import add_skipping, fidelity, remaining
from training.common.photos import nips

BACKBONES = {
    "bcos_resnet18_real_imagenet": (1, [Distillation(16, 0.005, {0: 0.7, 6: 0.25})]),
    "phbcos_resnet18_n3_imagenet": (
        3,
        [
            Distillation(26, 0.01, {0: 0.5, 4: 0.12}, 128),
            Distillation(15, 0.003, {0: 0.04}, per_class=120),
        ],
    ),
}
STEPS, BATCH, SIDE = 4688, 128, 160  # of the recovery
SIZE = 224


def imagenet_names() -> list[str]:
    """The first word or phrase for each of ImageNet's classes, from a model's config on the hub."""
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    names = [config["id2label"][str(number)].split(",")[0] for number in range(1000)]
    names[134], names[517], names[639] = "crane (bird)", "crane (machine)", "tank suit"  # repeats
    return names


def recovered(args: argparse.Namespace, original: Any) -> Any:
    """The first stage's backbone, under the original's head, centred over the classes."""
    n, _ = BACKBONES[args.name]
    model = hxzoo.convert(args.source, n, image_size=SIDE, dtype="auto")
    if args.trained:
        model.pending, trained = None, hxzoo.from_preset(args.trained / args.name)
        for layer in filter(lambda layer: layer.weights, model.backbone.layers):
            layer.set_weights(trained.get_layer(layer.name).get_weights())
    else:
        images = hxzoo.data.load(args.data / "imagenette", "train", batch_size=BATCH).cached()
        model.recover(images, STEPS, checkpoints=args.runs / args.name / "recovery", verbose=2)
    kernel = original.head.conv.get_weights()[0]
    model.head.conv.set_weights([kernel - kernel.mean(axis=-1, keepdims=True)])
    return model


def compare(model: Any, original: Any, photos: list[Path]) -> None:
    """Print the figures by which settings are chosen."""
    given, wanted = (m.predict(photos, verbose=0).argmax(1) for m in (model, original))
    found = hxzoo.metrics.controlled_colour_fidelity(model, (photos, wanted), 20)
    print(f"Held-out photos: {np.mean(given == wanted):.1%} as the original; {found}", flush=True)


def main() -> None:
    parser, data = argparse.ArgumentParser(description=__doc__), os.environ.get("HXZOO_DATA")
    parser.add_argument("name", choices=BACKBONES)
    parser.add_argument("--data", type=Path, default=data, required=not data, help="$HXZOO_DATA")
    parser.add_argument("--source", default="hf://timm/resnet18.a1_in1k", help="or its folder")
    parser.add_argument("--runs", type=Path, default="runs", help="checkpoints go in RUNS/NAME")
    parser.add_argument("--out", type=Path, default="presets", help="the preset is OUT/NAME")
    add_skipping(parser)
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    n, stages = BACKBONES[args.name]
    original = hxzoo.convert(args.source, b=None, image_size=SIDE, dtype="auto")
    model = recovered(args, original)
    for number, stage in remaining(stages, args):
        model, original = (hxzoo.graph.rebuilt(m, image_size=stage.side) for m in (model, original))
        keras.utils.set_random_seed(number)
        photos, _ = broad_photos(args.data, stage.per_class)
        stage.run(model, original, photos, args.runs / args.name / f"stage_{number}")
    model = hxzoo.graph.rebuilt(model, "float32", SIZE)
    model.class_names, preset = imagenet_names(), args.out / args.name
    kind = "B-cos" if n == 1 else f"PHB-cos (n = {n})"
    model.save_to_preset(
        preset,
        half=True,
        description=f"A {kind} ResNet-18 for ImageNet's 1000 classes, and to fine-tune.",
        data=(
            "Photos without their labels: Imagenette train (fast.ai, from ImageNet), Caltech-101 "
            "(Fei-Fei et al.), and imagen (A. Schumacher, from ImageNet)."
        ),
        recipe=(
            f"`hxzoo.convert`; a recovery of about {STEPS:,} steps of {BATCH} Imagenette images at "
            f"{SIDE} px; then, under the original's centred head, "
            f"{'; then '.join(stage.summary() for stage in stages)}: "
            f"`python -m training.recipes.resnet18_backbones {args.name}`."
        ),
        license="apache-2.0",
        terms=(
            "The original weights (Wightman, Touvron and Jégou, 2021) are under Apache-2.0. They "
            "and most of the photos come from ImageNet, whose terms allow non-commercial research "
            "and education only."
        ),
        limits=[
            "Its accuracy on ImageNet's own validation set is unmeasured, and will be lower: the "
            "NIPS 2017 photos are easier.",
            "It has in effect seen Imagenette val, nearly all of which is in the original's "
            "training set. Its score there is not comparable with that of a model trained anew.",
        ],
    )
    compare(model, hxzoo.graph.rebuilt(original, "float32", SIZE), broad_photos(args.data)[1])
    scored, credits = nips(args.data, model.class_names)
    split = "the NIPS 2017 development set"
    hxzoo.presets.measure(preset, scored, split, **fidelity(preset, scored))
    hxzoo.presets.add_sheet(preset, scored, credits)
    record = calibrate(preset, PLANS["imagenet"], args.data, args.runs / "outputs")
    print(f"{args.name}: {record.accuracy:.1%}, {record.params:,} parameters, {record.metrics}")


if __name__ == "__main__":
    main()
