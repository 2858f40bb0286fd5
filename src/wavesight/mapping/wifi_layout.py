"""Layout by WiFi fingerprints of the groups that have no magnetic overlap.

A linear initial layout is refined with the `cost_terms`. Where a door makes the fingerprints on two sides of
a junction differ, a gap opens. Bridge constraints close such gaps, since a walked floor is connected.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.mapping import cost_terms
from wavesight.mapping.cost_terms import LAYOUT
from wavesight.mapping.fingerprints import FingerprintGraph
from wavesight.mapping.geometry import convert_to_xy
from wavesight.mapping.groups import label_components
from wavesight.mapping.pose_graph import Constraints, PoseGraph


def optimize_wifi_layout(
    poses: PoseGraph, constraints: Constraints, full_graph: FingerprintGraph, magnetic_group: Int64Array
) -> Int64Array:
    """Update `poses` in place, subject also to the magnetic `constraints`. Return each trace's group."""
    weight = cost_terms.compute_attraction_weights(full_graph)[full_graph.is_inter_trace]
    graph = full_graph.select_edges(full_graph.is_inter_trace)
    group = _merge_groups(poses, graph, weight, magnetic_group)
    same_group = np.equal(*group[np.array(graph.edge_traces)])
    graph = graph.select_edges(same_group)
    attractions = _make_constraints(graph, weight[same_group], LAYOUT.attraction_scale_m)
    _initialize_layout(poses, attractions, magnetic_group)
    constraints += attractions
    poses.optimize_poses(constraints, iteration_count=2, initial_loss_scale=3)
    for iteration, factor in enumerate(LAYOUT.association_scale_factors):
        position_m = poses.compute_positions_m()
        nodes_m, scale_m = position_m[graph.node_samples], factor * LAYOUT.association_scale_m
        if iteration == LAYOUT.bridge_iteration:
            bridges = _find_bridges(nodes_m, graph)
            weight = np.full(len(bridges), LAYOUT.bridge_weight)
            constraints += _make_constraints(graph.select_edges(bridges), weight, LAYOUT.bridge_scale_m)
        weight = cost_terms.compute_association_weights(graph, nodes_m, scale_m)
        poses.optimize_poses(
            constraints + _make_constraints(graph, weight, scale_m),
            extra_gradient=_make_gradient_function(poses, full_graph, position_m, group),
        )
    return group


def _merge_groups(
    poses: PoseGraph, graph: FingerprintGraph, weight: Float64Array, magnetic_group: Int64Array
) -> Int64Array:
    """Return each trace's group. Weakly similar groups stay separate: they may be tens of meters apart."""
    count = len(magnetic_group)
    if not poses.is_oriented:
        # Without a compass, the relative rotation of groups that meet in one point is undetermined.
        first_m, second_m = poses.compute_positions_m()[np.array(graph.edge_samples)]
        first, second = magnetic_group[np.array(graph.edge_traces)]
        coherence = abs(estimate_relative_rotations(first, second, first_m, second_m, weight, count))
        graph = graph.select_edges(coherence[first, second] > LAYOUT.min_rotation_coherence)
    strong_edges = graph.select_edges(graph.score > LAYOUT.min_merge_score)
    group = label_components(count, strong_edges.edge_traces, magnetic_group)
    # Two large groups have many weak edges, which jointly determine their relative position.
    length_m = np.bincount(group, [trace.length_m for trace in poses.samples.traces])[group]
    both_large = (length_m >= LAYOUT.min_large_group_length_m)[np.array(graph.edge_traces)].all(axis=0)
    weak_edges = graph.select_edges(both_large & (graph.score > LAYOUT.min_large_group_merge_score))
    return label_components(count, weak_edges.edge_traces, group)


def _make_constraints(graph: FingerprintGraph, weight: Float64Array, scale_m: float) -> Constraints:
    """Return constraints with the cost ``weight * log(scale_m^2 + distance^2)``."""
    # Importance sampling of the many weak edges preserves their expected total weight.
    mask = weight > LAYOUT.min_constraint_weight * np.random.default_rng(0).random(len(weight))
    weight = weight[mask].clip(LAYOUT.min_constraint_weight) / 2
    return Constraints.from_pairs(*graph.select_edges(mask).edge_samples, weight, scale_m / 2, scale_m / 2)


def _make_gradient_function(
    poses: PoseGraph, graph: FingerprintGraph, initial_m: PointArray, group: Int64Array
) -> Callable[[PointArray], PointArray]:
    """Return the gradient function, per sample, of the repulsion and the Manhattan prior."""
    nodes = graph.node_samples
    repulsion = cost_terms.RepulsionTerm(graph, initial_m[nodes], group[graph.node_traces])
    prior = cost_terms.ManhattanPrior(poses.samples, nodes, initial_m) if poses.is_oriented else None

    def compute_gradient(position_m: PointArray) -> PointArray:
        gradient = np.zeros_like(position_m) if prior is None else prior.compute_gradient(position_m)
        gradient[nodes] += repulsion.compute_gradient(position_m[nodes])
        return gradient

    return compute_gradient


