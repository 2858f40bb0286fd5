"""The streaming decision behind `analyze`: source classification followed by the alarm rule."""

import math
from dataclasses import dataclass

from wavesight.intrusion.aacf import FEATURE_MAP, compute_packet_rate_hz, make_map_extractor
from wavesight.intrusion.alarm import (
    DEFAULT_SENSITIVITY,
    PARAMETERS,
    AlarmObservation,
    IntrusionRule,
    compute_motion_duration_s,
)
from wavesight.intrusion.link_clock import LinkClock
from wavesight.intrusion.model import ModelSpec, load_segment_model
from wavesight.signal.frames import Frames
from wavesight.source.classifier import ClassificationResult, SourceClassifier
from wavesight.source.confidence import compute_log_odds
from wavesight.source.parameters import HUMAN, UNKNOWN
from wavesight.source.protocol import SegmentModel
from wavesight.source.segments import Segment

POSSIBLE_PERSON_LABELS = (HUMAN, UNKNOWN)
APPLIANCE_LABELS = ("robot", "fan")


@dataclass(frozen=True, slots=True)
class IntrusionDecision:
    """The decision on one segment. Sources are ``human``, ``pet``, ``robot``, ``fan`` or ``unknown``.

    Attributes
    ----------
    t : float
        End of the segment, in seconds from the link's first packet.
    first : bool
        True for the first segment of an event.
    source : str
        The current source.
    event_source, event_confidence
        The source of the event so far. An event with an intrusion is ``human`` or ``unknown``.
    intrusion : bool
        True once per visit. An event has another only after 10 s with only a pet, robot or fan.
    suspect_s : float
        The alarm rule's sum: seconds of motion that may be a person's.
    observation : AlarmObservation
        The alarm rule's input.
    classification : ClassificationResult
        The model's and the HMM's output, before the alarm rule overrides any label.
    """

    t: float
    first: bool
    source: str
    event_source: str
    event_confidence: float
    intrusion: bool
    suspect_s: float
    observation: AlarmObservation
    classification: ClassificationResult

    @property
    def probabilities(self) -> dict[str, float]:
        """The current probability of each label; empty if the segment was not classified."""
        return dict(zip(self.classification.labels, self.classification.filtered, strict=False))

    def evidence(self) -> dict[str, float | None]:
        """Return the numbers behind the event's label and alarm, as JSON values."""
        return self.classification.evidence() | {"suspect_motion_s": round(self.suspect_s, 2)}


class Decider:
    """Classifies the motion on one link and raises intrusions. Any chunking gives the same decisions.

    Parameters
    ----------
    model : path, ModelDirectory or SegmentModel, optional
        A directory from ``train source``, ``teach``, ``train intrusion`` or ``compress``, or a loaded model.
        The default is the calibrated ensemble of the bundled SVM and network.
    sensitivity : float
        From 0, where only motion classified as a person raises the alarm, to 1, where any sustained
        motion does.

    Attributes
    ----------
    prior_log_odds : float
        Added to the log odds of a person against a robot or fan, in the alarm rule; 0 by default. It may
        change between feeds: set it to `KNOWN_MOVER_LOG_ODDS` while a vacuum or a fan is known to run.

    Examples
    --------
    >>> from wavesight.signal.frames import measure
    >>> from wavesight.simulation.files import simulate
    >>> sum(decision.intrusion for decision in Decider().feed(measure(simulate("walk").recording)))
    1
    """

    def __init__(self, model: ModelSpec = None, sensitivity: float = DEFAULT_SENSITIVITY) -> None:
        self.prior_log_odds = 0.0
        self._rule = IntrusionRule(sensitivity)
        # The alarm rule measures motion on the feature map, whichever model classifies.
        self._classifier = SourceClassifier(
            load_segment_model(model), extra_extractors=[make_map_extractor()]
        )
        self._clock = LinkClock(PARAMETERS.max_gap_s)
        self._previous_segment_s, self._total_gap_s = -math.inf, 0.0
        self._intruder_label: tuple[str, float] | None = None

    @property
    def model(self) -> SegmentModel:
        """The model that classifies segments."""
        return self._classifier.model

    def set_model(self, model: ModelSpec) -> None:
        """Replace the model from the next segment on. The alarm rule retains its evidence."""
        self._classifier.set_model(load_segment_model(model))

    def reset_evidence(self) -> None:
        """Clear the alarm rule, so that earlier motion does not count. An open event continues."""
        self._rule.reset()

    def feed(self, frames: Frames, carrier_hz: float | None = None) -> list[IntrusionDecision]:
        """Decide on the link's next frames.

        Parameters
        ----------
        frames : Frames
            From `measure`, in time order.
        carrier_hz : float, optional
            The carrier frequency, if known.

        Returns
        -------
        list of IntrusionDecision
            One on each event's first frame, and one every 0.5 s while it lasts.
        """
        self._clock.feed(frames)
        segments = self._classifier.segmenter.feed(frames, carrier_hz)
        return [self._decide_segment(segment) for segment in segments]

    def _decide_segment(self, segment: Segment) -> IntrusionDecision:
        result = self._classifier.classify_segment(segment)
        t, feature_map, source = segment.t, segment.features[FEATURE_MAP], result.source
        elapsed_s, self._previous_segment_s = t - self._previous_segment_s, t
        total_gap_s, link_age_s = self._clock.get_times_s(t)
        gap_s, self._total_gap_s = total_gap_s - self._total_gap_s, total_gap_s
        observation = AlarmObservation(
            t,
            segment.first,
            link_age_s,
            compute_packet_rate_hz(feature_map),
            compute_motion_duration_s(feature_map, elapsed_s),
            compute_log_odds(result.probabilities[0]) if result.probabilities else None,
            source in POSSIBLE_PERSON_LABELS,
            gap_s,
            self.model.parameters.human_bias + _compute_prior_offset(result, self.prior_log_odds),
        )
        intrusion = self._rule.update(observation)

        # An intruder labels the event, even if a fan accounts for more of its duration.
        intruder = None if segment.first else self._intruder_label
        if source == HUMAN and self._rule.triggered:
            intruder = HUMAN, max(result.filtered[0], intruder[1] if intruder else 0.0)
        elif intrusion:
            source, intruder = UNKNOWN, intruder or (UNKNOWN, 0.0)
        self._intruder_label, event_label = intruder, (result.event_source, result.event_confidence)
        if intruder and result.event_source != HUMAN:
            event_label = intruder
        return IntrusionDecision(
            t, segment.first, source, *event_label, intrusion, self._rule.suspect_s, observation, result
        )


def _compute_prior_offset(result: ClassificationResult, prior_log_odds: float) -> float:
    """Return the change in the log odds of ``human`` from a prior that applies to robots and fans only."""
    if not prior_log_odds or not (total := sum(result.probabilities[1:])):
        return 0.0
    pairs = zip(result.labels, result.probabilities, strict=True)
    appliance_fraction = sum(probability for label, probability in pairs if label in APPLIANCE_LABELS) / total
    return -math.log1p(appliance_fraction * math.expm1(-prior_log_odds))
