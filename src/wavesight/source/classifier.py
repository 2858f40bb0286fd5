"""Streaming source classification: the segmenter, a `SegmentModel` and the HMM."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from wavesight.core.arrays import Float64Array
from wavesight.signal.frames import Frames
from wavesight.source.confidence import EvidencePool
from wavesight.source.features import FEATURE_VECTOR, FEATURES
from wavesight.source.hmm import HmmFilter
from wavesight.source.protocol import SegmentModel
from wavesight.source.segments import FeatureExtractor, Segment, Segmenter
from wavesight.source.svm import load_source_model

MIN_CLASSIFICATION_RATE_HZ = 18.0  # Below this rate, pets and people both resemble noise.
EVIDENCE_FEATURES = (
    "depth_median_db", "speed_mean_wps", "gait_prominence", "stride_time_s", "stride_length_wavelengths",
    "shadow_db", "packet_rate_hz",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class ClassificationResult:
    """The classification of one segment. Sources are ``human``, ``pet``, ``robot``, ``fan`` or ``unknown``.

    Attributes
    ----------
    t : float
        End of the segment, in seconds from the link's first packet.
    first : bool
        True for the first segment of an event.
    labels : tuple of str
        The order of all probabilities.
    source, filtered
        The current source, and its probabilities; empty if the segment was not classified.
    event_source, event_confidence, event_probabilities
        The same for the event so far. The confidence of ``unknown`` is 0.
    probabilities : list of float
        The model's probabilities for this segment alone; empty below `MIN_CLASSIFICATION_RATE_HZ`.
    features : ndarray, shape (42,), or None
        The segment's `FEATURES`; None if the model does not read them.
    """

    t: float
    first: bool
    labels: tuple[str, ...]
    source: str
    filtered: list[float]
    event_source: str
    event_confidence: float
    event_probabilities: list[float]
    probabilities: list[float]
    features: Float64Array | None

    def evidence(self) -> dict[str, float | None]:
        """Return the event's probabilities (``p_LABEL``) and `EVIDENCE_FEATURES`, with None for NaN."""
        values = dict(zip((f"p_{label}" for label in self.labels), self.event_probabilities, strict=False))
        if self.features is not None:
            values |= {name: float(self.features[FEATURES.index(name)]) for name in EVIDENCE_FEATURES}
        return {name: None if math.isnan(value) else round(value, 3) for name, value in values.items()}


class SourceClassifier:
    """Classifies the motion on one link. Any chunking of the frames gives the same results.

    An event is a run of `Frames.moving`. It has a result on its first frame and every 0.5 s after that.

    Parameters
    ----------
    model : SegmentModel, optional
        For example the result of `load_source_model`. The default is the bundled SVM.
    extra_extractors : iterable of FeatureExtractor
        Representations that `segmenter` computes for the caller, in addition to the model's.

    Examples
    --------
    >>> from wavesight.signal.frames import measure
    >>> from wavesight.simulation.files import simulate
    >>> SourceClassifier().feed(measure(simulate("walk").recording))[-1].event_source
    'human'
    """

    def __init__(
        self, model: SegmentModel | None = None, *, extra_extractors: Iterable[FeatureExtractor] = ()
    ) -> None:
        self.model: SegmentModel = model or load_source_model()
        self._extra_extractors = tuple(extra_extractors)
        self.segmenter = Segmenter((*self.model.extractors, *self._extra_extractors))
        self._start_event()
        self._model_state: Any = None
        self._previous_segment_s = -math.inf

    def set_model(self, model: SegmentModel) -> None:
        """Replace the model from the next segment on. An open event continues."""
        self.segmenter.set_extractors((*model.extractors, *self._extra_extractors))
        is_compatible = (model.labels, model.parameters) == (self.model.labels, self.model.parameters)
        self.model, self._model_state = model, None
        if not is_compatible:
            self._start_event()

    def feed(self, frames: Frames, carrier_hz: float | None = None) -> list[ClassificationResult]:
        """Classify the link's next frames.

        Parameters
        ----------
        frames : Frames
            From `measure`, in time order.
        carrier_hz : float, optional
            The carrier frequency, if known.

        Returns
        -------
        list of ClassificationResult
            One for each segment that ends within `frames`.
        """
        return [self.classify_segment(segment) for segment in self.segmenter.feed(frames, carrier_hz)]

    def classify_segment(self, segment: Segment) -> ClassificationResult:
        """Classify the link's next segment, from `segmenter` or from storage."""
        model = self.model
        if self._previous_segment_s < max(segment.run_start_s, segment.t - model.parameters.state_timeout_s):
            self._model_state = None
        self._previous_segment_s = segment.t
        if segment.first:
            self._start_event()
        probabilities: list[float] = []
        if model.get_packet_rate_hz(segment) >= MIN_CLASSIFICATION_RATE_HZ:
            probabilities, self._model_state = model.predict_segment(segment, self._model_state)
        estimate, features = self._hmm.update(probabilities), segment.features.get(FEATURE_VECTOR)
        if model.parameters.segment_correlation:
            estimate = self._pool.update(probabilities, estimate.filtered)
        return ClassificationResult(
            segment.t, segment.first, model.labels, *estimate, probabilities, features
        )

    def _start_event(self) -> None:
        self._hmm = HmmFilter(self.model.labels, self.model.parameters)
        self._pool = EvidencePool(self.model.labels, self.model.parameters)
