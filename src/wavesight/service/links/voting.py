"""Pooling of intrusion evidence across the links of a zone, and from one zone to the next."""

import math

from wavesight.adaptation.samples import OTHER
from wavesight.intrusion.alarm import KNOWN_MOVER_LOG_ODDS, AlarmObservation
from wavesight.intrusion.decider import IntrusionDecision
from wavesight.intrusion.zone import CONCURRENCY_WINDOW_S, ZoneRule
from wavesight.service.links.context import ZoneContext

_LABELS_BY_CONTEXT: dict[tuple[str, ...], str] = {(): OTHER, ("fan",): "fan"}
_MAX_TRANSIT_S = 10.0  # Between two zones' motions, for them to be one mover's.
_MAX_DECISION_S = 20.0  # The alarm rule's longest decision.


class TransitRule:
    """Follows one possible person from zone to zone, whose motion in any one zone may be too short.

    It reads one link at a time, so that unrelated movers in different zones do not add up.
    """

    def __init__(self, sensitivity: float) -> None:
        self._rule = ZoneRule(sensitivity)
        self._link: str | None = None
        self._zone: ZoneEvidence | None = None
        self._person_s = self._transit_s = -math.inf

    def reset(self) -> None:
        """Discard all evidence."""
        self._rule.reset()
        self._person_s = self._transit_s = -math.inf

    def update(self, link: str, zone: ZoneEvidence, observation: AlarmObservation, time_s: float) -> bool:
        """Consume an observation, and return whether evidence from several zones raises the alarm."""
        if link != self._link:
            pause_s = time_s - self._person_s
            if not observation.possible_person or pause_s <= CONCURRENCY_WINDOW_S:
                return False
            if zone is not self._zone and pause_s <= _MAX_TRANSIT_S:
                self._transit_s = time_s
            self._link, self._zone = link, zone
        if observation.possible_person:
            self._person_s = time_s
        return self._rule.update(link, observation, time_s) and time_s - self._transit_s <= _MAX_DECISION_S


class ZoneEvidence:
    """What the links of one zone decide together. All zones share `transit_rule`.

    Attributes
    ----------
    context
        The running appliances.
    links_with_person
        The names of the links that see a person moving.
    is_watched
        False while a bypass or the mode allows people here, whose motion must not count in other zones.
    """

    def __init__(self, sensitivity: float, transit_rule: TransitRule) -> None:
        self._rule, self._transit_rule = ZoneRule(sensitivity), transit_rule
        self._vote_intrusion_s = self._other_intrusion_s = self._latest_s = self._timing_error_s = -math.inf
        self.context = ZoneContext()
        self.links_with_person: set[str] = set()
        self.is_watched = True

    @property
    def prior_log_odds(self) -> float:
        """The same for any number of appliances, so that context cannot disable the alarm."""
        return KNOWN_MOVER_LOG_ODDS if self.context.appliances else 0.0

    @property
    def context_label(self) -> str:
        """The label of motion while nobody is home."""
        return _LABELS_BY_CONTEXT.get(tuple(self.context.appliances), "robot")

    def reset(self) -> None:
        """Discard the evidence of an intrusion, and rearm."""
        self._rule.reset()
        self._transit_rule.reset()
        self._vote_intrusion_s = self._other_intrusion_s = -math.inf

    def report_timing_error(self, time_s: float) -> None:
        """Record that a link's packets came late or in a burst, so that the vote may lack its evidence."""
        self._timing_error_s = max(self._timing_error_s, time_s)

    def add_decision(self, link: str, decision: IntrusionDecision, time_s: float) -> bool:
        """Return whether a link's decision raises an intrusion, which is once per visit.

        The vote needs the links' decisions in time order. After a timing error, one link suffices.
        """
        if time_s < self._latest_s - CONCURRENCY_WINDOW_S:
            self.report_timing_error(self._latest_s)
        self._latest_s = max(self._latest_s, time_s)
        is_transit = self.is_watched and self._transit_rule.update(link, self, decision.observation, time_s)
        if self._rule.update(link, decision.observation, time_s):
            is_repeat = time_s - self._other_intrusion_s <= _MAX_DECISION_S
            self._vote_intrusion_s, self._other_intrusion_s = time_s, -math.inf
            return not is_repeat
        is_fallback = decision.intrusion and time_s - self._timing_error_s <= _MAX_DECISION_S
        previous_s = max(self._vote_intrusion_s, self._other_intrusion_s)
        if (is_transit or is_fallback) and time_s - previous_s > _MAX_DECISION_S:
            self._other_intrusion_s = time_s
            return True
        return False
