"""Construction of a floor plan from traces."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.core.errors import InputError
from wavesight.core.ranges import check_range
from wavesight.mapping import ezmap
from wavesight.mapping.geometry import estimate_dominant_direction
from wavesight.mapping.outlines import OUTLINE, Area, compute_areas
from wavesight.mapping.registration import register_traces
from wavesight.mapping.sampling import interpolate_row_positions, resample_traces
from wavesight.mapping.segments import cluster_by_position, find_atomic_segments, find_room_visits
from wavesight.mapping.trace import Trace

METHODS = ("graph", "ezmap", "ezmap-no-geometry")
MAX_TRACE_COUNT = 5000
MAX_TOTAL_LENGTH_M = 250_000.0
GROUP_GAP_M = 5.0


@dataclass(frozen=True, eq=False)
class RegisteredTrace:
    """A trace in the plan's frame.

    Attributes
    ----------
    name : str
    time_s : ndarray, shape (row,)
        The rows of the input trace, on its clock.
    position_m : ndarray, shape (row,)
        x + iy in meters.
    group : int
    """

    name: str
    time_s: Float64Array
    position_m: PointArray
    group: int


@dataclass(frozen=True)
class Segment:
    """An atomic segment: its trace's name, the times of its two turns, and its cluster label."""

    trace: str
    start_s: float
    end_s: float
    cluster: int


class GroupSummary(TypedDict):
    """One group: its label, number of traces, total hallway area and room areas."""

    group: int
    traces: int
    hallway_m2: float
    rooms_m2: list[float]


class PlanSummary(TypedDict):
    """A plan as ``wavesight map --json`` prints it. `traces` is a count."""

    method: str
    simulated: bool
    north_up: bool
    traces: int
    groups: list[GroupSummary]
    skipped: dict[str, str]


@dataclass(frozen=True, eq=False)
class Plan:
    """A floor plan.

    Group 0 has the most traces, and its first trace starts at the origin. The other groups could not be
    registered to it; they are arranged below it, at arbitrary positions.

    Attributes
    ----------
    traces : list of RegisteredTrace
        In input order.
    areas : list of Area
        The hallways and rooms of all groups.
    segments : list of Segment
    method : str
    north_up : bool
        Whether the y axis points to magnetic north.
    simulated : bool
        Whether any trace is simulated.
    skipped : dict
        The error message for each file that could not be read.
    """

    traces: list[RegisteredTrace]
    areas: list[Area]
    segments: list[Segment]
    method: str
    north_up: bool
    simulated: bool
    skipped: dict[str, str] = field(default_factory=dict)

    def get_summary(self) -> PlanSummary:
        """Return the groups and their areas, as JSON values."""
        groups = [
            GroupSummary(
                group=group,
                traces=int(count),
                hallway_m2=round(sum(self.sizes_m2("hallway", group)), 1),
                rooms_m2=[round(size_m2, 1) for size_m2 in self.sizes_m2("room", group)],
            )
            for group, count in enumerate(np.bincount([trace.group for trace in self.traces]))
        ]
        return PlanSummary(
            method=self.method, simulated=self.simulated, north_up=self.north_up, traces=len(self.traces),
            groups=groups, skipped=self.skipped,
        )  # fmt: skip

    def sizes_m2(self, kind: str, group: int = 0) -> list[float]:
        """Return the area of each polygon of one kind.

        Parameters
        ----------
        kind : {"hallway", "room"}
        group : int

        Returns
        -------
        list of float
            Square meters.
        """
        return [area.shape.area for area in self.areas if (area.kind, area.group) == (kind, group)]


def check_plan_options(method: str, margin_m: float | None) -> None:
    """Raise `InputError` if an option of `build_plan` is invalid."""
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    if margin_m is not None:
        check_range("margin_m", margin_m, 0.05, 10)


