"""One walk or robot run: odometry from an unknown start pose, and the sensor readings along it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError

MAX_TRACE_LENGTH_M = 20_000.0
MAX_SPEED_MPS = 15.0


@dataclass(frozen=True, eq=False)
class Readings:
    """WiFi RSSI readings, in any order.

    Parameters
    ----------
    time_s : ndarray, shape (reading,)
    access_point : ndarray of str, shape (reading,)
        An identifier, such as the BSSID.
    rssi_dbm : ndarray, shape (reading,)
    """

    time_s: Float64Array = field(default_factory=lambda: np.empty(0))
    access_point: NDArray[Any] = field(default_factory=lambda: np.empty(0, dtype=object))
    rssi_dbm: Float64Array = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: NDArray[Any]) -> Readings:
        return Readings(self.time_s[rows], self.access_point[rows], self.rssi_dbm[rows])


@dataclass(frozen=True, eq=False)
class Trace:
    """A path relative to its own start pose, with sensor readings. It is the input of `build_plan`.

    Parameters
    ----------
    name : str
        The name in the outputs.
    time_s, distance_m, heading_rad : ndarray, shape (row,)
        Time, cumulative distance, and unwrapped heading, counter-clockwise from an arbitrary direction.
    field_ut : ndarray, shape (row, 1) or (row, 3), optional
        Magnetic field in microtesla: the magnitude, or the forward, left and up components. NaN if missing.
    wifi : Readings, optional
        RSSI readings on the same clock.
    on_foot : bool
        Whether the distance comes from step counting, which is several times less accurate than a wheel.
    simulated : bool
        Marks every plan that includes this trace as simulated.

    Examples
    --------
    >>> time_s = np.arange(11.0)
    >>> Trace("hall", time_s, 0.8 * time_s, np.zeros(11), np.full((11, 1), 48.0)).length_m
    8.0
    """

    name: str
    time_s: Float64Array
    distance_m: Float64Array
    heading_rad: Float64Array
    field_ut: Float64Array | None = None
    wifi: Readings = field(default_factory=Readings)
    on_foot: bool = False
    simulated: bool = False

    def __post_init__(self) -> None:
        if problem := self._find_problem():
            raise InputError(f"{self.name}: {problem}")

    def _find_problem(self) -> str | None:
        count, odometry = len(self.time_s), (self.time_s, self.distance_m, self.heading_rad)
        shapes = list(map(np.shape, odometry))
        if count < 2 or set(shapes) != {(count,)}:
            return f"time_s, distance_m and heading_rad must have equal lengths of 2 or more, got {shapes}"
        if not np.isfinite(odometry).all():
            return "time_s, distance_m and heading_rad must be finite; remove the rows with gaps"
        if self.field_ut is not None and self.field_ut.shape not in [(count, 1), (count, 3)]:
            return f"field_ut must have shape ({count}, 1) or ({count}, 3), got {self.field_ut.shape}"
        if (np.diff(self.time_s) < 0).any() or (np.diff(self.distance_m) < 0).any():
            return "time_s and the cumulative distance_m must be non-decreasing"
        if (length_m := self.length_m) > MAX_TRACE_LENGTH_M:
            return f"{length_m:g} m is over the {MAX_TRACE_LENGTH_M:g} m limit; check the unit or split it"
        if length_m > MAX_SPEED_MPS * (duration_s := np.ptp(self.time_s)):
            return f"{length_m:g} m in {duration_s:g} s is over {MAX_SPEED_MPS:g} m/s; check the units"
        return None

    @property
    def length_m(self) -> float:
        """Total distance traveled."""
        return float(self.distance_m[-1] - self.distance_m[0])

    @property
    def concurrent_wifi(self) -> Readings:
        """The readings between the first and the last row."""
        return self.wifi[(self.wifi.time_s >= self.time_s[0]) & (self.wifi.time_s <= self.time_s[-1])]


def resample_columns(time_s: Float64Array, source_time_s: Float64Array, values: Float64Array) -> Float64Array:
    """Interpolate `values` (row, column) linearly at `time_s`, ignoring NaN."""
    columns = [
        np.interp(time_s, source_time_s[finite], column[finite]) if finite.any() else time_s * np.nan
        for column, finite in zip(values.T, np.isfinite(values.T), strict=True)
    ]
    return np.stack(columns, axis=1)
