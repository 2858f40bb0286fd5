"""EZMap as published: match whole atomic segments, bundle the traces rigidly, then fuse them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median
from scipy.spatial import KDTree

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.mapping.dtw import compute_dtw_distance
from wavesight.mapping.geometry import apply_helmert_transform, convert_to_xy
from wavesight.mapping.groups import RigidGroups, label_components, renumber_labels
from wavesight.mapping.sampling import SPACING_M, SampledTraces
from wavesight.mapping.segments import Segments


class EzmapParameters(NamedTuple):
    """The first three values are the paper's.

    It leaves the others open; they were set manually on simulated floors with
    ``python -m benchmarks.mapping simulated``.
    """

    max_length_difference_m: float = 3.0
    max_segment_distance: float = 0.2
    max_turn_distance: float = 0.05
    self_weight: float = 0.2  # The paper's b: the weight of a turn's position against its cluster's median.
    turn_search_radius_m: float = 3.0
    turn_half_window_m: float = 2.0
    dtw_band_m: float = 1.5
    scale_pair_count: int = 2000
    scale_percentile: float = 90  # The paper uses the maximum, with which one outlier loosens every match.


EZMAP = EzmapParameters()


class SignatureDistance:
    """The sum of the DTW distances of field magnitude and RSSI, each scaled to its range on this floor."""

    def __init__(self, samples: SampledTraces, starts: Int64Array, ends: Int64Array) -> None:
        signals = np.linalg.norm(samples.field_ut, axis=1, keepdims=True), samples.rssi_dbm[:, :1].copy()
        self._signatures = [
            [signal[start : end + 1] for signal in signals] for start, end in zip(starts, ends, strict=True)
        ]
        pairs = np.random.default_rng(0).integers(len(starts), size=(EZMAP.scale_pair_count, 2))
        costs = np.array([self._compute_costs(a, b) for a, b in pairs if a != b] or [np.zeros(2)])
        self._minimum = costs.min(axis=0)
        self._range = np.percentile(costs, EZMAP.scale_percentile, axis=0) - self._minimum + 1e-9

    def compute_distance(self, first: int, second: int, direction: int = 1) -> float:
        """Compare two intervals by index; `direction=-1` reverses the second."""
        return float(((self._compute_costs(first, second, direction) - self._minimum) / self._range).sum())

    def _compute_costs(self, first: int, second: int, direction: int = 1) -> Float64Array:
        band = round(EZMAP.dtw_band_m / SPACING_M)
        pairs = zip(self._signatures[first], self._signatures[second], strict=True)
        return np.array([compute_dtw_distance(a, b[::direction].copy(), band) for a, b in pairs])


def match_segments(samples: SampledTraces, segments: Segments, *, geometric: bool = True) -> Int64Array:
    """Return a cluster label per segment. `geometric=False` drops the limits on length and turn angles."""
    labels = np.zeros(len(segments), np.int64)
    if not len(segments):
        return labels
    metric = SignatureDistance(samples, segments.start, segments.end)
    length_m = (segments.end - segments.start) * SPACING_M
    representatives = np.empty(0, np.int64)
    for index in range(len(segments)):
        candidates = representatives
        if geometric:
            same_length = np.abs(length_m[candidates] - length_m[index]) <= EZMAP.max_length_difference_m
            candidates = segments.filter_by_turns(index, candidates[same_length])
        distances = [metric.compute_distance(index, candidate) for candidate in candidates.tolist()]
        if distances and min(distances) < EZMAP.max_segment_distance:
            labels[index] = labels[candidates[np.argmin(distances)]]
        else:
            labels[index] = len(representatives)
            representatives = np.append(representatives, index)
    return labels


def fuse_traces(
    samples: SampledTraces, segments: Segments, labels: Int64Array
) -> tuple[PointArray, Int64Array]:
    """Bundle the traces and fuse their turns. Return each sample's position and each trace's group."""
    groups = _bundle_traces(samples, segments, labels)
    position_m = groups.transform_points(samples.trace_index, samples.odometry_m)
    group = renumber_labels(groups.group)
    if not len(segments):
        return position_m, group
    ends = np.append(segments.start, segments.end)
    turns, turn_index = np.unique(ends, return_inverse=True)
    # A turn between two segments belongs to two clusters, and takes the mean of both estimates.
    fused_m = _shrink_to_medians(position_m[ends], np.append(labels, labels + labels.max() + 1))
    turns_m = np.zeros(len(turns), np.complex128)
    np.add.at(turns_m, turn_index, fused_m / np.bincount(turn_index)[turn_index])
    turns_m = _shrink_to_medians(turns_m, _cluster_turns(samples, turns, turns_m, group))
    for span in samples.spans:
        in_trace = slice(*np.searchsorted(turns, [span.start, span.stop]))
        local_turns = turns[in_trace] - span.start
        position_m[span] = _fit_path_to_turns(position_m[span], local_turns, turns_m[in_trace])
    return position_m, group


def _bundle_traces(samples: SampledTraces, segments: Segments, labels: Int64Array) -> RigidGroups:
    """Align the first turns and the directions of matched segments, largest cluster first."""
    groups, ends = RigidGroups(len(samples.traces)), np.column_stack([segments.start, segments.end])
    for cluster in np.argsort(-np.bincount(labels), kind="stable"):
        target_ends, *others = ends[labels == cluster]
        for source_ends in others:
            source, target = samples.trace_index[[source_ends[0], target_ends[0]]]
            if groups.group[source] != groups.group[target]:
                source_m = groups.transform_points(source, samples.odometry_m[source_ends])
                target_m = groups.transform_points(target, samples.odometry_m[target_ends])
                rotation = np.exp(1j * np.angle((target_m[1] - target_m[0]) / (source_m[1] - source_m[0])))
                groups.merge_groups(source, target, rotation, target_m[0] - rotation * source_m[0])
    return groups


def _shrink_to_medians(points_m: PointArray, labels: Int64Array) -> PointArray:
    clusters = np.arange(labels.max() + 1)
    x_m, y_m = (np.array(median(axis, labels, clusters)) for axis in convert_to_xy(points_m).T)
    return np.asarray((1 - EZMAP.self_weight) * (x_m + 1j * y_m)[labels] + EZMAP.self_weight * points_m)


def _cluster_turns(
    samples: SampledTraces, turns: Int64Array, turns_m: PointArray, group: Int64Array
) -> Int64Array:
    """Return labels that merge nearby turns with matching signatures."""
    window_m, radius_m = EZMAP.turn_half_window_m, EZMAP.turn_search_radius_m
    starts, ends = samples.shift_indices(-window_m)[turns], samples.shift_indices(window_m)[turns]
    metric = SignatureDistance(samples, starts, ends)
    tree = KDTree(np.column_stack([convert_to_xy(turns_m), 2 * radius_m * group[samples.trace_index[turns]]]))
    distances_m, neighbors = tree.query(tree.data, 16, distance_upper_bound=radius_m)
    first, rank = np.nonzero(np.isfinite(distances_m))
    second = neighbors[first, rank]
    matches = [
        min(metric.compute_distance(a, b, direction) for direction in (1, -1)) < EZMAP.max_turn_distance
        for a, b in zip(first.tolist(), second.tolist(), strict=True)
    ]
    return label_components(len(turns), (first[matches], second[matches]))


def _fit_path_to_turns(path_m: PointArray, turns: Int64Array, turns_m: PointArray) -> PointArray:
    """Fit each section to its two turns. Curved and terminal sections also use the adjacent turns."""
    fitted_m = path_m.copy()
    if not len(turns):
        return fitted_m
    for index, (start, end) in enumerate(pairwise([0, *turns, len(path_m) - 1])):
        anchors = slice(max(0, index - 1), index + 1)
        if index in (0, len(turns)) or abs(path_m[end] - path_m[start]) < 0.8 * (end - start) * SPACING_M:
            anchors = slice(max(0, index - 2), index + 2)
        section = slice(start, end + 1)
        fitted_m[section] = apply_helmert_transform(path_m[section], path_m[turns[anchors]], turns_m[anchors])
    return fitted_m
