"""Imports point one way, and each backend and private name of a library stands in one place."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import hxzoo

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
    "backend arguments storage typing __version__",
]
DEPTH = {part: depth for depth, parts in enumerate(LEVELS) for part in parts.split()}
FILES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes())
    for path in sorted(PACKAGE.rglob("*.py"))
    if path != PACKAGE / "__init__.py"  # which gathers the public names of all levels
}


def modules_in(tree):
    """The dotted names that a file reaches: by import, by a lazy name, or by a module's name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "hxzoo":
            yield ["hxzoo", node.attr]
        elif isinstance(node, ast.Constant) and re.fullmatch(r"hxzoo(\.\w*)+", str(node.value)):
            yield node.value.split(".")


def upward(file, tree):
    depth = DEPTH[file.split("/")[0].removesuffix(".py")]
    parts = (name[1] for name in modules_in(tree) if name[0] == "hxzoo" and name[1:])
    return [part for part in parts if DEPTH[hxzoo._NAMES.get(part, part)] < depth]


def test_imports_point_down_the_layout():
    assert {file: found for file, tree in FILES.items() if (found := upward(file, tree))} == {}


@pytest.mark.parametrize(
    "code", ["def f(): from hxzoo import cli", "hxzoo.from_preset", "import_module('hxzoo.report')"]
)
def test_a_lazy_import_counts(code):
    assert upward("models/new.py", ast.parse(code))


def test_backends_are_imported_by_their_own_package_and_the_baselines_alone():
    for file, tree in FILES.items():
        if not file.startswith(("backend/", "metrics/baselines/")):
            assert not {name[0] for name in modules_in(tree)} & {"jax", "tensorflow", "torch"}, file


def test_private_names_of_libraries_stand_in_one_file():
    """A name with an underscore that hxzoo reads, but never defines, is a library's."""
    nodes = [(file, node) for file, tree in FILES.items() for node in ast.walk(tree)]
    ours = {"_asdict", "_replace", "_fields", "_make"}  # public, in a named tuple
    for _, node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            ours.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            ours.add(getattr(node, "attr", None) or getattr(node, "id", None))
    read = {(file, node.attr) for file, node in nodes if isinstance(node, ast.Attribute)}
    for file, tree in FILES.items():
        foreign = [name for name in modules_in(tree) if name[0] != "hxzoo"]
        assert not [name for name in foreign if name[:2] == ["keras", "src"]], file
        read |= {(file, part) for name in foreign for part in name[1:]}
    private = {(file, name) for file, name in read if re.match("_[^_]", name) and name not in ours}
    assert {pair for pair in private if pair[0] != "backend/private.py"} == set()


def public_callables():
    for name in hxzoo.__all__:
        found = getattr(hxzoo, name)
        names = getattr(found, "__all__", ()) if inspect.ismodule(found) else None
        for thing in [found] if names is None else [getattr(found, n) for n in names]:
            owners = inspect.getmro(thing) if inspect.isclass(thing) else []
            members = [
                m for c in owners for n, m in vars(c).items() if n == "__init__" or n[0] != "_"
            ]
            for function in filter(inspect.isfunction, [thing, *members]):
                if function.__module__.startswith("hxzoo"):
                    yield function


def test_public_signatures_name_their_types():
    """`Any` is left to *args and **kwargs, and to the hooks whose signatures are Keras's."""
    kerass = re.compile(r"on_\w+|\w*_config|(load|save)_own_variables")
    vague = {
        f"{function.__qualname__}({name})"
        for function in public_callables()
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and re.fullmatch(r"(typing\.)?Any( \| None)?", str(parameter.annotation))
        and not kerass.fullmatch(function.__name__)
    }
    assert sorted(vague) == []
    assert {"n", "b", "max_out"} <= set(inspect.signature(hxzoo.layers.PHBcosConv2D).parameters)
