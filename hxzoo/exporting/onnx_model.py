"""A classifier as an ONNX graph: its primitives, and then their pullbacks in reverse order.

The graph is written here and not traced, because ONNX has no operators for gradients. So it also
comes out the same on every backend.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import hxzoo
from hxzoo.exporting.onnx_primitives import TRANSLATIONS, Translated, stored, to_keras
from hxzoo.graph.lowering import Graph, require_rules
from hxzoo.graph.primitives import Value
from hxzoo.models import Classifier
from hxzoo.storage import write_atomically

OPSET = 18


class Writer:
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


def write(model: Classifier, path: Path, explain: bool, targets: bool, probabilities: bool) -> None:
    if (size := model.image_size) is None:
        raise ValueError("An ONNX graph needs the size to resize images to: pass `image_size`.")
    op, graph = Writer(), Graph(model)
    require_rules(graph.values, "Or export the model as a SavedModel.")
    if early := [x for x in graph.values if graph.values[0] in x.sources and x.kind != "encode"]:
        raise ValueError(f"For ONNX a PixelEncoding must come first, not {early[0].layer.name!r}.")
    done = _forward(op, graph)
    logits = done[graph.output][0]
    inputs = [_declared("images", "height", "width", 3)]
    inputs += [_declared("targets", dtype=TensorProto.INT64)] * targets
    outputs = [op.output("logits", logits, model.num_classes)]
    if explain:
        chosen = "targets" if targets else op("ArgMax", logits, axis=1, keepdims=0)
        seeds = op("Equal", op("Reshape", chosen, [-1, 1]), np.arange(model.num_classes))
        weights = _backward(op, graph, done, op("Cast", seeds, to=TensorProto.FLOAT))
        contributions = op("ReduceSum", op("Mul", weights, done[graph.start][0]), [1], keepdims=0)
        outputs.append(op.output("contributions", contributions, *size))
        outputs.append(op.output("weights", to_keras(op, weights, graph.start), *size, 6))
    if probabilities:
        if calibration := model.reliability.calibration:
            scaled = op("Mul", logits, float(calibration.scale))
            logits = op("Add", scaled, np.array(calibration.offsets, float))
        link = op("Softmax" if model.exclusive else "Sigmoid", logits)
        outputs.append(op.output("probabilities", link, model.num_classes))
    proto = helper.make_model_gen_version(
        helper.make_graph(op.nodes, model.name, inputs, outputs, op.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="hxzoo",
        producer_version=hxzoo.__version__,
    )
    helper.set_model_props(proto, {"class_names": json.dumps(model.class_names)})
    write_atomically(path, lambda draft: draft.write_bytes(proto.SerializeToString()))


def _forward(op: Writer, graph: Graph) -> dict[Value, Translated]:
    done: dict[Value, Translated] = {}
    for value in graph.values:
        names = [done[x][0] for x in value.sources]
        if value.kind != "conv" and len(names) < len(value.inputs):
            constant = np.array(value.inputs[1].array, ndmin=len(value.shape))
            names.append(op.value(constant.transpose(stored(range(constant.ndim)))))
        done[value] = TRANSLATIONS[value.kind](op, value, *names)
    return done


def _backward(op: Writer, graph: Graph, done: dict[Value, Translated], seeds: str) -> str:
    """Carry `seeds` from the logits back to the encoded image."""
    cotangents = {graph.output: seeds}
    for value in reversed(graph.explained()[2:]):  # after the input and its encoding
        for source, pull_back in zip(value.sources, done[value][1], strict=False):
            if source.varies:
                part, earlier = pull_back(cotangents[value]), cotangents.get(source)
                cotangents[source] = op("Add", earlier, part) if earlier else part
    return cotangents[graph.start]
