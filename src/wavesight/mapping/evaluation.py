"""Scores of a plan against the ground truth, after a rigid alignment of group 0."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import numpy as np
import shapely

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.core.errors import InputError
from wavesight.core.tables import read_table
from wavesight.core.text import FilePath, read_text
from wavesight.mapping.geometry import convert_to_points, convert_to_xy, fit_rigid_transform
from wavesight.mapping.groups import renumber_labels
from wavesight.mapping.plan import Plan


@dataclass(frozen=True, eq=False)
class TruePath:
    """The true positions (x + iy) of one trace. `leg` is the true segment class at each, if known."""

    time_s: Float64Array
    position_m: PointArray
    leg: Int64Array | None = None


@dataclass(frozen=True, eq=False)
class Truth:
    """The ground truth of a floor: paths by trace name and, if known, polygons in meters."""

    paths: dict[str, TruePath]
    hallway: shapely.Geometry | None = None
    rooms: list[shapely.Geometry] = field(default_factory=list)


class PlanScores(TypedDict):
    """The result of `evaluate_plan`. A score is None if the truth lacks the data for it.

    Attributes
    ----------
    share_in_group_0
        Fraction of the traces that are in group 0.
    median_error_m
        Median position error of group 0.
    precision, recall, f
        Of the hallway's area. If the truth has no rooms, the plan's rooms count as hallway.
    room_size_error
        Mean relative area error over the true rooms; 1 for a room that was not detected.
    purity, nmi
        Of the segment clusters.
    """

    share_in_group_0: float
    median_error_m: float
    precision: float | None
    recall: float | None
    f: float | None
    room_size_error: float | None
    purity: float | None
    nmi: float | None


def read_truth(folder: FilePath) -> Truth:
    """Read the ground truth of a floor, for `evaluate_plan`.

    Parameters
    ----------
    folder : path-like
        A directory with ``traces.csv`` (columns ``trace``, ``time_s``, ``x_m``, ``y_m`` and optionally
        ``leg``), and optionally ``plan.geojson``, whose features have the ``kind`` hallway or room.

    Returns
    -------
    Truth
    """
    table = read_table(Path(folder, "traces.csv"), required=["trace", "time_s", "x_m", "y_m"])
    time_s = table.parse_times_s("time_s")
    position_m = table.parse_numbers("x_m") + 1j * table.parse_numbers("y_m")
    names, trace_index = np.unique(table.get_text("trace").astype(str), return_inverse=True)
    leg = renumber_labels(table.get_text("leg").astype(str)) if "leg" in table else None
    rows_by_trace = np.split(np.lexsort((time_s, trace_index)), np.cumsum(np.bincount(trace_index))[:-1])
    paths = {
        str(name): TruePath(time_s[rows], position_m[rows], None if leg is None else leg[rows])
        for name, rows in zip(names, rows_by_trace, strict=True)
    }
    if not (path := Path(folder, "plan.geojson")).exists():
        return Truth(paths)
    shapes: dict[str, list[shapely.Geometry]] = {"hallway": [], "room": []}
    text = read_text(path)
    try:
        for feature in json.loads(text)["features"]:
            shape = shapely.make_valid(shapely.geometry.shape(feature["geometry"]))
            shapes[feature["properties"]["kind"].lower()].append(shape)
    except ValueError, KeyError, TypeError, AttributeError, RecursionError, shapely.errors.ShapelyError:
        raise InputError(f"{path}: must be GeoJSON features whose property kind is hallway or room") from None
    return Truth(paths, shapely.union_all(shapes["hallway"]), shapes["room"])


def evaluate_plan(plan: Plan, truth: Truth) -> PlanScores:
    """Score a plan, after aligning group 0 to the truth by one rotation and translation, without scaling.

    Parameters
    ----------
    plan : Plan
        From `build_plan` or `map_floor`.
    truth : Truth
        From `read_truth`.

    Returns
    -------
    PlanScores
        A dict with ``share_in_group_0``, ``median_error_m``, ``precision``, ``recall``, ``f``,
        ``room_size_error``, ``purity`` and ``nmi``. A score is None if the truth lacks the data for it.
    """
    main_traces = [trace for trace in plan.traces if trace.group == 0]
    pairs = [(trace, truth.paths[trace.name]) for trace in main_traces if trace.name in truth.paths]
    if not pairs:
        raise InputError("the truth names no trace of group 0; its trace column must list file names")
    estimated_m = np.concatenate(
        [np.interp(path.time_s, trace.time_s, trace.position_m) for trace, path in pairs]
    )
    true_m = np.concatenate([path.position_m for _, path in pairs])
    rotation, translation = fit_rigid_transform(estimated_m, true_m)

    def align_coordinates(xy: Float64Array) -> Float64Array:
        return convert_to_xy(rotation * convert_to_points(xy) + translation)

    def align_areas(*kinds: str) -> list[shapely.Geometry]:
        return [
            shapely.transform(area.shape, align_coordinates).buffer(0)
            for area in plan.areas
            if area.group == 0 and area.kind in kinds
        ]

    precision = recall = f_score = room_size_error = None
    if truth.hallway is not None and truth.hallway.area:
        hallway = shapely.union_all(align_areas("hallway") if truth.rooms else align_areas("hallway", "room"))
        intersection_m2 = hallway.intersection(truth.hallway).area
        precision, recall = intersection_m2 / (hallway.area or 1), intersection_m2 / truth.hallway.area
        f_score = 2 * intersection_m2 / (hallway.area + truth.hallway.area)
    if truth.rooms:
        rooms = align_areas("room")
        room_size_error = float(np.mean([_compute_size_error(true_room, rooms) for true_room in truth.rooms]))
    purity, nmi = _compute_cluster_scores(plan, truth)
    return PlanScores(
        share_in_group_0=len(main_traces) / len(plan.traces),
        median_error_m=float(np.median(np.abs(rotation * estimated_m + translation - true_m))),
        precision=precision, recall=recall, f=f_score, room_size_error=room_size_error,
        purity=purity, nmi=nmi,
    )  # fmt: skip


def _compute_size_error(true_room: shapely.Geometry, rooms: list[shapely.Geometry]) -> float:
    match = max(rooms, key=lambda room: room.intersection(true_room).area, default=None)
    if match is None or match.intersection(true_room).area <= 0.25 * min(match.area, true_room.area):
        return 1.0
    return float(abs(match.area - true_room.area) / true_room.area)


def _compute_cluster_scores(plan: Plan, truth: Truth) -> tuple[float | None, float | None]:
    """Return the purity and the normalized mutual information of the segment clusters."""
    pairs = [
        (path.leg[np.abs(path.time_s - (segment.start_s + segment.end_s) / 2).argmin()], segment.cluster)
        for segment in plan.segments
        if (path := truth.paths.get(segment.trace)) is not None and path.leg is not None
    ]
    if not pairs:
        return None, None
    from sklearn.metrics.cluster import contingency_matrix, normalized_mutual_info_score

    legs, clusters = np.transpose(pairs)
    purity = contingency_matrix(legs, clusters).max(axis=0).sum() / len(pairs)
    return float(purity), float(normalized_mutual_info_score(legs, clusters))
