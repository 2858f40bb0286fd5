"""Scores of motion, presence and breathing on the real recordings of `tests.support.homes`."""

from typing import NamedTuple

import numpy as np

import wavesight
from tests.support.data import DATA_DIRECTORY
from tests.support.homes import join_recordings, read_room

SETTLING_S = 2.0  # Scoring starts this long after a change of label.


def compute_fraction(result, field, start_s, end_s):
    """Return the fraction of an interval's windows whose `field` is true; no decision counts as false."""
    return float(
        np.mean([bool(getattr(window, field)) for window in result.windows if start_s <= window.t < end_s])
    )


def split_empty_recordings(placement):
    """Return two different recordings of the empty room; the second is None where there is only one."""
    baseline, empty = read_room(placement, "baseline"), read_room(placement, "empty")
    return (empty, None) if baseline is None else (baseline, empty)


class MotionScore(NamedTuple):
    recall: float
    cold_recall: float
    false_fraction: float
    alarm_delay_s: float | None
    cold_alarm_delay_s: float | None
    false_alarm_count: int


def score_motion(placement, read=read_room):
    """Score the walk after an empty recording and alone, and the empty recordings in sequence."""
    empties = [
        read(placement, name) for name in ("baseline", "empty") if read_room(placement, name) is not None
    ]
    walk = read(placement, "walk")
    link, (_, (start_s, end_s)) = join_recordings([empties[0], walk])
    warm, cold, empty = map(wavesight.analyze, (link, walk, join_recordings(empties)[0]))
    return MotionScore(
        compute_fraction(warm, "motion", start_s + SETTLING_S, end_s),
        compute_fraction(cold, "motion", SETTLING_S, np.inf),
        compute_fraction(empty, "motion", SETTLING_S, np.inf),
        next((intrusion.t - start_s for intrusion in warm.intrusions if intrusion.t > start_s), None),
        next((intrusion.t for intrusion in cold.intrusions), None),
        len(empty.intrusions),
    )


def score_visit(placement, posture):
    """Return the fraction of the still time that is present, and the delay until the room is clear.

    The visit is empty, walk, `posture`, walk, another empty recording. The delay is infinite if the room is
    not clear when that recording ends, and None for a placement with only one empty recording.
    """
    before, after = split_empty_recordings(placement)
    walk = read_room(placement, "walk")
    link, intervals = join_recordings(
        [before, walk, read_room(placement, posture), walk, *filter(None, [after])]
    )
    result = wavesight.analyze(link)
    left_s = intervals[-1][0]
    clear_s = (
        window.t - left_s for window in result.windows if window.t > left_s and window.presence is False
    )
    return compute_fraction(result, "presence", *intervals[2]), after and next(clear_s, np.inf)


def measure_breathing_rates(subjects):
    """Yield the paced rate of each recording, and the median reported rate or None."""
    for subject in subjects:
        for paced_per_min in (10, 15, 20):
            link = wavesight.read(
                DATA_DIRECTORY / "homes" / "breathing" / subject / f"{paced_per_min}bpm.npz"
            )[0]
            rates = [
                window.breaths_per_min for window in wavesight.analyze(link).windows if window.breaths_per_min
            ]
            yield paced_per_min, float(np.median(rates)) if rates else None
