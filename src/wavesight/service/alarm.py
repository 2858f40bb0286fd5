"""The alarm's state machine. Each transition is stored before its event is emitted."""

import json
import logging
import threading
from typing import Any

from wavesight.core.clock import Clock, compute_elapsed_s
from wavesight.core.errors import InputError
from wavesight.service.config.alarm import AlarmSettings, ZoneSettings
from wavesight.service.config.credentials import AttemptLimiter, RefusedError, verify_secret
from wavesight.service.events import AlarmMode, AlarmState, EventEmitter
from wavesight.service.snapshot import AlarmStatus
from wavesight.service.storage.state_directory import SlotFile

logger = logging.getLogger(__name__)

MODES_BY_ACTION: dict[str, AlarmMode | None] = {
    "disarm": None,
    "arm_home": "armed_home",
    "arm_away": "armed_away",
}
BYPASS_TIMEOUT_S = 3600.0  # A bypass that no arming follows must not weaken a much later one.
_MAX_BYPASS_BYTES = 1024  # The names share a slot of the state file with the rest of the record.


class Alarm:
    """disarmed -> arming -> armed_home or armed_away -> pending -> triggered -> armed again. Thread-safe.

    Parameters
    ----------
    settings
        The `[alarm]` section.
    file
        Stores the state.
    clock
        Times the delays, which steps of the system clock do not affect.
    emit
        Receives the alarm's events.

    Attributes
    ----------
    mode
        The armed state that the user requested; None when disarmed.
    bypassed_zones
        The zones that cannot start the alarm until the next disarm.
    """

    def __init__(self, settings: AlarmSettings, file: SlotFile, clock: Clock, emit: EventEmitter) -> None:
        self._settings, self._file, self._clock, self._emit = settings, file, clock, emit
        self._lock, self._pin_lock = threading.RLock(), threading.Lock()
        self._delays_s = {
            "arming": settings.exit_delay_s,
            "pending": settings.entry_delay_s,
            "triggered": settings.trigger_s,
        }
        record, now_s = file.loaded, clock.get_time_s()
        self.state: AlarmState = record.get("state", "disarmed")
        self.mode: AlarmMode | None = record.get("mode")
        self.bypassed_zones = frozenset[str](record.get("bypassed_zones", ()))
        self._bypass_deadline_s = now_s  # While disarmed, a stored bypass may be of any age.
        self.save_error: OSError | None = None
        self._cause: dict[str, Any] = record.get("cause", {})
        self._attempts = AttemptLimiter(record.get("failures", 0))
        # Stored deadlines are on the previous run's clock. Release 0.1.0 stored no `timestamp`.
        offset_s = 0.0
        if "timestamp" in record:
            downtime_s = compute_elapsed_s(record["timestamp"], clock.get_timestamp()) or 0.0
            offset_s = now_s - downtime_s - record["time_s"]
        self._attempts.locked_until_s = min(
            record.get("locked_until_s", 0.0) + offset_s, now_s + self._attempts.lock_s
        )
        self._deadline_s = min(
            record.get("deadline_s", 0.0) + offset_s, now_s + self._delays_s.get(self.state, 0.0)
        )

    @property
    def is_armed(self) -> bool:
        """Whether the alarm is armed and its exit delay has expired."""
        return self.state not in ("disarmed", "arming")

    def selects_zone(self, zone: str, zone_settings: ZoneSettings) -> bool:
        """Return whether neither a bypass nor the current mode excludes `zone`."""
        is_excluded_by_mode = self.mode == "armed_home" and not zone_settings.watch_when_home
        return not is_excluded_by_mode and zone not in self.bypassed_zones

    def covers_zone(self, zone: str, zone_settings: ZoneSettings) -> bool:
        """Return whether an intrusion in `zone` would now start the alarm."""
        return self.is_armed and self.selects_zone(zone, zone_settings)

    def get_status(self) -> AlarmStatus:
        """Return the current state and the delay in progress."""
        with self._lock:
            delay_s = self._delays_s.get(self.state)
            return {
                "state": self.state,
                "mode": self.mode,
                "delay_s": delay_s,
                "remaining_s": None
                if delay_s is None
                else max(0.0, self._deadline_s - self._clock.get_time_s()),
                "needs_pin": self._settings.pin_hash is not None,
                "zone": self._cause.get("zone"),
                "cause": self._cause.get("cause"),
            }

    def emit_restored_state(self) -> None:
        """Emit the stored state again, since the previous run may have ended before it emitted it."""
        with self._lock:
            if self.state != "disarmed":
                self._emit_state(restored=True)

    def execute_command(
        self, action: str, pin: str | None = None, *, by: str = "library", trusted: bool = True
    ) -> None:
        """Arm or disarm.

        Arming from `disarmed` needs no PIN. Any other transition does, if one is set: even a change from home
        to away suspends detection for the exit delay.

        Parameters
        ----------
        action
            `arm_away`, `arm_home` or `disarm`.
        pin
            The PIN, if the caller has one.
        by
            The caller's name, for the event.
        trusted
            Whether the caller may make those transitions when no PIN is set.

        Raises
        ------
        RefusedError
            The PIN is missing or wrong, or no PIN is set and the caller is not trusted.
        """
        if action not in MODES_BY_ACTION:
            raise InputError(f"action must be one of {', '.join(MODES_BY_ACTION)}, got {action!r:.40}")
        mode = MODES_BY_ACTION[action]
        with self._lock:
            if mode == self.mode:
                return
            if self.mode is None:
                self._set_mode(mode, by)
                return
        self.authorize_caller(pin, by, trusted=trusted)
        with self._lock:
            self._set_mode(mode, by)

    def set_bypass(
        self, zone: str, is_bypassed: bool, pin: str | None, *, by: str, trusted: bool = True
    ) -> None:
        """Start or end a zone's bypass. Starting one is authorized like disarming, in any state."""
        if is_bypassed == (zone in self.bypassed_zones):
            return
        if is_bypassed:
            self.authorize_caller(pin, by, trusted=trusted)
        with self._lock:
            zones = self.bypassed_zones | {zone} if is_bypassed else self.bypassed_zones - {zone}
            if len(json.dumps(list(zones))) > _MAX_BYPASS_BYTES:
                raise InputError(f"the names of bypassed zones must total at most {_MAX_BYPASS_BYTES} bytes")
            self.bypassed_zones, self._bypass_deadline_s = zones, self._clock.get_time_s() + BYPASS_TIMEOUT_S
            self._save_state(self.state)
            self._emit("bypass", zone=zone, bypassed=is_bypassed, by=by)

    def report_intrusion(
        self, link: str, zone: str, zone_settings: ZoneSettings, *, simulated: bool = False
    ) -> None:
        """Start the entry delay or trigger, if the current mode covers the zone."""
        with self._lock:
            if not self.covers_zone(zone, zone_settings) or self.state == "triggered":
                return
            is_delayed = zone_settings.entry_delay and self._settings.entry_delay_s > 0
            if not (is_delayed and self.state == "pending"):
                self._cause = {"link": link, "zone": zone, "cause": "intrusion", "simulated": simulated}
                self._enter_state("pending" if is_delayed else "triggered")

    def report_tamper(self, link: str, zone: str, reason: str) -> None:
        """Emit a `tamper` event, and trigger if `tamper_triggers` is set and the zone is not bypassed."""
        with self._lock:
            self._emit("tamper", link, zone=zone, reason=reason)
            can_trigger = self.is_armed and self.state != "triggered" and zone not in self.bypassed_zones
            if self._settings.tamper_triggers and can_trigger:
                self._cause = {"link": link, "zone": zone, "cause": "tamper"}
                self._enter_state("triggered")

    def update_timers(self) -> None:
        """End an expired delay or bypass, and retry a failed save."""
        with self._lock:
            if self.mode is None and self._clock.get_time_s() >= self._bypass_deadline_s:
                for zone in sorted(self.bypassed_zones):
                    self.set_bypass(zone, False, None, by="timeout")
            if self.save_error:
                self._save_state(self.state)
            if self.state in self._delays_s and self.mode and self._clock.get_time_s() >= self._deadline_s:
                if self.state == "pending":
                    self._enter_state("triggered")
                else:
                    self._cause = {}
                    self._enter_state(self.mode)

    def authorize_caller(self, pin: str | None, by: str, *, trusted: bool = True) -> None:
        """Raise `RefusedError` unless the caller may weaken the alarm. A wrong PIN counts as an attempt."""
        if self._settings.pin_hash is None:
            if trusted:
                return
            raise RefusedError("no PIN is set; set alarm.pin_hash, or mqtt.allow_disarm_without_pin = true")
        if not pin:
            raise RefusedError("the PIN is needed")
        with self._pin_lock:
            with self._lock:
                self._attempts.record_attempt(self._clock.get_time_s())
                self._save_state(self.state)
            # Hashing is slow, so it runs outside the lock that the timers need.
            is_correct = verify_secret(pin, self._settings.pin_hash.get_secret_value())
            with self._lock:
                if is_correct:
                    self._attempts.clear()
                    return
                self._emit("pin_wrong", by=by)
                if self._attempts.lock_s:
                    self._emit("pin_locked", lock_s=round(self._attempts.lock_s))
        raise RefusedError("wrong PIN")

    def _set_mode(self, mode: AlarmMode | None, by: str) -> None:
        self.mode, self._cause = mode, {"by": by}
        ended_zones = self.bypassed_zones if mode is None else frozenset()
        self.bypassed_zones -= ended_zones
        self._enter_state("disarmed" if mode is None else "arming" if self._settings.exit_delay_s else mode)
        for zone in sorted(ended_zones):
            self._emit("bypass", zone=zone, bypassed=False, by=by)

    def _enter_state(self, state: AlarmState) -> None:
        self._deadline_s = self._clock.get_time_s() + self._delays_s.get(state, 0.0)
        self._save_state(state)
        self.state = state
        self._emit_state()

    def _emit_state(self, **details: Any) -> None:
        cause = dict(self._cause)
        self._emit("alarm", cause.pop("link", None), state=self.state, mode=self.mode, **cause, **details)

    def _save_state(self, state: AlarmState) -> None:
        record: dict[str, Any] = {"state": state, "mode": self.mode, "cause": self._cause}
        record["deadline_s"] = self._deadline_s
        record["bypassed_zones"] = sorted(self.bypassed_zones)
        times = {"time_s": self._clock.get_time_s(), "timestamp": self._clock.get_timestamp()}
        try:
            self._file.save(record | times | vars(self._attempts))
            self.save_error = None
        except OSError as error:  # A failing disk must not stop the alarm; `update_timers` retries.
            if self.save_error is None:
                logger.exception("cannot save the alarm's state")
            self.save_error = error
