"""The motion decision, with thresholds learned from the link's own noise floor.

Motion starts when the score passes a fixed threshold, or the fast score passes a learned one. Whatever the
link has learned, it therefore misses no motion that passes the fixed threshold.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.core.jit import compile_kernel
from wavesight.signal.grid import HOP_S, State, create_state
from wavesight.signal.motion import FAST_SCORE, SCORE, SUSTAINED_SCORE, WINDOW_PACKETS, MotionSettings

BIN_COUNT = 100
BLOCK_HOPS = 80
MAX_BRIDGED_GAP_S = 10.0  # Motion resumes at the lower threshold after a shorter time without decisions.


class ThresholdParameters(NamedTuple):
    """Chosen on the six motion sets and the development placements; see `benchmarks.homes`.

    Triples are the values at a sensitivity of 0, 0.5 and 1.
    """

    scales: tuple[float, float, float] = (1.4, 1.0, 0.65)  # Of every threshold and margin.
    false_alarm_budgets: tuple[float, float, float] = (0.002, 0.01, 0.05)  # Fraction of quiet blocks.
    min_tail_blocks: float = 2.5  # Fewer high blocks, such as a person leaving, do not raise the threshold.
    tail_margin: float = 0.03
    level_quantile: float = 0.75
    min_on: float = 0.12
    on_margin: float = 0.02
    on_ratio: float = 4.0
    off_margin: float = 0.04
    resume_hops: int = 60  # For this long after a long event, motion resumes ...
    resume_ratio: float = 1.25  # ... at this multiple of the thresholds that ended it.
    debounce_packets: int = 60  # With fewer packets in the window,
    debounce_hops: int = 3  # a score must stay above the fixed threshold this long ...
    debounce_ratio: float = 1.08  # ... unless it exceeds it by this factor.
    min_blocks: int = 4
    memory_blocks: int = 900
    # A new link has no noise floor, but an empty room rarely has a fast score this high over 6 s.
    sustained_on: float = 0.18
    learned_sustained_on: float = 0.22
    median_ratio: float = 1.5
    sustained_off: float = 0.08
    max_false_alarm_hops: int = 80  # Longer motion is never learned as noise ...
    persistent_hops: int = 36_000  # ... unless it is weak and continues for 30 min, as a fan's does.
    recovery_blocks: int = 5  # This many in a row far below the floor show that it was learned from a mover.


_PARAMETERS = ThresholdParameters()


class NoiseFloor:
    """The distribution of a link's fast score without motion.

    Attributes
    ----------
    histogram : (`BIN_COUNT`,)
        The maximum of each quiet block of `BLOCK_HOPS`, over scores from 0 to 1, with exponential forgetting.
    """

    def __init__(self) -> None:
        self.histogram = np.zeros(BIN_COUNT)

    @property
    def level(self) -> float | None:
        """The upper quartile of the histogram; None until enough quiet time has been observed."""
        is_learned = self.histogram.sum() > _PARAMETERS.min_blocks - 0.5
        tail_count = self.histogram.sum() * (1 - _PARAMETERS.level_quantile)
        return _find_tail_score(self.histogram, tail_count) if is_learned else None


def interpolate_by_sensitivity(sensitivity: float, values: tuple[float, float, float]) -> float:
    """Return a parameter at `sensitivity`, given its `values` at 0, 0.5 and 1."""
    if not 0 <= sensitivity <= 1:
        raise InputError(f"sensitivity must be from 0 (fewest alarms) to 1 (most), got {sensitivity:g}")
    return float(np.interp(sensitivity, (0, 0.5, 1), values))


class MotionTrigger:
    """Decides on motion per hop, and updates `noise_floor`."""

    def __init__(self, settings: MotionSettings, sensitivity: float, noise_floor: NoiseFloor) -> None:
        scale, self._noise_floor = interpolate_by_sensitivity(sensitivity, _PARAMETERS.scales), noise_floor
        self._state = create_state(
            on=scale * settings.on, off=scale * settings.off, scale=scale,
            fast_on=np.nan, fast_off=np.nan, sustained_on=np.nan,
            budget=interpolate_by_sensitivity(sensitivity, _PARAMETERS.false_alarm_budgets),
            is_moving=0, motion_hops=0, undecided_hops=0, high_hops=0, resume_hops=0,
            block_hops=0, block_peak=0.0, block_has_motion=0, low_block_count=0, low_peak=0.0,
        )  # fmt: skip

    def skip(self, duration_s: float) -> None:
        """Account for a gap in the packets; a long one ends the motion and the block."""
        self._state["undecided_hops"] += round(min(duration_s, 2 * MAX_BRIDGED_GAP_S) / HOP_S)
        if duration_s > MAX_BRIDGED_GAP_S:
            self._state[["is_moving", "motion_hops", "resume_hops"]] = 0
            self._state[["block_hops", "block_peak", "block_has_motion"]] = 0

    def feed(self, scores: Float64Array) -> tuple[NDArray[np.bool_], Float64Array]:
        """Return the decisions on `MotionScorer`'s rows, and the learned threshold or NaN."""
        moving, thresholds = np.empty(scores.shape[1], np.bool_), np.empty(scores.shape[1])
        _trigger_motion(scores, self._noise_floor.histogram, self._state, moving, thresholds)
        return moving, thresholds


