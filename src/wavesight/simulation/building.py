"""Robot traces on a floor, with odometry drift, magnetic anomalies and RSSI fading."""

import json
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from wavesight.core.arrays import Float64Array, PointArray
from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.ranges import check_range
from wavesight.core.tables import write_table
from wavesight.core.text import FilePath
from wavesight.simulation.files import guard_dataset
from wavesight.simulation.layouts import LAYOUTS, Layout, LayoutRoom
from wavesight.simulation.scene import SIMULATED_TITLE

MAX_TRACE_COUNT = 5000
MAX_BLOCK_COUNT = 100
MAX_ACCESS_POINT_COUNT = 200
RATE_HZ = 10
STEP_M = 0.1
CLEARANCE_M = 0.3
ROOM_VISIT_PROBABILITY = 0.2
MIN_TURN_RAD = np.radians(45)


class _Edge(NamedTuple):
    points_m: PointArray
    width_m: float
    name: str


class _Run(NamedTuple):
    """The columns of a trace CSV, and each row's true position and leg (the stretch between two turns)."""

    columns: dict[str, Float64Array]
    position_m: PointArray
    leg: NDArray[np.str_]


type _Adjacency = dict[complex, list[_Edge]]
type _SensorModel = Callable[[PointArray], dict[str, Float64Array]]


