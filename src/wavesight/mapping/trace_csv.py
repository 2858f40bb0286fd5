"""The trace CSV, which any robot or tracker can write."""

import numpy as np
from numpy.typing import ArrayLike

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.core.tables import Table, write_table
from wavesight.core.text import FilePath
from wavesight.mapping.trace import Readings, Trace
from wavesight.simulation.scene import SIMULATED_TITLE

FIELD_AXES = ("mag_x_ut", "mag_y_ut", "mag_z_ut")
MAX_YAW_RATE_RAD_S = 25.0
YAW_RATE_WINDOW_S = 2.0
MIN_STEP_M = 0.1  # Shorter steps of a robot's odometry are too noisy to give a heading.


class TraceColumns:
    """The columns of a trace or IMU table, with the rows sorted by time."""

    def __init__(self, table: Table) -> None:
        time_s = table.parse_times_s("time_s")
        self._table, self._order = table, np.argsort(time_s, kind="stable")
        self.time_s: Float64Array = time_s[self._order]

    def parse_trace(self) -> Trace:
        """Return the trace, from distance and heading columns or else from x and y."""
        table = self._table
        if "distance_m" in table and ("heading_rad" in table or "yaw_rate_rad_s" in table):
            distance_m, heading_rad = self._parse_distance_m(), self.parse_heading_rad()
        elif "x_m" in table and "y_m" in table:
            distance_m, heading_rad = _compute_odometry(self._parse_filled("x_m"), self._parse_filled("y_m"))
        else:
            raise InputError(
                f"{table.name}: needs distance_m with yaw_rate_rad_s or heading_rad, or x_m and y_m"
            )
        field_ut, wifi, simulated = self.parse_field_ut(), self.parse_wifi(), SIMULATED_TITLE in table.title
        return Trace(table.name, self.time_s, distance_m, heading_rad, field_ut, wifi, simulated=simulated)

    def parse_heading_rad(self) -> Float64Array:
        """Return the unwrapped heading, from ``heading_rad`` or else by integrating ``yaw_rate_rad_s``."""
        if "heading_rad" in self._table:
            return self._parse_filled("heading_rad")
        rate = self._parse_filled("yaw_rate_rad_s")
        if np.percentile(np.abs(rate), 99) > MAX_YAW_RATE_RAD_S:
            problem = f"exceeds {MAX_YAW_RATE_RAD_S:g} rad/s; convert degrees to radians"
            raise self._table.make_error(self._order[np.abs(rate).argmax()], "yaw_rate_rad_s", problem)
        return np.cumsum(np.append(0, np.diff(self.time_s) * (rate[1:] + rate[:-1]) / 2))

    def parse_field_ut(self) -> Float64Array | None:
        """Return the field vector (row, 3), or else its magnitude (row, 1), or else None."""
        for keys in (FIELD_AXES, ("mag_ut",)):
            if all(key in self._table for key in keys):
                return np.column_stack([self._parse_column(key) for key in keys])
        return None

    def parse_wifi(self) -> Readings:
        """Return the non-blank cells of the ``rssi_dbm`` and ``rssi_dbm:NAME`` columns."""
        keys = [key for key in self._table.columns if key.partition(":")[0] == "rssi_dbm"]
        if not keys:
            return Readings()
        rssi_dbm = np.column_stack([self._parse_column(key) for key in keys])
        row, column = np.nonzero(np.isfinite(rssi_dbm))
        names = np.array([key.partition(":")[2].lower() for key in keys], dtype=object)
        return Readings(self.time_s[row], names[column], rssi_dbm[row, column])

    def _parse_column(self, key: str) -> Float64Array:
        return self._table.parse_numbers(key, blank_ok=True)[self._order]

    def _parse_filled(self, key: str) -> Float64Array:
        """Return a column with its blanks interpolated, since sensors log at different rates."""
        values, name = self._parse_column(key), self._table.name
        finite = np.isfinite(values)
        if not finite.any():
            raise InputError(f"{name}: column {key} is empty; fill it in")
        if key == "heading_rad":
            if _detect_degrees(self.time_s[finite], values[finite]):
                raise InputError(
                    f"{name}: {key} changes by over {MAX_YAW_RATE_RAD_S:g} rad/s; convert degrees to radians"
                )
            values[finite] = np.unwrap(values[finite])
        values[~finite] = np.interp(self.time_s[~finite], self.time_s[finite], values[finite])
        return values

    def _parse_distance_m(self) -> Float64Array:
        distance_m = self._parse_filled("distance_m")
        monotonic_m = np.maximum.accumulate(distance_m)
        # A small decrease is noise. A large one is a reset, or a column of distances per row.
        decrease_m = monotonic_m - distance_m
        if decrease_m.max() > 1 or decrease_m.max() > 0.3 * np.ptp(monotonic_m) > 0:
            problem = "is less than an earlier value; give the cumulative distance"
            raise self._table.make_error(self._order[decrease_m.argmax()], "distance_m", problem)
        return monotonic_m


def _detect_degrees(time_s: Float64Array, heading: Float64Array) -> bool:
    """Return whether the heading, read as radians, has a sustained rate above `MAX_YAW_RATE_RAD_S`."""
    window_end = np.searchsorted(time_s, time_s + YAW_RATE_WINDOW_S, side="right") - 1
    variation = np.cumsum(np.abs(np.diff(heading, prepend=heading[0])))
    # Noise has a large total variation but a small net change.
    threshold = np.maximum(MAX_YAW_RATE_RAD_S * YAW_RATE_WINDOW_S, (variation[window_end] - variation) / 2)
    return bool((np.abs(heading[window_end] - heading) > threshold).any())


def _compute_odometry(x_m: Float64Array, y_m: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return distance and heading through points `MIN_STEP_M` apart, so that noise at rest adds nothing."""
    points = (x_m + 1j * y_m).tolist()
    vertices = [0]
    for index, point in enumerate(points):
        if abs(point - points[vertices[-1]]) >= MIN_STEP_M:
            vertices.append(index)
    if len(vertices) < 2:
        return np.zeros_like(x_m), np.zeros_like(x_m)
    steps, rows = np.diff(x_m[vertices] + 1j * y_m[vertices]), np.arange(len(points))
    midpoints = (np.array(vertices[1:]) + vertices[:-1]) / 2
    distance_m = np.interp(rows, vertices, np.cumsum(np.append(0, np.abs(steps))))
    return distance_m, np.interp(rows, midpoints, np.unwrap(np.angle(steps)))


def write_trace(trace: Trace, path: FilePath) -> None:
    """Write a trace CSV. Each WiFi reading goes to the first row at or after its time."""
    columns: dict[str, ArrayLike] = {
        key: getattr(trace, key) for key in ("time_s", "distance_m", "heading_rad")
    }
    if trace.field_ut is not None:
        keys = FIELD_AXES if trace.field_ut.shape[1] == 3 else ["mag_ut"]
        columns |= zip(keys, trace.field_ut.T, strict=True)
    wifi = trace.concurrent_wifi
    names, name_index = np.unique(wifi.access_point, return_inverse=True)
    rssi_dbm = np.full((len(names), len(trace.time_s)), np.nan)
    rssi_dbm[name_index, np.searchsorted(trace.time_s, wifi.time_s)] = wifi.rssi_dbm
    columns |= zip((f"rssi_dbm:{name}" if name else "rssi_dbm" for name in names), rssi_dbm, strict=True)
    write_table(path, columns, decimals=4, title=SIMULATED_TITLE if trace.simulated else "")
