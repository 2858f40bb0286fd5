"""Segmentation of traces: turns, the atomic segments between them, and room visits."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from scipy.ndimage import gaussian_filter1d, grey_closing, maximum_filter1d

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.mapping.geometry import convert_to_xy
from wavesight.mapping.groups import renumber_labels
from wavesight.mapping.sampling import SPACING_M, SampledTraces


class SegmentationParameters(NamedTuple):
    """Thresholds for turns, segments and room visits.

    `max_angle_difference_rad` is EZMap's. The others were tuned manually on simulated floors and checked on
    real walks: ``python -m benchmarks.mapping simulated real``.
    """

    min_turn_rad: float = np.radians(40)
    max_bend_rad: float = np.radians(25)
    min_length_m: float = 2.0
    max_angle_difference_rad: float = np.radians(30)
    cluster_radius_m: float = 2.0
    track_half_width_m: float = 0.35
    sweep_half_width_m: float = 1.2
    max_excursion_m: float = 14.0
    min_sweep_curvature_rad_m: float = 0.4
    min_room_half_width_m: float = 0.6
    max_room_half_width_m: float = 4.0  # A wider hole inside a loop is a block of rooms, not one room.
    min_lap_rad: float = 1.8 * np.pi


SEGMENTATION = SegmentationParameters()


@dataclass(frozen=True, eq=False)
class Segments:
    """Straight runs between turns: first and last sample indices, and turn angles (segment, 2)."""

    start: Int64Array
    end: Int64Array
    turns_rad: Float64Array

    def __len__(self) -> int:
        return len(self.start)

    def filter_by_turns(self, index: int, candidates: Int64Array) -> Int64Array:
        """Return the `candidates` whose two turn angles match those of segment `index`."""
        difference_rad = np.abs(np.angle(np.exp(1j * (self.turns_rad[candidates] - self.turns_rad[index]))))
        return candidates[np.flatnonzero(difference_rad.max(axis=1) <= SEGMENTATION.max_angle_difference_rad)]


def find_turns(samples: SampledTraces) -> tuple[Int64Array, Float64Array]:
    """Return the sample indices of the curvature peaks, and the signed turn angle at each."""
    shift_indices, position_m = samples.shift_indices, samples.odometry_m
    bend_rad = np.abs(samples.compute_bend_rad(0.3))
    smoothed_rad = samples.smooth_values(bend_rad, 0.4)
    is_peak = smoothed_rad == maximum_filter1d(smoothed_rad, 2 * round(1 / SPACING_M) + 1)
    is_interior = shift_indices(1.5) - shift_indices(-1.5) == round(3 / SPACING_M)
    turns = np.flatnonzero(is_peak & is_interior & (bend_rad > SEGMENTATION.min_turn_rad))
    incoming = position_m[shift_indices(-0.5)[turns]] - position_m[shift_indices(-1.5)[turns]]
    outgoing = position_m[shift_indices(1.5)[turns]] - position_m[shift_indices(0.5)[turns]]
    return turns, np.angle(outgoing * incoming.conj())


def find_atomic_segments(samples: SampledTraces, visits: list[Int64Array]) -> Segments:
    """Return the straight runs between consecutive turns that have no sample in the room `visits`."""
    turns, angles_rad = find_turns(samples)
    in_room = np.zeros(len(samples), bool)
    for visit in visits:
        in_room[visit] = True

    def is_segment(start: int, end: int) -> bool:
        first, middle, last = samples.odometry_m[np.linspace(start, end, 7).astype(int)[1::2]]
        return bool(
            samples.trace_index[start] == samples.trace_index[end]
            and (end - start) * SPACING_M >= SEGMENTATION.min_length_m
            and 1.5 * abs(np.angle((last - middle) * np.conj(middle - first))) < SEGMENTATION.max_bend_rad
            and not in_room[start : end + 1].any()
        )

    indices = np.flatnonzero([is_segment(start, end) for start, end in pairwise(turns.tolist())])
    return Segments(turns[indices], turns[indices + 1], angles_rad[np.c_[indices, indices + 1]])


def cluster_by_position(segments: Segments, position_m: PointArray, sample_group: Int64Array) -> Int64Array:
    """Return a label per segment, equal for segments with matching turn angles and end positions."""
    ends_m = position_m[np.column_stack([segments.start, segments.end])]
    group, labels = sample_group[segments.start], np.full(len(segments), -1)

    def find_matches(index: int, centers_m: PointArray) -> Int64Array:
        is_near = (np.abs(ends_m - centers_m) < SEGMENTATION.cluster_radius_m).all(axis=1)
        candidates = np.flatnonzero(is_near & (labels < 0) & (group == group[index]))
        return segments.filter_by_turns(index, candidates)

    for index in range(len(segments)):
        if labels[index] < 0:
            labels[find_matches(index, ends_m[find_matches(index, ends_m[index])].mean(axis=0))] = index
            labels[index] = index
    return renumber_labels(labels)


def find_room_visits(samples: SampledTraces, position_m: PointArray) -> list[Int64Array]:
    """Return the sample indices of each part of a trace that encloses an area, or sweeps it."""
    track_m, sweep_m = SEGMENTATION.track_half_width_m, SEGMENTATION.sweep_half_width_m
    closing_size = round(SEGMENTATION.max_excursion_m / SPACING_M) | 1
    step_turn_rad = np.abs(samples.smooth_values(samples.heading_rad, 0.5, order=1)) * SPACING_M
    visits = []
    for trace, span in zip(samples.traces, samples.spans, strict=True):
        # Pedestrians often circle once in a hall, so a room requires two laps.
        min_turn_rad = SEGMENTATION.min_lap_rad * (2 if trace.on_foot else 1)
        turn_rad, xy = step_turn_rad[span].copy(), convert_to_xy(position_m[span])
        if turn_rad.sum() < min_turn_rad:
            continue
        coverage = shapely.LineString(xy).simplify(0.05).buffer(track_m, quad_segs=2)
        for is_sweep in (False, True):
            if is_sweep:
                curvature_rad_m = gaussian_filter1d(turn_rad, 3 / SPACING_M) / SPACING_M
                centers = shapely.points(xy[curvature_rad_m > SEGMENTATION.min_sweep_curvature_rad_m][::2])
                coverage = shapely.union_all(shapely.buffer(centers, sweep_m, quad_segs=2))
                coverage = coverage.buffer(track_m - sweep_m, quad_segs=2)
            for area in _find_enclosed_areas(coverage):
                # The closing keeps a short excursion out of the area within the visit.
                inside = np.pad(shapely.contains_xy(area, xy), closing_size)
                inside = grey_closing(inside, closing_size)[closing_size:-closing_size]
                if turn_rad[inside].sum() > min_turn_rad * (1 + is_sweep):
                    visits.append(span.start + np.flatnonzero(inside))
                    turn_rad[inside | shapely.contains_xy(area.buffer(sweep_m), xy)] = 0
    return visits


def _find_enclosed_areas(coverage: shapely.Geometry) -> list[shapely.Geometry]:
    """Fill the holes of a shape, and remove its narrow parts with a morphological opening."""
    holes = [shapely.Polygon(ring) for part in shapely.get_parts(coverage) for ring in part.interiors]
    small_holes = [hole for hole in holes if hole.buffer(-SEGMENTATION.max_room_half_width_m).is_empty]
    half_width_m = SEGMENTATION.min_room_half_width_m
    filled = shapely.union_all([coverage, *small_holes])
    eroded = filled.buffer(-SEGMENTATION.track_half_width_m - half_width_m)
    return [part.buffer(half_width_m + 0.5) for part in shapely.get_parts(eroded) if part.area]
