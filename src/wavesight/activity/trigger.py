"""Detection of the stream windows whose motion resembles that of the training windows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from wavesight.activity.data import BACKGROUND_LABEL, ActivityData
from wavesight.activity.windows import compute_envelope
from wavesight.core.arrays import Float32Array


class StreamParameters(NamedTuple):
    """Not fitted; ``python -m benchmarks.activity_stream`` measures them on ESP-Fi HAR and WiAR.

    ``wavesight train activity`` derives each model's trigger and confidence thresholds from them.
    """

    noise_percentile: float = 10  # Of all envelope values.
    weak_event_percentile: float = 10  # Of the training windows' scores.
    min_threshold_to_noise: float = 1.5
    hops_per_window: int = 12
    peak_delay_hop_count: int = 4
    refractory_hop_count: int = 9
    min_coverage_fraction: float = 0.7  # Of a window, without its longest packet gap.
    rejection_percentile: float = 5  # Of the confidences of correct predictions.
    min_confidence_range: tuple[float, float] = (0.5, 0.9)


STREAM = StreamParameters()


@dataclass(frozen=True)
class Trigger:
    """A matched filter on the motion envelope.

    Its score peaks when the motion is aligned in the window as it was in training. The threshold is the
    geometric mean of the training set's noise level and the score of its weak repetitions.
    """

    weights: list[float]
    threshold: float

    @classmethod
    def fit_data(cls, data: ActivityData) -> Self:
        """Fit the filter to the training windows, except those of the class ``none``."""
        envelopes = np.concatenate([compute_envelope(batch) for batch in data.iterate_batches()])
        noise = float(np.percentile(envelopes, STREAM.noise_percentile))
        if "activity" in data.labels and BACKGROUND_LABEL in (names := data.get_class_names("activity")):
            envelopes = envelopes[data.labels["activity"] != names.index(BACKGROUND_LABEL)]
        excess = (envelopes - noise).clip(0) + 1e-9
        weights = (excess / excess.sum(1, keepdims=True)).mean(0)
        weak_score = float(np.percentile(envelopes @ weights, STREAM.weak_event_percentile))
        threshold = max(STREAM.min_threshold_to_noise * noise, (noise * weak_score) ** 0.5)
        return cls(weights.astype(float).round(5).tolist(), threshold)

    def score_window(self, window: Float32Array) -> float:
        """Compute the filter's response to one (channel, time) window."""
        return float(compute_envelope(window) @ self.weights)
