"""The default compression: prune channels, distill, quantize, and select the fastest accurate graph."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import torch
import torch_pruning
from torch import nn

from wavesight.training.networks.compressible import Compressible
from wavesight.training.networks.export import count_flops, count_parameters, measure_latencies_s
from wavesight.training.networks.loop import OnProgress, compute_outputs, fit_network, scale_progress
from wavesight.training.networks.quantization import pack_weights_as_integers, quantize_int8


class CompressionParameters(NamedTuple):
    """Chosen on the four real activity data sets with ``python -m benchmarks.activity compression``."""

    keep_fraction: float = 0.7  # Of the channels, per round.
    large_keep_fraction: float = 0.5
    large_parameter_count: int = 200_000
    min_parameter_count: int = 1_000
    min_channel_count: int = 4
    max_round_count: int = 8
    latency_tie_ratio: float = 1.1
    retraining_factor: float = 0.5  # Of the epochs and the learning rate, after magnitude pruning.


COMPRESSION = CompressionParameters()


class CandidateRecord(TypedDict):
    """The measurements of one graph, as a compressed model's card stores them.

    `width` is the fraction of channels retained; `precision` is ``float``, ``int8`` or ``N-bit weights``.
    `parameters`, `nonzero` (parameters) and `flops` count the trained layers only.
    """

    width: float
    precision: str
    accuracy: dict[str, float]
    parameters: int
    nonzero: int
    flops: int
    latency_s: float
    size_bytes: int


@dataclass
class Candidate:
    """One exported graph and its network; the other fields are those of `CandidateRecord`."""

    width: float
    precision: str
    accuracy: dict[str, float]
    flops: int
    graph: bytes = field(repr=False)
    network: nn.Module = field(repr=False)
    latency_s: float = 0.0

    def compute_loss_points(self, original: Candidate) -> float:
        """Compute the maximum decrease of any accuracy, in percentage points."""
        return round(max(100 * (value - self.accuracy[name]) for name, value in original.accuracy.items()), 6)

    def to_record(self) -> CandidateRecord:
        """Return the measurements as JSON values."""
        return CandidateRecord(
            width=self.width,
            precision=self.precision,
            accuracy=self.accuracy,
            parameters=count_parameters(self.network),
            nonzero=sum(int(parameter.count_nonzero()) for parameter in self.network.parameters()),
            flops=self.flops,
            latency_s=self.latency_s,
            size_bytes=len(self.graph),
        )


def evaluate_candidate(
    job: Compressible, network: nn.Module, graph: bytes, width: float, precision: str
) -> Candidate:
    """Score `graph`, an export of `network`, on the validation data."""
    flops = count_flops(network, job.train.inputs[:1])
    return Candidate(width, precision, job.score(graph), flops, graph, network)


def time_candidates(job: Compressible, candidates: list[Candidate]) -> None:
    """Set each candidate's `latency_s` from one interleaved measurement."""
    graphs, inputs = [candidate.graph for candidate in candidates], [array[:1] for array in job.samples]
    for candidate, latency_s in zip(candidates, measure_latencies_s(graphs, *inputs), strict=True):
        candidate.latency_s = latency_s


def search_compression(
    job: Compressible, *, budget_points: float = 1.0, on_progress: OnProgress | None = None
) -> tuple[Candidate, list[Candidate]]:
    """Return the fastest candidate within the accuracy budget, and all candidates, the original first.

    Each round prunes channels from the previous round's network and distills the original into it. The search
    ends at the first width that exceeds the budget, since a narrower one would pass only by sampling noise.
    Among candidates within 10 % of the lowest latency the widest is selected, then the smallest: pruning can
    reduce accuracy on new subjects, which validation does not measure, so it must gain speed.
    """
    network, width, candidates = job.network, 1.0, []
    for index in range(COMPRESSION.max_round_count + 1):
        graph = job.export(network)
        candidates.append(evaluate_candidate(job, network, graph, width, "float"))
        if candidates[-1].compute_loss_points(candidates[0]) > budget_points:
            break
        candidates += [
            evaluate_candidate(job, network, pack_weights_as_integers(graph), width, "8-bit weights"),
            evaluate_candidate(job, network, quantize_int8(graph, job.samples), width, "int8"),
        ]
        parameter_count = count_parameters(network)
        if index == COMPRESSION.max_round_count or parameter_count < COMPRESSION.min_parameter_count:
            break
        is_large = parameter_count > COMPRESSION.large_parameter_count
        keep_fraction = COMPRESSION.large_keep_fraction if is_large else COMPRESSION.keep_fraction
        network, width = prune_channels(network, job, keep_fraction), round(width * keep_fraction, 4)
        if count_parameters(network) > 0.9 * parameter_count:
            break
        # The round count is unknown in advance, so progress approaches 1 geometrically.
        on_round_progress = scale_progress(on_progress, 1 - 0.7**index, 1 - 0.7 ** (index + 1))
        arguments = network, job.train, job.validation, job.schedule
        fit_network(*arguments, augment=job.augment, teacher=job.network, on_progress=on_round_progress)
    time_candidates(job, candidates)
    accurate = [option for option in candidates if option.compute_loss_points(candidates[0]) <= budget_points]
    max_latency_s = COMPRESSION.latency_tie_ratio * min(option.latency_s for option in accurate)
    fastest = [option for option in accurate if option.latency_s <= max_latency_s]
    return min(fastest, key=lambda option: (-option.width, len(option.graph))), candidates


def prune_channels(network: nn.Module, job: Compressible, keep_fraction: float) -> nn.Module:
    """Return a copy with `keep_fraction` of each layer's channels, those with the largest weights.

    Output layers, recurrent networks and transformers are not pruned.
    """
    pruned = copy.deepcopy(network).eval()
    if any(isinstance(layer, nn.RNNBase | nn.LayerNorm) for layer in pruned.modules()):
        return pruned
    trainable_names = {name for name, parameter in pruned.named_parameters() if parameter.requires_grad}
    example = torch.tensor(job.train.inputs[:2], dtype=torch.float32)
    pruned.requires_grad_()  # The pruner traverses the autograd graph.
    ignored_layers = _find_output_layers(pruned, example) + [
        layer
        for layer in pruned.modules()
        if getattr(layer, "out_channels", torch.inf) * keep_fraction < COMPRESSION.min_channel_count
    ]
    importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
    torch_pruning.pruner.BasePruner(
        pruned, example, importance, pruning_ratio=1 - keep_fraction, ignored_layers=ignored_layers
    ).step()
    for name, parameter in pruned.named_parameters():
        parameter.requires_grad_(name in trainable_names)
    return pruned


def _find_output_layers(network: nn.Module, example: torch.Tensor) -> list[nn.Module]:
    """List the layers that reach an output without passing through another layer."""
    layer_by_node: dict[Any, nn.Module] = {}
    hooks = [
        layer.register_forward_hook(lambda layer, _, output: layer_by_node.update({output.grad_fn: layer}))
        for layer in network.modules()
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
    ]
    pending_nodes = [output.grad_fn for output in compute_outputs(network, example)]
    for hook in hooks:
        hook.remove()
    layers = []
    while pending_nodes:
        if (node := pending_nodes.pop()) in layer_by_node:
            layers.append(layer_by_node[node])
        elif node is not None:
            pending_nodes += [input_node for input_node, _ in node.next_functions]
    return layers
