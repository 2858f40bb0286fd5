"""Features of a motion segment: Wi-MoID's thirteen, and others from the channel's change hop by hop.

Speeds and strides are in wavelengths, so that none of them needs the carrier. The feature names are stored
in model cards. In them, ``depth`` is the change over 0.2 s above the noise; ``haste`` is the ratio of a short
lag's change to a long lag's, which grows with speed; ``flutter``, ``sway`` and ``swell`` are the RMS
difference between adjacent block means, for blocks of 1, 4 and 12 hops.
"""

from collections.abc import Sequence

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.signal.acf import LAGS_S, find_first_noise_free_lag
from wavesight.signal.change import CHANGE_LAGS_S
from wavesight.signal.frames import Frames
from wavesight.signal.gait import STEP_RATES_HZ, compute_step_spectrum
from wavesight.signal.grid import HOP_S
from wavesight.source.parameters import MAX_SEGMENT_S
from wavesight.source.segments import FeatureExtractor

FEATURE_VECTOR = "feature_vector"  # The key in `Segment.features`.

# The order and the constants below define `feature_version` 1.
GAIT_FEATURES = ("gait_prominence", "stride_length_wavelengths", "stride_time_s")
PAPER_FEATURES = (
    *GAIT_FEATURES, "speed_mean_wps", "speed_variance_wps2", "speed_q25_wps", "speed_q75_wps",
    "acf_peak", "acf_valley", "acf_peak_spacing_s", "acf_valley_spacing_s", "score_mean", "score_variance",
)  # fmt: skip
STRENGTH_FEATURES = ("depth_q10_db", "depth_median_db", "depth_q90_db", "fast_depth_db", "noise_db")
SHAPE_FEATURES = (
    "change_short_db", "change_20ms_db", "change_40ms_db", "change_80ms_db", "change_120ms_db",
    "change_400ms_db", "haste_spread_db", "haste_q90_db", "active_share", "depth_span_db",
)  # fmt: skip
SHADOW_FEATURES = ("shadow_db", "change_800ms_db")
RHYTHM_FEATURES = (
    "depth_flutter_db", "haste_flutter_db", "pace_flutter",
    "depth_sway_db", "haste_sway_db", "pace_sway",
    "depth_swell_db", "haste_swell_db", "pace_swell",
)  # fmt: skip
LINK_FEATURES = ("packet_rate_hz", "segment_s", "band")
FEATURES = (
    *PAPER_FEATURES, *STRENGTH_FEATURES, *SHAPE_FEATURES, *SHADOW_FEATURES, *RHYTHM_FEATURES, *LINK_FEATURES
)  # fmt: skip
SPEED_FEATURE, RATE_FEATURE, BAND_FEATURE = map(FEATURES.index, ("speed_mean_wps", "packet_rate_hz", "band"))
HIGH_BAND_HZ = 4e9

# Columns of `cues`: the change in dB at these lags, then the named columns, then the band amplitudes.
LAG_INDICES = np.searchsorted(CHANGE_LAGS_S, [0.005, 0.02, 0.04, 0.08, 0.12, 0.2, 0.4])
SHORT, MS20, MS40, MS80, MS120, MS200, MS400 = range(7)
NOISE, INTERVAL, PACKETS, SCORE, SPEED, PACE, PEAK, VALLEY, PEAK_SPACING, VALLEY_SPACING, BANDS = range(7, 18)
COPIED_FIELDS = ("noise", "interval_s", "packets", "quick_score", "speed_wps", "pace")
BLOCK_SIZES_HOPS = (1, 4, 12)  # The time scales of fading, of steps, and of starts and stops.
SMOOTHING_RADIUS_HOPS = 2
MIN_EXCESS_RATIO = 0.2  # Relative to the noise; a smaller excess is not measurable.
DB_PER_LOG = 10 / np.log(10)


def cues(parts: Sequence[Frames]) -> Float32Array:
    """Encode frames as the per-hop rows that `segment_features` reads.

    Parameters
    ----------
    parts : sequence of Frames
        Consecutive frames of one link, with equal band counts.

    Returns
    -------
    ndarray, shape (hop, 17 + band)
        Each row depends on its own frame only.
    """
    names = ("change", "acf", "bands", *COPIED_FIELDS)
    change, acf, bands, *columns = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
    rows = np.empty((len(change), BANDS + bands.shape[1]), np.float32)
    rows[:, NOISE : PACE + 1], rows[:, BANDS:] = np.transpose(columns), bands
    _encode_hops(change, acf, rows)
    return rows


