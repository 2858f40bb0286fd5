"""Replay of samples through the alarm rule."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wavesight.adaptation.samples import BASE_PROBABILITY, FEATURE_COLUMNS, MotionSample
from wavesight.intrusion.alarm import DEFAULT_SENSITIVITY, AlarmObservation, IntrusionRule
from wavesight.source.adapted import Correction, compute_log_odds


def raises_alarm(
    sample: MotionSample, correction: Correction | None, sensitivity: float = DEFAULT_SENSITIVITY
) -> bool:
    """Return whether `IntrusionRule` raises an alarm on a sample. Without `correction`, the base decides."""
    rows, rule = sample.rows, IntrusionRule(sensitivity)
    values = compute_log_odds(rows[:, BASE_PROBABILITY])
    if correction is not None:
        corrected = correction.predict_log_odds(rows[:, FEATURE_COLUMNS], values)[0]
        values = np.where(np.isnan(values), values, corrected)
    for (t, first, link_age_s, rate_hz, motion_s, gap_s), value in zip(
        rows[:, :BASE_PROBABILITY].tolist(), values.tolist(), strict=True
    ):
        log_odds = None if math.isnan(value) else value
        possible_person = log_odds is None or log_odds > 0
        if rule.update(
            AlarmObservation(t, bool(first), link_age_s, rate_hz, motion_s, log_odds, possible_person, gap_s)
        ):
            return True
    return False


def find_errors(
    samples: Sequence[MotionSample], corrections: Sequence[Correction | None], sensitivity: float
) -> NDArray[np.bool_]:
    """Return, for each sample under its own correction, whether it is a missed person or a false alarm."""
    pairs = zip(samples, corrections, strict=True)
    return np.array([raises_alarm(*pair, sensitivity) != pair[0].is_human for pair in pairs], bool)
