"""Print each image's likeliest classes, with their probabilities."""

import argparse
from pathlib import Path

from hxzoo.arguments import whole
from hxzoo.cli.common import add_model_arguments, find_images, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, help="files and folders")
    parser.add_argument("--top", type=int, default=1, help="classes an image (%(default)s)")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from scipy.special import expit

    top, files = whole("--top", args.top), find_images(args.images)
    model = load_model(args)
    names = model.class_names
    for file, logits in zip(files, model.predict(files), strict=True):
        best = logits.argsort()[::-1][:top]
        print(file, *(f"{names[index]}\t{expit(logits[index]):.3f}" for index in best), sep="\t")
