"""The alarm rule: a truncated sequential test that decides when motion is an intrusion."""

import math
from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float32Array
from wavesight.core.jit import compile_kernel
from wavesight.intrusion.aacf import LEVEL, LEVEL_OFFSET_DB, LEVEL_SCALE_DB, NOISE, PACKETS, SCORE
from wavesight.signal.grid import HOP_S
from wavesight.signal.thresholds import interpolate_by_sensitivity
from wavesight.source.calibration import compute_ramp
from wavesight.source.classifier import MIN_CLASSIFICATION_RATE_HZ
from wavesight.source.parameters import MIN_SEGMENT_S
from wavesight.source.segments import DECISION_INTERVAL_HOPS, DECISION_INTERVAL_S

DEFAULT_SENSITIVITY = 0.5
KNOWN_MOVER_LOG_ODDS = -2.0  # The prior of a person against a robot or fan, while one is known to run.


class AlarmParameters(NamedTuple):
    """Tuned constants of the alarm rule; ``python -m benchmarks.intrusion --development`` scores them.

    They were chosen on simulated visits, CSI-Bench's development subjects, and all real walks and empty
    rooms in ``motion/`` and ``homes/rooms``. Triples are the values at sensitivities 0, 0.5 and 1.

    Attributes
    ----------
    log_odds_thresholds, alarm_thresholds_s
        The log odds of ``human`` above which motion adds to `IntrusionRule.suspect_s`, and the sum that
        raises the alarm. The weight is the distance from the first, within -1 and 1.
    clear_margin, clear_weight
        The weight at this distance or more.
    aliasing_rate_hz, aliasing_gain
        Below this packet rate, which hides part of a fast walker's motion, positive weights have this gain.
    unclear_log_odds, timeout_s
        Motion of any strength above these log odds raises the alarm when it has lasted `timeout_s`.
    taper_start_s
        From this duration to `timeout_s`, the alarm threshold falls to half, if the motion is classified.
    startup_s
        Motion is ignored for this long after a link starts, as its installer is often still leaving.
    max_gap_s
        A packet gap up to this long neither decays the sums nor restarts the link. The value is 10 s,
        plus a margin for the frames that are lost at a gap's edges.
    max_bridged_s
        A packet gap counts toward `timeout_s`, up to this long, if motion precedes and follows it with
        less than this much quiet between them: the detector needs seconds to resume after a gap.
    rearm_s
        Time with only a clear pet, robot or fan after which an open event can raise another alarm.
    pause_half_life_s, half_life_s, low_rate_half_life_s
        Half-lives of the evidence: within an event, between events, and between events below
        `MIN_CLASSIFICATION_RATE_HZ`, where a walker is detected only in bursts.
    activity_range
        A decision interval's weight rises from 0 to 1 over this range of its fraction of motion.
    onset_weight, resume_threshold_s
        The weight of the motion before an event's first decision, while the sum is below this threshold.
    score_range, snr_range_db
        A hop's motion weight rises from 0 to 1 over either range. The score alone misses aliased motion.
    smoothing_hops
        Length of the moving average of the SNR.
    level_range_db, clear_snr_range_db, min_level_weight
        That weight is scaled from `min_level_weight` to 1 over either range, of the channel's change and
        of its SNR. Recordings of empty rooms contain a few seconds of movement that is faint in both.
    """

    log_odds_thresholds: tuple[float, float, float] = (2.0, -0.4, -8.0)
    alarm_thresholds_s: tuple[float, float, float] = (5.0, 3.2, 2.0)
    clear_margin: float = 2.5
    clear_weight: float = 1.15
    aliasing_rate_hz: float = 40.0
    aliasing_gain: float = 1.35
    unclear_log_odds: tuple[float, float, float] = (-0.25, -1.0, -8.0)
    timeout_s: float = 17.0
    taper_start_s: float = 7.0
    startup_s: float = 2.0
    max_gap_s: float = 10.5
    max_bridged_s: float = 6.0
    rearm_s: float = 10.0
    pause_half_life_s: float = 1.85
    half_life_s: float = 4.5
    low_rate_half_life_s: float = 32.0
    activity_range: tuple[float, float] = (0.5, 0.83)
    onset_weight: float = 0.6
    resume_threshold_s: float = 0.5
    score_range: tuple[float, float] = (0.25, 0.65)
    snr_range_db: tuple[float, float] = (4.0, 7.0)
    smoothing_hops: int = 4
    level_range_db: tuple[float, float] = (-38.0, -28.0)
    clear_snr_range_db: tuple[float, float] = (6.0, 10.0)
    min_level_weight: float = 0.5


