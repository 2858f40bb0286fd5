"""Exports of the Sensor Logger and phyphox apps: a zip archive or directory with one table per sensor."""

import io
import logging
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.core.tables import Table, normalize_column_name, read_table
from wavesight.mapping.inertial import InertialLog
from wavesight.mapping.trace import Readings, resample_columns

logger = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 1 << 30

type Members = dict[str, Callable[[], bytes]]


def read_export(path: Path, name: str) -> InertialLog:
    """Read an export of either app. Times are seconds since the recording began."""
    if path.is_dir():
        files = sorted(path.glob("*.csv"))
        return _parse_export(name, {normalize_column_name(file.stem): file.read_bytes for file in files})
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{name}: unpacks to more than 1 GiB; export fewer sensors")
            members: Members = {}
            for entry in map(PurePosixPath, archive.namelist()):
                if entry.suffix.lower() == ".csv" and entry.parent.name != "meta" and entry.name[0] != ".":
                    members[normalize_column_name(entry.stem)] = zipfile.Path(archive, str(entry)).read_bytes
            return _parse_export(name, members)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InputError(f"{name}: the archive cannot be read ({error}); export it again") from None


def _parse_export(name: str, members: Members) -> InertialLog:
    if not members:
        raise InputError(f"{name}: contains no CSV file; export from the app as zipped CSV")
    if b"seconds_elapsed" in members.get("gyroscope", bytes)()[:1000].lower():
        return _parse_sensor_logger(name, members)
    return _parse_phyphox(name, members)


def _read_member(name: str, members: Members, member: str, *required: str | tuple[str, ...]) -> Table:
    return read_table(io.BytesIO(members[member]()), required=required, name=f"{name}, {member}")


def _parse_finite_rows(table: Table, columns: list[str]) -> Float64Array:
    rows = np.column_stack([table.parse_numbers(column, blank_ok=True) for column in columns])
    return np.asarray(rows[np.isfinite(rows).all(axis=1)])


def _parse_sensor_logger(name: str, members: Members) -> InertialLog:
    def read_sensor(member: str) -> Float64Array:
        columns = ["seconds_elapsed", "x", "y", "z"]
        if member not in members:
            return np.empty((0, 4))
        return _parse_finite_rows(_read_member(name, members, member, *columns), columns)

    if "totalacceleration" in members:
        acceleration = read_sensor("totalacceleration")
    elif "gravity" in members:
        acceleration, gravity = read_sensor("accelerometer"), read_sensor("gravity")
        acceleration[:, 1:] += resample_columns(acceleration[:, 0], gravity[:, 0], gravity[:, 1:])
    else:
        raise InputError(f"{name}: has neither Gravity.csv nor TotalAcceleration.csv; record gravity too")
    if "metadata" in members:
        metadata = _read_member(name, members, "metadata", "platform")
        is_standardized = (
            "standardisation" in metadata and metadata.get_text("standardisation")[0].lower() == "true"
        )
        if metadata.get_text("platform")[0].lower() == "ios" and not is_standardized:
            acceleration[:, 1:] *= -1
    wifi = Readings()
    for member in members:
        if member.replace("_", "").startswith("wifi") and members[member]().strip().count(b"\n"):
            scans = _read_member(name, members, member, "seconds_elapsed", "bssid", "level")
            bssids = np.array([bssid.lower() for bssid in scans.get_text("bssid")], dtype=object)
            wifi = Readings(scans.parse_numbers("seconds_elapsed"), bssids, scans.parse_numbers("level"))
    return InertialLog(name, acceleration, read_sensor("gyroscope"), read_sensor("magnetometer"), wifi)


def _parse_phyphox(name: str, members: Members) -> InertialLog:
    """Sensors are identified by their units, since table and column names are arbitrary and localized."""
    sensors = dict.fromkeys(("m_s_2", "rad_s", "μt"), np.empty((0, 4)))
    time_keys = ("time_s", "t_s", "zeit_s", "temps_s", "tiempo_s", "tempo_s", "tijd_s")
    for member in members:
        try:
            table = _read_member(name, members, member, time_keys)
        except InputError as error:
            logger.debug("ignored a table without sensor data: %s", error)
            continue
        time_key = next(column for column in time_keys if column in table)
        for unit, existing_rows in sensors.items():
            spellings = (unit, unit.replace("s_2", "s2").replace("μ", "u"))
            axes = [
                column
                for axis in "xyz"
                for column in table.columns
                if column.endswith(tuple(f"{axis}_{spelling}" for spelling in spellings))
                and "linear" not in column
            ]
            if len(axes) == 3 and not len(existing_rows):
                rows = _parse_finite_rows(table, [time_key, *axes])
                if unit != "m_s_2" or (len(rows) and np.linalg.norm(rows[:, 1:], axis=1).mean() > 5):
                    sensors[unit] = rows
    if not len(sensors["m_s_2"]):
        raise InputError(
            f"{name}: no table of acceleration with gravity; export accelerometer, gyroscope and "
            "magnetometer from Sensor Logger or phyphox, or list the trace files individually"
        )
    return InertialLog(name, sensors["m_s_2"], sensors["rad_s"], sensors["μt"])
