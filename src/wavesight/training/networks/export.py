"""Verified ONNX export with PyTorch's ``torch.export``-based exporter, and cost measurements."""

import logging
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from wavesight.core.errors import ModelError
from wavesight.core.onnx_session import OnnxSession
from wavesight.training.networks.loop import compute_outputs
from wavesight.training.networks.onnx_graph import OPSET, TRANSLATIONS, build_template, instantiate_template

logger = logging.getLogger(__name__)

TIMING_SLICE_S = 0.005
RELATIVE_TOLERANCE = 2e-3  # Of an output's maximum magnitude; float32 sums depend on summation order.


class OnnxExporter:
    """Exports variants of one network (retrained or with pruned channels) from a single trace.

    Tracing takes seconds, so the traced graph is cached and only its initializers are replaced. Every
    result is compared with torch's outputs, and a variant that the cached graph does not fit is traced again.

    Parameters
    ----------
    inputs
        At least two real samples for each argument of ``forward``, by graph input name. Axis 0 is the batch.
    output_names
        A name for each tensor that ``forward`` returns.
    """

    def __init__(self, inputs: Mapping[str, NDArray[Any]], output_names: Sequence[str]) -> None:
        self._inputs = {name: torch.tensor(array, dtype=torch.float32) for name, array in inputs.items()}
        self._output_names = list(output_names)
        self._template: onnx.ModelProto | None = None

    def export(self, network: nn.Module) -> bytes:
        """Serialize `network` in evaluation mode; raises `ModelError` if its outputs differ from torch's."""
        network.eval()
        if self._template is not None:
            try:
                return self._build_graph(self._template, network)
            except Exception as error:  # The optimizer and the runtime raise unrelated types for bad shapes.
                logger.debug("the cached ONNX graph does not fit the network; tracing again: %s", error)
        self._template = self._trace_network(network)
        return self._build_graph(self._template, network)

    def _trace_network(self, network: nn.Module) -> onnx.ModelProto:
        with warnings.catch_warnings(action="ignore"):  # They concern torch's own recurrent modules.
            program = torch.onnx.export(
                network,
                tuple(self._inputs.values()),
                input_names=list(self._inputs),
                output_names=self._output_names,
                dynamic_shapes=[{0: "batch"} for _ in self._inputs],
                opset_version=OPSET.version,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
        assert program is not None
        return build_template(program.model)

    def _build_graph(self, template: onnx.ModelProto, network: nn.Module) -> bytes:
        tensors = dict(network.named_buffers(remove_duplicate=False)) | network.state_dict()
        graph = instantiate_template(template, {name: tensor.numpy() for name, tensor in tensors.items()})
        with torch.no_grad():
            expected_outputs = compute_outputs(network, *self._inputs.values())
        outputs = OnnxSession(graph).run(*(tensor.contiguous().numpy() for tensor in self._inputs.values()))
        for (name, actual), expected in zip(outputs.items(), expected_outputs, strict=True):
            tolerance = RELATIVE_TOLERANCE * max(1.0, expected.abs().max().item())
            if actual.shape != expected.shape or not np.abs(actual - expected.numpy()).max() <= tolerance:
                raise ModelError(
                    f"the exported output {name!r} differs from torch's by more than {tolerance:.3g}; "
                    "upgrade torch and onnxruntime"
                )
        return graph


def export_onnx(network: nn.Module, inputs: Mapping[str, NDArray[Any]], output_names: Sequence[str]) -> bytes:
    """Export one network; see `OnnxExporter`, which is faster for repeated exports."""
    return OnnxExporter(inputs, output_names).export(network)


def measure_latencies_s(graphs: Sequence[bytes], *arrays: NDArray[Any], rounds: int = 9) -> list[float]:
    """Measure the single-thread latency of one call of each graph.

    The graphs run round-robin in slices of 5 ms, so that system load affects them equally. A graph's result
    is the minimum over `rounds` of its median in a slice.
    """
    inputs = [np.ascontiguousarray(array, np.float32) for array in arrays]

    def measure_median_s(session: OnnxSession) -> float:
        timestamps_s = [time.perf_counter()]
        while len(timestamps_s) < 4 or timestamps_s[-1] - timestamps_s[0] < TIMING_SLICE_S:
            session.run(*inputs)
            timestamps_s.append(time.perf_counter())
        return float(np.median(np.diff(timestamps_s)))

    sessions = [OnnxSession(graph) for graph in graphs]
    medians_s = [[measure_median_s(session) for session in sessions] for _ in range(rounds)]
    return [min(column) for column in zip(*medians_s, strict=True)]


def count_parameters(network: nn.Module) -> int:
    """Count the scalar parameters of `network`."""
    return sum(parameter.numel() for parameter in network.parameters())


def count_flops(network: nn.Module, *arrays: NDArray[Any]) -> int:
    """Count the multiplications and additions in the convolutions and matrix products of one call."""
    # The fused recurrent and attention kernels hide their products from the counter.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        network.eval()(*(torch.tensor(array, dtype=torch.float32) for array in arrays))
    return int(counter.get_total_flops())
