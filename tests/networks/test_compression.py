from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from tests.support.network_data import RecurrentClassifier, build_convolutional_network, split_by_group
from wavesight.core.onnx_session import OnnxSession
from wavesight.training.examples import Examples, compute_accuracies
from wavesight.training.networks import search
from wavesight.training.networks.compressible import Compressible
from wavesight.training.networks.export import OnnxExporter
from wavesight.training.networks.loop import Schedule, fit_network, use_seed
from wavesight.training.networks.magnitude import prune_and_quantize
from wavesight.training.networks.search import prune_channels, search_compression


def make_job(build):
    """Three classes, each with an offset on one row and one column."""
    classes = np.arange(150) % 3
    inputs = np.random.default_rng(0).normal(size=(150, 8, 8)).astype(np.float32)
    inputs[np.arange(150), classes] += 3
    inputs[np.arange(150), :, classes] += 3
    train, validation = split_by_group(Examples(inputs, {"class": classes}, np.arange(150) % 5))
    with use_seed(0):
        network = build()
    schedule = Schedule(epochs=10, learning_rate=0.03)
    fit_network(network, train, validation, schedule)
    return Compressible(
        network,
        train,
        validation,
        schedule,
        export=OnnxExporter({"x": inputs[:2]}, ["class"]).export,
        score=lambda graph: compute_accuracies(OnnxSession(graph).run(validation.inputs), validation.targets),
        samples=[train.inputs[:20]],
    )


@pytest.fixture(scope="module")
def job():
    return make_job(build_convolutional_network)


def read_int8_weights(graph):
    tensors = onnx.load_from_string(graph).graph.initializer
    return [
        onnx.numpy_helper.to_array(tensor) for tensor in tensors if tensor.data_type == onnx.TensorProto.INT8
    ]


@pytest.mark.parametrize(("norm", "bits"), [("l1", 2), ("l1", 7), ("l2", 4)])
def test_graph_has_requested_sparsity_and_bits(job, norm, bits):
    result = prune_and_quantize(job, sparsity=0.75, bits=bits, norm=norm)
    for levels in read_int8_weights(result.graph):
        assert np.abs(levels).max() == 2 ** (bits - 1) - 1
        assert 0.75 <= ((levels == 0).all(2) if norm == "l2" else levels == 0).mean() < 0.93
    with torch.no_grad():
        expected = result.network(torch.from_numpy(job.samples[0])).numpy()
    np.testing.assert_allclose(OnnxSession(result.graph).run(job.samples[0])["class"], expected, atol=1e-4)
    assert len(read_int8_weights(result.graph)) == 2 and result.accuracy["class"] > 0.9


def test_pruning_preserves_output_width_and_original_network(job):
    pruned = prune_channels(job.network, job, 0.5)
    assert [tuple(pruned[index].weight.shape[:2]) for index in (0, 3, 7)] == [(16, 8), (16, 16), (3, 16)]
    assert job.network[0].out_channels == 32


@pytest.mark.parametrize(("int8_s", "precision"), [(0.5, "int8"), (2.0, "8-bit weights")])
def test_search_selects_fastest_candidate_within_budget(job, monkeypatch, int8_s, precision):
    def set_latencies(_, candidates):
        for candidate in candidates:
            candidate.latency_s = candidate.width * (int8_s if candidate.precision == "int8" else 1)

    monkeypatch.setattr(search, "time_candidates", set_latencies)
    selected, candidates = search_compression(job)
    assert selected.precision == precision and selected.width < 0.5
    assert job.score(selected.graph)["class"] >= job.score(candidates[0].graph)["class"] - 0.01


def test_search_rejects_candidates_over_budget(job):
    scores = iter([0.9, 0.88, 0.88, 0.88])
    selected, candidates = search_compression(replace(job, score=lambda _: {"class": next(scores)}))
    assert selected is candidates[0] and len(candidates) == 4


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
def test_both_methods_compress_recurrent_networks(cell):
    job = make_job(lambda: RecurrentClassifier(cell, 8, 24, 3, pool=True))
    selected, candidates = search_compression(job)
    sparse = prune_and_quantize(job, sparsity=0.5, bits=6)
    assert min(selected.accuracy["class"], sparse.accuracy["class"]) > 0.9
    assert len(sparse.graph) < 0.7 * len(candidates[0].graph)
