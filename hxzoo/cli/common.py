"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import Any

import hxzoo

DEFAULT_PRESET = "phbcos_resnet_tiny_n3_imagenette"


def add_model_arguments(parser: argparse.ArgumentParser, preset: str = DEFAULT_PRESET) -> None:
    parser.add_argument(
        "-p", "--preset", default=preset, help="a name, a folder or hf://org/name (%(default)s)"
    )
    parser.add_argument("--image-size", type=int, help="in place of the preset's")
    parser.add_argument("--dtype", help="'auto' is the fastest on this machine (float32)")


def load_model(args: argparse.Namespace, **options: Any) -> Any:
    return hxzoo.from_preset(args.preset, image_size=args.image_size, dtype=args.dtype, **options)


def find_images(paths: list[Path]) -> list[str]:
    """The files that are named, and all images under the folders that are named."""
    from hxzoo.data.sources import image_files

    files: list[str] = []
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder at {path}")
        found = list(image_files(path)) if path.is_dir() else [str(path)]
        if not found:
            raise ValueError(f"There are no images in {path}")
        files += found
    return files


def held_out_split(data: str, split: str | None) -> str | None:
    """`split`, or else the held-out one, if the data comes in splits."""
    from hxzoo.data.sources import splits_of

    if split or Path(data).is_file():
        return split
    if not Path(data).is_dir():
        return None if Path(data).is_absolute() else "val"
    return next((name for name in ("val", "test") if name in splits_of(Path(data))), None)
