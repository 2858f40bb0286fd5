"""Odometry from a capture file, and its fusion with an IMU log into a trace."""

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.outputs import guard_outputs
from wavesight.core.recording import Recording
from wavesight.core.tables import Table
from wavesight.core.text import FilePath
from wavesight.io.capture import make_no_packets_error
from wavesight.io.reader import read
from wavesight.mapping.inertial import fuse_sensors
from wavesight.mapping.reader import get_trace_name, read_sensors
from wavesight.mapping.rim import Odometry, estimate_odometry
from wavesight.mapping.trace import Readings, Trace
from wavesight.mapping.trace_csv import TraceColumns, write_trace

DURATION_TOLERANCE = 0.1  # Relative. Logs of equal duration are assumed to start together.


def odometry(
    capture: FilePath | Recording,
    *,
    antenna_spacing_m: float,
    imu: FilePath | None = None,
    output: FilePath | None = None,
    imu_offset_s: float | None = None,
    rate_hz: float | None = None,
    force: bool = False,
) -> Odometry:
    """Measure the distance that a linear antenna array traveled, from its CSI.

    Parameters
    ----------
    capture : path-like or Recording
        From a receiver with two or more antennas, in order and evenly spaced along the direction of travel.
        Of a file, the link with the most packets is used.
    antenna_spacing_m : float
        Distance between adjacent antennas, 0.005 to 0.5 m.
    imu, output : path-like, optional
        Both or neither: an IMU table or phone log, and the trace CSV to write from it and the distance.
    imu_offset_s : float, optional
        The time on the IMU's clock at the first packet. By default the clocks are assumed to be equal if
        their ranges overlap, and logs of equal duration are assumed to start together.
    rate_hz : float, optional
        The packet rate of a file without a usable clock, as in `read`.
    force : bool
        Also replace an existing `output` that is not an unmodified output of this function.

    Returns
    -------
    Odometry
        With the total `distance_m`, and `velocity_mps` at each `time_s`.

    Examples
    --------
    >>> from wavesight import simulate_array
    >>> recording = simulate_array(distance_m=2, stops=0).recording
    >>> round(odometry(recording, antenna_spacing_m=0.028).distance_m)
    2
    """
    if (imu is None) != (output is None):
        raise InputError("imu and output must be given together; use --imu with -o")
    inputs = [None if isinstance(capture, Recording) else capture, imu]
    with guard_outputs("odometry", [output], inputs=inputs, force=force):
        recording = capture if isinstance(capture, Recording) else _read_main_link(capture, rate_hz)
        result = estimate_odometry(recording, antenna_spacing_m=antenna_spacing_m)
        if imu is not None and output is not None:
            write_trace(_build_trace(result, recording, imu, imu_offset_s), output)
    return result


def _read_main_link(path: FilePath, rate_hz: float | None) -> Recording:
    capture = read(path, rate_hz=rate_hz)
    if not capture:
        raise make_no_packets_error(path, capture)
    return capture[0]


def _build_trace(result: Odometry, recording: Recording, imu: FilePath, offset_s: float | None) -> Trace:
    """Combine the distance, the IMU's heading and field, and the capture's RSSI, on the IMU's clock."""
    sensors = read_sensors(imu)
    if isinstance(sensors, Table):
        columns = TraceColumns(sensors)
        time_s, heading_rad = columns.time_s, columns.parse_heading_rad()
        field_ut, wifi = columns.parse_field_ut(), columns.parse_wifi()
    else:
        fused = fuse_sensors(sensors)
        time_s, heading_rad, field_ut, wifi = fused.time_s, fused.heading_rad, fused.field_ut, sensors.wifi
    if offset_s is None:
        offset_s = _infer_imu_offset_s(recording, time_s[0], time_s[-1], imu)
    shift_s = offset_s - recording.time_s[0]
    in_capture = (time_s >= offset_s - 0.1) & (time_s <= offset_s + recording.duration_s + 0.1)
    if in_capture.sum() < 2:
        raise InputError(f"{imu} has no rows during the capture, from {offset_s:.1f} s; check --imu-offset-s")
    time_s = time_s[in_capture]
    if recording.rssi_dbm is not None and not len(wifi):
        finite = np.isfinite(recording.rssi_dbm)
        row = np.searchsorted(time_s, recording.time_s[finite] + shift_s).clip(max=len(time_s) - 1)
        count = np.bincount(row, minlength=len(time_s))
        total = np.bincount(row, recording.rssi_dbm[finite], len(time_s))
        wifi = Readings(time_s, np.full(len(time_s), "", object), total / count.clip(1))[count > 0]
    # The predominant direction is forward. In reverse, the course is opposite to the heading.
    velocity_mps = result.velocity_mps * (1 if result.velocity_mps.sum() >= 0 else -1)
    is_reversing = np.interp(time_s, result.time_s + shift_s, velocity_mps) < 0
    if field_ut is not None:
        field_ut = field_ut[in_capture]
        field_ut[is_reversing, :-1] *= -1
    distance_m = np.interp(time_s, result.time_s + shift_s, result.cumulative_distance_m)
    course_rad = heading_rad[in_capture] + np.pi * is_reversing
    name = get_trace_name(imu)
    return Trace(name, time_s, distance_m, course_rad, field_ut, wifi, simulated=recording.simulated)


def _infer_imu_offset_s(recording: Recording, start_s: float, end_s: float, imu: FilePath) -> float:
    first_s, last_s, duration_s = recording.time_s[0], recording.time_s[-1], recording.duration_s
    if min(end_s, last_s) - max(start_s, first_s) > 0.8 * min(duration_s, end_s - start_s):
        return float(first_s)
    if abs(end_s - start_s - duration_s) < DURATION_TOLERANCE * duration_s:
        return start_s
    raise InputError(
        f"{imu} runs from {start_s:.1f} to {end_s:.1f} s and the capture from {first_s:.1f} to "
        f"{last_s:.1f} s; give the IMU's time at the first packet with --imu-offset-s"
    )
