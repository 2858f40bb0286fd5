"""From motion decisions to events with a start, an end, a distance and a gait."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from wavesight.core.recording import LIGHT_SPEED_MPS
from wavesight.detection.base import Detector, DetectorContext, FrameBatch
from wavesight.detection.records import Event, Update, round_or_none
from wavesight.intrusion.decider import IntrusionDecision
from wavesight.signal.gait import GaitMeter
from wavesight.signal.grid import HOP_S
from wavesight.signal.motion import MAX_WINDOW_HOPS
from wavesight.signal.speed import compute_max_interval_s

REVISION_HOPS = 40
SOURCES_WITHOUT_GAIT = ("robot", "fan")


class EventParameters(NamedTuple):
    """Chosen on simulated walks and on the `witraj` set; `python -m benchmarks.motion` scores them."""

    # Latency of the quick score at the start and at the end of motion.
    start_delay_s: float = 0.2
    end_delay_s: float = 0.3
    min_speed_fraction: float = 0.5  # An event has a distance if this fraction of it has a speed.
    speed_hold_s: float = 1.0  # A window repeats the last speed for this long while the ACF has no peak.


_PARAMETERS = EventParameters()


class _Hop(NamedTuple):
    """`is_active` is the decision on the quick score; `speed_mps` is NaN where it cannot be measured."""

    t: float
    is_active: bool
    speed_mps: float
    pace: float


class _OpenEvent:
    """Accumulates one event. Pauses add no distance; fades and the onset take the neighboring speed."""

    def __init__(self, start_s: float) -> None:
        self.start_s = round(start_s, 2)
        self.end_s = start_s + HOP_S
        self._gait = GaitMeter()
        self._pending_paces: list[float] = []
        self._active_count = self._measured_count = self._summed_count = self._hop_count = 0
        self._speed_mps = self._sum_mps = 0.0

    def add(self, hop: _Hop) -> None:
        self._pending_paces.append(hop.pace)
        if not hop.is_active:
            del self._pending_paces[:-MAX_WINDOW_HOPS]
            return
        for pace in self._pending_paces:
            self._gait.add(pace)
        self._hop_count += len(self._pending_paces)
        self._pending_paces.clear()
        self.end_s = max(self.end_s, hop.t - _PARAMETERS.end_delay_s)
        self._active_count += 1
        if hop.speed_mps > 0:
            self._speed_mps = hop.speed_mps
            self._measured_count += 1
        self._summed_count += self._measured_count > 0
        self._sum_mps += self._speed_mps

    def build_event(self, *, closed: bool) -> Event:
        speed_mps = distance_m = None
        if self._measured_count > _PARAMETERS.min_speed_fraction * self._active_count:
            speed_mps = self._sum_mps / self._summed_count
            distance_m = speed_mps * (self.end_s - self.start_s) * self._active_count / self._hop_count
        stride_time_s = self._gait.estimate_stride_time_s()
        return Event(
            start_s=self.start_s,
            end_s=round(self.end_s, 2),
            closed=closed,
            distance_m=round_or_none(distance_m, 2),
            speed_mps=round_or_none(speed_mps),
            stride_time_s=round_or_none(stride_time_s),
            stride_length_m=round_or_none(stride_time_s * speed_mps) if stride_time_s and speed_mps else None,
        )


class EventDetector(Detector):
    """Opens, revises and closes events, and sets the speed and the source of windows."""

    def __init__(self, context: DetectorContext) -> None:
        self._off_score = context.motion.off
        self._event: _OpenEvent | None = None
        self._decision: IntrusionDecision | None = None
        self._intrusion_s: float | None = None
        # The latest run of active hops, from which the next event is dated back to its first movement.
        self._recent_hops: deque[_Hop] = deque(maxlen=MAX_WINDOW_HOPS)
        self._min_start_s = 0.0
        self._speed_wps, self._speed_time_s = math.nan, -math.inf

    def feed(self, batch: FrameBatch) -> None:
        frames, update = batch.frames, batch.update
        if frames.is_restart[0]:
            self.finish(update)
            self._recent_hops.clear()
            self._min_start_s, self._speed_time_s = float(frames.time_s[0]) - HOP_S, -math.inf
        decisions = {decision.t: decision for decision in batch.decisions}
        wavelength_m = LIGHT_SPEED_MPS / batch.carrier_hz if batch.carrier_hz else math.nan
        max_interval_s = compute_max_interval_s(batch.carrier_hz)
        columns = (
            frames.time_s,
            frames.quick_score,
            frames.moving,
            frames.interval_s,
            frames.speed_wps,
            frames.pace,
        )
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for row, (t, quick_score, moving, interval_s, measured_wps, pace) in enumerate(rows):
            is_active = quick_score > self._off_score
            speed_wps = measured_wps if is_active and interval_s <= max_interval_s else math.nan
            if speed_wps > 0:
                self._speed_wps, self._speed_time_s = speed_wps, t
            if not (is_active or moving or self._event):
                self._recent_hops.clear()
                continue
            has_changed = t in decisions and self._apply_decision(decisions[t])
            self._add_hop(_Hop(t, is_active, speed_wps * wavelength_m, pace), moving, has_changed, update)
            if moving and (window := batch.windows.get(row)):
                window["source"] = self._decision and self._decision.source
                if t - self._speed_time_s <= _PARAMETERS.speed_hold_s:
                    window["speed_mps"] = round_or_none(self._speed_wps * wavelength_m)
                    window["speed_wavelengths_per_s"] = round_or_none(self._speed_wps, 2)

    def finish(self, update: Update) -> None:
        if self._event is not None:
            update.events.append(self._build_event(self._event, closed=True))
            self._min_start_s = self._event.end_s
            self._event = self._decision = self._intrusion_s = None

    def _apply_decision(self, decision: IntrusionDecision) -> bool:
        """Store a decision, and return whether it changes the open event."""
        previous, self._decision = self._decision, decision
        if decision.intrusion:
            self._intrusion_s = self._intrusion_s or decision.t
        return decision.intrusion or previous is None or previous.event_source != decision.event_source

    def _add_hop(self, hop: _Hop, moving: bool, has_changed: bool, update: Update) -> None:
        if self._event is None:
            self._recent_hops.append(hop)
            if moving:
                self._event = self._open_event()
                update.events.append(self._build_event(self._event, closed=False))
        elif moving:
            self._event.add(hop)
            if has_changed or round(hop.t / HOP_S) % REVISION_HOPS == 0:
                update.events.append(self._build_event(self._event, closed=False))
        else:
            self.finish(update)

    def _open_event(self) -> _OpenEvent:
        event = _OpenEvent(max(self._recent_hops[0].t - HOP_S - _PARAMETERS.start_delay_s, self._min_start_s))
        while self._recent_hops:
            event.add(self._recent_hops.popleft())
        return event

    def _build_event(self, open_event: _OpenEvent, *, closed: bool) -> Event:
        event, decision = open_event.build_event(closed=closed), self._decision
        if decision is None:
            return event
        if decision.event_source in SOURCES_WITHOUT_GAIT:
            event = replace(event, stride_time_s=None, stride_length_m=None)
        return replace(
            event,
            source=decision.event_source,
            confidence=round(decision.event_confidence, 3),
            intrusion_s=self._intrusion_s,
            evidence=decision.evidence(),
        )
