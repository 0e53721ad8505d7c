"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hxzoo

if TYPE_CHECKING:
    from hxzoo.data import Dataset

DEFAULT_PRESET = "phbcos_resnet_tiny_n3_imagenette"
DATA_HELP = "class folders, a table of paths and labels, an .npz file or a tensorflow-datasets name"


def add_model_arguments(parser: argparse.ArgumentParser, preset: str = DEFAULT_PRESET) -> None:
    parser.add_argument(
        "-p",
        "--preset",
        default=preset,
        help="a name, a folder, hf://org/name or bcos://NAME (%(default)s)",
    )
    parser.add_argument("--weights", type=Path, help="for bcos://NAME: a .pth file on disk")
    parser.add_argument("--image-size", type=int, help="in place of the preset's")
    parser.add_argument("--bit-depth", type=int, help="of 16-bit files that state none")
    parser.add_argument("--dtype", help="'auto' is the fastest on this machine (float32)")


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--label-column",
        action="append",
        dest="label_columns",
        metavar="NAME",
        help="a table's column of labels; or, repeated, its column of 1 and 0 for each class",
    )
    parser.add_argument("--path-column", metavar="NAME", help="a table's column of image files")
    parser.add_argument("--separator", help="what parts several labels in one cell")
    parser.add_argument("--group-column", metavar="NAME", help="such as the patient's; or 'none'")
    parser.add_argument("--mask-column", metavar="NAME", help="of masks or boxes; or 'none'")


def table_options(args: argparse.Namespace) -> dict[str, Any]:
    """What `add_table_arguments` has parsed, as arguments of `hxzoo.data.load`."""
    options = {name: getattr(args, name) for name in ("label_columns", "path_column", "separator")}
    for name in ("group_column", "mask_column"):
        options[name] = False if getattr(args, name) == "none" else getattr(args, name)
    return options


def load_model(args: argparse.Namespace, **options: Any) -> Any:
    options |= {name: getattr(args, name) for name in ("weights", "image_size", "dtype")}
    return hxzoo.from_preset(args.preset, **options)


def load_classifier(args: argparse.Namespace) -> Any:
    model = load_model(args)
    if not isinstance(model, hxzoo.models.Classifier):
        raise ValueError(
            f"{args.preset} is not one of hxzoo's classifiers. `hxzoo tree` takes a tree, "
            "or any Keras model as its teacher."
        )
    return model


def find_images(paths: list[Path]) -> list[str]:
    """The files that are named, and all images in the folders and tables. All can be read."""
    return [file for path in paths for file in hxzoo.data.load_all(path).check().paths or ()]


def open_images(paths: list[Path], args: argparse.Namespace) -> tuple["Dataset", list["Dataset"]]:
    """The files that are named and all images in the folders and tables: as one, and apart."""
    parts = [hxzoo.data.load_all(path, args.path_column) for path in paths]
    files = [file for part in parts for file in part.paths or ()]
    return hxzoo.data.load(files, group_column=False, bit_depth=args.bit_depth), parts


def held_out_split(
    data: str, split: str | None, label_columns: Any = None, **columns: Any
) -> str | None:
    """`split`, or else the held-out one, if the data has one with labels."""
    if split:
        return split
    found = hxzoo.data.sources.labelled_splits(data, label_columns, **columns)
    return next((name for name in ("val", "test") if name in found), None)
