"""Phone logs with one tagged record per line: Indoor Location Competition 2.0, and GetSensorData."""

import re
from collections import defaultdict

import numpy as np

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.mapping.inertial import InertialLog
from wavesight.mapping.trace import Readings

COMPETITION_PATTERN = re.compile(r"^-?\d+\tTYPE_[A-Z]", re.MULTILINE)
GET_SENSOR_DATA_PATTERN = re.compile(r"^(ACCE|GYRO|MAGN);-?\d", re.MULTILINE)
MAX_SCAN_DURATION_S = 4.0


def parse_competition(name: str, text: str) -> InertialLog:
    """Parse an Indoor Location Competition 2.0 log, with times in seconds. Waypoints are ignored."""
    records = _split_records(text, "\t", tag_column=1)
    sensors = [
        _parse_columns(name, records[f"TYPE_{tag}"], (0, 2, 3, 4)) / [1000, 1, 1, 1]
        for tag in ("ACCELEROMETER", "GYROSCOPE", "MAGNETIC_FIELD")
    ]
    # A scan repeats cached readings. Each is used once, at its last-seen time.
    rows = list({(row[3], row[6]): row for row in records["TYPE_WIFI"] if len(row) >= 7}.values())
    scan_ms, rssi_dbm, last_seen_ms = _parse_columns(name, rows, (0, 4, 6)).T
    if len(rows) and np.abs(scan_ms - last_seen_ms).min() > 60_000:  # Last-seen times are on another clock.
        last_seen_ms = last_seen_ms + (scan_ms - last_seen_ms).min()
    wifi = Readings(last_seen_ms / 1000, np.array([row[3].lower() for row in rows], dtype=object), rssi_dbm)
    return InertialLog(name, sensors[0], sensors[1], sensors[2], wifi)


def parse_get_sensor_data(name: str, text: str) -> InertialLog:
    """Parse a GetSensorData log, with times on the application's clock. Position marks are ignored."""
    records = _split_records(text, ";", tag_column=0)
    sensors = []
    for tag in ("ACCE", "GYRO", "MAGN"):
        rows = _parse_columns(name, records[tag], (1, 2, 3, 4, 5))
        if len(rows):
            # The sensor's clock has less jitter, but is not running in every log.
            lag_s = rows[:, 0] - rows[:, 1]
            rows[:, 1] = rows[:, 1] + np.median(lag_s) if lag_s.std() < 1 else rows[:, 0]
        sensors.append(rows[:, 1:])
    # Columns are indexed from the right, since an SSID may contain the separator. Old logs lack MHz.
    scans = [row for row in records["WIFI"] if len(row) >= 6]
    scan_s, rssi_dbm = _parse_columns(name, scans, (1, -1)).T
    bssids = [(row[-2] if ":" in row[-2] else row[-3]).lower() for row in scans]
    intervals_s = np.diff(scan_s)
    intervals_s = intervals_s[intervals_s > 0.5]
    age_s = min(np.median(intervals_s), MAX_SCAN_DURATION_S) / 2 if len(intervals_s) else 0.0
    wifi = Readings(scan_s - age_s, np.array(bssids, dtype=object), rssi_dbm)
    return InertialLog(name, sensors[0], sensors[1], sensors[2], wifi)


def _split_records(text: str, separator: str, tag_column: int) -> dict[str, list[list[str]]]:
    records = defaultdict(list)
    # The text after the last newline is empty or a truncated record.
    for line in text.split("\n")[:-1]:
        cells = line.rstrip("\r" + separator).split(separator)
        if len(cells) > 4:
            records[cells[tag_column]].append(cells)
    return records


def _parse_columns(name: str, rows: list[list[str]], columns: tuple[int, ...]) -> Float64Array:
    try:
        return np.array([[row[column] for row in rows] for column in columns], dtype=np.float64).T
    except (ValueError, IndexError) as error:
        raise InputError(f"{name}: a record is damaged ({error}); correct or remove that line") from None
