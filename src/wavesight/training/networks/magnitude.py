"""Compression as in Aryan and Kumar's article: prune by magnitude, quantize, retrain."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from wavesight.training.networks.compressible import Compressible
from wavesight.training.networks.loop import OnProgress, fit_network, scale_progress
from wavesight.training.networks.quantization import pack_weights_as_integers
from wavesight.training.networks.search import COMPRESSION, Candidate, evaluate_candidate, time_candidates

ARTICLE_SPARSITY, ARTICLE_BITS = 0.8, 7
SWEEP_SPARSITIES = (0.0, 0.5, ARTICLE_SPARSITY, 0.9, 0.95)
SWEEP_BITS = (2, 3, 4, ARTICLE_BITS, 8)


def prune_and_quantize(
    job: Compressible, *, sparsity: float, bits: int, norm: str = "l1", on_progress: OnProgress | None = None
) -> Candidate:
    """Zero the fraction `sparsity` of each layer's weights, and retrain the others at `bits` bits.

    ``l1`` ranks single weights by magnitude. ``l2`` ranks whole kernels, each connecting one input channel to
    one output channel, by Euclidean norm; on single weights the two norms would give the same ranking.
    """
    network = copy.deepcopy(job.network)
    weights = [
        (layer, name)
        for layer in network.modules()
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear | nn.RNNBase)
        for name, weight in layer.named_parameters(recurse=False)
        if weight.ndim > 1
    ]
    for layer, name in weights:
        mask = _compute_pruning_mask(getattr(layer, name).detach(), sparsity, norm)
        parametrize.register_parametrization(layer, name, _MaskedQuantizer(mask, bits))
    schedule = replace(
        job.schedule,
        epochs=max(1, round(COMPRESSION.retraining_factor * job.schedule.epochs)),
        learning_rate=COMPRESSION.retraining_factor * job.schedule.learning_rate,
    )
    fit_network(network, job.train, job.validation, schedule, augment=job.augment, on_progress=on_progress)
    for layer, name in weights:
        parametrize.remove_parametrizations(layer, name)
    graph = pack_weights_as_integers(job.export(network), bits)
    return evaluate_candidate(job, network, graph, 1.0, f"{bits}-bit weights")


def run_sweep(
    job: Compressible, *, norm: str = "l1", on_progress: OnProgress | None = None
) -> dict[tuple[float, int], Candidate]:
    """Retrain and measure by (sparsity, bits): every sparsity at 7 bits, and every bit width at 80 %."""
    settings = {(sparsity, ARTICLE_BITS) for sparsity in SWEEP_SPARSITIES}
    settings |= {(ARTICLE_SPARSITY, bits) for bits in SWEEP_BITS}
    results = {}
    for index, (sparsity, bits) in enumerate(sorted(settings)):
        on_stage_progress = scale_progress(on_progress, index / len(settings), (index + 1) / len(settings))
        results[sparsity, bits] = prune_and_quantize(
            job, sparsity=sparsity, bits=bits, norm=norm, on_progress=on_stage_progress
        )
    time_candidates(job, list(results.values()))
    return results


class _MaskedQuantizer(nn.Module):
    """Masks and rounds a weight in the forward pass, with a straight-through gradient estimator."""

    mask: Tensor

    def __init__(self, mask: Tensor, bits: int) -> None:
        super().__init__()
        self.register_buffer("mask", mask)
        self.max_level = 2 ** (bits - 1) - 1

    def forward(self, weight: Tensor) -> Tensor:
        masked = weight * self.mask
        with torch.no_grad():
            peak = masked.abs().amax(tuple(range(1, masked.ndim)), keepdim=True)
            step = peak.clamp(min=1e-20) / self.max_level
            rounding_error: Tensor = (masked / step).round_().mul_(step).sub_(masked)
        return masked + rounding_error


def _compute_pruning_mask(weight: Tensor, sparsity: float, norm: str) -> Tensor:
    kernel_axes = tuple(range(2, weight.ndim))
    scores = weight.square().sum(kernel_axes, keepdim=True) if norm == "l2" and kernel_axes else weight.abs()
    mask = torch.ones(scores.numel())
    mask[scores.flatten().argsort()[: round(sparsity * scores.numel())]] = 0
    return mask.reshape(scores.shape)
