"""Detects faults of the links themselves: tampering, silent sources and overload."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from wavesight.io.transports.base import Transport
from wavesight.service.alarm import Alarm
from wavesight.service.events import EventEmitter
from wavesight.service.links.link import LINK_TIMEOUT_S, Link

_MIN_SUPERVISED_UPTIME_S = 60.0
_OVERLOAD_GRACE_S = 1.0
_OVERLOAD_HOLD_S = 5.0


class Fault(NamedTuple):
    """A link or source, by `name`, that should be sensing and is not."""

    name: str
    zone: str
    reason: str


class LinkSupervisor:
    """Finds the current `faults`. While the alarm is armed, each is reported as one tamper event.

    That covers a named link, an adopted link that was up at arming or has been up for a minute, the last
    link of a source, and a source with no link. A passing phone is not covered.
    """

    def __init__(
        self, sources: Sequence[Transport], default_zone: str, alarm: Alarm, emit: EventEmitter
    ) -> None:
        self._sources, self._default_zone, self._alarm, self._emit = sources, default_zone, alarm, emit
        self._started_s = math.inf
        self._up_since_s: dict[Link, float] = {}
        self._reported: set[Link | Transport] = set()
        self.faults: dict[Link | Transport, Fault] = {}

    @property
    def is_tampered(self) -> bool:
        """Whether a fault that was reported as tampering persists."""
        return bool(self._reported)

    def select_links_at_arming(self, links: Sequence[Link]) -> None:
        """Supervise the adopted links that are up, and no others."""
        for link in links:
            link.is_supervised = link.is_named or link.is_up

    def check_links(self, links: Sequence[Link], now_s: float) -> None:
        """Update `faults`, and report new ones to the alarm if it is armed."""
        self._started_s = min(self._started_s, now_s)
        self._up_since_s = {link: self._up_since_s.get(link, now_s) for link in links if link.is_up}
        for link, since_s in self._up_since_s.items():
            link.is_supervised |= now_s - since_s > _MIN_SUPERVISED_UPTIME_S
        working_sources = {link.source for link in links if not link.problem}
        faults: dict[Link | Transport, Fault] = {
            link: Fault(link.name, link.zone, problem)
            for link in links
            if (problem := link.problem) and (link.is_supervised or link.source not in working_sources)
        }
        if now_s - self._started_s >= LINK_TIMEOUT_S:
            linked_sources = {link.source for link in links}
            for source in self._sources:
                if source not in linked_sources:
                    faults[source] = self._describe_silent_source(source)
        self.faults = faults
        self._reported.intersection_update(faults if self._alarm.is_armed else ())
        if self._alarm.is_armed:
            for subject, fault in faults.items():
                source = subject.source if isinstance(subject, Link) else subject
                if subject not in self._reported and not source.ended:
                    self._reported.add(subject)
                    self._alarm.report_tamper(*fault)

    def _describe_silent_source(self, source: Transport) -> Fault:
        has_packets = source.totals.packets
        reason = (
            "too few packets, or none from a known link" if has_packets else source.describe_missing_data()
        )
        if source not in self.faults:
            self._emit("notice", source.name, reason=f"No link yet: {reason} (try wavesight doctor)")
        return Fault(source.name, self._default_zone, reason)


class OverloadDetector:
    """Emits `overload` when sources start to drop packets, and `overload_end` when they have stopped."""

    def __init__(self, sources: Sequence[Transport], emit: EventEmitter) -> None:
        self._sources, self._emit = sources, emit
        self._count_before_overload = 0
        self._started_s = self._last_drop_s = math.inf
        self.dropped_count = 0
        self.problem: str | None = None

    def check_sources(self, now_s: float) -> None:
        """Update `dropped_count` and `problem`."""
        drops = [item for source in self._sources for item in list(source.dropped.items())]
        dropped_count = sum(count for _, count in drops)
        self._started_s = min(self._started_s, now_s)
        # The backlog from start-up is counted, but is not an overload.
        if dropped_count > self.dropped_count and now_s - self._started_s > _OVERLOAD_GRACE_S:
            self._last_drop_s = now_s
            if self.problem is None:
                reason = ", ".join(sorted({reason for reason, _ in drops}))
                self._count_before_overload = self.dropped_count
                self.problem = f"Packets are being dropped: {reason}"
                self._emit("overload", dropped=dropped_count - self.dropped_count, reason=reason)
        elif self.problem and now_s - self._last_drop_s >= _OVERLOAD_HOLD_S:
            self.problem = None
            self._emit("overload_end", dropped=dropped_count - self._count_before_overload)
        self.dropped_count = dropped_count
