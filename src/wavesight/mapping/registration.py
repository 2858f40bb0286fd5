"""The default method: magnetic overlaps, then WiFi fingerprints, in one robust pose graph."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.mapping.fingerprints import FingerprintGraph, build_fingerprint_graph
from wavesight.mapping.geometry import fit_rigid_transform
from wavesight.mapping.groups import RigidGroups, renumber_labels
from wavesight.mapping.overlaps import Overlap, OverlapMatcher
from wavesight.mapping.pose_graph import Constraints, PoseGraph
from wavesight.mapping.sampling import SampledTraces
from wavesight.mapping.wifi_layout import estimate_relative_rotations, optimize_wifi_layout


class RegistrationParameters(NamedTuple):
    """How overlaps merge groups and constrain the pose graph. Score ratios are relative to the null score.

    Tuned manually on simulated floors and on the Indoor Location Competition 2.0 and IPIN 2023 walks, which
    ``python -m benchmarks.mapping simulated real`` scores.
    """

    merge_score_ratio: float = 1.3
    vote_score_ratio: float = 0.6
    vote_separation_m: float = 10.0
    inlier_distance_m: float = 3.0
    constraint_stride: int = 6
    constraint_weight: float = 0.3
    along_std_m: float = 0.4
    across_std_m: float = 1.0
    gates_m: tuple[float, ...] = (15.0, 8.0, 4.0, 2.5, 2.5)  # One per iteration.
    min_dense_access_point_count: int = 10  # From this median count, fingerprints select the candidates.
    min_fingerprint_score: float = -3.0


REGISTRATION = RegistrationParameters()


def register_traces(samples: SampledTraces) -> tuple[PointArray, Int64Array, Float64Array]:
    """Estimate the poses of all traces.

    Returns
    -------
    position_m : ndarray, shape (sample,)
    group : ndarray, shape (trace,)
    visibility : ndarray, shape (sample,)
        `FingerprintGraph.relative_visibility` if the layout depends mostly on WiFi, and otherwise zero.
    """
    graph = build_fingerprint_graph(samples)
    inter_trace_graph = None if graph is None else graph.select_edges(graph.is_inter_trace)
    overlaps, null_score = _find_overlaps(samples, inter_trace_graph)
    groups = _merge_by_overlaps(samples, overlaps, null_score)
    group = renumber_labels(groups.group)
    is_oriented = samples.has_compass or _detect_common_heading(samples, inter_trace_graph)
    if is_oriented:
        for members in (group == label for label in range(group.max() + 1)):
            correction = np.exp(-1j * np.angle(groups.rotation[members].sum()))
            groups.rotation[members] *= correction
            groups.translation[members] *= correction
    pass_count = np.ones(len(samples))
    for overlap in overlaps:
        for indices in (overlap.first, overlap.second):
            pass_count[indices.min() : indices.max() + 1] += overlap.score > null_score
    poses = PoseGraph(
        samples, groups.rotation, groups.translation, is_oriented=is_oriented, pass_count=pass_count
    )
    constraints = _make_constraints(overlaps, null_score)
    confidence = constraints.weight / REGISTRATION.constraint_weight
    same_group = np.equal(*group[samples.trace_index[np.array([constraints.first, constraints.second])]])
    # Distant, weak constraints have no effect on the solution, but cause fill-in in the sparse factors.
    for gate_m in REGISTRATION.gates_m:
        position_m = poses.compute_positions_m()
        distance_m = np.abs(position_m[constraints.first] - position_m[constraints.second])
        in_gate = distance_m < gate_m * (1 + 3 * confidence**8)
        active = same_group & in_gate & (confidence > 0.04 * gate_m)
        poses.optimize_poses(constraints[active], initial_loss_scale=gate_m / 2.5)
    visibility = np.zeros(len(samples))
    if graph is not None and group.max() > 0:
        if np.bincount(group).max() < len(group) / 2:
            visibility = graph.relative_visibility[samples.find_nearest_index(graph.node_samples)]
        group = optimize_wifi_layout(poses, constraints[in_gate | ~same_group], graph, group)
    return poses.compute_positions_m(), group, visibility


def _find_overlaps(samples: SampledTraces, graph: FingerprintGraph | None) -> tuple[list[Overlap], float]:
    """Return the overlaps by descending score, and the null score."""
    if graph is not None and np.median(graph.access_point_count) >= REGISTRATION.min_dense_access_point_count:
        matcher = OverlapMatcher(samples, use_rssi=False)
        pairs = matcher.select_chunk_pairs(*graph.edge_samples, np.exp(graph.score + graph.field_score))
        self_pairs = np.column_stack([np.arange(len(matcher.chunks))] * 2)
        overlaps = matcher.find_overlaps(np.unique(np.vstack([pairs, self_pairs]), axis=0))
        return _filter_by_fingerprints(samples, graph, overlaps), matcher.estimate_null_score(pairs)
    matcher = OverlapMatcher(samples, use_rssi=True)
    pairs, null_pairs = (
        matcher.select_chunk_pairs(*matcher.find_similar_windows(polarity)) for polarity in (1, -1)
    )
    return matcher.find_overlaps(pairs), matcher.estimate_null_score(null_pairs)


def _filter_by_fingerprints(
    samples: SampledTraces, graph: FingerprintGraph, overlaps: list[Overlap]
) -> list[Overlap]:
    """Drop the inter-trace overlaps whose fingerprints are dissimilar."""
    graph = graph.select_edges(graph.score > REGISTRATION.min_fingerprint_score)
    node, count = samples.find_nearest_index(graph.node_samples), len(graph.node_samples)
    edges = set(np.append(graph.first * count + graph.second, graph.second * count + graph.first).tolist())
    return [
        overlap
        for overlap in overlaps
        if samples.trace_index[overlap.first[0]] == samples.trace_index[overlap.second[0]]
        or np.mean([key in edges for key in (node[overlap.first] * count + node[overlap.second]).tolist()])
        > 0.4
    ]


def _detect_common_heading(samples: SampledTraces, graph: FingerprintGraph | None) -> bool:
    """Return whether the headings have a common reference, although the traces have no field vectors."""
    if graph is None or len(samples.traces) < 8:
        return False
    first_m, second_m = samples.odometry_m[np.array(graph.edge_samples)]
    weight, count = np.exp(graph.score), len(samples.traces)
    rotations = estimate_relative_rotations(*graph.edge_traces, first_m, second_m, weight, count).data
    return bool(rotations.real.sum() > 0.7 * np.abs(rotations).sum())


def _merge_by_overlaps(samples: SampledTraces, overlaps: list[Overlap], null_score: float) -> RigidGroups:
    """Merge groups greedily by overlap score, if the overlaps that agree with a merge are significant."""
    baseline = REGISTRATION.vote_score_ratio * null_score
    overlaps = [overlap for overlap in overlaps if overlap.score > baseline]
    scores = np.array([overlap.score for overlap in overlaps])
    midpoints = np.array(
        [[side[len(side) // 2] for side in (overlap.first, overlap.second)] for overlap in overlaps], np.int64
    ).reshape(-1, 2)
    traces, groups = samples.trace_index[midpoints], RigidGroups(len(samples.traces))
    group, votes_by_group = groups.group, defaultdict(list)
    for index, pair in enumerate(traces.tolist()):
        for trace in pair:
            votes_by_group[trace].append(index)
    for overlap, (target, source) in zip(overlaps, traces.tolist(), strict=True):
        if group[target] == group[source]:
            continue
        target_samples, source_samples = overlap.first, overlap.second
        if len(votes_by_group[group[target]]) < len(votes_by_group[group[source]]):
            target, source, target_samples, source_samples = source, target, source_samples, target_samples
        target_m = groups.transform_points(target, samples.odometry_m[target_samples])
        source_m = groups.transform_points(source, samples.odometry_m[source_samples])
        rotation, translation = fit_rigid_transform(source_m, target_m)
        votes = np.array(votes_by_group[group[source]])
        votes = votes[(group[traces[votes]] == group[target]).any(axis=1)]
        points_m = groups.transform_points(traces[votes], samples.odometry_m[midpoints[votes]])
        in_source = group[traces[votes]] == group[source]
        first_m, second_m = np.where(in_source, rotation * points_m + translation, points_m).T
        tolerance_m = REGISTRATION.inlier_distance_m + 0.25 * np.abs(first_m - target_m.mean())
        is_inlier = np.abs(first_m - second_m) < tolerance_m
        inlier_scores, outlier_scores = scores[votes[is_inlier]], scores[votes[~is_inlier]]
        evidence = _sum_independent_scores(first_m[is_inlier], inlier_scores, baseline)
        if (
            evidence > REGISTRATION.merge_score_ratio * null_score
            and inlier_scores.sum() > outlier_scores.sum()
        ):
            votes_by_group[group[target]] += votes_by_group.pop(group[source])
            groups.merge_groups(source, target, rotation, translation)
    return groups


def _sum_independent_scores(points_m: PointArray, scores: Float64Array, baseline: float) -> float:
    """Return `baseline` plus the scores' excess over it, after non-maximum suppression in input order.

    Repeated passes through one falsely matching location are not independent evidence.
    """
    total, remaining = baseline, np.ones(len(points_m), bool)
    while remaining.any():
        index = remaining.argmax()
        total += scores[index] - baseline
        remaining &= np.abs(points_m - points_m[index]) > REGISTRATION.vote_separation_m
    return float(total)


def _make_constraints(overlaps: list[Overlap], null_score: float) -> Constraints:
    """Subsample each overlap. It is more accurate along a corridor than across it."""
    stride = REGISTRATION.constraint_stride
    pairs = [
        np.array([overlap.first, overlap.second])[:, len(overlap.first) % stride // 2 + 2 :: stride]
        for overlap in overlaps
    ]
    first, second = np.hstack([np.empty((2, 0), np.int64), *pairs])
    ratios = [overlap.score / null_score / REGISTRATION.merge_score_ratio for overlap in overlaps]
    confidence = [min(1.0, ratio**3) for ratio in ratios]
    weight = REGISTRATION.constraint_weight * np.repeat(confidence, [pair.shape[1] for pair in pairs])
    return Constraints.from_pairs(first, second, weight, REGISTRATION.along_std_m, REGISTRATION.across_std_m)