def segment_features(rows: Float32Array, carrier_hz: float | None = None) -> Float64Array:
    """Compute the SVM's features for one segment.

    Parameters
    ----------
    rows : ndarray, shape (hop, column)
        The segment's `cues`. The bundled SVM was fitted to 40 to 120 hops of 50 ms.
    carrier_hz : float, optional
        The carrier frequency. It affects the feature ``band`` only.

    Returns
    -------
    ndarray, shape (42,)
        The values of `FEATURES`, whose names carry the units; NaN where not measurable.

    Examples
    --------
    >>> from wavesight.signal.frames import measure
    >>> from wavesight.simulation.files import simulate
    >>> rows = cues([measure(simulate("walk").recording)[100:220]])
    >>> float(segment_features(rows)[FEATURES.index("segment_s")])
    6.0
    """
    values = np.empty(len(FEATURES))
    _aggregate_hops(rows, values[len(GAIT_FEATURES) :])
    spectrum = compute_step_spectrum(rows[:, PACE].astype(np.float64))
    peak, (min_rate_hz, max_rate_hz) = int(spectrum.argmax()), STEP_RATES_HZ
    stride_s = 2 / (min_rate_hz + (max_rate_hz - min_rate_hz) * (peak + 0.5) / len(spectrum))
    values[: len(GAIT_FEATURES)] = spectrum[peak], values[SPEED_FEATURE] * stride_s, stride_s
    values[BAND_FEATURE] = encode_band(carrier_hz)
    return values


def make_vector_extractor(max_duration_s: float = MAX_SEGMENT_S) -> FeatureExtractor:
    """Return the extractor of `segment_features`."""
    return FeatureExtractor(FEATURE_VECTOR, max_duration_s, cues, segment_features)


def encode_band(carrier_hz: float | None) -> int:
    """Return -1 for 2.4 GHz, 1 for the higher bands, and 0 for an unknown carrier."""
    return 0 if carrier_hz is None else 1 if carrier_hz > HIGH_BAND_HZ else -1


@compile_kernel(error_model="numpy")
def _encode_hops(change: Float32Array, acf: Float32Array, rows: Float32Array) -> None:
    for hop in range(len(rows)):
        row, level = rows[hop], np.nan
        for column in range(len(LAG_INDICES)):  # An unmeasured lag takes the next shorter lag's value.
            level = (
                DB_PER_LOG * np.log(change[hop, LAG_INDICES[column]])
                if change[hop, LAG_INDICES[column]] > 0
                else level
            )
            row[column] = level
        row[NOISE] = DB_PER_LOG * np.log(row[NOISE]) if row[NOISE] > 0 else row[SHORT]

        curve = acf[hop]
        peak_count = valley_count = 0
        peak = valley = peak_s = valley_s = 0.0
        for lag in range(find_first_noise_free_lag(np.float64(row[INTERVAL])) + 1, len(curve) - 1):
            if curve[lag - 1] < curve[lag] >= curve[lag + 1]:
                peak_count, peak, peak_s = peak_count + 1, peak + curve[lag], LAGS_S[lag]
            elif curve[lag - 1] > curve[lag] <= curve[lag + 1]:
                valley_count, valley, valley_s = valley_count + 1, valley + curve[lag], LAGS_S[lag]
        row[PEAK] = peak / peak_count if peak_count else curve[-1]
        row[VALLEY] = valley / valley_count if valley_count else curve[-1]
        row[PEAK_SPACING] = peak_s / peak_count if peak_count else LAGS_S[-1]
        row[VALLEY_SPACING] = valley_s / (valley_count - 0.5) if valley_count else LAGS_S[-1]


@compile_kernel(error_model="numpy")
def _aggregate_hops(rows: Float32Array, values: Float64Array) -> None:
    """Write the features after `GAIT_FEATURES`, except ``band``, to `values`."""
    hop_count = len(rows)
    series, uniform = np.empty((BANDS, hop_count)), np.ones(hop_count)
    for hop in range(hop_count):
        for column in range(BANDS):
            is_missing = hop > 0 and column <= NOISE and np.isnan(rows[hop, column])
            series[column, hop] = series[column, hop - 1] if is_missing else rows[hop, column]
    excess, weights = _compute_excess_db(series)
    speed, depth = series[SPEED], excess[MS200]
    lag_ratio = series[MS20] - series[MS120]
    depth_q10, depth_q90 = _compute_quantile(depth, uniform, 0.1), _compute_quantile(depth, uniform, 0.9)

    measured = (
        *_compute_moments(speed, weights),
        _compute_quantile(speed, weights, 0.25), _compute_quantile(speed, weights, 0.75),
        _compute_mean(series[PEAK], weights), _compute_mean(series[VALLEY], weights),
        _compute_mean(series[PEAK_SPACING], weights), _compute_mean(series[VALLEY_SPACING], weights),
        *_compute_moments(series[SCORE], uniform),

        depth_q10, _compute_quantile(depth, uniform, 0.5), depth_q90,
        _compute_quantile(excess[MS40] + depth, uniform, 0.9), _compute_mean(series[NOISE], uniform),

        _compute_mean(excess[SHORT], weights), _compute_mean(excess[MS20], weights),
        _compute_mean(excess[MS40], weights), _compute_mean(excess[MS80], weights),
        _compute_mean(excess[MS120], weights), _compute_mean(excess[MS400], weights),
        _compute_moments(excess[MS40], weights)[1] ** 0.5, _compute_quantile(excess[MS20], weights, 0.9),
        _compute_mean(weights, uniform), depth_q90 - depth_q10,

        *_compute_shadowing_db(rows),
    )  # fmt: skip
    count = 0
    for value in measured:
        values[count] = value
        count += 1
    for scale in BLOCK_SIZES_HOPS:
        for signal in (series[MS120], lag_ratio, series[PACE]):
            values[count] = _compute_block_difference(signal, weights, scale)
            count += 1
    values[count], values[count + 1] = (
        _compute_mean(series[PACKETS], uniform) / HOP_S,
        hop_count * HOP_S,
    )


