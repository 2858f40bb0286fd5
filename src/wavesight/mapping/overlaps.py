"""Detection of path sections that two passes have in common, in either direction, from the magnetic field.

Similar windows select candidate pairs of chunks, and local DTW finds the overlaps of each pair. The same
search with a negated field finds only false matches, and so estimates the score under the null hypothesis.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.spatial import KDTree

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array, PointArray
from wavesight.core.jit import compile_kernel
from wavesight.mapping.dtw import find_local_alignment
from wavesight.mapping.sampling import SPACING_M, SampledTraces

SAMPLE_STRIDE = 2
MAX_NULL_PAIR_COUNT = 3000
EXCLUDED_GAIN = -100


class OverlapParameters(NamedTuple):
    """The search for magnetic overlaps, and their score.

    Tuned manually on simulated floors and on the Indoor Location Competition 2.0 and IPIN 2023 walks, which
    ``python -m benchmarks.mapping simulated real`` scores.
    """

    chunk_length_m: float = 50.0
    chunk_margin_m: float = 10.0
    window_m: float = 8.0
    candidate_count: int = 14
    min_score: float = 4.0
    min_loop_m: float = 8.0  # At shorter lags, a trace always matches itself.
    skip_cost: float = 1.0
    slope_sigma_m: float = 0.5
    slope_noise: float = 0.3  # Relative to the median energy of a slope.
    slope_tolerance: float = 0.45  # Slopes match if they differ by less than this fraction of their energy.
    rssi_scale_db: float = 10.0


OVERLAP = OverlapParameters()


@dataclass(frozen=True, eq=False)
class Overlap:
    """Samples `first[k]` and `second[k]` coincide. `score` is an approximate log-likelihood ratio."""

    score: float
    first: Int64Array
    second: Int64Array


class OverlapMatcher:
    """Scores pairs of chunks. Splitting long traces into chunks makes the cost linear in their length.

    In every method, `polarity=-1` negates the field of one side, for the null hypothesis.
    """

    def __init__(self, samples: SampledTraces, *, use_rssi: bool) -> None:
        self._samples = samples
        self._rssi_dbm = samples.rssi_dbm if use_rssi else np.empty((len(samples), 0))
        slope = samples.smooth_values(samples.field_ut, OVERLAP.slope_sigma_m, order=1)
        self._has_field = np.isfinite(slope.sum(axis=1))
        energy = (slope[self._has_field] ** 2).sum(axis=1)
        self._slope = np.nan_to_num(slope) / np.sqrt(np.median(energy) + 0.01 if len(energy) else 1)
        self._angle_rad = samples.heading_rad if samples.has_compass else samples.compute_bend_rad(0.5)
        margin = round(OVERLAP.chunk_margin_m / SPACING_M)
        self._chunk_index = np.empty(len(samples), np.int64)
        self.chunks: list[Int64Array] = []
        for span in samples.spans:
            chunk_count = max(1, round((span.stop - span.start) * SPACING_M / OVERLAP.chunk_length_m))
            for indices in np.array_split(np.arange(span.start, span.stop), chunk_count):
                self._chunk_index[indices] = len(self.chunks)
                start = max(span.start, indices[0] - margin)
                self.chunks.append(np.arange(start, indices[-1] + 1, SAMPLE_STRIDE))

    def find_similar_windows(self, polarity: int = 1) -> tuple[Int64Array, Int64Array, Float64Array]:
        """Return pairs of samples whose windows have similar field, shape and RSSI, and a weight for each."""
        samples = self._samples
        centers = np.flatnonzero(self._has_field)[::SAMPLE_STRIDE]
        if len(centers) < 2:
            return centers[:0], centers[:0], np.empty(0)
        offsets_m = np.linspace(-0.5, 0.5, 17) * OVERLAP.window_m
        windows = np.column_stack([samples.shift_indices(offset_m)[centers] for offset_m in offsets_m])
        field = dct(samples.field_ut[windows][:, :, -1], norm="ortho")[:, 1:7]
        field /= np.linalg.norm(field, axis=1, keepdims=True) + 0.5
        shape = dct(samples.heading_rad[windows], norm="ortho")[:, 1:3] * 0.15
        level = np.nan_to_num(samples.rssi_dbm[centers, :2], nan=-95) / 40
        forward = np.hstack([field, shape, level])
        # Reversing a window negates the odd terms of its cosine series.
        backward = np.hstack([field * np.tile([-1, 1], 3), shape * [-1, 1], level])
        queries = np.hstack([polarity * field, shape, level])[::4]
        count = min(OVERLAP.candidate_count, 2 * len(centers))
        distances, neighbors = KDTree(np.vstack([forward, backward])).query(queries, count, eps=1.5)
        weight = 1 / (0.02 + distances.ravel() ** 2)
        return np.repeat(centers[::4], count), centers[neighbors.ravel() % len(centers)], weight

    def select_chunk_pairs(self, first: Int64Array, second: Int64Array, weight: Float64Array) -> Int64Array:
        """Return (pair, 2) chunk indices: for each chunk, those with most weight among these sample pairs."""
        trace_index, count = self._samples.trace_index, len(self.chunks)
        is_loop = np.abs(first - second) * SPACING_M > OVERLAP.min_loop_m
        mask = (trace_index[first] != trace_index[second]) | is_loop
        mask &= self._has_field[first] & self._has_field[second]
        keys = self._chunk_index[first[mask]] * count + self._chunk_index[second[mask]]
        keys, key_index = np.unique(keys, return_inverse=True)
        keys = keys[np.lexsort((-np.bincount(key_index, weight[mask]), keys // count))]
        rank = np.arange(len(keys)) - np.searchsorted(keys // count, keys // count)
        pairs = np.column_stack(np.divmod(keys[rank < OVERLAP.candidate_count], count))
        return np.unique(np.sort(pairs, axis=1), axis=0)

    def find_overlaps(self, pairs: Int64Array, *, polarity: int = 1) -> list[Overlap]:
        """Return the overlaps of these chunk pairs, by descending score."""
        overlaps = [
            overlap
            for first, second in pairs.tolist()
            for direction in (1, -1)
            for overlap in self._align_chunks(first, second, direction, polarity)
        ]
        return sorted(overlaps, key=lambda overlap: -overlap.score)

    def estimate_null_score(self, pairs: Int64Array) -> float:
        """Return the expected maximum score of unrelated sections among this many chunk pairs."""
        stride = -(-len(pairs) // MAX_NULL_PAIR_COUNT) or 1
        overlaps = self.find_overlaps(pairs[::stride], polarity=-1)
        scores = np.array([overlap.score for overlap in overlaps[:20]])
        if len(scores) < 5:
            return 2 * OVERLAP.min_score
        # Fitting an exponential tail has less variance than taking the maximum.
        maximum = scores[-1] + (scores.mean() - scores[-1]) * np.log(len(scores) * stride)
        return float(max(2 * OVERLAP.min_score, maximum))

    def _align_chunks(self, first: int, second: int, direction: int, polarity: int) -> list[Overlap]:
        samples = self._samples
        rows, columns = self.chunks[first], np.ascontiguousarray(self.chunks[second][::direction])
        gain = _compute_gains(
            rows,
            columns,
            direction,
            polarity,
            self._slope,
            self._angle_rad,
            samples.has_compass,
            self._rssi_dbm,
        )
        if samples.trace_index[rows[0]] == samples.trace_index[columns[0]]:
            gain[(columns - rows[:, None]) * SPACING_M < OVERLAP.min_loop_m] = EXCLUDED_GAIN
        overlaps = []
        for _ in range(3):
            score, i, j = find_local_alignment(gain, OVERLAP.skip_cost)
            if score < OVERLAP.min_score:
                break
            score -= _compute_penalty(gain, i, j, samples.odometry_m[rows], samples.odometry_m[columns])
            if score >= OVERLAP.min_score and len(i) >= 6:
                overlaps.append(Overlap(float(score), rows[i], columns[j]))
            gain[i[0] : i[-1] + 1, j[0] : j[-1] + 1] = EXCLUDED_GAIN
        return overlaps


@compile_kernel(fastmath={"reassoc", "contract", "afn", "arcp"})
def _compute_gains(
    rows: Int64Array,
    columns: Int64Array,
    direction: int,
    polarity: int,
    slope: Float64Array,
    angle_rad: Float64Array,
    has_compass: bool,
    rssi_dbm: Float64Array,
) -> Float32Array:
    """Return the log-likelihood ratio that two samples coincide. Slopes are invariant to a sensor offset."""
    gain = np.empty((len(rows), len(columns)), np.float32)
    noise = OVERLAP.slope_noise
    for i, a in enumerate(rows):
        for j, b in enumerate(columns):
            energy = difference = 0.0
            for k in range(slope.shape[1]):
                energy += slope[a, k] ** 2 + slope[b, k] ** 2
                difference += (slope[a, k] - direction * polarity * slope[b, k]) ** 2
            value = 0.5 * np.log((OVERLAP.slope_tolerance * energy + noise) / (difference + noise / 2))
            if has_compass:
                value += 2 * (direction * np.cos(angle_rad[a] - angle_rad[b]) - 1)
            else:
                value -= min((angle_rad[a] - direction * angle_rad[b]) ** 2, 2.0)
            rssi_count, rssi_cost = 0, 0.0
            for k in range(rssi_dbm.shape[1]):
                delta_db = rssi_dbm[a, k] - rssi_dbm[b, k]
                if delta_db == delta_db:
                    rssi_count += 1
                    rssi_cost += min((delta_db / OVERLAP.rssi_scale_db) ** 2, 1.0)
            gain[i, j] = value - rssi_cost / max(rssi_count, 1)
    return gain


@compile_kernel()
def _compute_penalty(
    gain: Float32Array, i: Int64Array, j: Int64Array, first_m: PointArray, second_m: PointArray
) -> float:
    """Penalize an alignment if the shapes differ, or if the paths continue together but the fields differ."""
    # Explicit loops, because Numba takes seconds to compile each array expression.
    first_center = second_center = rotation = 0j
    for k in range(len(i)):
        first_center += first_m[i[k]] / len(i)
        second_center += second_m[j[k]] / len(i)
    for k in range(len(i)):
        rotation += (first_m[i[k]] - first_center) * (second_m[j[k]] - second_center).conjugate()
    rotation /= abs(rotation) + 1e-12
    penalty, tolerance_m = 0.0, 1 + 0.02 * len(i)
    for k in range(len(i)):
        residual_m = abs(first_m[i[k]] - first_center - rotation * (second_m[j[k]] - second_center))
        penalty += 0.5 * max(residual_m / tolerance_m - 1, 0.0) ** 2
    for end, step in ((0, -1), (len(i) - 1, 1)):
        row, column, extension_gain = i[end] + step, j[end] + step, 0.0
        while 0 <= row < len(first_m) and 0 <= column < len(second_m) and abs(row - i[end]) <= 12:
            if abs(first_m[row] - first_m[i[end]] - rotation * (second_m[column] - second_m[j[end]])) > 0.7:
                break
            extension_gain += max(gain[row, column], -1.0)
            row, column = row + step, column + step
        penalty -= 0.5 * min(extension_gain, 0.0)
    return float(penalty)
