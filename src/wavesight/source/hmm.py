"""The hidden Markov model over an event's segments, as a causal filter."""

import math
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from wavesight.source.parameters import HUMAN, UNKNOWN, SourceParameters


class HmmEstimate(NamedTuple):
    """The current source, and that of the event so far. Probabilities are in the order of the labels."""

    source: str
    filtered: list[float]
    event_source: str
    event_confidence: float
    event_probabilities: list[float]


class HmmFilter:
    """The forward recursion over one event. The states are `labels`, of which the first is ``human``.

    The current source is filtered. The event's probabilities are smoothed, since its first segments
    contain only the onset.
    """

    def __init__(self, labels: Sequence[str], parameters: SourceParameters) -> None:
        self._labels, self._parameters = labels, parameters
        self._belief = [1.0] * len(labels)
        # Conditional on each current state, the expected number of steps so far in each state.
        self._occupancy = [[0.0] * len(labels) for _ in labels]
        self._step_count = self._human_run_length = 0
        self._human_run_sum = self._human_confidence = 0.0
        self._event: tuple[str, float, list[float]] = (UNKNOWN, 0.0, [])

    def update(self, probabilities: Sequence[float]) -> HmmEstimate:
        """Consume the next segment's probabilities. Empty ones give ``unknown`` and change no state."""
        if not probabilities:
            return HmmEstimate(UNKNOWN, [], *self._event)
        self._advance_belief(probabilities)
        source = self._select_label(self._belief)[0]
        if source == HUMAN:
            self._human_run_length += 1
            self._human_run_sum += self._belief[0]
        else:
            self._human_run_length, self._human_run_sum = 0, 0.0
        if self._human_run_length >= self._parameters.human_run_length:
            self._human_confidence = self._human_run_sum / self._human_run_length
        means = [steps / self._step_count for steps in self._compute_expected_occupancy()]
        label = (HUMAN, self._human_confidence) if self._human_confidence else self._select_label(means)
        self._event = (*label, means)
        return HmmEstimate(source, self._belief, *self._event)

    def _advance_belief(self, probabilities: Sequence[float]) -> None:
        parameters = self._parameters
        emissions = [max(probability, parameters.min_emission_probability) for probability in probabilities]
        emissions[0] *= math.exp(parameters.human_bias)
        weight = parameters.overlap_weight if self._step_count else 1.0
        switch_probability = (1 - parameters.self_transition_probability) / (len(self._labels) - 1)
        marginal, posteriors = self._compute_expected_occupancy(), []
        for state, (belief, occupancy) in enumerate(zip(self._belief, self._occupancy, strict=True)):
            retained = belief * (parameters.self_transition_probability - switch_probability)
            prior = retained + switch_probability
            occupancy[:] = [
                (retained * conditional_steps + switch_probability * marginal_steps) / prior
                for conditional_steps, marginal_steps in zip(occupancy, marginal, strict=True)
            ]
            occupancy[state] += 1
            posteriors.append(prior * emissions[state] ** weight)
        total = sum(posteriors)
        self._belief = [posterior / total for posterior in posteriors]
        self._step_count += 1

    def _compute_expected_occupancy(self) -> list[float]:
        columns = zip(*self._occupancy, strict=True)
        return [sum(map(mul, self._belief, column, strict=False)) for column in columns]

    def _select_label(self, probabilities: list[float]) -> tuple[str, float]:
        if probabilities[0] >= 0.5:
            return HUMAN, probabilities[0]
        if probabilities[0] >= self._parameters.unknown_threshold:
            return UNKNOWN, 0.0
        maximum = max(probabilities[1:])
        return self._labels[probabilities.index(maximum, 1)], maximum