def simulate_building(
    folder: FilePath,
    *,
    layout: str = "office",
    traces: int = 61,
    access_points: int = 1,
    blocks: int = 1,
    seed: int = 0,
    force: bool = False,
) -> list[Path]:
    """Write robot traces of one floor and their ground truth, for `map_floor`.

    Parameters
    ----------
    folder : path-like
        The output directory. Trace CSVs go to ``traces/``, where they replace an earlier simulated set, and
        the true positions and plan go to ``truth/``.
    layout : {"office", "home", "court"}
    traces : int
        Number of traces, 1 to 5000.
    access_points : int
        Number of access points, 1 to 200.
    blocks : int
        Number of copies of the layout that form the floor, 1 to 100.
    seed : int
    force : bool
        Allow other files in ``traces/``, and replace any existing file with the name of an output.

    Returns
    -------
    list of Path
        The trace files.
    """
    if layout not in LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(LAYOUTS)}, got {layout!r}")
    check_range("traces", traces, 1, MAX_TRACE_COUNT)
    check_range("blocks", blocks, 1, MAX_BLOCK_COUNT)
    check_range("access_points", access_points, 1, MAX_ACCESS_POINT_COUNT)
    paths = [Path(folder, "traces", f"run{index:03}.csv") for index in range(traces)]
    table_path, plan_path = Path(folder, "truth", "traces.csv"), Path(folder, "truth", "plan.geojson")
    with guard_dataset(Path(folder, "traces"), "run*.csv", [*paths, table_path, plan_path], force):
        column_count = max(divisor for divisor in range(1, int(blocks**0.5) + 1) if blocks % divisor == 0)
        floor = LAYOUTS[layout].tile_grid(column_count, blocks // column_count)
        rng = np.random.default_rng(seed)
        read_sensors, adjacency = _sample_sensor_model(floor, access_points, rng), _build_adjacency(floor)
        runs = {}
        for path in paths:
            runs[path.stem] = _simulate_run(*_sample_route(floor, adjacency, rng), read_sensors, rng)
            write_table(path, runs[path.stem].columns, decimals=4, title=SIMULATED_TITLE)
        _write_true_positions(runs, table_path)
        _write_true_plan(floor, plan_path)
    return paths


def _build_adjacency(floor: Layout) -> _Adjacency:
    """Return the outgoing corridor edges of each node."""
    adjacency: _Adjacency = defaultdict(list)
    for corridor in floor.corridors:
        for line in corridor.compute_center_lines():
            for points_m in (np.round(line, 6), np.round(line[::-1], 6)):
                start, end = complex(points_m[0]), complex(points_m[-1])
                adjacency[start].append(_Edge(points_m, corridor.width_m, f"{start:g}>{end:g}"))
    return adjacency


def _sample_route(
    floor: Layout, adjacency: _Adjacency, rng: Generator
) -> tuple[PointArray, NDArray[np.str_]]:
    """Return a random walk on the corridor graph that reverses only at dead ends, and each point's leg."""
    rooms_by_door = {complex(np.round(room.door, 6)): room for room in floor.rooms}
    node, previous = list(adjacency)[rng.integers(len(adjacency))], None
    edges: list[_Edge] = []
    length_m = rng.uniform(*floor.route_range_m)
    while sum(np.abs(np.diff(edge.points_m)).sum() for edge in edges) < length_m:
        if node in rooms_by_door and edges and rng.random() < ROOM_VISIT_PROBABILITY:
            visit_m = _sample_room_visit(rooms_by_door[node], rng)
            edges.append(_Edge(visit_m, 2 * CLEARANCE_M + 0.2, f"room {node:g}"))
            previous = None
        candidates = [edge for edge in adjacency[node] if edge.points_m[-1] != previous] or adjacency[node]
        edges.append(candidates[rng.integers(len(candidates))])
        previous, node = node, complex(edges[-1].points_m[-1])
    lines = [_resample_line(edge.points_m) for edge in edges]
    sizes = list(map(len, lines))
    # The lateral offset is smooth noise, bounded by the corridor's width minus the clearance.
    max_offset_m = gaussian_filter1d(np.repeat([edge.width_m / 2 - CLEARANCE_M for edge in edges], sizes), 10)
    x, y = gaussian_filter1d(rng.normal(size=(2, sum(sizes))), 60, mode="wrap") * np.sqrt(2 * 60 * np.pi**0.5)
    noise = x + 1j * y
    path_m = np.concatenate(lines) + max_offset_m * np.tanh(np.abs(noise)) * np.exp(1j * np.angle(noise))
    span = slice(rng.integers(sizes[0]), len(path_m) - rng.integers(sizes[-1]))
    return gaussian_filter1d(path_m, 3, mode="nearest")[span], np.repeat(_label_legs(edges), sizes)[span]


def _resample_line(line: PointArray) -> PointArray:
    arc_m = np.cumsum(np.append(0, np.abs(np.diff(line))))
    return np.asarray(np.interp(np.arange(0, arc_m[-1], STEP_M), arc_m, line), dtype=np.complex128)


def _sample_room_visit(room: LayoutRoom, rng: Generator) -> PointArray:
    """Return a path from the door along the walls, across the interior and back to the door."""
    gaps_m = CLEARANCE_M + rng.exponential(0.25, size=4).clip(0, 1)
    left, right = room.min_corner.real + gaps_m[0], room.max_corner.real - gaps_m[1]
    near, far = room.min_corner.imag + gaps_m[2], room.max_corner.imag - gaps_m[3]
    if room.door.imag > far:
        near, far = far, near
    entry = room.door.real + 1j * near
    corners = [left + 1j * near, left + 1j * far, right + 1j * far, right + 1j * near][:: rng.choice([1, -1])]
    interior = rng.uniform(left, right, 2) + 1j * (near + (far - near) * rng.uniform(0.3, 0.9, 2))
    waypoints = np.array([room.door, entry, *corners, *interior, entry, room.door])
    return np.asarray(gaussian_filter1d(_resample_line(waypoints), 3, mode="nearest"))


def _label_legs(edges: list[_Edge]) -> list[str]:
    """Label each edge with its run between two turns plus the adjacent edges, as EZMap defines classes."""
    names = ["start", *(edge.name for edge in edges), "end"]
    turns = [
        index
        for index, (before, after) in enumerate(pairwise(edge.points_m for edge in edges), start=1)
        if abs(np.angle((after[2] - after[0]) / (before[-1] - before[-3]))) > MIN_TURN_RAD
    ]
    legs = []
    for start, end in pairwise([0, *turns, len(edges)]):
        is_room = names[start + 1].startswith("room")
        legs += [names[start + 1] if is_room else " ".join(names[start : end + 2])] * (end - start)
    return legs


def sample_random_field(rng: Generator, lengths_m: tuple[float, ...]) -> Callable[[PointArray], Float64Array]:
    """Return a Gaussian field of unit variance: a sum of plane waves with these correlation lengths."""
    count = 300
    wave_vectors = (rng.normal(size=count) + 1j * rng.normal(size=count)) / rng.choice(lengths_m, count)
    phases = rng.uniform(0, 2 * np.pi, count)
    scale = np.sqrt(2 / count)
    return lambda points_m: np.cos((points_m[:, None] * wave_vectors).real + phases).sum(axis=1) * scale


def compute_mean_rssi_dbm(distance_m: Float64Array) -> Float64Array:
    """Return the log-distance RSSI at horizontal distances from an access point that is 1.5 m higher."""
    return np.asarray(-32 - 26 * np.log10(np.hypot(distance_m, 1.5)))


def _sample_sensor_model(floor: Layout, access_point_count: int, rng: Generator) -> _SensorModel:
    anomaly = sample_random_field(rng, (1.0, 2.0, 4.0))
    x, y = rng.random((2, access_point_count))
    access_points_m = floor.size_m.real * x + 1j * floor.size_m.imag * y
    shadowings = [sample_random_field(rng, (2.0, 6.0)) for _ in access_points_m]

    def read_sensors(points_m: PointArray) -> dict[str, Float64Array]:
        # Each run has an independent calibration offset, as runs on different days do.
        field_ut = 48 + 6 * anomaly(points_m) + rng.normal(0, 1) + rng.normal(0, 0.5, len(points_m))
        columns = {"mag_ut": field_ut}
        for index, shadowing in enumerate(shadowings):
            mean_dbm = compute_mean_rssi_dbm(np.abs(points_m - access_points_m[index]))
            mean_dbm += 4 * shadowing(points_m)
            rssi_dbm = np.round(mean_dbm + rng.normal(0, 1.5) + rng.normal(0, 3, len(points_m)))
            name = "rssi_dbm" if access_point_count == 1 else f"rssi_dbm:ap{index}"
            columns[name] = np.where(rssi_dbm > -95, rssi_dbm, np.nan)
        return columns

    return read_sensors


def _simulate_run(
    path_m: PointArray, legs: NDArray[np.str_], read_sensors: _SensorModel, rng: Generator
) -> _Run:
    """Follow a path, turning at 1 rad/s, and return the noisy sensor readings."""
    steps = np.diff(path_m)
    heading_rad = np.unwrap(np.angle(np.append(steps[0], steps)))
    arrival_s = np.cumsum(np.append(0, np.abs(steps) / rng.uniform(0.4, 0.8) + np.abs(np.diff(heading_rad))))
    time_s = np.arange(0, arrival_s[-1], 1 / RATE_HZ)
    position_m = np.asarray(np.interp(time_s, arrival_s, path_m), dtype=np.complex128)
    noise = rng.normal(size=(3, len(time_s)))
    step_m = np.abs(np.diff(position_m, prepend=position_m[0])) * (rng.normal(1, 0.01) + 0.05 * noise[0])
    bias_rad_s = rng.normal(0, np.radians(0.15)) + np.cumsum(noise[1]) * 3e-5
    yaw_rate_rad_s = np.gradient(np.interp(time_s, arrival_s, heading_rad), time_s) * rng.normal(1, 0.01)
    columns: dict[str, Float64Array] = {
        "time_s": time_s,
        "distance_m": np.cumsum(step_m),
        "yaw_rate_rad_s": yaw_rate_rad_s + bias_rad_s + 0.01 * noise[2],
    }
    return _Run(columns | read_sensors(position_m), position_m, legs[np.searchsorted(arrival_s, time_s)])


def _write_true_positions(runs: dict[str, _Run], path: Path) -> None:
    position_m = np.concatenate([run.position_m for run in runs.values()])
    columns = {
        "trace": np.repeat(list(runs), [len(run.leg) for run in runs.values()]),
        "time_s": np.concatenate([run.columns["time_s"] for run in runs.values()]),
        "x_m": position_m.real,
        "y_m": position_m.imag,
        "leg": np.unique(np.concatenate([run.leg for run in runs.values()]), return_inverse=True)[1],
    }
    write_table(path, columns, decimals=3, title=SIMULATED_TITLE)


def _write_true_plan(floor: Layout, path: Path) -> None:
    areas = [("hallway", floor.compute_hallway_shape()), *(("room", room.shape) for room in floor.rooms)]
    features = [
        {
            "type": "Feature",
            "properties": {"kind": kind},
            "geometry": shapely.orient_polygons(shape).__geo_interface__,
        }
        for kind, shape in areas
    ]
    plan = {"type": "FeatureCollection", "simulated": True, "units": "m", "features": features}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(plan), encoding="utf-8")