@compile_kernel()
def _find_tail_score(histogram: Float64Array, tail_count: float) -> float:
    """Return the lowest score with at most `tail_count` blocks above it."""
    index, count = BIN_COUNT - 1, histogram[BIN_COUNT - 1]
    while index > 0 and count <= tail_count:
        index -= 1
        count += histogram[index]
    return (index + 1) / BIN_COUNT


@compile_kernel()
def _update_thresholds(histogram: Float64Array, states: State) -> None:
    state, block_count = states[0], histogram.sum()
    state.fast_on = state.fast_off = np.nan
    state.sustained_on = state.scale * _PARAMETERS.sustained_on
    if block_count > _PARAMETERS.min_blocks - 0.5:
        level = _find_tail_score(histogram, block_count * (1 - _PARAMETERS.level_quantile))
        tail = _find_tail_score(histogram, max(state.budget * block_count, _PARAMETERS.min_tail_blocks))
        margin = max(_PARAMETERS.on_ratio * level + _PARAMETERS.on_margin, _PARAMETERS.min_on) - level
        state.fast_on = min(max(level + state.scale * margin, tail + _PARAMETERS.tail_margin), state.on)
        # A pet's faint motion raises the upper quartile, but must not hide a walker: these follow the median.
        median = _find_tail_score(histogram, block_count / 2)
        state.sustained_on = max(
            state.scale * _PARAMETERS.learned_sustained_on, _PARAMETERS.median_ratio * median
        )
        fast_off = max(level + state.scale * _PARAMETERS.off_margin, state.fast_on / 2)
        state.fast_off = min(fast_off, state.off, state.sustained_on / 2)


@compile_kernel()
def _learn_block(histogram: Float64Array, states: State) -> None:
    state = states[0]
    is_low = 2 * state.block_peak + _PARAMETERS.off_margin < _find_tail_score(histogram, histogram.sum() / 2)
    state.low_block_count = state.low_block_count + 1 if is_low else 0
    state.low_peak = max(state.low_peak, state.block_peak) if is_low else 0.0
    for index in range(BIN_COUNT):
        histogram[index] *= 1 - 1 / _PARAMETERS.memory_blocks
    histogram[min(int(state.block_peak * BIN_COUNT), BIN_COUNT - 1)] += 1
    if state.low_block_count >= _PARAMETERS.recovery_blocks:
        histogram[int(state.low_peak * BIN_COUNT) + 1 :] = 0


@compile_kernel()
def _trigger_motion(
    scores: Float64Array,
    histogram: Float64Array,
    states: State,
    moving: NDArray[np.bool_],
    thresholds: Float64Array,
) -> None:
    state = states[0]
    for i in range(len(moving)):
        if state.block_hops == 0:
            _update_thresholds(histogram, states)
        score, fast_score, sustained_score = (
            scores[SCORE, i],
            scores[FAST_SCORE, i],
            scores[SUSTAINED_SCORE, i],
        )
        is_learned, sustained_off = not np.isnan(state.fast_on), state.scale * _PARAMETERS.sustained_off
        state.high_hops = state.high_hops + 1 if score > state.on else 0
        debounce_hops = (
            _PARAMETERS.debounce_hops if scores[WINDOW_PACKETS, i] < _PARAMETERS.debounce_packets else 0
        )
        is_high = state.high_hops > debounce_hops or score > _PARAMETERS.debounce_ratio * state.on
        state.undecided_hops = state.undecided_hops + 1 if np.isnan(score) else 0
        if state.undecided_hops:
            state.is_moving = state.is_moving and state.undecided_hops * HOP_S < MAX_BRIDGED_GAP_S
        elif state.is_moving or (state.resume_hops and not is_high):
            ratio = 1.0 if state.is_moving else _PARAMETERS.resume_ratio
            is_sustained = sustained_score > sustained_off or (is_learned and np.isnan(sustained_score))
            state.is_moving = score > ratio * state.off or (
                is_sustained and fast_score > ratio * (state.fast_off if is_learned else sustained_off)
            )
        else:
            is_sustained = fast_score > state.sustained_on and sustained_score > state.sustained_on
            state.is_moving = is_high or is_sustained or fast_score > state.fast_on
        moving[i], thresholds[i] = state.is_moving and not state.undecided_hops, state.fast_on
        state.motion_hops = state.motion_hops + 1 if state.is_moving else 0
        is_long = state.motion_hops > _PARAMETERS.max_false_alarm_hops
        state.resume_hops = _PARAMETERS.resume_hops if is_long else max(state.resume_hops - 1, 0)

        if not np.isnan(score):
            state.block_hops += 1
            state.block_peak = max(state.block_peak, fast_score)
            state.block_has_motion |= (
                is_long and state.motion_hops < _PARAMETERS.persistent_hops
            ) or score > state.on
        if state.block_hops == BLOCK_HOPS:
            # A block that ends in motion may be the start of a long event.
            if not state.block_has_motion and not 0 < state.motion_hops < _PARAMETERS.persistent_hops:
                _learn_block(histogram, states)
            state.block_hops, state.block_peak, state.block_has_motion = 0, 0.0, 0
