"""The amplified ACF (A-ACF), and the feature maps that the networks read."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.core.recording import LIGHT_SPEED_MPS
from wavesight.signal.acf import find_first_noise_free_lag
from wavesight.signal.frames import CHANGE_LAGS_S, HOP_S, LAGS_S, Frames
from wavesight.signal.grid import compute_squared_distance
from wavesight.source.features import encode_band
from wavesight.source.parameters import MIN_SEGMENT_S
from wavesight.source.segments import FeatureExtractor, Segmenter, count_hops

FEATURE_MAP = "feature_map"  # The key in `Segment.features`.
SEGMENT_S = 3.0
SEGMENT_DURATIONS_S = tuple(index / 2 for index in range(2, 61))

# The constants below define this version, which cards store as ``picture_version``.
FEATURE_MAP_VERSION = 1
# Lag over wavelength. A source at speed v peaks at 0.54 / v on this axis, at any packet rate and carrier.
EDGES_S_PER_M = np.geomspace(0.1, 3.3, 19)
SLOWNESS_S_PER_M = np.sqrt(EDGES_S_PER_M[1:] * EDGES_S_PER_M[:-1])
DEFAULT_CARRIER_HZ = 3.6e9  # Between the bands, so that the error is at most two rows in either.
MIN_ACF = 0.3  # Limits the amplification of weak ACFs, whose shape is mostly noise.
GAIN = 6.0

# The rows after the A-ACF hold what it omits: strength, and time scales outside its lags.
AACF_ROW_COUNT = len(SLOWNESS_S_PER_M)
SHAPE_LAGS = np.searchsorted(CHANGE_LAGS_S, [0.005, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12, 0.4])
LEVEL_LAG = int(np.searchsorted(CHANGE_LAGS_S, 0.2))
# Reflections decorrelate within 0.2 s. Further growth is shadowing by a tall body.
SHADOW_LAGS_HOPS = np.array([1, 4, 16, 40])
SHADOW = AACF_ROW_COUNT + len(SHAPE_LAGS)
LEVEL = SHADOW + len(SHADOW_LAGS_HOPS)
NOISE, COHERENCE, SCORE, PACKETS, PACE, SPEED, BAND, ROW_COUNT = range(LEVEL + 1, LEVEL + 9)
STRENGTH_ROWS = slice(SHADOW, NOISE + 1)
LEVEL_OFFSET_DB, LEVEL_SCALE_DB = -28.0, 6.0
PACKET_COUNT_SCALE, SPEED_SCALE_WPS = 5.0, 10.0

# An encoded frame is the concatenation of these fields, at these offsets.
_FIELDS = ("acf", "change", "noise", "interval_s", "quick_score", "packets", "pace", "speed_wps", "bands")
_CHANGE = len(LAGS_S)
_NOISE = _CHANGE + len(CHANGE_LAGS_S)
_INTERVAL, _SCORE, _PACKETS, _PACE, _SPEED, _BANDS = range(_NOISE + 1, _NOISE + 7)


def amplified_acf(frames: Frames, carrier_hz: float | None = None) -> Float32Array:
    """Compute the A-ACF: the combined ACF's differences along lag, normalized by its height.

    Parameters
    ----------
    frames : Frames
        From `measure`.
    carrier_hz : float, optional
        The carrier frequency, which scales the lag axis. The default is 3.6 GHz.

    Returns
    -------
    ndarray, shape (18, frame)
        One row for each of `SLOWNESS_S_PER_M`. Lags that the noise affects are 0.

    Examples
    --------
    >>> from wavesight.signal.frames import measure
    >>> from wavesight.simulation.files import simulate
    >>> link = simulate("walk").recording
    >>> amplified_acf(measure(link), link.carrier_hz).shape[0]
    18
    """
    return _compute_feature_map(_encode_frames([frames]), carrier_hz, hop_count=len(frames))[:AACF_ROW_COUNT]


def aacf_segments(
    frames: Frames, carrier_hz: float | None = None, *, segment_s: float = SEGMENT_S
) -> tuple[Float64Array, Float32Array]:
    """Compute the feature maps that `analyze` passes to a network: one for every 0.5 s of motion.

    Parameters
    ----------
    frames : Frames
        From `measure`.
    carrier_hz : float, optional
        The carrier frequency. The default is 3.6 GHz.
    segment_s : float
        Duration of a segment in seconds. An event's first segments are shorter, and zero-padded on the left.

    Returns
    -------
    time_s : ndarray, shape (segment,)
        End of each segment, in seconds from the link's first packet.
    feature_maps : ndarray, shape (segment, 38, hop)
        The A-ACF in the first 18 rows; hops are 50 ms.

    Examples
    --------
    >>> from wavesight.signal.frames import measure
    >>> from wavesight.simulation.files import simulate
    >>> aacf_segments(measure(simulate("walk").recording))[1].shape[1:]
    (38, 60)
    """
    segments = Segmenter([make_map_extractor(segment_s)]).feed(frames, carrier_hz)
    feature_maps = np.array([segment.features[FEATURE_MAP] for segment in segments], np.float32)
    time_s = np.array([segment.t for segment in segments])
    return time_s, feature_maps.reshape(-1, ROW_COUNT, count_hops(segment_s))


def make_map_extractor(segment_s: float = SEGMENT_S) -> FeatureExtractor:
    """Return the extractor of feature maps (`ROW_COUNT`, hop)."""
    compute_features = partial(_compute_feature_map, hop_count=count_hops(segment_s))
    return FeatureExtractor(FEATURE_MAP, segment_s, _encode_frames, compute_features)


def compute_depth_db(feature_maps: NDArray[np.floating]) -> Float64Array:
    """Return each map's change over 0.2 s in dB, averaged over the last `MIN_SEGMENT_S`."""
    levels = feature_maps[:, LEVEL, -count_hops(MIN_SEGMENT_S) :]
    return np.asarray(LEVEL_OFFSET_DB + LEVEL_SCALE_DB * levels.mean(axis=1, dtype=np.float64))


