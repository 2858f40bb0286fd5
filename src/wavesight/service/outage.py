"""Reports the periods in which the alarm was armed and the monitor was not running."""

import logging
import math
from pathlib import Path
from typing import Any

from wavesight.core.clock import Clock, Timestamp, compute_elapsed_s
from wavesight.core.errors import InputError
from wavesight.service.events import EventEmitter
from wavesight.service.storage.state_directory import SlotFile

logger = logging.getLogger(__name__)

# One 4 KiB write per interval, and only while armed. An outage is overstated by at most this much.
HEARTBEAT_INTERVAL_S = 30.0
_MIN_SUSPENSION_S = 15.0
_MIN_CLOCK_STEP_S = 5.0
# After a power cut the network, and so the correct time, may take hours to return.
_CLOCK_CORRECTION_TIMEOUT_S = 6 * 3600.0


class OutageDetector:
    """Stores a heartbeat while the alarm is armed, and emits `outage` for each gap in it.

    Parameters
    ----------
    path
        The heartbeat file.
    clock
        Provides timestamps.
    emit
        Receives the `outage` events.
    detect_suspension
        Whether a pause of this process is an outage. A replay pauses with it, and so loses nothing.
    """

    def __init__(self, path: Path, clock: Clock, emit: EventEmitter, *, detect_suspension: bool) -> None:
        self._path, self._clock, self._emit = path, clock, emit
        self._detect_suspension = detect_suspension
        self._file: SlotFile | None = None
        self._started = self._latest = clock.get_timestamp()
        self._next_heartbeat_s = -math.inf
        self._unconfirmed: Timestamp | None = None  # The start of an outage timed by the system clock.
        self.save_error: OSError | None = None

    def report_downtime(self, *, is_armed: bool) -> None:
        """At start-up, emit an outage that began with the previous run's last heartbeat."""
        self._started = self._latest = now = self._clock.get_timestamp()
        if not is_armed:
            return
        record = self._read_heartbeat()
        heartbeat: Timestamp | None = record.get("timestamp")
        reason = "the monitor was stopped" if record.get("stopped") else "the monitor ended unexpectedly"
        if heartbeat and not (now["boot_id"] and now["boot_id"] == heartbeat["boot_id"]):
            self._unconfirmed = heartbeat
            if now["boot_id"] and not record.get("stopped"):
                reason = "the power failed or the machine crashed"
        self._emit_outage(heartbeat, now, reason if heartbeat else "the monitor was not running")

    def update_heartbeat(self, *, is_armed: bool, is_stopping: bool = False) -> None:
        """Store a heartbeat if one is due, and report a suspension or a correction of the system clock."""
        previous, now = self._latest, self._clock.get_timestamp()
        self._latest = now
        if (
            is_armed
            and self._detect_suspension
            and now["uptime_s"] - previous["uptime_s"] > _MIN_SUSPENSION_S
        ):
            self._emit_outage(previous, now, "the monitor or the machine was suspended")
        if self._unconfirmed:
            self._correct_outage(self._unconfirmed, now)
        if not is_armed:
            self._next_heartbeat_s, self.save_error = -math.inf, None
        elif is_stopping or now["uptime_s"] >= self._next_heartbeat_s:
            self._next_heartbeat_s = now["uptime_s"] + HEARTBEAT_INTERVAL_S
            self._write_heartbeat({"timestamp": now, "stopped": is_stopping})

    def _correct_outage(self, heartbeat: Timestamp, now: Timestamp) -> None:
        """A machine with no clock battery learns the time after it boots, and with it the true duration."""
        run_time_s = now["uptime_s"] - self._started["uptime_s"]
        started = self._started | {"wall_s": now["wall_s"] - run_time_s}
        if run_time_s > _CLOCK_CORRECTION_TIMEOUT_S:
            self._unconfirmed = None
        elif abs(started["wall_s"] - self._started["wall_s"]) > _MIN_CLOCK_STEP_S:
            self._started = started
            if compute_elapsed_s(heartbeat, started) is not None:
                self._unconfirmed = None
                self._emit_outage(
                    heartbeat, started, "the last outage, measured again now that the clock is set"
                )

    def _emit_outage(self, start: Timestamp | None, end: Timestamp, reason: str) -> None:
        duration_s = compute_elapsed_s(start, end) if start else None
        self._emit(
            "outage",
            duration_s=None if duration_s is None else round(duration_s, 1),
            since=round(start["wall_s"], 3) if start else None,
            reason=reason,
        )

    def _open_file(self) -> SlotFile:
        if self._file is None:
            try:
                self._file = SlotFile(self._path)
            except InputError:
                logger.exception("replacing the unreadable heartbeat file")
                self._path.unlink()
                self._file = SlotFile(self._path)
        return self._file

    def _read_heartbeat(self) -> dict[str, Any]:
        try:
            return self._open_file().loaded
        except OSError:
            logger.exception("cannot read %s", self._path)
            return {}

    def _write_heartbeat(self, record: dict[str, Any]) -> None:
        try:
            self._open_file().save(record)
            self.save_error = None
        except OSError as error:
            if self.save_error is None:
                logger.exception("cannot write %s", self._path)
            self.save_error, self._next_heartbeat_s = error, self._latest["uptime_s"] + 1.0
