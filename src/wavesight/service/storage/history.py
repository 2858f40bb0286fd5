"""Reading and exporting a monitor's event history."""

import csv
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.tables import escape_spreadsheet_text
from wavesight.core.text import FilePath
from wavesight.service.events import EVENT_TYPES, LiveEvent, describe_event
from wavesight.service.storage.database import HistoryDatabase
from wavesight.service.storage.state_directory import HISTORY_NAME, find_state_directory

_COLUMNS = ("id", "time", "utc", "type", "link", "zone", "text", "label", "simulated", "details")


def read_history(
    state_dir: FilePath | None = None,
    *,
    types: Sequence[str] = (),
    since_s: float | None = None,
    newest: int | None = None,
) -> Iterator[LiveEvent]:
    """Read a monitor's stored events, oldest first. The monitor may be running.

    Parameters
    ----------
    state_dir
        The monitor's state directory. Optional if the default location holds exactly one.
    types
        Event types to select; all by default.
    since_s
        Select only events at or after this Unix time, in seconds.
    newest
        Select only this number of events, the latest.

    Returns
    -------
    Iterator[LiveEvent]
        The events as the monitor emitted them, with `label` added where the user gave one.
    """
    for event_type in types:
        if event_type not in EVENT_TYPES:
            raise InputError(f"there is no event type {event_type!r}; choose from {', '.join(EVENT_TYPES)}")
    path = find_state_directory(state_dir) / HISTORY_NAME
    try:
        path.stat()
    except OSError as error:
        raise InputError(
            f"{path.parent}: no history here ({error.strerror}); "
            "give the state directory that `monitor` prints, as the user who runs it"
        ) from None
    try:
        with closing(HistoryDatabase(path, read_only=True)) as database:
            events = database.select_events(types=types, since_s=since_s, newest_count=newest)
            yield from events if newest is None else reversed(list(events))
    except sqlite3.Error as error:
        raise InputError(f"{path}: cannot be read ({error})") from None


def export_history(events: Iterable[LiveEvent], path: FilePath) -> int:
    """Write events to a file that only the user can read.

    Parameters
    ----------
    events
        Events from `read_history` or `monitor`.
    path
        A `.csv` file, or a `.jsonl` file for one JSON object per line.

    Returns
    -------
    int
        The number of events written.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".jsonl"):
        raise InputError(f"{path}: the extension must be .csv or .jsonl, got {suffix!r}")
    event_count = 0
    with write_atomically(Path(path)) as partial:
        partial.touch(0o600)
        with partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file) if suffix == ".csv" else None
            if writer:
                writer.writerow(_COLUMNS)
            for event in events:
                event_count += 1
                if writer:
                    writer.writerow(_format_row(event))
                else:
                    file.write(json.dumps(event) + "\n")
    return event_count


def _format_row(event: LiveEvent) -> list[object]:
    cells = {
        **event,
        "utc": datetime.fromtimestamp(event["time"], UTC).isoformat(timespec="seconds"),
        "text": describe_event(event),
        "simulated": "true" if event.get("simulated") else "false",
        "details": json.dumps({key: value for key, value in event.items() if key not in _COLUMNS}),
    }
    row = map(cells.get, _COLUMNS)
    return [escape_spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row]
