"""Write a preset as ONNX or as a SavedModel, with its explanation as further outputs."""

import argparse
from pathlib import Path

import hxzoo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("preset", help="a name, a folder, hf://org/name or bcos://NAME")
    parser.add_argument("--weights", type=Path, help="for bcos://NAME: a .pth file on disk")
    parser.add_argument("output", type=Path, help="NAME.onnx, or a new folder for a SavedModel")
    parser.add_argument("--format", help="onnx or saved_model (by the output's suffix)")
    parser.add_argument("--image-size", type=int, help="in place of the preset's")
    parser.add_argument(
        "--explain", action=argparse.BooleanOptionalAction, help="(if the model has explanations)"
    )
    parser.add_argument("--targets", action="store_true", help="an input: the classes to explain")
    parser.add_argument("--probabilities", action="store_true", help="as a further output")


def run(args: argparse.Namespace) -> None:
    options = {
        name: getattr(args, name) for name in ("image_size", "explain", "targets", "probabilities")
    }
    model = hxzoo.from_preset(args.preset, weights=args.weights)
    outputs = hxzoo.export(model, args.output, args.format, **options)
    print(f"Wrote {args.output}, with the outputs {', '.join(outputs)}")
