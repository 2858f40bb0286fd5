"""The motion scores, and the link faults under which there are none.

The score is the fraction of the channel's change over 0.2 s that noise does not explain: a robust form of
the lag-one ACF. The link supplies its own null, the change from one packet to the next, so no quiet period is
needed and a capture may contain only motion. The fast score is the same over 60 to 120 ms, in which a walker
changes the channel and drift or breathing does not.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.signal import change
from wavesight.signal.grid import BAND_TONES, HOP_S, State, create_state

MAX_WINDOW_HOPS = 120
MIN_RATE_HZ = 7.5  # Sparser packets are mostly other transmitters' beacons, and get no decision.
LOG_PER_DB = np.log(10) / 10
FAST_LAG_COLUMNS = (5, 6, 7)

# Rows of `MotionScorer.feed`.
SCORE, FAST_SCORE, SUSTAINED_SCORE, QUICK_SCORE = range(4)
DEPTH_DB, ALIASED_FRACTION, NOISE_GAIN, WINDOW_PACKETS, FAULT, SCORE_ROW_COUNT = range(4, 10)
# Columns of the history: packet-weighted logarithms, but for the two counts.
_PACKETS, _REPEATS, _SHORT, _RISE, _FAST_RISE, _CURVATURE_RISE, _NOVELTY = range(7)
_SWITCHING, _WHITE, _NOISE, _INTERVAL, _DETAIL, _DETAIL_RISE, _COLUMN_COUNT = range(7, 14)


class Fault(IntEnum):
    """Why a link that delivers packets allows no decision."""

    NONE = 0
    FROZEN = 1
    NOISE = 2
    INTERPOLATED_PHASE = 3


class MotionSettings(NamedTuple):
    """The thresholds of a link without a baseline.

    Parameters
    ----------
    on, off
        Motion starts above the score `on`, and ends at the score `off`.
    floor_db
        Change below this level, relative to the mean power, is the drift of an empty room.
    """

    on: float = 0.5
    off: float = 0.25
    floor_db: float = -36.0


class ScoreParameters(NamedTuple):
    """Chosen on the six motion sets and the development placements; see `benchmarks.motion`."""

    window_hops: int = 40
    window_packets: int = 30  # A slow link extends the window to this many packets.
    min_hops: int = 20
    min_packets: int = 8
    quick_hops: int = 8
    quick_packets: int = 6
    coherence_s: float = 0.022  # A walker decorrelates the channel between packets this far apart.
    novelty_margin_db: float = 1.5
    curvature_margin_db: float = 0.7
    fast_floor_ratio: float = 2.0  # Of the fast score's floor to `MotionSettings.floor_db`.
    switching_db: float = 6.0  # An earlier packet this much nearer than the last one indicates switching.
    nearest_bias_db: float = 1.5  # The nearest of several packets is nearer than a typical one by over this.
    max_rise_db: float = 12.0  # Per hop, so that one step of the channel is not motion.
    min_filtered_rise_db: float = 1.0  # Unfiltered noise is equal at all lags, to within this.
    max_filtered_score: float = 0.65  # Above this, a rising detail is leakage from the mover.
    max_noise_correlation_db: float = 5.0  # Noise of a band's mean above that of white noise.
    max_noise_db: float = -9.0  # Per tone. Rayleigh noise has -3.7 dB, and real links at most -15 dB.


_PARAMETERS = ScoreParameters()


class MotionScorer:
    """Computes the scores of each hop from the columns of `ChangeMeter`."""

    def __init__(self, floor_db: float) -> None:
        self._floor = 10 ** (floor_db / 10)
        self._history = np.zeros((MAX_WINDOW_HOPS, _COLUMN_COUNT))
        self._state = create_state(hop_count=0)

    def feed(self, columns: Float32Array) -> Float64Array:
        """Return (`SCORE_ROW_COUNT`, hop). `SCORE` is NaN where the link allows no decision."""
        scores = np.empty((SCORE_ROW_COUNT, len(columns)))
        _score_hops(columns, self._floor, self._history, self._state, scores)
        return scores


@compile_kernel(error_model="numpy")
def _store_hop(hop: Float32Array, floor: float, row: Float64Array) -> None:
    row[:] = 0
    if hop[change.LONG] > 0:
        short = np.log(hop[0])
        max_rise = _PARAMETERS.max_rise_db * LOG_PER_DB + np.log(1 + floor / hop[0])
        row[_SHORT], row[_INTERVAL] = short, np.log(hop[change.INTERVAL])
        row[_RISE] = min(np.log(hop[change.LONG]) - short, max_rise)
        curvature = hop[change.CURVATURE]
        row[_CURVATURE_RISE] = min(np.log(curvature) - short, max_rise) if curvature > 0 else row[_RISE]
        product, count = 1.0, 0
        for column in FAST_LAG_COLUMNS:
            if hop[column] > 0:
                product, count = product * hop[column], count + 1
        row[_FAST_RISE] = min(np.log(product) / count - short, max_rise) if count else 0.0
        row[_NOVELTY] = min(np.log(hop[change.NEAREST_OLD] / hop[change.NEAREST]), max_rise)
        row[_SWITCHING] = short - np.log(hop[change.NEAREST])
        row[_NOISE] = np.log(hop[change.NOISE]) if hop[change.NOISE] > 0 else np.log(change.MIN_CHANGE)
        row[_WHITE] = row[_NOISE] - short + row[_SWITCHING] if hop[change.NOISE] > 0 else 0.0
        if hop[change.DETAIL_LONG] > 0 and hop[change.DETAIL_SHORT] > 0:
            row[_DETAIL] = np.log(hop[change.DETAIL_LONG])
            row[_DETAIL_RISE] = row[_DETAIL] - np.log(hop[change.DETAIL_SHORT])
        row[_PACKETS] = 1
        for column in range(_COLUMN_COUNT):
            row[column] *= hop[change.PACKETS]
    row[_REPEATS] = hop[change.REPEATS]


@compile_kernel(fastmath=True)
def _extend_window(
    history: Float64Array, hop_count: int, span: int, min_hops: int, min_packets: int, sums: Float64Array
) -> int:
    """Add earlier hops to `sums`, which covers the last `span`, and return the new span."""
    while span < min(hop_count, MAX_WINDOW_HOPS) and (span < min_hops or sums[_PACKETS] < min_packets):
        span += 1
        row = (hop_count - span) % MAX_WINDOW_HOPS
        for column in range(_COLUMN_COUNT):
            sums[column] += history[row, column]
    return span


@compile_kernel(error_model="numpy")
def _compute_scores(
    sums: Float64Array, floor: float, detrend: bool
) -> tuple[float, float, float, float, float]:
    """Return the score, the fast score, the excess change, its aliased fraction, and the noise gain."""
    if sums[_PACKETS] == 0:
        return np.nan, np.nan, np.nan, np.nan, 1.0
    scale = 1 / sums[_PACKETS]
    # A mover produces channels that did not occur before. A transmitter that switches beams does not.
    switching = max(sums[_SWITCHING] * scale - _PARAMETERS.switching_db * LOG_PER_DB, 0.0)
    rise = min(
        sums[_RISE] * scale, sums[_NOVELTY] * scale + _PARAMETERS.novelty_margin_db * LOG_PER_DB - switching
    )
    if detrend:  # Breathing and drift are almost linear over two long lags.
        rise = min(rise, sums[_CURVATURE_RISE] * scale + _PARAMETERS.curvature_margin_db * LOG_PER_DB)
    short = np.exp(sums[_SHORT] * scale)
    long, fast = short * np.exp(rise), short * np.exp(min(sums[_FAST_RISE] * scale, rise))

    # On a slow link the next packet already contains the motion, but its roughness across tones is noise.
    interval_s, white = np.exp(sums[_INTERVAL] * scale), np.exp(sums[_WHITE] * scale)
    aliasing = min(interval_s / _PARAMETERS.coherence_s, 1.0) ** 2
    aliased_fraction = short * (1 - min(white, 1.0)) / max(long - short * min(white, 1.0), 1e-12)
    # Half the allowance at 10 Hz, where few packets make the estimate itself uncertain.
    bias_db = _PARAMETERS.nearest_bias_db * min(HOP_S / interval_s, 1.0)
    null = short * min(white / 10 ** (bias_db / 10), 1.0) ** aliasing

    # Interpolation or a low-pass filter hides noise from the shortest lag. The detail shows how much.
    detail_rise, min_rise = sums[_DETAIL_RISE] * scale, _PARAMETERS.min_filtered_rise_db * LOG_PER_DB
    measured_null = null
    if detail_rise > min_rise:
        max_null = np.exp(sums[_DETAIL] * scale + _PARAMETERS.max_noise_correlation_db * LOG_PER_DB)
        null = max(null, min(null * np.exp(min(detail_rise, 3 * (detail_rise - min_rise))), max_null))
    fast_floor = floor * _PARAMETERS.fast_floor_ratio
    score, fast_score = 1 - (null + floor) / (long + floor), 1 - (null + fast_floor) / (fast + fast_floor)
    noise_gain = null / measured_null if score < _PARAMETERS.max_filtered_score else 1.0
    return max(score, 0.0), max(fast_score, 0.0), max(long - null, 0.0) / 2, aliased_fraction, noise_gain


@compile_kernel(error_model="numpy")
def _score_hops(
    columns: Float32Array, floor: float, history: Float64Array, states: State, scores: Float64Array
) -> None:
    state = states[0]
    sums = np.empty(_COLUMN_COUNT)
    max_log_noise = _PARAMETERS.max_noise_db * LOG_PER_DB - np.log(BAND_TONES)
    for i in range(len(columns)):
        _store_hop(columns[i], floor, history[state.hop_count % MAX_WINDOW_HOPS])
        state.hop_count += 1
        hop_count, fault = state.hop_count, Fault.NONE
        sums[:] = 0
        span = _extend_window(history, hop_count, 0, _PARAMETERS.quick_hops, _PARAMETERS.quick_packets, sums)
        scores[QUICK_SCORE, i] = _compute_scores(sums, floor, False)[0]
        recent_packet_count = recent_repeat_count = 0.0
        for age in range(min(hop_count, _PARAMETERS.min_hops)):
            recent_packet_count += history[(hop_count - 1 - age) % MAX_WINDOW_HOPS, _PACKETS]
            recent_repeat_count += history[(hop_count - 1 - age) % MAX_WINDOW_HOPS, _REPEATS]

        span = _extend_window(
            history, hop_count, span, _PARAMETERS.window_hops, _PARAMETERS.window_packets, sums
        )
        score, scores[FAST_SCORE, i], excess, scores[ALIASED_FRACTION, i], scores[NOISE_GAIN, i] = (
            _compute_scores(sums, floor, True)
        )
        scores[DEPTH_DB, i], scores[WINDOW_PACKETS, i] = 10 * np.log10(excess + 1e-7), sums[_PACKETS]
        has_packets = hop_count >= _PARAMETERS.min_hops and sums[_PACKETS] >= _PARAMETERS.min_packets
        if hop_count >= _PARAMETERS.min_hops and recent_repeat_count and not recent_packet_count:
            fault = Fault.FROZEN
        elif has_packets and sums[_NOISE] > max_log_noise * sums[_PACKETS] and score < 0.5:
            fault = Fault.NOISE

        span = _extend_window(history, hop_count, span, MAX_WINDOW_HOPS, 0, sums)
        scores[SUSTAINED_SCORE, i] = (
            _compute_scores(sums, floor, True)[1] if span == MAX_WINDOW_HOPS else np.nan
        )
        rate_hz = (sums[_PACKETS] + change.LONG_LAG_PACKETS) / (span * HOP_S)
        scores[SCORE, i] = score if has_packets and rate_hz >= MIN_RATE_HZ and fault == Fault.NONE else np.nan
        scores[FAULT, i] = fault.value
