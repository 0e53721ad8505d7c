"""Convert timm's ResNet-18 into a B-cos backbone, on Imagenette's training images. Resumable."""

import argparse
import json
import math
from pathlib import Path

from huggingface_hub import hf_hub_download

import hxzoo

BACKBONES = {"bcos_resnet18_real_imagenet": 1, "phbcos_resnet18_n3_imagenet": 3}
IMAGES = 600_000


def imagenet_names() -> list[str]:
    """The first word or phrase for each of ImageNet's classes, from a model's config on the hub."""
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    names = [config["id2label"][str(number)].split(",")[0] for number in range(1000)]
    names[134], names[517], names[639] = "crane (bird)", "crane (machine)", "tank suit"  # repeats
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BACKBONES)
    parser.add_argument("--data", type=Path, required=True, help="the folder that has imagenette/")
    parser.add_argument("--source", default="hf://timm/resnet18.a1_in1k", help="or its folder")
    parser.add_argument("--runs", type=Path, default="runs", help="checkpoints go in RUNS/NAME")
    parser.add_argument("--out", type=Path, default="presets", help="the preset is OUT/NAME")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--steps", type=int, help=f"by default, enough for {IMAGES:,} images")
    length.add_argument("--epochs", type=int)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--image-size", type=int, default=160)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--dtype", default="auto")
    args = parser.parse_args()

    import keras

    keras.utils.set_random_seed(0)
    folder = args.data / "imagenette" if (args.data / "imagenette").is_dir() else args.data
    images = hxzoo.data.load(folder, "train", batch_size=args.batch_size, workers=args.workers)
    steps = args.steps or (args.epochs or 0) * len(images) or math.ceil(IMAGES / args.batch_size)
    n = BACKBONES[args.name]
    model = hxzoo.convert(args.source, n, image_size=args.image_size, dtype=args.dtype)
    model.class_names = imagenet_names()
    model.recover(
        images.cached(),
        steps,
        learning_rate=args.learning_rate,
        checkpoints=args.runs / args.name,
        verbose=2,
    )
    kind = "B-cos" if n == 1 else f"PHB-cos (n = {n})"
    record = model.save_to_preset(
        args.out / args.name,
        half=True,
        description=f"A {kind} ResNet-18 to fine-tune, converted from ImageNet weights.",
        data="Imagenette's training images (fast.ai, from ImageNet), without their labels.",
        recipe=(
            f"`python -m training.recipes.resnet18_backbones`: `hxzoo.convert`, then a recovery "
            f"of about {steps:,} steps of {args.batch_size} images at {args.image_size} px, which "
            "matches the original's feature maps and logits."
        ),
        license="apache-2.0",
        terms=(
            "The original weights (Wightman, Touvron and Jégou, 2021) are under Apache-2.0. They "
            "and Imagenette come from ImageNet, whose terms allow non-commercial research and "
            "education only."
        ),
        limits=[
            "Its ImageNet accuracy is unmeasured. The 1000 logits, in ImageNet's order, imitate "
            "the original's on pictures of only ten classes: fine-tune it with `num_classes`.",
            "It has in effect seen Imagenette val, nearly all of which is in the original's "
            "training set. Its score there is not comparable with that of a model trained anew.",
        ],
    )
    print(f"Saved {args.out / args.name}: {record.params:,} parameters")


if __name__ == "__main__":
    main()
