"""The `hxzoo` command. Each command's module has `add_arguments(parser)` and `run(args)`.

A module imports no backend until `run`, and its docstring is the command's help.
"""

import argparse
import atexit
import gc
import importlib
import sys
import warnings
from collections.abc import Sequence

import hxzoo

COMMANDS = [
    "list",
    "predict",
    "explain",
    "train",
    "evaluate",
    "report",
    "tree",
    "export",
    "publish",
]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("hxzoo", description="Image models that explain themselves.")
    parser.add_argument("--version", action="version", version=hxzoo.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name in COMMANDS:
        module = importlib.import_module(f"hxzoo.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    atexit.register(gc.freeze)  # or Python spends a second taking the backend apart
    warnings.formatwarning = lambda message, *_, **__: f"hxzoo: warning: {message}\n"
    try:
        args.run(args)
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        print(f"hxzoo: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
