"""The real trace sets with their ground truth removed from the inputs, and that truth."""

import json

import numpy as np
import shapely
from scipy.io import loadmat

from tests.support.data import DATA_DIRECTORY
from wavesight.core.text import read_text
from wavesight.mapping.evaluation import TruePath, Truth
from wavesight.mapping.reader import get_trace_name
from wavesight.mapping.trace import Readings, Trace

TRACES_DIRECTORY = DATA_DIRECTORY / "traces"
MALLS = {"site1/F4": TRACES_DIRECTORY / "ilc2020/site1/F4", "site2/F1": TRACES_DIRECTORY / "ilc2020/site2/F1"}


def prepare_mall(floor, directory):
    """Copy a floor's logs without waypoints, headers, absolute time, or WiFi last seen before the start."""
    paths = {}
    for path in sorted((floor / "path_data_files").iterdir()):
        rows = [line.split("\t") for line in read_text(path).splitlines() if line[:1].isdigit()]
        start_ms = min(int(row[0]) for row in rows)
        lines, waypoints = [], []
        for row in rows:
            row[0] = str(int(row[0]) - start_ms)
            if row[1] == "TYPE_WAYPOINT":
                waypoints.append((int(row[0]) / 1000, complex(float(row[2]), float(row[3]))))
                continue
            if row[1] == "TYPE_WIFI":
                row[6] = str(int(row[6]) - start_ms)
                if row[6][0] == "-":
                    continue
            lines.append("\t".join(row) + "\n")
        (directory / f"{get_trace_name(path)}.txt").write_text("".join(lines), encoding="utf-8")
        paths[get_trace_name(path)] = TruePath(*map(np.array, zip(*waypoints, strict=True)))
    return Truth(paths, _load_hallway(floor))


def _load_hallway(floor):
    features = json.loads(read_text(floor / "geojson_map.json"))["features"]
    size = json.loads(read_text(floor / "floor_info.json"))["map_info"]
    outline, *obstacles = (shapely.geometry.shape(feature["geometry"]).buffer(0) for feature in features)
    min_xy, max_xy = np.reshape(outline.bounds, (2, 2))
    hallway = outline.difference(shapely.union_all(obstacles))
    return shapely.transform(
        hallway, lambda xy: (xy - min_xy) / (max_xy - min_xy) * [size["width"], size["height"]]
    )


def prepare_museum(directory):
    """Copy the museum's logs without position marks, satellite fixes or headers."""
    paths = {}
    for path in sorted((TRACES_DIRECTORY / "ipin2023/floor0").iterdir()):
        lines = read_text(path).splitlines(keepends=True)
        waypoints = np.array([line.split(";")[1:5] for line in lines if line.startswith("POSI")], dtype=float)
        position_m = (waypoints[:, 3] - 11.11114911) * 72490 + 1j * (waypoints[:, 2] - 49.46115181) * 111219
        paths[get_trace_name(path)] = TruePath(waypoints[:, 0], position_m)
        sensor_lines = (line for line in lines if not line.startswith(("POSI", "GNSS", "%")))
        (directory / f"{get_trace_name(path)}.txt").write_text("".join(sensor_lines), encoding="utf-8")
    return Truth(paths)


def _make_drifting_trace(name, time_s, position_m, rng, **sensors):
    """Return a trace along a true path, with 2 % scale error and a gyroscope bias of 0.15 deg/s."""
    steps = np.diff(position_m, prepend=position_m[0])
    course_rad = np.unwrap(np.angle(np.append(steps[1], steps[1:])))
    heading_rad = course_rad + rng.uniform(0, 7) + rng.normal(0, np.radians(0.15)) * time_s
    return Trace(name, time_s, np.cumsum(np.abs(steps)) * rng.normal(1, 0.02), heading_rad, **sensors)


def load_magnetic_loops(name, trace_count):
    """Split one of Kok and Solin's walks into traces: real field magnitude, no WiFi, simulated drift."""
    walk = loadmat(TRACES_DIRECTORY / "kok_solin_2024" / f"{name}.mat")
    time_s, field_ut = walk["t"].ravel() - walk["t"].min(), np.linalg.norm(walk["m"], axis=1, keepdims=True)
    position_m = np.cumsum(np.append(0, walk["dPos"][:, 0] + 1j * walk["dPos"][:, 1]))
    rng = np.random.default_rng(0)
    traces, paths = [], {}
    for index, rows in enumerate(np.array_split(np.arange(len(time_s)), trace_count)):
        elapsed_s = time_s[rows] - time_s[rows[0]]
        traces.append(
            _make_drifting_trace(str(index), elapsed_s, position_m[rows], rng, field_ut=field_ut[rows])
        )
        paths[str(index)] = TruePath(elapsed_s, position_m[rows])
    return traces, Truth(paths)


def load_corridors():
    """Return the Poznan routes: real WiFi scans, no magnetometer, and simulated odometry."""
    rng = np.random.default_rng(0)
    traces, paths = [], {}
    for directory in sorted((TRACES_DIRECTORY / "putmc/PUTMC_Floor3_Xperia_trajs").iterdir()):
        position_m = np.loadtxt(directory / "positions.map")[:, 1:] @ [1, -1j]
        scan, readings = -1, []
        for line in read_text(directory / "wifi.map").splitlines():
            cells = line.split("\t")
            if ":" in cells[0]:
                readings.append((scan, cells[0], float(cells[-3])))
            elif line.strip():
                scan += 1
        arc_m = np.cumsum(np.abs(np.diff(position_m, prepend=position_m[0])))
        scans, bssids, rssi_dbm = map(np.array, zip(*readings, strict=True))
        has_position = scans < len(arc_m)
        time_s = np.linspace(0, arc_m[-1], int(arc_m[-1] * 5))
        wifi = Readings(arc_m[scans[has_position]], bssids[has_position], rssi_dbm[has_position])
        traces.append(
            _make_drifting_trace(directory.name, time_s, np.interp(time_s, arc_m, position_m), rng, wifi=wifi)
        )
        paths[directory.name] = TruePath(arc_m, position_m)
    return traces, Truth(paths)