def _initialize_layout(poses: PoseGraph, attractions: Constraints, magnetic_group: Int64Array) -> None:
    """Move each magnetic group rigidly, by reweighted linear least squares, which needs no initial guess."""
    sample_group, count = magnetic_group[poses.samples.trace_index], int(magnetic_group.max()) + 1
    attractions = attractions[sample_group[attractions.first] != sample_group[attractions.second]]
    first, second = sample_group[attractions.first], sample_group[attractions.second]
    first_m, second_m = poses.compute_positions_m()[np.array([attractions.first, attractions.second])]
    rotation, weight = np.ones(count, np.complex128), attractions.weight
    is_oriented = np.full(count, poses.is_oriented)
    if poses.samples.has_compass:
        is_oriented = np.bincount(sample_group, np.isfinite(poses.samples.field_ut[:, 0])) > 0
    if not is_oriented.all():
        relative = estimate_relative_rotations(first, second, first_m, second_m, weight, count)
        rotation = _average_rotations(relative, is_oriented)
    cells = np.tile(np.arange(len(first)), 2), np.append(first, second)
    incidence = sparse.csr_array((np.repeat([1.0, -1.0], len(first)), cells), (len(first), count))
    residual_m = rotation[first] * first_m - rotation[second] * second_m
    for _ in range(6):
        normal = incidence.T @ sparse.diags_array(weight) @ incidence + 1e-9 * sparse.eye_array(count)
        right_side = -incidence.T @ (weight * residual_m)
        translation = np.atleast_1d(spsolve(normal.tocsc().astype(np.complex128), right_side))
        weight = attractions.weight / (1 + np.abs(residual_m + incidence @ translation) ** 2 / 10**2)
    poses.transform_traces(rotation[magnetic_group], translation[magnetic_group])


def estimate_relative_rotations(
    first: Int64Array,
    second: Int64Array,
    first_m: PointArray,
    second_m: PointArray,
    weight: Float64Array,
    count: int,
) -> Any:
    """Estimate the rotations between `count` rigid groups from matched points of groups `first` and `second`.

    Return a sparse Hermitian matrix. The angle of element (a, b) is the rotation of a relative to b, and
    its magnitude is the evidence for it.
    """
    keys, pair = np.unique(first * count + second, return_inverse=True)

    def sum_by_pair(values: PointArray) -> PointArray:
        return np.bincount(pair, weight * values.real) + 1j * np.bincount(pair, weight * values.imag)

    total_weight = np.bincount(pair, weight) + 1e-12
    covariance = sum_by_pair(first_m.conj() * second_m)
    covariance -= sum_by_pair(first_m).conj() * sum_by_pair(second_m) / total_weight
    values = covariance / (np.abs(covariance) / total_weight + 25)
    matrix = sparse.csr_array((values, np.divmod(keys, count)), (count, count))
    return matrix + matrix.conj().T


def _average_rotations(relative: Any, is_fixed: NDArray[np.bool_]) -> PointArray:
    """Initialize the best-connected group first, then iterate. Fixed groups are not rotated."""
    rotation = is_fixed.astype(np.complex128)
    degree = np.abs(relative).sum(axis=1)
    for _ in rotation[~is_fixed]:
        estimate = relative @ rotation
        best = np.argmax(np.where(rotation == 0, np.abs(estimate) + 1e-9 * degree, -1))
        rotation[best] = np.exp(1j * np.angle(estimate[best]))
    for _ in range(30):
        estimate = relative @ rotation + 0.5 * degree * rotation + 1e-12
        rotation[~is_fixed] = np.exp(1j * np.angle(estimate))[~is_fixed]
    return rotation


def _find_bridges(nodes_m: PointArray, graph: FingerprintGraph) -> Int64Array:
    """Return the edges that span a short gap between nodes whose shortest walked path is a long detour."""
    min_gap_m, max_gap_m = LAYOUT.bridge_gap_range_m
    gap_m = np.abs(nodes_m[graph.first] - nodes_m[graph.second])
    endpoint_count = graph.is_endpoint[graph.first].astype(np.int64) + graph.is_endpoint[graph.second]
    cost_m = gap_m - LAYOUT.bridge_score_discount_m * graph.score
    cost_m -= LAYOUT.bridge_endpoint_discount_m * endpoint_count
    candidates = np.flatnonzero((gap_m > min_gap_m) & (np.maximum(gap_m, cost_m) < max_gap_m))
    candidates = candidates[np.argsort(cost_m[candidates])]
    trace_pairs = np.sort(graph.select_edges(candidates).edge_traces, axis=0)
    candidates = candidates[np.sort(np.unique(trace_pairs, axis=1, return_index=True)[1])]
    predecessors = np.flatnonzero(np.diff(graph.node_traces) == 0)
    close_pairs = KDTree(convert_to_xy(nodes_m)).query_pairs(min_gap_m, output_type="ndarray")
    pairs = np.unique(np.vstack([close_pairs, np.c_[predecessors, predecessors + 1]]), axis=0).T
    length_m = np.abs(nodes_m[pairs[0]] - nodes_m[pairs[1]]) + 0.01
    network = sparse.csr_array((length_m, pairs), (len(nodes_m), len(nodes_m)))
    network = network + network.T
    bridges = []
    for edge in candidates:
        a, b = graph.first[edge], graph.second[edge]
        if np.isinf(dijkstra(network, indices=a, limit=LAYOUT.bridge_min_detour_m + 2 * gap_m[edge])[b]):
            network = network + sparse.csr_array(([gap_m[edge]] * 2, ([a, b], [b, a])), network.shape)
            bridges.append(edge)
    return np.array(bridges, np.int64)