@compile_kernel(error_model="numpy")
def _compute_excess_db(series: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the smoothed change above the noise in dB (lag, hop), and a weight for each hop from its SNR.

    Row `MS200` is the depth; the other rows are relative to it.
    """
    hop_count = series.shape[1]
    excess, weights, smoothed = np.empty((NOISE, hop_count)), np.empty(hop_count), np.empty(NOISE + 1)
    for hop in range(hop_count):
        first, last = max(hop - SMOOTHING_RADIUS_HOPS, 0), min(hop + SMOOTHING_RADIUS_HOPS + 1, hop_count)
        for column in range(NOISE + 1):
            total = 0.0
            for neighbor in range(first, last):
                total += series[column, neighbor]
            smoothed[column] = np.exp(total / (last - first) / DB_PER_LOG)
        noise = min(smoothed[NOISE], smoothed[SHORT])
        depth = max(smoothed[MS200] - noise, MIN_EXCESS_RATIO * noise)
        for column in range(NOISE):
            power = max(smoothed[column] - noise, MIN_EXCESS_RATIO * noise)
            excess[column, hop] = DB_PER_LOG * np.log(depth if column == MS200 else power / depth)
        weights[hop] = (depth / (depth + 3 * noise)) ** 2 if depth > 0 else 0.0
    return excess, weights


@compile_kernel(error_model="numpy")
def _compute_shadowing_db(rows: Float32Array) -> tuple[float, float]:
    """Return the change over the whole segment and over 0.8 s, in dB relative to that over 0.2 s.

    Reflections decorrelate within 0.2 s. Further growth is shadowing by a tall body that crosses the paths.
    """
    sums = np.zeros((3, 2))
    for band in range(BANDS, rows.shape[1]):
        count = total = square = 0.0
        for hop in range(len(rows)):
            value = np.float64(rows[hop, band])
            if not np.isnan(value):
                count, total, square = count + 1, total + value, square + value * value
                for index, lag in ((0, 4), (1, 16)):
                    if hop >= lag and not np.isnan(rows[hop - lag, band]):
                        sums[index, 0] += (value - rows[hop - lag, band]) ** 2
                        sums[index, 1] += 1
        if count:
            sums[2, 0] += 2 * (square - total * total / count)
            sums[2, 1] += count
    reference = sums[0, 0] / sums[0, 1]
    return DB_PER_LOG * np.log(sums[2, 0] / sums[2, 1] / reference), DB_PER_LOG * np.log(
        sums[1, 0] / sums[1, 1] / reference
    )


@compile_kernel(error_model="numpy")
def _compute_moments(values: Float64Array, weights: Float64Array) -> tuple[float, float]:
    """Return the weighted mean and variance, ignoring NaN."""
    total = first = second = 0.0
    for i in range(len(values)):
        if not np.isnan(values[i]):
            total += weights[i]
            first += weights[i] * values[i]
            second += weights[i] * values[i] * values[i]
    return first / total, abs(second / total - (first / total) ** 2)


@compile_kernel(error_model="numpy")
def _compute_mean(values: Float64Array, weights: Float64Array) -> float:
    return _compute_moments(values, weights)[0]


@compile_kernel(error_model="numpy")
def _compute_quantile(values: Float64Array, weights: Float64Array, fraction: float) -> float:
    """Return a weighted quantile by bisection, which needs no sort and ignores NaN."""
    low, high, total = np.inf, -np.inf, 0.0
    for i in range(len(values)):
        if not np.isnan(values[i]):
            low, high, total = min(low, values[i]), max(high, values[i]), total + weights[i]
    for _ in range(10):
        middle, below = (low + high) / 2, 0.0
        for i in range(len(values)):
            below += weights[i] if values[i] <= middle else 0.0
        low, high = (middle, high) if below < fraction * total else (low, middle)
    return (low + high) / 2


@compile_kernel(error_model="numpy")
def _compute_block_difference(values: Float64Array, weights: Float64Array, scale: int) -> float:
    """Return the weighted RMS difference between the means of adjacent blocks of `scale` hops."""
    total = square = 0.0
    for middle in range(scale, len(values) - scale + 1):
        step = 0.0
        for i in range(scale):
            step += values[middle + i] - values[middle - 1 - i]
        if not np.isnan(step):
            total += weights[middle]
            square += weights[middle] * step * step
    return float(np.sqrt(square / total) / scale)