def build_plan(traces: Sequence[Trace], *, method: str = "graph", margin_m: float | None = None) -> Plan:
    """Register traces with unknown start poses, and outline the floor that they cover.

    Parameters
    ----------
    traces : sequence of Trace
        Up to 5000 traces of one floor, and 250 km in total.
    method : {"graph", "ezmap", "ezmap-no-geometry"}
        ``"graph"`` combines partial and reversed overlaps and WiFi fingerprints in a robust pose graph.
        ``"ezmap"`` is the published method; ``"ezmap-no-geometry"`` omits its limits on length and angle.
    margin_m : float, optional
        Distance from the outermost tracks to the walls, 0.05 to 10 m. The default is 0.35 m for robots and
        0.85 m for pedestrians. If the plan depends mostly on WiFi it is 0.9 to 3.2 m, increasing with the
        number of access points received.

    Returns
    -------
    Plan

    Examples
    --------
    >>> time_s = np.arange(21.0)
    >>> plan = build_plan([Trace("hall", time_s, time_s, np.zeros(21))])
    >>> [area.kind for area in plan.areas]
    ['hallway']
    """
    check_plan_options(method, margin_m)
    length_m = sum(trace.length_m for trace in traces)
    if not 1 <= len(traces) <= MAX_TRACE_COUNT or length_m > MAX_TOTAL_LENGTH_M:
        raise InputError(
            f"traces must be 1 to {MAX_TRACE_COUNT} with a total of up to {MAX_TOTAL_LENGTH_M / 1000:g} km, "
            f"got {len(traces)} with {length_m / 1000:g} km; map one floor at a time"
        )
    samples = resample_traces(traces)
    trace_index, hall_margin_m = samples.trace_index, np.zeros(len(samples))
    if method == "graph":
        position_m, group, visibility = register_traces(samples)
        visits = find_room_visits(samples, position_m)
        segments = find_atomic_segments(samples, visits)
        clusters = cluster_by_position(segments, position_m, group[trace_index])
        if margin_m is None:
            hall_margin_m = OUTLINE.wifi_margin_m * visibility
    else:
        visits = find_room_visits(samples, samples.odometry_m)
        segments = find_atomic_segments(samples, visits)
        clusters = ezmap.match_segments(samples, segments, geometric=method == "ezmap")
        position_m, group = ezmap.fuse_traces(samples, segments, clusters)
    if margin_m is None:
        on_foot = 2 * sum(trace.on_foot for trace in traces) > len(traces)
        margin_m = OUTLINE.pedestrian_margin_m if on_foot else OUTLINE.robot_margin_m
    north_up = samples.has_compass and method == "graph"
    # Groups are numbered by descending trace count, then by descending length.
    group = np.argsort(np.lexsort((-np.bincount(group[trace_index]), -np.bincount(group))))[group]
    members = [np.flatnonzero(group[trace_index] == label) for label in range(group.max() + 1)]
    _arrange_groups(position_m, members, GROUP_GAP_M + 2 * max(margin_m, hall_margin_m.max()), north_up)
    areas = []
    for label, indices in enumerate(members):
        group_visits = [
            np.searchsorted(indices, visit) for visit in visits if group[trace_index[visit[0]]] == label
        ]
        areas += compute_areas(
            position_m[indices], trace_index[indices], group_visits, margin_m, hall_margin_m[indices], label
        )
    registered = [
        RegisteredTrace(
            trace.name, trace.time_s, interpolate_row_positions(trace, position_m[span]), int(label)
        )
        for trace, span, label in zip(traces, samples.spans, group, strict=True)
    ]
    segment_rows = [
        Segment(
            traces[trace_index[start]].name,
            float(samples.time_s[start]),
            float(samples.time_s[end]),
            int(label),
        )
        for start, end, label in zip(segments.start, segments.end, clusters, strict=True)
    ]
    return Plan(registered, areas, segment_rows, method, north_up, any(trace.simulated for trace in traces))


def _arrange_groups(position_m: PointArray, members: list[Int64Array], gap_m: float, north_up: bool) -> None:
    """Align each group with the axes, and translate the others into rows below group 0, in place."""
    if not north_up:
        for indices in members:
            points_m = position_m[indices] / estimate_dominant_direction([position_m[indices]])
            position_m[indices] = points_m * (1j if np.ptp(points_m.imag) > np.ptp(points_m.real) else 1)
    position_m[members[0]] -= position_m[members[0][0]]
    main_m = position_m[members[0]]
    x_m, top_m, bottom_m = np.inf, 0.0, main_m.imag.min()
    for indices in members[1:]:
        points_m = position_m[indices]
        width_m, height_m = np.ptp(points_m.real), np.ptp(points_m.imag)
        if x_m + width_m > max(main_m.real.max(), main_m.real.min() + 20 * len(members) ** 0.5):
            x_m, top_m = main_m.real.min(), bottom_m - gap_m
        position_m[indices] += x_m - points_m.real.min() + 1j * (top_m - points_m.imag.max())
        x_m, bottom_m = x_m + width_m + gap_m, min(bottom_m, top_m - height_m)
