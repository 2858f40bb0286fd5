"""Operator translations and graph passes that turn the exporter's output into a small, quantizable graph."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript
import torch
from numpy.typing import NDArray
from onnx_ir.passes import common as passes
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from wavesight.core.errors import ModelError

OPSET: Any = onnxscript.opset18


def build_template(model: ir.Model) -> onnx.ModelProto:
    """Strip an unoptimized export of metadata and layer widths; initializers keep torch's names."""
    optimizer.inline(model)
    rewriter.rewrite(model, [rewriter.pattern.RewriteRule(_match_reshape, _emit_flatten, _is_flatten)])
    rewriter.rewrite(model, [rules.materialize_reshape_shape_rule, rules.collapse_slice2_rule])
    return _convert_to_proto(model)


def instantiate_template(template: onnx.ModelProto, arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Set the initializers named in `arrays`, fold constants and batch normalization, and serialize."""
    model = ir.from_proto(template)
    for name, initializer in model.graph.initializers.items():
        if name in arrays:
            initializer.const_value = ir.tensor(arrays[name], name=name)
            initializer.shape = ir.Shape(arrays[name].shape)
    optimizer.fold_constants(
        model, onnx_shape_inference=True, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize
    )
    # Not the default rules: they delete additions of constants under 1e-8, such as the floor of a log().
    add_zero_rule = rewriter.pattern.RewriteRule(
        lambda op, source: op.Add(source, rewriter.pattern.Constant(0.0, rel_tol=0, abs_tol=0)),
        lambda op, source: op.Identity(source),
    )
    rewriter.rewrite(model, [add_zero_rule, rules.fuse_batchnorm_into_conv_rule, rules.reshape_reshape_rule])
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass(size_limit=4)(model)
    return bytes(_convert_to_proto(model).SerializeToString())


def _convert_to_proto(model: ir.Model) -> onnx.ModelProto:
    """Omit intermediate shapes, and the metadata, which holds stack traces with absolute paths."""
    passes.ClearMetadataAndDocStringPass()(model)
    for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    proto: onnx.ModelProto = ir.to_proto(model)
    del proto.graph.value_info[:]
    return proto


def _match_reshape(op: Any, source: Any, shape: Any) -> Any:
    return op.Reshape(source, shape, _outputs=["result"])


def _is_flatten(context: Any, source: Any, result: Any, **_: Any) -> bool:
    return bool(source.shape and result.shape and result.shape[:-1] == source.shape[:1])


def _emit_flatten(op: Any, source: Any, **_: Any) -> Any:
    return op.Flatten(source)


def _make_recurrent_translation(operator: str, gate_order: Sequence[int], **attributes: int) -> Any:
    """Translate a recurrent layer to one node with constant weights; `gate_order` indexes torch's gates.

    By default the exporter unrolls ``nn.RNN``, and reorders the gates of the others at run time.
    """

    def translate_layer(
        steps: Any, state: Any, weights: Sequence[Any], has_biases: bool, layer_count: int,
        dropout: float, train: bool, bidirectional: bool, batch_first: bool,
    ) -> tuple[Any, ...]:  # fmt: skip
        if (has_biases, layer_count, bidirectional, batch_first) != (True, 1, False, True):
            raise ModelError(f"{operator} export requires bias, batch_first, one layer and one direction")
        hidden_size = weights[1].shape[1]
        indices = np.arange(len(gate_order) * hidden_size).reshape(-1, hidden_size)[gate_order].reshape(1, -1)
        input_weights, state_weights, *biases = (
            OPSET.Gather(weight, OPSET.Constant(value=ir.tensor(indices))) for weight in weights
        )
        outputs, *final_state = getattr(OPSET, operator)(
            OPSET.Transpose(steps, perm=[1, 0, 2]),
            input_weights,
            state_weights,
            OPSET.Concat(*biases, axis=1),
            None,
            *(state if operator == "LSTM" else [state]),
            hidden_size=hidden_size,
            **attributes,
        )
        return OPSET.Transpose(OPSET.Squeeze(outputs, [1]), perm=[1, 0, 2]), *final_state

    return translate_layer


def _translate_global_pool(feature_maps: Any, output_size: Sequence[int]) -> Any:
    """Use GlobalAveragePool, which has an int8 kernel, unlike the default ReduceMean."""
    if set(output_size) != {1}:
        raise ModelError(f"adaptive pooling export requires output_size 1, got {output_size}")
    return OPSET.GlobalAveragePool(feature_maps)


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.rnn_tanh.input: _make_recurrent_translation("RNN", [0]),
    torch.ops.aten.gru.input: _make_recurrent_translation("GRU", [1, 0, 2], linear_before_reset=1),
    torch.ops.aten.lstm.input: _make_recurrent_translation("LSTM", [0, 3, 1, 2]),
    torch.ops.aten.adaptive_avg_pool1d.default: _translate_global_pool,
    torch.ops.aten.adaptive_avg_pool2d.default: _translate_global_pool,
}