@compile_kernel(error_model="numpy")
def compute_packet_rate_hz(feature_map: Float32Array) -> float:
    """Return the mean packet rate of a feature map, excluding its padding."""
    packets = feature_map[PACKETS]
    packets = packets[(packets > 0).argmax() :]
    return float(packets.sum()) * PACKET_COUNT_SCALE / (len(packets) * HOP_S)


def _encode_frames(parts: Sequence[Frames]) -> Float32Array:
    fields = [np.concatenate([getattr(part, name) for part in parts], dtype=np.float32) for name in _FIELDS]
    return np.column_stack(fields)


@cache
def _compute_edge_indices(carrier_hz: float) -> Float64Array:
    """Return the fractional index in `LAGS_S` of each of `EDGES_S_PER_M`."""
    return np.asarray(np.interp(EDGES_S_PER_M * LIGHT_SPEED_MPS / carrier_hz, LAGS_S, np.arange(len(LAGS_S))))


def _compute_feature_map(rows: Float32Array, carrier_hz: float | None, *, hop_count: int) -> Float32Array:
    """Return (`ROW_COUNT`, `hop_count`) values of order 1, zero-padded on the left."""
    feature_map = np.zeros((ROW_COUNT, hop_count), np.float32)
    edge_indices = _compute_edge_indices(carrier_hz or DEFAULT_CARRIER_HZ)
    _fill_feature_map(rows, edge_indices, encode_band(carrier_hz), feature_map)
    return feature_map


@compile_kernel(error_model="numpy")
def _fill_feature_map(
    rows: Float32Array, edge_indices: Float64Array, band: int, feature_map: Float32Array
) -> None:
    column, levels = np.zeros(ROW_COUNT), np.full(_NOISE + 1, np.nan)
    valid_hops = np.zeros(len(rows), np.int64)  # For each hop, the latest one with packets.
    for hop in range(len(rows)):
        frame = rows[hop]
        _amplify_acf(frame, edge_indices, column)
        # An unmeasured lag takes the next shorter lag's value, and a hop without packets the previous hop's.
        level = np.nan
        for lag in range(_CHANGE, _NOISE + 1):
            level = _normalize_power(frame[lag]) if frame[lag] > 0 else level
            levels[lag] = levels[lag] if np.isnan(level) else level
        column[LEVEL], column[NOISE] = levels[_CHANGE + LEVEL_LAG], levels[_NOISE]
        for row in range(len(SHAPE_LAGS)):
            column[AACF_ROW_COUNT + row] = levels[_CHANGE + SHAPE_LAGS[row]] - column[LEVEL]

        valid_hops[hop] = hop if frame[_PACKETS] else valid_hops[max(hop - 1, 0)]
        bands = rows[valid_hops[hop], _BANDS:]
        for row in range(len(SHADOW_LAGS_HOPS)):
            lagged_bands = rows[valid_hops[max(hop - SHADOW_LAGS_HOPS[row], 0)], _BANDS:]
            change = compute_squared_distance(bands, lagged_bands) / len(bands)
            column[SHADOW + row] = _normalize_power(change) if change > 0 else column[LEVEL]
        column[SCORE], column[PACKETS] = frame[_SCORE], frame[_PACKETS] / PACKET_COUNT_SCALE
        column[PACE], column[SPEED] = 2 * frame[_PACE] + 1, np.log(frame[_SPEED] / SPEED_SCALE_WPS)
        column[BAND] = band
        for row in range(ROW_COUNT):
            feature_map[row, hop - len(rows)] = column[row] if np.isfinite(column[row]) else 0.0


@compile_kernel(error_model="numpy")
def _amplify_acf(frame: Float32Array, edge_indices: Float64Array, column: Float64Array) -> None:
    """Write the A-ACF, and the ACF at the first noise-free lag, to `column`."""
    first_lag = find_first_noise_free_lag(np.float64(frame[_INTERVAL]))
    column[COHERENCE], previous_height = frame[first_lag], 0.0
    for edge in range(len(edge_indices)):
        position = min(max(edge_indices[edge], first_lag), len(LAGS_S) - 1.001)
        index = int(position)
        height = frame[index] + (position - index) * (frame[index + 1] - frame[index])
        if edge:
            column[edge - 1] = (height - previous_height) * GAIN / max(frame[first_lag], MIN_ACF)
        previous_height = height


@compile_kernel(inline="always")
def _normalize_power(power: float) -> float:
    return float(10 * np.log10(power) - LEVEL_OFFSET_DB) / LEVEL_SCALE_DB
