"""A classifier as an ONNX graph: its layers, and then their pullbacks in reverse order.

The graph is written here and not traced, because ONNX has no operators for gradients. So it also
comes out the same on every backend.
"""

import json
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import hxzoo
from hxzoo.exporting.onnx_layers import Step, translate
from hxzoo.layers import PixelEncoding
from hxzoo.storage import write_atomically

OPSET = 18


class Graph:
    """Collects nodes. A value is its name, or else a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Add an operator, and return the name of its output, or a list of several."""
        names = [f"{kind}_{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, map(self.value, inputs), names, **attributes))  # type: ignore[arg-type]
        return names if outputs > 1 else names[0]

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype("float32" if array.dtype.kind == "f" else "int64")
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def output(self, name: str, value: str, *shape: Any) -> onnx.ValueInfoProto:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        return _declared(name, *shape)


def _declared(name: str, *shape: Any, dtype: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, ["batch", *shape])


def write(model: Any, path: Path, explain: bool, targets: bool) -> None:
    if (size := model.image_size) is None:
        raise ValueError("An ONNX graph needs the size to resize pictures to: pass `image_size`.")
    op = Graph()
    steps = _forward(op, model)
    logits = op("Flatten", steps[-1][1].output)
    inputs = [_declared("images", "height", "width", 3)]
    inputs += [_declared("targets", dtype=TensorProto.INT64)] * targets
    outputs = [op.output("logits", logits, model.num_classes)]
    if explain:
        chosen = "targets" if targets else op("ArgMax", logits, axis=1, keepdims=0)
        classes = np.arange(model.num_classes)[:, None, None]
        seeds = op("Equal", op("Reshape", chosen, [-1, 1, 1, 1]), classes)
        weights = _backward(op, steps, op("Cast", seeds, to=TensorProto.FLOAT))
        contributions = op("ReduceSum", op("Mul", weights, steps[0][1].output), [1], keepdims=0)
        outputs.append(op.output("contributions", contributions, *size))
        outputs.append(op.output("weights", op("Transpose", weights, perm=[0, 2, 3, 1]), *size, 6))
    proto = helper.make_model_gen_version(
        helper.make_graph(op.nodes, model.name, inputs, outputs, op.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="hxzoo",
        producer_version=hxzoo.__version__,
    )
    helper.set_model_props(proto, {"class_names": json.dumps(model.class_names)})
    write_atomically(path, lambda draft: draft.write_bytes(proto.SerializeToString()))


def _forward(op: Graph, model: Any) -> list[tuple[list[str], Step]]:
    """The inputs and the translation of each layer, from the encoding on."""
    values = {id(model.inputs[0]): op("Transpose", "images", perm=[0, 3, 1, 2])}
    steps: list[tuple[list[str], Step]] = []
    for layer in model.operations[1:]:
        if not steps and not isinstance(layer, PixelEncoding):
            raise ValueError(f"For ONNX a PixelEncoding must come first, not {layer.name!r}.")
        if any(id(x) not in values for x in keras.tree.flatten(layer.input)):
            raise ValueError(f"For ONNX no layer may be shared, but one up to {layer.name!r} is.")
        inputs = [values[id(x)] for x in keras.tree.flatten(layer.input)]
        steps.append((inputs, translate(op, layer, inputs)))
        values[id(layer.output)] = steps[-1][1].output
    return steps


def _backward(op: Graph, steps: list[tuple[list[str], Step]], seeds: str) -> str:
    """Carry `seeds` from the logits back to the encoded picture."""
    cotangents = {steps[-1][1].output: seeds}
    for inputs, step in reversed(steps[1:]):
        parts = step.pull_back(cotangents.pop(step.output))
        for value, part in zip(inputs, keras.tree.flatten(parts), strict=True):
            cotangents[value] = op("Add", cotangents[value], part) if value in cotangents else part
    return cotangents[steps[0][1].output]
