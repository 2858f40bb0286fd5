"""Cost terms of the WiFi layout: attraction, association, repulsion and a Manhattan-world prior.

Attraction and repulsion are the two terms of stochastic neighbor embedding. A node's neighbors include its
own trace, whose distances are known, which preserves the scale of the plan.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.core.jit import compile_kernel
from wavesight.mapping.fingerprints import FINGERPRINT, FingerprintGraph, are_trace_neighbors
from wavesight.mapping.geometry import convert_to_points, convert_to_xy
from wavesight.mapping.sampling import SPACING_M, SampledTraces

KERNEL_EXPONENT = 3  # The embedding's kernel is (1 + (distance / scale)^2)^-KERNEL_EXPONENT.
MAX_MEAN_NEIGHBOR_COUNT = 400


class WifiLayoutParameters(NamedTuple):
    """The weights and thresholds of the WiFi layout. A temperature is in units of the fingerprint score.

    Tuned manually on the Indoor Location Competition 2.0 sample floors and the IPIN 2023 training trials;
    `min_rotation_coherence` on the Poznan corridors. ``python -m benchmarks.mapping real`` scores them.
    """

    attraction_weight: float = 0.22
    attraction_scale_m: float = 5.8
    attraction_temperature: float = 0.4
    tail_fraction: float = 0.09  # Weight of the weak matches, which keep an isolated group from drifting.
    tail_temperature: float = 1.5
    confidence_slope: float = 0.6
    repulsion_weight: float = 0.95  # Relative to the attraction.
    repulsion_scale_m: float = 8.0
    repulsion_cutoff_m: float = 24.0
    visibility_exponent: float = 0.65
    association_scale_m: float = 6.0
    association_scale_factors: tuple[float, ...] = (2.5, 1.5, 1.0, 1.0, 1.0)  # One per iteration.
    association_temperature: float = 0.3
    endpoint_association_weight: float = 1.1
    path_association_weight: float = 0.26
    junction_log_odds: float = 1.6  # That an endpoint is at another trace's endpoint or turn.
    manhattan_weight: float = 0.5
    manhattan_window_m: float = 20.0
    min_constraint_weight: float = 0.02
    min_merge_score: float = -2.0
    min_large_group_merge_score: float = -3.0
    min_large_group_length_m: float = 250.0
    min_rotation_coherence: float = 0.25
    bridge_iteration: int = 3
    bridge_weight: float = 2.0
    bridge_scale_m: float = 4.4
    bridge_gap_range_m: tuple[float, float] = (2.5, 25.0)
    bridge_min_detour_m: float = 15.0
    bridge_score_discount_m: float = 3.0  # Subtracted from a gap per unit of score, when ranking bridges.
    bridge_endpoint_discount_m: float = 3.0  # Likewise, per endpoint.


LAYOUT = WifiLayoutParameters()


def _compute_softmax(graph: FingerprintGraph, logits: Float64Array) -> Float64Array:
    """Normalize over the outgoing edges of each node."""
    odds = np.exp(logits - graph.compute_node_max(logits)[graph.first])
    return np.asarray(odds / np.bincount(graph.first, odds)[graph.first])


def _compute_node_weights(graph: FingerprintGraph) -> Float64Array:
    """Return a weight per node: a logistic function of its best score."""
    best = graph.compute_node_max(graph.score)
    deficit = np.median(best[np.isfinite(best)]) - best
    return np.asarray(2 * LAYOUT.attraction_weight / (1 + np.exp(LAYOUT.confidence_slope * deficit)))


def compute_attraction_weights(graph: FingerprintGraph) -> Float64Array:
    """Distribute each node's weight over its edges, by a mixture of two softmax distributions."""
    peak = _compute_softmax(graph, graph.score / LAYOUT.attraction_temperature)
    tail = _compute_softmax(graph, graph.score / LAYOUT.tail_temperature)
    mixture = (1 - LAYOUT.tail_fraction) * peak + LAYOUT.tail_fraction * tail
    return KERNEL_EXPONENT * _compute_node_weights(graph)[graph.first] * mixture


def compute_association_weights(graph: FingerprintGraph, nodes_m: PointArray, scale_m: float) -> Float64Array:
    """Return edge weights that softly assign each node to one nearby match, since walks reuse paths."""
    at_junction = graph.is_endpoint[graph.first] & (graph.is_endpoint | graph.is_turn)[graph.second]
    logits = (graph.score + graph.field_score) / LAYOUT.association_temperature
    odds = _compute_softmax(graph, logits + LAYOUT.junction_log_odds * at_junction)
    odds /= (1 + np.abs(nodes_m[graph.first] - nodes_m[graph.second]) ** 2 / scale_m**2) ** 2
    weight = 2 * np.where(
        graph.is_endpoint, LAYOUT.endpoint_association_weight, LAYOUT.path_association_weight
    )
    return np.asarray(weight[graph.first] * odds / (np.bincount(graph.first, odds)[graph.first] + 0.001))


