from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from tests.support.network_data import RecurrentClassifier, build_convolutional_network
from wavesight.core.errors import ModelError
from wavesight.core.onnx_session import OnnxSession
from wavesight.training.networks.export import OnnxExporter, count_flops, export_onnx

INPUTS = np.random.default_rng(0).normal(size=(5, 8, 8)).astype(np.float32)


def assert_outputs_match(graph, network):
    for batch in (INPUTS[:1], INPUTS):
        expected = network(torch.from_numpy(batch)).detach()
        np.testing.assert_allclose(OnnxSession(graph).run(batch)["y"], expected, atol=1e-5)


def test_one_trace_serves_other_weights_and_widths_but_not_other_layers():
    exporter = OnnxExporter({"x": INPUTS[:2]}, ["y"])
    with mock.patch("torch.onnx.export", wraps=torch.onnx.export) as trace:
        for width in (32, 32, 12):
            network = build_convolutional_network(width)
            network[1].running_mean.normal_()
            assert_outputs_match(graph := exporter.export(network), network)
        assert trace.call_count == 1
        network[4] = nn.Sigmoid()
        assert_outputs_match(exporter.export(network), network)
    operators = [node.op_type for node in onnx.load_from_string(graph).graph.node]
    assert operators == ["Conv", "Relu", "Conv", "Relu", *operators[4:]] and "GlobalAveragePool" in operators
    for path in (Path(__file__), Path(torch.__file__)):
        assert str(path.parent).encode() not in graph and path.suffix.encode() + b'"' not in graph


def test_rnn_exports_as_one_node():
    network = RecurrentClassifier(nn.RNN, 8, 6, 3)
    graph = export_onnx(network, {"x": INPUTS[:2]}, ["y"])
    assert_outputs_match(graph, network)
    assert [node.op_type for node in onnx.load_from_string(graph).graph.node].count("RNN") == 1


def test_addition_of_zero_is_removed_but_not_of_tiny_constant():
    class FlooredLog(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("offset", torch.zeros(()))

        def forward(self, values):
            return (values + self.offset + 1e-35).log()

    graph = export_onnx(FlooredLog(), {"x": np.ones((2, 1))}, ["y"])
    assert [node.op_type for node in onnx.load_from_string(graph).graph.node].count("Add") == 1
    assert OnnxSession(graph).run(np.zeros((1, 1), np.float32))["y"].item() == pytest.approx(np.log(1e-35))


def test_output_mismatch_raises():
    class ExportDependent(nn.Module):
        def forward(self, values):
            return values + (1 if torch.onnx.is_in_onnx_export() else 2)

    with pytest.raises(ModelError, match="differs from torch"):
        export_onnx(ExportDependent(), {"x": np.ones((2, 3))}, ["y"])


def test_flop_count_includes_recurrent_layers():
    products_per_step = 4 * 8 * (1 + 8) + 8 * 2
    assert (
        count_flops(RecurrentClassifier(nn.LSTM, 1, 8, 2), np.zeros((1, 5, 1))) == 2 * 5 * products_per_step
    )
