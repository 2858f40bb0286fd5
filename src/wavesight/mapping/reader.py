"""Reading of traces in every supported format."""

import io
import logging
import re
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.tables import Table, read_table
from wavesight.core.text import FilePath, read_text
from wavesight.mapping import phone_logs
from wavesight.mapping.inertial import InertialLog, estimate_walk_trace
from wavesight.mapping.phone_exports import read_export
from wavesight.mapping.trace import Trace
from wavesight.mapping.trace_csv import TraceColumns

logger = logging.getLogger(__name__)

MIN_LENGTH_M = 1.0
_EXTENSIONS = re.compile(r"(?<=.)(\.(csv|tsv|txt|log|dat|zip|gz|xz|bz2|zst))+$", re.IGNORECASE)


def get_trace_name(path: FilePath) -> str:
    """Return the file name without known extensions. Other dots stay, as in ``run.1``."""
    name, match_count = _EXTENSIONS.subn("", Path(path).name)
    return name if match_count or Path(path).is_dir() else Path(path).stem


def read_sensors(path: FilePath) -> InertialLog | Table:
    """Read a phone log, or else any table with a ``time_s`` column."""
    if Path(path).is_dir() or zipfile.is_zipfile(path):
        return read_export(Path(path), str(path))
    text = read_text(path)
    if phone_logs.COMPETITION_PATTERN.search(text, 0, 100_000):
        return phone_logs.parse_competition(str(path), text)
    if phone_logs.GET_SENSOR_DATA_PATTERN.search(text, 0, 100_000):
        return phone_logs.parse_get_sensor_data(str(path), text)
    return read_table(io.BytesIO(text.encode()), required=["time_s"], name=str(path))


def read_trace(path: FilePath) -> Trace:
    """Read a trace CSV, a competition or GetSensorData log, or a Sensor Logger or phyphox export."""
    sensors = read_sensors(path)
    trace = (
        TraceColumns(sensors).parse_trace() if isinstance(sensors, Table) else estimate_walk_trace(sensors)
    )
    if trace.length_m < MIN_LENGTH_M:
        raise InputError(f"{path}: the length must be at least {MIN_LENGTH_M:g} m, got {trace.length_m:.2g}")
    if not len(trace.wifi) and (trace.field_ut is None or np.isnan(trace.field_ut).all()):
        raise InputError(f"{path}: has no magnetic field or RSSI; record mag_ut or rssi_dbm")
    return replace(trace, name=get_trace_name(path))


def read_traces(
    paths: Iterable[FilePath], *, on_progress: Callable[[float], None] = lambda fraction: None
) -> tuple[list[Trace], dict[str, str]]:
    """Read trace files, skipping those that cannot be read.

    Parameters
    ----------
    paths : iterable of path-like
        Trace CSVs, Indoor Location Competition 2.0 or GetSensorData logs, Sensor Logger or phyphox exports,
        or directories of them. The format is detected from the content.
    on_progress : callable
        Receives the completed fraction, from 0 to 1.

    Returns
    -------
    traces : list of Trace
        Each is named after its file.
    skipped : dict
        The error message for each file that was skipped.
    """
    files = list(dict.fromkeys(file for path in paths for file in _list_trace_paths(Path(path))))
    traces: dict[str, Trace] = {}
    skipped = {}
    for index, file in enumerate(files):
        on_progress(index / len(files))
        try:
            trace = read_trace(file)
            if traces.setdefault(trace.name, trace) is not trace:
                raise InputError(f"{file}: another trace is also named {trace.name}; rename one")
        except (InputError, OSError) as error:
            skipped[str(file)] = (
                f"{file}: {error.strerror or error}" if isinstance(error, OSError) else str(error)
            )
            logger.info("skipped %s", skipped[str(file)])
    return list(traces.values()), skipped


def _list_trace_paths(path: Path) -> list[Path]:
    """Expand a directory to its entries, unless it is an unpacked export, which is one trace."""
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    return [path] if any(file.name.lower() in ("gyroscope.csv", "meta") for file in files) else files
