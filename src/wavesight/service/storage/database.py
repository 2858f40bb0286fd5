"""The SQLite file of events, with the outbox of undelivered ones."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from wavesight.core.errors import InputError
from wavesight.service.events import LiveEvent

VERSION = 1
DELETE_BATCH_SIZE = 2000
type WriteOperation = tuple[str, tuple[Any, ...]]

_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, type TEXT NOT NULL, body TEXT NOT NULL, label TEXT
);
CREATE INDEX events_by_time ON events (time);
CREATE INDEX events_by_type ON events (type, id);
CREATE TABLE outbox (channel TEXT, event INTEGER, PRIMARY KEY (channel, event)) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""
# A short log keeps checkpoints brief, and fits in the reserve when the disk is full.
_PRAGMAS = """
PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 250;
PRAGMA cache_size = 64; PRAGMA journal_size_limit = 2097152;
"""
# Optional in version 1. A row states that ids up to `last_id` existed after `run_time_s` of monitoring.
_RUN_TIME_SCHEMA = "CREATE TABLE IF NOT EXISTS run_time (run_time_s INTEGER PRIMARY KEY, last_id INTEGER);"


def insert_event(event: LiveEvent) -> WriteOperation:
    """Build the operation that stores an event."""
    row = (event["id"], event["time"], event["type"], json.dumps(event))
    return "INSERT OR REPLACE INTO events (id, time, type, body) VALUES (?, ?, ?, ?)", row


def insert_outbox_entry(channel: str, event_id: int) -> WriteOperation:
    """Build the operation that marks an event as undelivered on `channel`."""
    return "INSERT OR IGNORE INTO outbox VALUES (?, ?)", (channel, event_id)


def delete_outbox_entry(channel: str, event_id: int) -> WriteOperation:
    """Build the operation that marks an event as delivered on `channel`."""
    return "DELETE FROM outbox WHERE channel = ? AND event = ?", (channel, event_id)


def update_event_label(event_id: int, label: str | None) -> WriteOperation:
    """Build the operation that stores the user's label of an event."""
    return "UPDATE events SET label = ? WHERE id = ?", (label, event_id)


class HistoryDatabase:
    """One connection to a history file. Not thread-safe."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        if not (read_only or path.exists()):
            path.touch(0o600)  # SQLite gives the -wal and -shm files the same mode.
        uri = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rw'}"
        timeout_s = 5.0 if read_only else 0.2  # The writer runs on the sensing thread.
        self._connection = sqlite3.connect(uri, uri=True, timeout=timeout_s, check_same_thread=False)
        try:
            if (version := self._query_integer("PRAGMA user_version")) > VERSION:
                raise InputError(
                    f"{path}: history version {version} is from a later release; upgrade wavesight"
                )
            if not read_only:
                self._connection.executescript(_PRAGMAS + ("" if version else _SCHEMA) + _RUN_TIME_SCHEMA)
        except BaseException:
            self._connection.close()
            raise

    def apply_operations(self, operations: Iterable[WriteOperation], *, sync: bool) -> None:
        """Commit one transaction. It survives `kill -9`, and with `sync` also a power cut."""
        self._connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        with self._connection:
            for statement, row in operations:
                self._connection.execute(statement, row)

    def get_last_id(self) -> int:
        """Return the highest stored event id, or 0."""
        return self._query_integer("SELECT max(id) FROM events")

    def read_outbox(self, channel: str) -> list[LiveEvent]:
        """Return the events that are undelivered on `channel`, oldest first."""
        query = "SELECT body FROM outbox JOIN events ON id = event WHERE channel = ? ORDER BY id"
        return [json.loads(body) for (body,) in self._connection.execute(query, (channel,))]

    def select_events(
        self,
        *,
        types: Sequence[str] = (),
        since_s: float | None = None,
        before_id: int | None = None,
        newest_count: int | None = None,
    ) -> Iterator[LiveEvent]:
        """Yield the matching events oldest first, or the `newest_count` latest ones newest first."""
        conditions: dict[str, Sequence[Any]] = {"1": ()}
        if types:
            conditions[f"type IN ({', '.join('?' * len(types))})"] = types
        if since_s is not None:
            conditions["time >= ?"] = [since_s]
        if before_id is not None:
            conditions["id < ?"] = [before_id]
        order = "id" if newest_count is None else f"id DESC LIMIT {newest_count:d}"
        query = f"SELECT body, label FROM events WHERE {' AND '.join(conditions)} ORDER BY {order}"
        parameters = [value for values in conditions.values() for value in values]
        for body, label in self._connection.execute(query, parameters):
            yield json.loads(body) | ({"label": label} if label else {})

    def add_run_time(self, elapsed_s: int, last_id: int, retention_s: float) -> int:
        """Advance the stored run time; return the highest id that is older than `retention_s`, or 0."""
        run_time_s = self._query_integer("SELECT max(run_time_s) FROM run_time") + elapsed_s
        with self._connection:
            self._connection.execute("INSERT OR IGNORE INTO run_time VALUES (?, ?)", (run_time_s, last_id))
            query = "SELECT max(last_id) FROM run_time WHERE run_time_s <= ?"
            expired_id = self._query_integer(query, run_time_s - retention_s)
            self._connection.execute("DELETE FROM run_time WHERE last_id < ?", (expired_id,))
        return expired_id

    def delete_old_events(self, expired_id: int, max_events: int) -> int:
        """Delete a batch of delivered events that are expired or above `max_events`; return its size."""
        excess_count = self._query_integer("SELECT count(*) FROM events") - max_events
        statement = (
            "DELETE FROM events WHERE id IN "
            "(SELECT id FROM events WHERE id NOT IN (SELECT event FROM outbox) AND {} ORDER BY id LIMIT ?)"
        )
        execute = self._connection.execute
        with self._connection:
            count = execute(statement.format("id <= ?"), (expired_id, DELETE_BATCH_SIZE)).rowcount
            # A flood of motion or link events must not evict the alarm's.
            limit = min(max(excess_count - count, 0), DELETE_BATCH_SIZE)
            return count + execute(statement.format("type != 'alarm'"), (limit,)).rowcount

    def copy_to(self, path: Path) -> None:
        """Write a consistent snapshot, including the write-ahead log, as one file."""
        with closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def check_integrity(self) -> None:
        """Raise `sqlite3.DatabaseError` if the file is corrupt or has no events table."""
        self.get_last_id()
        if (result := self._connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(result.split()))

    def close(self) -> None:
        self._connection.close()

    def _query_integer(self, query: str, *parameters: float) -> int:
        return int(self._connection.execute(query, parameters).fetchone()[0] or 0)
