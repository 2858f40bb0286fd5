"""Confidence that grows only with independent evidence."""

import math
from collections.abc import Sequence

from wavesight.source.hmm import HmmEstimate
from wavesight.source.parameters import HUMAN, MIN_SEGMENT_S, UNKNOWN, SourceParameters
from wavesight.source.segments import DECISION_INTERVAL_S
from wavesight.source.svm import MIN_PROBABILITY


def compute_log_odds(probability: float) -> float:
    """Return the log odds of a probability, within about +-14."""
    return math.log(max(probability, MIN_PROBABILITY) / max(1 - probability, MIN_PROBABILITY))


def replace_human_log_odds(probabilities: Sequence[float], log_odds: float) -> list[float]:
    """Return probabilities in which the first label has `log_odds` and the others retain their ratios."""
    human = 1 / (1 + math.exp(-log_odds))
    others = [max(probability, MIN_PROBABILITY) for probability in probabilities[1:]]
    scale = (1 - human) / sum(others)
    return [human, *(probability * scale for probability in others)]


def compute_effective_count(segment_count: int, parameters: SourceParameters) -> float:
    """Return the number of independent segments that `segment_count` consecutive ones are worth.

    Only disjoint windows count, and those of one mover on one link share their errors, so the result never
    exceeds 1 / `segment_correlation`.

    Examples
    --------
    >>> [round(compute_effective_count(n, SourceParameters(segment_correlation=0.5)), 1) for n in (1, 9, 999)]
    [0.5, 1.0, 2.0]
    """
    window_count = (MIN_SEGMENT_S + (segment_count - 1) * DECISION_INTERVAL_S) / parameters.max_segment_s
    return window_count / (1 + (window_count - 1) * parameters.segment_correlation)


class _RunningMean:
    """The mean log odds of ``human`` and the mean probabilities, over about the last `max_count` segments."""

    def __init__(self, label_count: int, max_count: float = math.inf) -> None:
        self.count, self._max_count = 0, max_count
        self._log_odds, self._probabilities = 0.0, [0.0] * label_count

    def update(self, probabilities: Sequence[float], parameters: SourceParameters) -> list[float]:
        """Add a segment, and return the pooled probabilities."""
        self.count += 1
        step = 1 / min(self.count, self._max_count)
        self._log_odds += step * (compute_log_odds(probabilities[0]) - self._log_odds)
        pairs = zip(self._probabilities, probabilities, strict=True)
        self._probabilities = [mean + step * (probability - mean) for mean, probability in pairs]
        log_odds = (self._log_odds + parameters.human_bias) * compute_effective_count(self.count, parameters)
        return replace_human_log_odds(self._probabilities, log_odds)


class EvidencePool:
    """The labels and probabilities of one event, from the mean log odds of its segments.

    The HMM's own probabilities approach 1 on any steady mover, however unclear. Here it only detects a
    change of mover, at which the mean for the current source restarts.
    """

    def __init__(self, labels: Sequence[str], parameters: SourceParameters) -> None:
        self._labels, self._parameters = labels, parameters
        self._event_mean, self._run_mean = _RunningMean(len(labels)), _RunningMean(len(labels))
        self._hmm_state, self._human_run_length = -1, 0
        self._human_probabilities: list[float] = []
        self._event: tuple[str, float, list[float]] = (UNKNOWN, 0.0, [])

    def update(self, probabilities: Sequence[float], hmm_belief: Sequence[float]) -> HmmEstimate:
        """Consume a segment's probabilities, and the HMM's after it. Empty ones give ``unknown``."""
        if not probabilities:
            return HmmEstimate(UNKNOWN, [], *self._event)
        parameters, hmm_state = self._parameters, hmm_belief.index(max(hmm_belief))
        if hmm_state != self._hmm_state:
            self._hmm_state = hmm_state
            self._run_mean = _RunningMean(len(self._labels), parameters.human_run_length)
        current = self._run_mean.update(probabilities, parameters)
        event = self._event_mean.update(probabilities, parameters)
        source = self._select_label(current)[0]
        self._human_run_length = self._human_run_length + 1 if source == HUMAN else 0
        if self._human_run_length >= parameters.human_run_length:
            self._human_probabilities = current
        if self._human_probabilities and self._select_label(event)[0] != HUMAN:
            event = self._human_probabilities
        self._event = (*self._select_label(event), event)
        return HmmEstimate(source, current, *self._event)

    def _select_label(self, probabilities: list[float]) -> tuple[str, float]:
        if probabilities[0] > 1 - self._parameters.unknown_threshold:
            return HUMAN, probabilities[0]
        if probabilities[0] >= self._parameters.unknown_threshold:
            return UNKNOWN, 0.0
        maximum = max(probabilities[1:])
        return self._labels[probabilities.index(maximum, 1)], maximum
