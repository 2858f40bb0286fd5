"""Periods in which the alarm's state says who moves, and the samples that they collect."""

import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from wavesight.adaptation.samples import MAX_DECISION_COUNT, OTHER, MotionSample, make_sample
from wavesight.intrusion.decider import IntrusionDecision
from wavesight.source.adapted import get_base_probabilities
from wavesight.source.parameters import HUMAN

MAX_ABSENCE_SAMPLE_COUNT = 64  # For each link; a uniform random subset of a busier absence.
_MAX_PAUSE_S = 10.0  # The alarm rule's evidence has decayed after a longer pause, so a new sample starts.
_MIN_PERSON_DECISION_COUNT = 8  # 4 s. No alarm is expected of less, so it would only count as a miss.


class Observation(NamedTuple):
    """A decision, its time on the monitor's clock, and the label that its zone's context gives it."""

    time_s: float
    decision: IntrusionDecision
    context_label: str = OTHER


class LinkSamples(NamedTuple):
    """One link's samples of a period, and their number before subsampling."""

    samples: list[MotionSample]
    observed_count: int


class PeopleWindow:
    """The time around an arming or a disarm. It gives one sample per link, as pets also move in it."""

    def __init__(self, event_id: int, start_s: float, end_s: float) -> None:
        self.event_id, self.start_s, self.end_s = event_id, start_s, end_s
        self._decisions: defaultdict[str, list[IntrusionDecision]] = defaultdict(list)

    def add_observation(self, link: str, observation: Observation) -> None:
        """Include a decision, if it is in the window and no appliance runs."""
        decisions, decision = self._decisions[link], observation.decision
        is_in_order = not decisions or decisions[-1].t < decision.t  # A new analyzer restarts `t`.
        is_included = self.start_s <= observation.time_s <= self.end_s and observation.context_label == OTHER
        if is_in_order and is_included:
            decisions.append(decision)

    def build_samples(self) -> dict[str, LinkSamples]:
        """Return the sample of each link that saw enough motion."""
        return {
            link: LinkSamples([sample], 1)
            for link, decisions in self._decisions.items()
            if len(decisions) >= _MIN_PERSON_DECISION_COUNT
            and (sample := make_sample(_select_minute(decisions), HUMAN))
        }


def _select_minute(decisions: list[IntrusionDecision]) -> list[IntrusionDecision]:
    """Return the consecutive decisions that the base model rates most human: a pet may have moved first."""
    if len(decisions) <= MAX_DECISION_COUNT:
        return decisions
    probabilities = [
        (get_base_probabilities(item.classification.probabilities) or [0.0])[0] for item in decisions
    ]
    start = int(np.convolve(probabilities, np.ones(MAX_DECISION_COUNT), "valid").argmax())
    return decisions[start : start + MAX_DECISION_COUNT]


class Absence:
    """The time armed away, from `start_s` on. Its samples stay in memory until it has ended normally.

    Attributes
    ----------
    start_time
        `start_s` in Unix seconds.
    excluded_zones
        The zones that were bypassed at some time, where a person may have been allowed.
    """

    def __init__(self, start_s: float, start_time: float) -> None:
        self.start_s, self.start_time = start_s, start_time
        self.excluded_zones: set[str] = set()
        self._random = random.Random(0)
        self._episodes: defaultdict[str, list[Observation]] = defaultdict(list)
        self._reservoirs: defaultdict[str, list[tuple[float, MotionSample]]] = defaultdict(list)
        self._observed_counts: defaultdict[str, int] = defaultdict(int)

    def add_observation(self, link: str, observation: Observation) -> None:
        """Append a decision to the link's episode: its motion since the last pause."""
        if observation.time_s < self.start_s:
            return
        if episode := self._episodes[link]:
            pause_s = observation.time_s - episode[-1].time_s
            is_continuous = pause_s <= _MAX_PAUSE_S and episode[-1].decision.t < observation.decision.t
            if not is_continuous or len(episode) == MAX_DECISION_COUNT:
                self._close_episode(link)
        self._episodes[link].append(observation)

    def build_samples(self, end_s: float) -> dict[str, LinkSamples]:
        """Return each link's samples that ended by `end_s`."""
        for link in list(self._episodes):
            self._close_episode(link)
        samples_by_link = {}
        for link, reservoir in self._reservoirs.items():
            if samples := [sample for time_s, sample in reservoir if time_s <= end_s]:
                observed_count = round(self._observed_counts[link] * len(samples) / len(reservoir))
                samples_by_link[link] = LinkSamples(samples, observed_count)
        return samples_by_link

    def _close_episode(self, link: str) -> None:
        episode = self._episodes.pop(link)
        labels = {observation.context_label for observation in episode}
        label = labels.pop() if len(labels) == 1 else OTHER
        if sample := make_sample([observation.decision for observation in episode], label):
            self._observed_counts[link] += 1
            reservoir, entry = self._reservoirs[link], (episode[-1].time_s, sample)
            if len(reservoir) < MAX_ABSENCE_SAMPLE_COUNT:
                reservoir.append(entry)
            elif (index := self._random.randrange(self._observed_counts[link])) < len(reservoir):
                reservoir[index] = entry
