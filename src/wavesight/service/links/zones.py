"""Combines the readings of each zone's links."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence

from wavesight.adaptation.assessment import Assessment
from wavesight.service.alarm import Alarm
from wavesight.service.config.alarm import ZoneSettings
from wavesight.service.config.names import normalize_zone_name
from wavesight.service.config.settings import Settings
from wavesight.service.learning.learner import assess_learners
from wavesight.service.links.link import Link
from wavesight.service.links.supervision import Fault
from wavesight.service.links.voting import ZoneEvidence
from wavesight.service.snapshot import ZoneSnapshot, ZoneState

TRACE_LENGTH = 120
_MAX_LISTED_FAULT_COUNT = 3
# When links disagree, the source that comes first here is reported.
_SOURCES_BY_PRIORITY = ("human", "unknown", "pet", "robot", "fan")


class Zone:
    """One zone. `state` is replaced on each update, so other threads may read it."""

    def __init__(self, name: str, settings: ZoneSettings, alarm: Alarm, evidence: ZoneEvidence) -> None:
        self.name, self.settings, self._alarm, self.evidence = name, settings, alarm, evidence
        self._link_assessments: list[Assessment | None] = []
        self._assessment = assess_learners([])
        self._trace: deque[tuple[float, bool] | None] = deque(maxlen=TRACE_LENGTH)
        self.state = self.compute_state([], [])

    def compute_state(self, links: Sequence[Link], faults: Sequence[Fault]) -> ZoneState:
        """Combine the readings of the available `links`. With none, the zone is unavailable."""
        if (assessments := [link.learner.assessment for link in links]) != self._link_assessments:
            self._link_assessments = assessments
            self._assessment = assess_learners(link.learner for link in links)
        self.evidence.is_watched = self._alarm.selects_zone(self.name, self.settings)
        available_links = [link for link in links if link.is_available]
        sensors = [link.sensor for link in available_links if link.sensor and link.sensor.window]
        windows = [sensor.window for sensor in sensors if sensor.window]
        sources = [
            "human" if sensor.has_intruder else sensor.event.source for sensor in sensors if sensor.event
        ]
        speeds_mps = [window.speed_mps for window in windows if window.speed_mps is not None]
        breathing_rates = (window.breaths_per_min for window in windows if window.breaths_per_min is not None)
        presences = {window.presence for window in windows}
        problems = [
            fault.reason if fault.name == self.name else f"{fault.name}: {fault.reason}" for fault in faults
        ]
        return {
            "name": self.name,
            "available": bool(available_links),
            "score": max((window.motion_score or 0.0 for window in windows), default=0.0),
            "motion": bool(sources) if windows else None,
            "person": "human" in sources if windows else None,
            # One link suffices for "occupied"; "empty" needs every link that is deciding.
            "occupancy": "human" in sources or True in presences or (False if presences == {False} else None),
            "source": min(sources, key=_SOURCES_BY_PRIORITY.index, default="still") if windows else None,
            "speed_mps": max(speeds_mps, default=None) if sources else 0.0 if windows else None,
            "breaths_per_min": next(breathing_rates, None),
            "rate_hz": min((link.rate_hz for link in available_links), default=0.0),
            "problem": "; ".join(problems[:_MAX_LISTED_FAULT_COUNT]) or None,
            "bypassed": self.name in self._alarm.bypassed_zones,
            "context": self.evidence.context.appliances,
            "assessment": self._assessment,
        }

    def append_trace_sample(self) -> None:
        """Append the current score and motion flag to the trace; None if they are unknown."""
        score, motion = self.state["score"], self.state["motion"]
        self._trace.append(None if motion is None else (round(score, 2), motion))

    def get_snapshot(self) -> ZoneSnapshot:
        """Return the zone's entry in the snapshot, in which a command shows as soon as it has returned."""
        return {
            **self.state,
            "bypassed": self.name in self._alarm.bypassed_zones,
            "context": self.evidence.context.appliances,
            "trace": list(self._trace),
            "watched": self._alarm.selects_zone(self.name, self.settings),
        }


class ZoneRegistry:
    """All zones; other threads may iterate over it. `stale_names` have had an event since their update."""

    def __init__(self, settings: Settings, alarm: Alarm, evidence: Mapping[str, ZoneEvidence]) -> None:
        self._settings, self._alarm, self._evidence = settings, alarm, evidence
        self._zones: dict[str, Zone] = {}
        self.stale_names: set[str] = set()
        for name in settings.zone_names:
            self.get_or_create_zone(name)

    def __iter__(self) -> Iterator[Zone]:
        return iter(list(self._zones.values()))

    def find_zone(self, name: str) -> Zone | None:
        """Return the zone `name`, whatever its letter case and spacing."""
        key = normalize_zone_name(name)
        return next((zone for zone in self if normalize_zone_name(zone.name) == key), None)

    def get_or_create_zone(self, name: str) -> Zone:
        """Return the zone `name`. The default zone may not exist until a link is adopted."""
        if name not in self._zones:
            self._zones[name] = Zone(
                name, self._settings.get_zone_settings(name), self._alarm, self._evidence[name]
            )
        return self._zones[name]

    def update_zones(
        self, links: Sequence[Link], faults: Collection[Fault], *, every_zone: bool
    ) -> list[Zone]:
        """Recompute the state of the stale zones, or of every zone, and return those zones."""
        names = self._zones if every_zone else self.stale_names
        members: dict[str, tuple[list[Link], list[Fault]]] = {name: ([], []) for name in names}
        for link in links:
            if link.zone in members:
                members[link.zone][0].append(link)
        for fault in faults:
            if fault.zone in members:
                members[fault.zone][1].append(fault)
        for name, (zone_links, zone_faults) in members.items():
            self._zones[name].state = self._zones[name].compute_state(zone_links, zone_faults)
        self.stale_names.clear()
        return [self._zones[name] for name in members]
