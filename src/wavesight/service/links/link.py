"""The life cycle of one radio link: up, lost, and whether it can sense."""

import logging
import math
from collections.abc import Callable
from typing import Any

from wavesight.core.recording import Recording
from wavesight.io.transports.base import Transport
from wavesight.service.config.names import normalize_link_id
from wavesight.service.links.coverage import CoverageMeter
from wavesight.service.links.ids import get_transmitter_id
from wavesight.service.links.sensor import Sensor, SensorContext
from wavesight.service.links.streams import StreamSelector
from wavesight.service.snapshot import LinkState

logger = logging.getLogger(__name__)

LINK_TIMEOUT_S = 5.0
# A lost link keeps its sensor this long, so that evidence of an intruder survives a short gap.
_SENSOR_TIMEOUT_S = 15.0
_MIN_ESTABLISHED_S = 3.0

type LinkEventHandler = Callable[[Link, str, dict[str, Any]], None]


class Link:
    """One transmitter at one receiver. A change of stream starts a new `Sensor`, and so is never motion.

    Attributes
    ----------
    transmitter_id
        The id that the link is configured with, bound to or adopted under; None until it is bound.
    stream_id
        The stream that it follows, or last followed.
    is_named
        Whether the settings name it, as opposed to its being adopted.
    is_supervised
        Whether its loss is tampering while the alarm is armed.
    is_established
        Whether it has sensed through one stream for a few seconds, which a passing device does not.
    learner
        What it has learned, which outlasts its sensors.
    loss_reason
        Why it is down; None while it is up, and until its first timeout.
    """

    def __init__(
        self,
        name: str,
        zone: str,
        source: Transport,
        transmitter_id: str | None,
        context: SensorContext,
        handle_event: LinkEventHandler,
        *,
        is_named: bool,
    ) -> None:
        self.name, self.zone, self.source, self.transmitter_id = name, zone, source, transmitter_id
        self.is_named = self.is_supervised = is_named
        self.is_established = self.simulated = self._is_present = False
        self.sensor: Sensor | None = None
        self.stream_id: str | None = None
        self.loss_reason: str | None = None
        self.last_packet_s = math.nan
        self._context, self._handle_event = context, handle_event
        self._activities = context.create_activity_stream(name, zone, self._emit_event)
        is_replay = source.address.kind == "replay"
        self.learner = context.learning.create_learner(name, zone, self._emit_event, is_replay=is_replay)
        self._selector: StreamSelector | None = None
        self._coverage = CoverageMeter()
        self._latest_chunk: Recording | None = None
        self._origin_s: float | None = None
        self._fault: str | None = None
        self._has_failed = False

    @property
    def is_up(self) -> bool:
        """Whether packets arrive."""
        return self._selector is not None

    @property
    def problem(self) -> str | None:
        """Why the link cannot be relied on, if that is so."""
        if self.is_up and not self._coverage.is_sufficient:
            return self._fault or "too few usable packets"
        return self.loss_reason

    @property
    def is_available(self) -> bool:
        """Whether the link's readings count for its zone."""
        return self.is_up and not self.problem and not ((sensor := self.sensor) and sensor.fault)

    @property
    def rate_hz(self) -> float:
        """The recent packet rate."""
        return selector.rate_hz if (selector := self._selector) else 0.0

    def get_state(self) -> LinkState:
        """Return the link's entry in the snapshot. Any thread may call this."""
        sensor, chunk = self.sensor, self._latest_chunk
        rssi_dbm = float(chunk.rssi_dbm[-1]) if chunk and chunk.rssi_dbm is not None else math.nan
        return {
            "name": self.name,
            "id": get_transmitter_id(self.stream_id or self.transmitter_id or ""),
            "source": f"{self.source.address.kind} {self.source.address.short_name}",
            "zone": self.zone,
            "up": self.is_up,
            "rate_hz": self.rate_hz,
            "rssi_dbm": None if math.isnan(rssi_dbm) else rssi_dbm,
            "problem": self.problem or (sensor.fault if sensor else None),
            "limit": sensor.analyzer.health.speed_note if sensor and sensor.window else None,
            "simulated": self.simulated,
            "baseline": self.learner.get_baseline_state(),
            "learning": self.learner.get_learning_state(),
        }

    def process_chunk(self, chunk: Recording, now_s: float) -> bool:
        """Analyze `chunk` if it belongs to the selected stream, and return whether it does."""
        was_up = self.is_up
        self._selector = self._selector or StreamSelector(chunk.id, now_s)
        if not self._selector.accept_packets(chunk.id, len(chunk), now_s):
            return False
        if chunk.id != self.stream_id:
            self.reset_sensor()
            self.stream_id = chunk.id
            if was_up:
                self._emit_event("link_changed", stream=chunk.id, reason=f"now following {chunk.id}")
        if not was_up:
            self.loss_reason, self.simulated, self._coverage = None, chunk.simulated, CoverageMeter()
            self._emit_event("link_up", stream=chunk.id)
        self.last_packet_s, self._latest_chunk = now_s, chunk
        try:
            self._analyze_chunk(chunk, now_s)
        except Exception as error:  # One link's packets must not stop the alarm and the other links.
            self._handle_failure(error)
        return True

    def update_status(self, now_s: float) -> None:
        """Apply the timeouts and judge the coverage. Call it several times a second."""
        if math.isnan(self.last_packet_s):
            self.last_packet_s = now_s
        silence_s = now_s - self.last_packet_s
        if self.loss_reason:
            if silence_s >= _SENSOR_TIMEOUT_S:
                self.sensor = None
        elif silence_s >= LINK_TIMEOUT_S:
            period = f"for {LINK_TIMEOUT_S:g} s" if self.stream_id else "since the start"
            sender = f" from {self.transmitter_id}" if self.transmitter_id and not self.stream_id else ""
            self.mark_down("link_lost", self.source.error_message or f"no packets{sender} {period}")
        elif self._selector:
            self._selector.update_rate(now_s)
            self._coverage.update_sufficiency(now_s, has_fault=bool(self.sensor and self.sensor.fault))
            stable_s = min(self._coverage.covered_s, now_s - self._selector.selected_s)
            self.is_established |= stable_s >= _MIN_ESTABLISHED_S
            if self.is_established and self.transmitter_id:
                # Without the receiver, whose IP address may change.
                transmitter_id = get_transmitter_id(self.transmitter_id).partition("@")[0]
                self.learner.set_transmitter(normalize_link_id(transmitter_id))

    def mark_down(self, event_type: str, reason: str) -> None:
        """Close any open motion, mark the link as down, and emit `event_type`."""
        self._flush_sensor()
        self._selector, self._latest_chunk, self.loss_reason = None, None, reason
        self._emit_event(event_type, reason=reason)

    def reset_sensor(self) -> None:
        """Close any open motion, and discard the evidence so far."""
        self._flush_sensor()
        self.sensor = None

    def _flush_sensor(self) -> None:
        try:
            if self.sensor:
                self.sensor.flush()
        except Exception as error:
            self._handle_failure(error)

    def _analyze_chunk(self, chunk: Recording, now_s: float) -> None:
        start_s = float(chunk.time_s[0])
        if self.sensor and start_s < self.sensor.last_packet_s:
            self.reset_sensor()
        if self.sensor is None:
            self._origin_s = start_s if self._origin_s is None else self._origin_s
            offset_s = start_s - self._origin_s
            self.sensor = Sensor(self._context, self.learner, self._emit_event, offset_s, self._activities)
        sensor = self.sensor
        update = sensor.feed(chunk, now_s)
        for frames in update.frames:
            self._coverage.add_frames(frames)
        self._fault = sensor.fault or self._fault
        if update.windows and (window := sensor.window):
            self._has_failed = False
            if self._coverage.is_sufficient:
                self._fault = None
            if window.presence is not None and window.presence != self._is_present:
                self._is_present = window.presence
                event_type = "presence_start" if window.presence else "presence_end"
                self._emit_event(event_type, t=sensor.to_link_time(window.t))

    def _handle_failure(self, error: Exception) -> None:
        self.sensor, self._fault = None, f"its packets cannot be analyzed ({error})"
        self._context.evidence_by_zone[self.zone].links_with_person.discard(self.name)
        if not self._has_failed:
            self._has_failed = True
            logger.exception("cannot analyze the packets of link %s", self.name)
            self._emit_event("notice", reason=f"This link is blind: {self._fault}")

    def _emit_event(self, event_type: str, /, **details: Any) -> None:
        self._handle_event(self, event_type, details)
