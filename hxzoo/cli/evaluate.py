"""Measure a model on labelled images."""

import argparse

import hxzoo
from hxzoo.cli.common import add_model_arguments, held_out_split, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a folder of class folders, or a tensorflow-datasets name")
    parser.add_argument("--split", help="by default val, or else test")
    parser.add_argument("--colour-fidelity", action="store_true", help="over 100 of the images")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    dataset = hxzoo.data.load(args.data, held_out_split(args.data, args.split))
    model = load_model(args)
    figures = hxzoo.metrics.score(model, dataset)
    if args.colour_fidelity:
        figures["colour_fidelity"] = hxzoo.metrics.mean_colour_fidelity(model, dataset)
    print(f"images\t{dataset.num_examples}")
    for name, value in figures.items():
        print(f"{name}\t{value:.4f}")
