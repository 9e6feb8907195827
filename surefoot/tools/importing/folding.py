"""Folds the scaling, offsets and reordering before a dense layer into its weights, where they cost nothing."""

from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

_SCALING = {"Add", "Sub", "Mul", "Div"}
_MOVING = {"Gather", "Slice", "Concat", "Identity", "Reshape", "Flatten"}
MAX_WIDENING = 1.1  # a wider layer takes longer to read than the node that it saves
MAX_CANCELLED = 100.0  # float32 loses too much when larger products must cancel in a layer's sum


def fold_into_dense_layers(model: onnx.ModelProto) -> None:
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for each in graph.node:
        if each.op_type == "Constant" and each.attribute[0].name == "value":
            constants[each.output[0]] = each.attribute[0].t
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
        for value in (*inferred.input, *inferred.value_info, *inferred.output)
    }
    uses = Counter([*_names_read(graph), *(output.name for output in graph.output)])
    makers = {name: node for node in graph.node for name in node.output}
    opsets = {entry.domain: entry.version for entry in model.opset_import}

    for layer in [node for node in graph.node if node.op_type == "Gemm" and len(node.input) == 3]:
        settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in layer.attribute}
        plain = (settings.get("alpha", 1), settings.get("beta", 1), settings.get("transA", 0)) == (1, 1, 0)
        if not (plain and all(name in constants and uses[name] == 1 for name in layer.input[1:])):
            continue
        if constants[layer.input[1]].data_type != onnx.TensorProto.FLOAT:
            continue
        weights, bias = (numpy_helper.to_array(constants[name]).astype(float) for name in layer.input[1:])
        weights = weights if settings.get("transB") else weights.T  # outputs by inputs
        while (node := makers.get(layer.input[0])) and uses[layer.input[0]] == 1:
            given = {name: numpy_helper.to_array(constants[name]) for name in node.input[1:] if name in constants}
            shape = shapes.get(node.input[0], ()) if node.input else ()
            if len(given) < len(set(node.input[1:])) or len(shape) != 2 or shape[0] != 1:
                break
            if not (folded := _fold(node, given, opsets, shape[1], weights, bias)):
                break
            (weights, bias), layer.input[0] = folded, node.input[0]
            graph.node.remove(node)
        for name, value in zip(layer.input[1:], (weights if settings.get("transB") else weights.T, bias), strict=True):
            constants[name].CopyFrom(numpy_helper.from_array(value.astype(np.float32), name))


def _fold(
    node: onnx.NodeProto,
    constants: dict[str, np.ndarray],
    opsets: dict[str, int],
    width: int,
    weights: np.ndarray,
    bias: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """The layer that does `node`'s work too, on a row of `width` values."""
    if node.op_type not in _SCALING | _MOVING or not 0 < width <= MAX_WIDENING * weights.shape[1] + 8:
        return None
    if node.op_type == "Concat" and constants:  # it would add values of its own, which are no places in the row
        return None
    evaluator = ReferenceEvaluator(node, opsets=opsets)
    exact = {name: value.astype(float) if value.dtype.kind == "f" else value for name, value in constants.items()}

    def applied(row: np.ndarray) -> np.ndarray:
        return evaluator.run(None, exact | {node.input[0]: row[None].astype(float)})[0]  # type: ignore[index]

    shift = applied(np.zeros(width))
    if shift.shape != (1, weights.shape[1]):
        return None
    if node.op_type in _MOVING:
        moved = np.zeros((len(weights), width))
        np.add.at(moved.T, applied(np.arange(width))[0].astype(int), weights.T)
        return moved, bias
    if width != weights.shape[1] or not np.abs(weights * shift).max() <= MAX_CANCELLED:
        return None
    return weights * (applied(np.ones(width)) - shift), bias + weights @ shift[0]


def _names_read(graph: onnx.GraphProto) -> list[str]:
    """With those in the bodies of If and Loop nodes."""
    bodies = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    inner = [name for body in bodies for name in (*_names_read(body), *(output.name for output in body.output))]
    return [name for node in graph.node for name in node.input] + inner