PARAMETERS = AlarmParameters()


class AlarmObservation(NamedTuple):
    """One segment's input to `IntrusionRule`.

    Attributes
    ----------
    t, first
        End of the segment, and whether it is an event's first.
    link_age_s
        Time since the link started, or resumed after a gap longer than `AlarmParameters.max_gap_s`.
    rate_hz
        The segment's packet rate.
    motion_s
        Duration of motion since the previous observation; see `compute_motion_duration_s`.
    log_odds
        Log odds of ``human`` for this segment; None if it was not classified.
    possible_person
        True if the current source is ``human`` or ``unknown``. It affects only when the rule rearms.
    gap_s
        Time without data since the previous observation, which is no evidence of quiet.
    prior_log_odds
        Offset of `log_odds` from the model's `human_bias`, and from `Decider.prior_log_odds`.
    """

    t: float
    first: bool
    link_age_s: float
    rate_hz: float
    motion_s: float
    log_odds: float | None
    possible_person: bool
    gap_s: float = 0.0
    prior_log_odds: float = 0.0


@compile_kernel(error_model="numpy")
def compute_motion_duration_s(feature_map: Float32Array, elapsed_s: float) -> float:
    """Return the seconds of motion in the last `elapsed_s` of a feature map; weak motion counts in part."""
    packets, hop_count = feature_map[PACKETS], feature_map.shape[1]
    motion_s = 0.0
    for hop in range(max(hop_count - round(min(elapsed_s, MIN_SEGMENT_S) / HOP_S), 0), hop_count):
        # A packet covers at most two hops, so that a sparse link's bursts are not overcounted.
        if packets[hop] or packets[max(hop - 1, 0)]:
            snr_db = 0.0
            for index in range(max(hop + 1 - PARAMETERS.smoothing_hops, 0), hop + 1):
                excess = feature_map[LEVEL, index] - feature_map[NOISE, index]
                snr_db += excess * LEVEL_SCALE_DB / PARAMETERS.smoothing_hops
            score_weight = compute_ramp(np.float64(feature_map[SCORE, hop]), PARAMETERS.score_range)
            motion_s += max(score_weight, compute_ramp(snr_db, PARAMETERS.snr_range_db)) * HOP_S
    level_db = LEVEL_SCALE_DB * np.float64(feature_map[LEVEL, -DECISION_INTERVAL_HOPS:].mean())
    noise_db = LEVEL_SCALE_DB * np.float64(feature_map[NOISE, -DECISION_INTERVAL_HOPS:].mean())
    level_weight = max(
        compute_ramp(LEVEL_OFFSET_DB + level_db, PARAMETERS.level_range_db),
        compute_ramp(level_db - noise_db, PARAMETERS.clear_snr_range_db),
    )
    return motion_s * (PARAMETERS.min_level_weight + (1 - PARAMETERS.min_level_weight) * level_weight)


