"""Quantization of an ONNX graph: integer weight storage for size, int8 arithmetic for speed."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime import quantization

LAYER_OPERATORS = ("Conv", "Gemm")
RECURRENT_OPERATORS = ("LSTM", "GRU", "RNN")
INTERMEDIATE_OPERATORS = ("Relu", "Add", "MaxPool", "GlobalAveragePool", "Flatten")
MIN_PACKED_VALUE_COUNT = 128


def pack_weights_as_integers(graph: bytes, bits: int = 8) -> bytes:
    """Store each layer's weights as `bits`-bit levels in bytes, with one scale per output channel.

    ONNX Runtime converts them back to floats at load time, so the latency does not change.
    """
    model = onnx.load_from_string(graph)
    output_axes, nodes = _find_weight_axes(model.graph), []
    for initializer in list(model.graph.initializer):
        weights, name = numpy_helper.to_array(initializer), initializer.name
        if name not in output_axes or weights.dtype != np.float32 or weights.size < MIN_PACKED_VALUE_COUNT:
            continue
        reduced_axes = tuple(axis for axis in range(weights.ndim) if axis != output_axes[name])
        scale = np.abs(weights).max(reduced_axes, keepdims=True).clip(1e-20) / (2 ** (bits - 1) - 1)
        levels = np.rint(weights / scale).astype(np.int8)
        initializer.CopyFrom(numpy_helper.from_array(levels, f"{name}.levels"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        nodes += [
            helper.make_node("Cast", [f"{name}.levels"], [f"{name}.float"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [name]),
        ]
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    return _serialize_minified(model, graph)


def quantize_int8(graph: bytes, samples: Sequence[NDArray[Any]]) -> bytes:
    """Convert the trained layers to int8 arithmetic; fixed stages before and after them stay in float.

    Convolutional networks are calibrated on `samples`, one array per input. Recurrent networks and
    transformers are quantized dynamically, as ONNX Runtime recommends.
    """
    model = onnx.load_from_string(graph)
    operators = {node.op_type for node in model.graph.node}
    # ONNX Runtime writes recommendations to the root logger.
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as directory:
            source, target = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
            source.write_bytes(graph)
            if (
                "LayerNormalization" in operators
                or operators.isdisjoint(LAYER_OPERATORS)
                or ("LSTM" in operators and "Conv" not in operators)
            ):
                quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "LSTM"])
            else:
                quantization.quantize_static(
                    source,
                    target,
                    _CalibrationReader([value.name for value in model.graph.input], samples),
                    op_types_to_quantize=[*LAYER_OPERATORS, *INTERMEDIATE_OPERATORS],
                    nodes_to_quantize=_find_trained_nodes(model.graph),
                    per_channel=True,
                    # Seven-bit weights cannot saturate on processors without VNNI.
                    reduce_range=True,
                    activation_type=quantization.QuantType.QUInt8,
                )
            model = onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)
    return _serialize_minified(model, graph)


def _serialize_minified(model: onnx.ModelProto, float_graph: bytes) -> bytes:
    """Number the intermediate values, whose generated names are a third of a small network's size.

    Inputs, outputs and the initializers that `float_graph` has keep their names.
    """
    graph, indices = model.graph, defaultdict[str, int](count().__next__)
    del graph.value_info[:]
    preserved_names = {value.name for value in onnx.load_from_string(float_graph).graph.initializer}
    preserved_names &= {value.name for value in graph.initializer}
    preserved_names |= {"", *(value.name for value in (*graph.input, *graph.output))}

    def shorten_name(name: str) -> str:
        return name if name in preserved_names else f"/{indices[name]}"

    # A subgraph refers to outer values by name.
    if not any(node.op_type in ("If", "Loop", "Scan") for node in graph.node):
        for node in graph.node:
            node.ClearField("name")
            for names in (node.input, node.output):
                names[:] = list(map(shorten_name, names))
        for initializer in graph.initializer:
            initializer.name = shorten_name(initializer.name)
    return bytes(model.SerializeToString())


class _CalibrationReader:
    def __init__(self, input_names: Iterable[str], samples: Sequence[NDArray[Any]]) -> None:
        self._feeds = (
            {name: np.array([array], np.float32) for name, array in zip(input_names, sample, strict=True)}
            for sample in zip(*samples, strict=True)
        )

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._feeds, None)


def _find_weight_axes(graph: onnx.GraphProto) -> dict[str, int]:
    """Map the name of each layer's weight to the axis of its output channels."""
    # A MatMul with a constant is a trained layer only if a bias follows; otherwise it is a fixed transform.
    biased_names = {
        name
        for node in graph.node
        if node.op_type == "Add" and any(name.endswith("bias") for name in node.input)
        for name in node.input
    }
    axes = {}
    for node in graph.node:
        if node.op_type in LAYER_OPERATORS:
            axes[node.input[1]] = 0
        elif node.op_type in RECURRENT_OPERATORS:
            axes |= dict.fromkeys(node.input[1:3], 1)
        elif node.op_type == "MatMul" and node.output[0] in biased_names:
            axes[node.input[1]] = 1
    return axes


def _find_trained_nodes(graph: onnx.GraphProto) -> list[str]:
    """List the names of the layers and of the nodes on a path between two layers."""
    downstream: set[str] = set()
    for node in graph.node:
        if node.op_type in LAYER_OPERATORS or downstream.intersection(node.input):
            downstream.update(node.output)
    upstream: set[str] = set()
    names = []
    for node in reversed(graph.node):
        if node.op_type in LAYER_OPERATORS or upstream.intersection(node.output):
            upstream.update(node.input)
            if downstream.intersection(node.output):
                names.append(node.name)
    return names
