"""Recording a source: continuously, or as short labeled trials with prompts."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import BinaryIO

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath
from wavesight.io.export import export_link, write
from wavesight.io.summary import info
from wavesight.service.storage.state_directory import sync_directory, sync_file
from wavesight.service.tools.source_reader import SourceReader, open_source_reader

SYNC_INTERVAL_S = 1.0
BACKGROUND_LABEL = "none"
_FIRST_PACKET_TIMEOUT_S = 15.0
_OPEN_TIMEOUT_S = 2.0
_MAX_TRIAL_DURATION_S = 600.0


@dataclass(frozen=True)
class RecordResult:
    """The result of `record` or `record_labelled`.

    Attributes
    ----------
    files : list of str
        The paths that were written.
    packets : int
        The number of packets saved.
    dropped : int
        The number of packets dropped under overload.
    """

    files: list[str]
    packets: int
    dropped: int


def record(
    source: str,
    output: FilePath,
    *,
    duration_s: float | None = None,
    stop: threading.Event | None = None,
    on_progress: Callable[[float, int], None] = lambda elapsed_s, packet_count: None,
) -> RecordResult:
    """Save a source to a new file that `read` opens. An existing file is never replaced.

    A serial port is saved as its CSI lines and UDP as a pcap. The file is synced every second, so a power
    failure loses about one second.

    Parameters
    ----------
    source : str
        `serial:PORT`, `udp://HOST:PORT`, `feitcsi://HOST` or `replay:FILE`.
    output : path-like
        The file to create. For .npz or .mat (and .csv, except from a serial port), the raw file is converted
        at the end, and deleted only if the output contains all of it and `read` opens the output.
    duration_s : float, optional
        Stop after this many seconds.
    stop : threading.Event, optional
        Stop when this event is set.
    on_progress : callable
        Called every second with the elapsed seconds and the packet count.

    Returns
    -------
    RecordResult
        The files written, and the counts of saved and dropped packets.
    """
    path = Path(output)
    if duration_s is not None and not duration_s > 0:
        raise InputError(f"duration_s must be above 0, got {duration_s:g}")
    with open_source_reader(source, stop) as reader:
        kind, suffix = reader.transport.address.kind, path.suffix.lower()
        needs_conversion = suffix in (".npz", ".mat") or (suffix == ".csv" and kind != "serial")
        raw_path = (
            path.with_name(path.name + (".log" if kind == "serial" else ".pcap"))
            if needs_conversion
            else path
        )
        for existing_path in {path, raw_path}:
            if existing_path.exists():
                raise InputError(
                    f"{existing_path} exists, and a recording never replaces a file; choose another name"
                )
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "replay":
            link = _join_busiest_stream(reader, reader.poll_for(duration_s))
            write(link, path)
            sync_file(path)
            return RecordResult([str(path)], len(link), 0)
        _save_raw(reader, raw_path, duration_s, on_progress)
    files = [raw_path]
    if needs_conversion:
        # Not `convert`, which would mark the recording as an output that it may replace.
        summary = info(raw_path)
        export_link(raw_path, summary.find_link(0), path)
        sync_file(path)
        # The raw file stays if it has more links, or if `read` cannot open the output.
        files = [path, raw_path] if len(summary.links) > 1 or suffix == ".mat" else [path]
        if raw_path not in files:
            raw_path.unlink()
    transport = reader.transport
    return RecordResult(list(map(str, files)), transport.totals.packets, sum(transport.dropped.values()))


def record_labelled(
    source: str,
    folder: FilePath,
    activities: Sequence[str],
    locations: Sequence[str] = (),
    *,
    repeats: int = 10,
    duration_s: float = 3.0,
    rest_s: float = 3.0,
    stop: threading.Event | None = None,
    prompt: Callable[[str], None] = print,
) -> RecordResult:
    """Prompt for each activity in rounds, and save each trial as `<activity>/[<location>/]<number>.npz`.

    Parameters
    ----------
    source : str
        A source address, as for `record`.
    folder : path-like
        The output directory. Numbering continues after any existing trials.
    activities : sequence of str
        The labels to record. Each round ends with `none`, the background class.
    locations : sequence of str
        Record all rounds at each of these locations.
    repeats : int
        The number of rounds per location.
    duration_s : float
        The length of a trial in seconds, in [0.5, 600].
    rest_s : float
        The pause before each trial in seconds, in [0, 600]; four times that before a new location.
    stop : threading.Event, optional
        Stop when this event is set. Complete trials are saved.
    prompt : callable
        Called with each instruction to the subject.

    Returns
    -------
    RecordResult
        The files written, and the counts of saved and dropped packets.
    """
    for name in (*activities, *locations):
        if not re.fullmatch(r"\w[\w -]{0,63}(?<! )", name):
            raise InputError(
                "activities and locations become directory names, so each must be 1 to 64 letters, "
                f"digits, spaces, - or _, got {name!r}"
            )
    if not activities or repeats < 1:
        raise InputError(f"activities must not be empty and repeats must be at least 1, got {repeats}")
    for name, value_s, min_s in (("duration_s", duration_s, 0.5), ("rest_s", rest_s, 0)):
        if not min_s <= value_s <= _MAX_TRIAL_DURATION_S:
            raise InputError(f"{name} must be in [{min_s}, {_MAX_TRIAL_DURATION_S:g}], got {value_s:g}")
    round_labels = list(dict.fromkeys([*activities, BACKGROUND_LABEL]))
    trials = list(product(locations or [""], range(repeats), round_labels))
    files, packet_count = [], 0
    with open_source_reader(source, stop) as reader:
        stream_id = _select_stream(reader)
        for trial_number, (location, repeat, activity) in enumerate(trials, 1):
            is_background = activity == BACKGROUND_LABEL
            instruction = "nothing special: be still, or move about normally" if is_background else activity
            location_text = f" at {location}" if location else ""
            prompt(f"[{trial_number}/{len(trials)}] Get ready{location_text}: {instruction}")
            is_new_location = bool(location) and not repeat and activity == round_labels[0]
            for _ in reader.poll_for(rest_s * (4 if is_new_location else 1)):
                pass
            prompt("Go")
            batches = reader.poll_for(duration_s)
            chunks = [chunk for _, batch in batches for chunk in batch if chunk.id == stream_id]
            if reader.is_finished:
                break
            if not chunks or _concatenate_chunks(chunks).duration_s < duration_s / 2:
                prompt("Too few packets arrived, so that trial is not saved")
                continue
            path = _get_next_trial_path(Path(folder, activity, "" if is_background else location))
            write(_concatenate_chunks(chunks), path)
            sync_file(path)
            files.append(str(path))
            packet_count += sum(map(len, chunks))
    if not files:
        raise InputError(f"{source}: the source ended or stopped sending before one complete trial was saved")
    return RecordResult(files, packet_count, sum(reader.transport.dropped.values()))


def _save_raw(
    reader: SourceReader, path: Path, duration_s: float | None, on_progress: Callable[[float, int], None]
) -> None:
    transport, last_sync_s = reader.transport, 0.0
    try:
        with path.open("xb") as file:
            file.write(transport.file_header)
            file.flush()
            sync_directory(path.parent)
            transport.on_raw_data = lambda data: _append_and_flush(file, data)
            for elapsed_s, _ in reader.poll_for(duration_s):
                if transport.error_message and not transport.received_count and elapsed_s >= _OPEN_TIMEOUT_S:
                    break
                if elapsed_s - last_sync_s >= SYNC_INTERVAL_S:
                    last_sync_s = elapsed_s
                    os.fsync(file.fileno())
                    on_progress(elapsed_s, transport.totals.packets)
            os.fsync(file.fileno())
    except OSError as error:
        if transport.on_raw_data is None:
            raise
        raise InputError(
            f"{path}: {error.strerror}; the data written before this error is readable"
        ) from None
    if not transport.totals.packets:
        path.unlink()
        raise _make_no_csi_error(reader)


def _append_and_flush(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()


def _select_stream(reader: SourceReader) -> str:
    first_chunks = next((chunks for _, chunks in reader.poll_for(_FIRST_PACKET_TIMEOUT_S) if chunks), ())
    batches = [(0.0, first_chunks), *reader.poll_for(1.0 if first_chunks else 0.0)]
    return _join_busiest_stream(reader, batches).id


def _join_busiest_stream(
    reader: SourceReader, batches: Iterable[tuple[float, Sequence[Recording]]]
) -> Recording:
    streams: dict[str, list[Recording]] = defaultdict(list)
    for _, new_chunks in batches:
        for chunk in new_chunks:
            streams[chunk.id].append(chunk)
    if not streams:
        raise _make_no_csi_error(reader)
    return _concatenate_chunks(max(streams.values(), key=lambda chunks: sum(map(len, chunks))))


def _concatenate_chunks(chunks: list[Recording]) -> Recording:
    """Concatenate the chunks of one stream."""
    rssi_parts = [chunk.rssi_dbm for chunk in chunks if chunk.rssi_dbm is not None]
    return replace(
        chunks[0],
        csi=np.concatenate([chunk.csi for chunk in chunks]),
        time_s=np.concatenate([chunk.time_s for chunk in chunks]),
        rssi_dbm=np.concatenate(rssi_parts) if len(rssi_parts) == len(chunks) else None,
    )


def _make_no_csi_error(reader: SourceReader) -> InputError:
    reason = reader.transport.describe_missing_data()
    return InputError(f"{reader.transport.name}: no CSI was received ({reason}); try wavesight doctor")


def _get_next_trial_path(directory: Path) -> Path:
    numbers = [int(path.stem) for path in directory.glob("*") if path.stem.isdecimal()]
    return directory / f"{max(numbers, default=0) + 1:03d}.npz"
