"""Imports point one way, and only `hxzoo.backend` knows a backend."""

import ast
from pathlib import Path

import pytest

pytestmark = pytest.mark.only_on("torch")
PACKAGE = Path(__file__).parents[1] / "hxzoo"
LEVELS = [
    "__main__ cli",
    "report",
    "presets exporting metrics",
    "trees",
    "models",
    "explanations finetune saving",
    "drawing",
    "graph",
    "layers optimizers quantizers",
    "ops manifolds",
    "data",
    "__init__ backend arguments storage typing",
]
DEPTH = {part: depth for depth, parts in enumerate(LEVELS) for part in parts.split()}


def imports():
    """Each (file, its part of the package, a dotted name that it imports)."""
    for path in sorted(PACKAGE.rglob("*.py")):
        file = path.relative_to(PACKAGE)
        part = file.parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((str(file), part, (prefix + a.name).split(".")) for a in node.names)


def test_imports_point_down_the_layout():
    for file, part, name in imports():
        if name[0] == "hxzoo" and name[1:] and "epsilon" not in name:  # a table of constants
            assert DEPTH[name[1]] >= DEPTH[part], f"{file} imports {'.'.join(name)}"


def test_only_the_backend_package_imports_a_backend_and_nothing_private_keras():
    for file, part, name in imports():
        own = part == "backend" or file.startswith("metrics/baselines/")
        assert own or name[0] not in ("jax", "tensorflow", "torch"), file
        assert name[:2] != ["keras", "src"], file