class IntrusionRule:
    """A sequential test of a person against other movers, truncated in favor of the alarm.

    `suspect_s` is a cumulative sum of seconds of motion, weighted by the log odds of ``human``. A clear
    person reaches its threshold within 4 s, and a clear pet, robot or fan subtracts from it. Faint or
    unclear motion adds little, so it raises the alarm by its duration instead, within 20 s.

    Parameters
    ----------
    sensitivity : float
        From 0 (fewest alarms) to 1 (most).

    Examples
    --------
    >>> def find_alarm_time_s(log_odds):
    ...     rule, times_s = IntrusionRule(), [step / 2 for step in range(120)]
    ...     observations = (AlarmObservation(t, t == 0, 60, 100, 0.5, log_odds, True) for t in times_s)
    ...     return next((item.t for item in observations if rule.update(item)), None)
    >>> [find_alarm_time_s(log_odds) for log_odds in (3, 0, -0.7, -2)]
    [2.5, 7.5, 17.0, None]
    """

    def __init__(self, sensitivity: float = DEFAULT_SENSITIVITY) -> None:
        triples = PARAMETERS.log_odds_thresholds, PARAMETERS.alarm_thresholds_s, PARAMETERS.unclear_log_odds
        self._log_odds_threshold, self._alarm_threshold_s, self._unclear_log_odds = (
            interpolate_by_sensitivity(sensitivity, triple) for triple in triples
        )
        self.reset()

    def reset(self) -> None:
        """Discard all evidence, and rearm."""
        self._previous_s = self._last_suspect_s = -math.inf
        self.suspect_s = self._unclear_s = 0.0
        self.triggered = False

    def update(self, observation: AlarmObservation) -> bool:
        """Consume the next observation, and return True if it raises the alarm: at most once per visit."""
        t = observation.t
        elapsed_s, self._previous_s = max(t - self._previous_s - observation.gap_s, 0.0), t
        is_other_mover = (observation.log_odds or 0.0) < PARAMETERS.unclear_log_odds[1]
        if observation.possible_person or not is_other_mover or not self.triggered:
            self._last_suspect_s = t
        if self.triggered and (observation.first or t - self._last_suspect_s >= PARAMETERS.rearm_s):
            self.suspect_s, self._unclear_s, self.triggered = 0.0, 0.0, False

        is_low_rate = observation.rate_hz < MIN_CLASSIFICATION_RATE_HZ
        half_life_s = PARAMETERS.low_rate_half_life_s if is_low_rate else PARAMETERS.half_life_s
        decay = 0.5 ** (max(elapsed_s - MIN_SEGMENT_S, 0.0) / half_life_s)
        self.suspect_s *= decay
        is_bridged = self._unclear_s > 0 and observation.gap_s > 0 and elapsed_s < PARAMETERS.max_bridged_s
        self._unclear_s *= 1.0 if is_bridged else decay
        motion_s, duration_s = observation.motion_s, min(elapsed_s, DECISION_INTERVAL_S)
        if observation.first:
            motion_s *= PARAMETERS.onset_weight if self.suspect_s < PARAMETERS.resume_threshold_s else 1.0
            duration_s = min(elapsed_s + observation.gap_s, PARAMETERS.max_bridged_s) if is_bridged else 0.0
        else:
            self.suspect_s *= 0.5 ** (max(duration_s - motion_s, 0.0) / PARAMETERS.pause_half_life_s)
            motion_s = duration_s * compute_ramp(motion_s / (duration_s or 1.0), PARAMETERS.activity_range)

        weight, is_unclear = self._weigh_observation(observation)
        max_s = max(observation.link_age_s - PARAMETERS.startup_s, 0.0)
        self.suspect_s = max(self.suspect_s + weight * min(motion_s, max_s), 0.0)
        self._unclear_s = max(self._unclear_s + (min(duration_s, max_s) if is_unclear else -duration_s), 0.0)
        taper = compute_ramp(self._unclear_s, (PARAMETERS.taper_start_s, PARAMETERS.timeout_s))
        reduction = 0.0 if is_low_rate else taper / 2
        is_decided = taper == 1 or self.suspect_s >= self._alarm_threshold_s * (1 - reduction)
        is_intrusion = is_decided and not self.triggered
        self.triggered |= is_intrusion
        return is_intrusion

    def _weigh_observation(self, observation: AlarmObservation) -> tuple[float, bool]:
        """Return the weight in `suspect_s`, and whether a person cannot be excluded."""
        gain = PARAMETERS.aliasing_gain if observation.rate_hz < PARAMETERS.aliasing_rate_hz else 1.0
        if observation.log_odds is None:
            return gain, True
        log_odds = observation.log_odds + observation.prior_log_odds
        margin = log_odds - self._log_odds_threshold
        weight = gain * min(margin, 1.0) if margin > 0 else max(margin, -1.0)
        if margin >= PARAMETERS.clear_margin:
            weight = max(weight, PARAMETERS.clear_weight)
        return weight, log_odds >= self._unclear_log_odds