class RepulsionTerm:
    """The sum over the nodes of a weight times the log of the kernel density at the node."""

    def __init__(self, graph: FingerprintGraph, nodes_m: PointArray, node_group: Int64Array) -> None:
        cutoff_m = LAYOUT.repulsion_cutoff_m
        # Groups have unrelated frames, so a third coordinate separates them.
        points_m = np.column_stack([convert_to_xy(nodes_m), 2 * cutoff_m * node_group])
        tree = KDTree(points_m)
        # Dense floors are subsampled, or the number of pairs would grow quadratically.
        neighbor_count = tree.query_ball_point(points_m[::20], cutoff_m, return_length=True).mean()
        stride = int(np.ceil(neighbor_count / MAX_MEAN_NEIGHBOR_COUNT))
        pairs = tree.sparse_distance_matrix(KDTree(points_m[::stride]), cutoff_m, output_type="ndarray")
        first, second = pairs["i"], pairs["j"] * stride
        mask = ~are_trace_neighbors(graph.node_samples, graph.node_traces, first, second)
        self._pairs = first[mask], second[mask]
        # Between walls, nodes with dissimilar fingerprints may be close, so they repel less.
        visibility = graph.relative_visibility**LAYOUT.visibility_exponent
        self._weight = LAYOUT.repulsion_weight * _compute_node_weights(graph) * visibility

    def compute_gradient(self, nodes_m: PointArray) -> PointArray:
        """Return the gradient at each node."""
        return _compute_repulsion_gradient(nodes_m, *self._pairs, self._weight, LAYOUT.repulsion_scale_m)


@compile_kernel(fastmath=True)
def _compute_repulsion_gradient(
    nodes_m: PointArray, first: Int64Array, second: Int64Array, weight: Float64Array, scale_m: float
) -> PointArray:
    base, density = np.empty(len(first)), np.full(len(nodes_m), 0.02)
    for pair in range(len(first)):
        offset_m = nodes_m[first[pair]] - nodes_m[second[pair]]
        base[pair] = scale_m**2 / (scale_m**2 + offset_m.real**2 + offset_m.imag**2)
        density[first[pair]] += base[pair] ** KERNEL_EXPONENT
    gradient = np.zeros(len(nodes_m), np.complex128)
    for pair in range(len(first)):
        a, b = first[pair], second[pair]
        slope = weight[a] / density[a] * 2 * KERNEL_EXPONENT / scale_m**2
        slope *= base[pair] ** (KERNEL_EXPONENT + 1)
        term = slope * (nodes_m[a] - nodes_m[b])
        gradient[a] -= term
        gradient[b] += term
    return gradient


class ManhattanPrior:
    """A cost on the angle between a trace and the building's axes, which are more accurate than a compass.

    Sections far from both axes get almost no weight.
    """

    def __init__(self, samples: SampledTraces, node_samples: Int64Array, position_m: PointArray) -> None:
        behind, ahead = samples.shift_indices(-2.0), samples.shift_indices(2.0)
        self._behind, self._ahead = behind[node_samples], ahead[node_samples]
        # The fourth power maps perpendicular directions to one angle, and attenuates bends.
        harmonic = ((position_m[ahead] - position_m[behind]) / 4) ** 4
        self._axis = np.exp(1j * np.angle(harmonic.sum()))
        window_m, weight = LAYOUT.manhattan_window_m, LAYOUT.manhattan_weight
        smoothed = convert_to_points(samples.smooth_values(convert_to_xy(harmonic), window_m)[node_samples])
        local = smoothed / self._axis
        sample_count = np.diff(samples.offsets)[samples.trace_index[node_samples]]
        length_m = np.minimum(sample_count * SPACING_M, 3 * window_m)
        odds = 10 * np.exp(weight * length_m / FINGERPRINT.node_spacing_m * (local.real - np.abs(local)))
        self._weight = weight * odds / (1 + odds) * np.abs(harmonic[node_samples])

    def compute_gradient(self, position_m: PointArray) -> PointArray:
        """Return the gradient at each sample."""
        chord_m = position_m[self._ahead] - position_m[self._behind]
        direction = np.exp(1j * np.angle(chord_m))
        term = 4 * self._weight * (direction**4 / self._axis).imag * 1j * direction / np.abs(chord_m).clip(1)
        gradient = np.zeros_like(position_m)
        np.add.at(gradient, self._ahead, term)
        np.add.at(gradient, self._behind, -term)
        return gradient
