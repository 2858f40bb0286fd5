"""A `SegmentModel` calibrated on real recordings, which is undecided on movers unlike any in training."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.source.confidence import compute_log_odds, replace_human_log_odds
from wavesight.source.features import FEATURE_VECTOR, FEATURES, make_vector_extractor
from wavesight.source.parameters import MIN_SEGMENT_S, SourceParameters
from wavesight.source.protocol import SegmentModel
from wavesight.source.segments import Segment

DISTRIBUTIONS_FILE_NAME = "distributions.npz"
DURATION_FEATURE = FEATURES.index("segment_s")


class CalibrationParameters(NamedTuple):
    """The default model's calibration; ``python -m benchmarks.source_calibration`` checks each value.

    They were chosen on CSI-Bench's development subjects and on real walks.

    Attributes
    ----------
    slope, intercept
        The affine map of the log odds of ``human``. The intercept corresponds to a prior of about 2 people
        to 1 other mover, as among CSI-Bench's detected clips.
    low_rate_slope, rate_range_hz
        The slope falls to this value over this range of the packet rate, as it does on decimated clips.
    segment_correlation
        The intraclass correlation of the log odds of disjoint segments of one real walk.
    novelty_range
        Over this range of the distance from the training data, the log odds shrink to 0. It starts near
        the 95th percentile of the training segments' distances.
    smoothing_factor
        Weight of the latest segment in the exponential moving average of that distance.
    """

    slope: float = 0.8
    intercept: float = 0.45
    low_rate_slope: float = 0.4
    rate_range_hz: tuple[float, float] = (35.0, 45.0)
    segment_correlation: float = 0.75
    novelty_range: tuple[float, float] = (1.2, 1.5)
    smoothing_factor: float = 0.25


CALIBRATION = CalibrationParameters()


class CalibratedModel:
    """Rescales a base model's log odds of ``human``, and shrinks them to 0 for a novel mover.

    Parameters
    ----------
    base : SegmentModel
        The model to calibrate.
    distributions : mapping
        A Gaussian for each label's features: ``means`` (label, feature), and ``whitening`` (label, feature,
        component), under which the mean squared norm of that label's training segments is about 1.
    calibration : CalibrationParameters
        The constants.
    """

    def __init__(
        self,
        base: SegmentModel,
        distributions: Mapping[str, NDArray[Any]],
        calibration: CalibrationParameters = CALIBRATION,
    ) -> None:
        self.base, self.distributions, self._calibration = base, distributions, calibration
        self._means, self._whitening = (distributions[key].astype(float) for key in ("means", "whitening"))
        self.labels, self.extractors = base.labels, (*base.extractors, make_vector_extractor())
        self.parameters = SourceParameters(human_bias=0, segment_correlation=calibration.segment_correlation)

    def get_packet_rate_hz(self, segment: Segment) -> float:
        """Return the base model's packet rate."""
        return self.base.get_packet_rate_hz(segment)

    def predict_segment(self, segment: Segment, state: Any) -> tuple[list[float], Any]:
        """Return the calibrated probabilities. The state is the base's, and the smoothed distances."""
        calibration, (base_state, distances) = self._calibration, state or (None, [])
        probabilities, base_state = self.base.predict_segment(segment, base_state)
        if not probabilities:
            return [], (base_state, distances)
        features = segment.features[FEATURE_VECTOR]
        if features[DURATION_FEATURE] >= MIN_SEGMENT_S:  # A segment cut short by a gap is always distant.
            latest = _compute_distances(features, self._means, self._whitening).tolist()
            pairs = zip(distances or latest, latest, strict=True)
            distances = [mean + calibration.smoothing_factor * (value - mean) for mean, value in pairs]
        rate_weight = compute_ramp(self.get_packet_rate_hz(segment), calibration.rate_range_hz)
        slope = calibration.low_rate_slope + rate_weight * (calibration.slope - calibration.low_rate_slope)
        log_odds = slope * compute_log_odds(probabilities[0]) + calibration.intercept
        if distances:
            # A person must resemble people. Any other mover must resemble some label.
            distance = distances[0] if log_odds > 0 else min(distances)
            log_odds *= 1 - compute_ramp(distance, calibration.novelty_range)
        return replace_human_log_odds(probabilities, log_odds), (base_state, distances)


@compile_kernel(inline="always")
def compute_ramp(value: float, bounds: tuple[float, float]) -> float:
    """Return 0 up to the first bound and 1 from the second, and interpolate linearly between them."""
    return min(max((value - bounds[0]) / (bounds[1] - bounds[0]), 0.0), 1.0)


@compile_kernel()
def _compute_distances(features: Float64Array, means: Float64Array, whitening: Float64Array) -> Float64Array:
    """Return the Mahalanobis distance to each label. A feature that is not finite is at the mean."""
    whitened = np.zeros((len(means), whitening.shape[2]))
    for label in range(len(means)):
        for feature in range(len(features)):
            if np.isfinite(features[feature]):
                offset = features[feature] - means[label, feature]
                for component in range(whitening.shape[2]):
                    whitened[label, component] += offset * whitening[label, feature, component]
    distances: Float64Array = np.sqrt((whitened**2).sum(axis=1))
    return distances
