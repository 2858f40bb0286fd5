"""All traces as one set of arrays, resampled uniformly in distance to remove speed and pauses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.mapping.trace import Readings, Trace, resample_columns

SPACING_M = 0.25
MAX_GYRO_BIAS_RAD_S = 0.02
RSSI_RANGE_DBM = (-100, 0)  # Exclusive: loggers write either limit for a missing reading.
MAX_RSSI_CURVE_COUNT = 6
# Ridge term of the magnetometer offset fit: the distance walked in turns at which it is shrunk by half.
HARD_IRON_PRIOR_M = 10.0


@dataclass(frozen=True, eq=False)
class SampledTraces:
    """The concatenated samples of all traces, `SPACING_M` apart.

    Attributes
    ----------
    offsets : ndarray, shape (trace + 1,)
        The index of each trace's first sample, then the total count.
    time_s, odometry_m, heading_rad : ndarray, shape (sample,)
        In each trace's own frame, whose y axis is north if `has_compass`.
    field_ut : ndarray, shape (sample, 3) or (sample, 1)
        East, north and up if `has_compass`, else the magnitude. NaN for a trace without a magnetometer.
    rssi_dbm : ndarray, shape (sample, curve)
        Smoothed RSSI of the access points with the most readings; NaN where there is none.
    readings : tuple of ndarray, shape (reading,)
        For every WiFi reading: the nearest sample, the access point's index, and the RSSI in dBm.
    """

    traces: Sequence[Trace]
    offsets: Int64Array
    time_s: Float64Array
    odometry_m: PointArray
    heading_rad: Float64Array
    field_ut: Float64Array
    rssi_dbm: Float64Array
    readings: tuple[Int64Array, Int64Array, Float64Array]
    has_compass: bool

    def __len__(self) -> int:
        return len(self.time_s)

    @cached_property
    def trace_index(self) -> Int64Array:
        """The trace of each sample."""
        return np.repeat(np.arange(len(self.traces)), np.diff(self.offsets))

    @cached_property
    def spans(self) -> list[slice]:
        """The samples of each trace."""
        return [slice(start, stop) for start, stop in pairwise(self.offsets.tolist())]

    def shift_indices(self, distance_m: float) -> Int64Array:
        """Return for each sample the index of the one `distance_m` ahead, clipped to its trace."""
        shifted = np.arange(len(self)) + round(distance_m / SPACING_M)
        return np.clip(shifted, self.offsets[self.trace_index], self.offsets[self.trace_index + 1] - 1)

    def smooth_values(self, values: Float64Array, sigma_m: float, order: int = 0) -> Float64Array:
        """Apply a Gaussian filter within each trace; `order=1` gives the derivative per meter."""
        sigma = sigma_m / SPACING_M
        parts = [gaussian_filter1d(values[span], sigma, 0, order, mode="nearest") for span in self.spans]
        return np.asarray(np.concatenate(parts) / SPACING_M**order)

    def compute_bend_rad(self, sigma_m: float) -> Float64Array:
        """Return the change of the smoothed heading from 1 m before each sample to 1 m after it."""
        heading_rad = self.smooth_values(self.heading_rad, sigma_m)
        return heading_rad[self.shift_indices(1)] - heading_rad[self.shift_indices(-1)]

    def select_indices(self, spacing_m: float) -> Int64Array:
        """Return samples about `spacing_m` apart, including both ends of each trace."""
        counts = np.maximum(2, np.rint(np.diff(self.offsets) * SPACING_M / spacing_m).astype(int) + 1)
        indices = map(np.linspace, self.offsets[:-1], self.offsets[1:] - 1, counts, strict=True)
        return np.asarray(np.rint(np.concatenate(list(indices))), np.int64)

    def find_nearest_index(self, selection: Int64Array) -> Int64Array:
        """Return for each sample the index of the nearest element of a `select_indices` result."""
        return np.searchsorted((selection[1:] + selection[:-1]) / 2, np.arange(len(self)))


def resample_traces(traces: Sequence[Trace]) -> SampledTraces:
    """Calibrate the sensors of each trace, and resample it in distance."""
    has_compass = _detect_compass(traces)
    times_s, *series = zip(*(_resample_trace(trace, has_compass) for trace in traces), strict=True)
    offsets = np.cumsum([0, *map(len, times_s)])
    wifis = [_select_valid_readings(trace) for trace in traces]
    sample_indices = [
        offset + np.rint(np.interp(wifi.time_s, trace.time_s, _compute_row_indices(trace))).astype(np.int64)
        for trace, wifi, offset in zip(traces, wifis, offsets[:-1], strict=True)
    ]
    access_points = pd.factorize(np.concatenate([wifi.access_point for wifi in wifis]))[0]
    levels_dbm = np.concatenate([wifi.rssi_dbm for wifi in wifis])
    readings = np.concatenate(sample_indices), access_points, levels_dbm
    time_s, odometry_m, heading_rad, field_ut = map(np.concatenate, (times_s, *series))
    rssi_dbm = _compute_rssi_curves(*readings, offsets)
    return SampledTraces(
        traces, offsets, time_s, odometry_m, heading_rad, field_ut, rssi_dbm, readings, has_compass
    )


def _count_samples(trace: Trace) -> int:
    return max(2, round(trace.length_m / SPACING_M) + 1)


def _compute_row_indices(trace: Trace) -> Float64Array:
    """Return the fractional sample index of each row of a trace."""
    samples_per_m = (_count_samples(trace) - 1) / max(trace.length_m, 1e-9)
    return (trace.distance_m - float(trace.distance_m[0])) * samples_per_m


def interpolate_row_positions(trace: Trace, position_m: PointArray) -> PointArray:
    """Return the positions at a trace's original rows, given those at its samples."""
    rows = _compute_row_indices(trace)
    return np.asarray(np.interp(rows, np.arange(len(position_m)), position_m), np.complex128)


def _select_valid_readings(trace: Trace) -> Readings:
    wifi = trace.concurrent_wifi
    return wifi[(wifi.rssi_dbm > RSSI_RANGE_DBM[0]) & (wifi.rssi_dbm < RSSI_RANGE_DBM[1])]


def _get_horizontal_field_ut(trace: Trace) -> PointArray | None:
    if trace.field_ut is None or trace.field_ut.shape[1] < 3 or np.isnan(trace.field_ut).all(axis=0).any():
        return None
    field_ut = resample_columns(trace.time_s, trace.time_s, trace.field_ut)
    return field_ut[:, 0] + 1j * field_ut[:, 1]


def _detect_compass(traces: Sequence[Trace]) -> bool:
    """Return whether 80 % of the traces have a field vector, and it rotates opposite to the heading."""
    compass_coherence = other_coherence = 0.0
    missing_count = 0
    for trace in traces:
        if (horizontal_ut := _get_horizontal_field_ut(trace)) is None:
            missing_count += 1
            continue
        weighted = np.exp(1j * np.angle(horizontal_ut)) * np.gradient(trace.distance_m)
        rotation = np.exp(1j * trace.heading_rad)
        compass_coherence += float(abs(weighted @ rotation))
        other_coherence += max(float(abs(weighted.sum())), float(abs(weighted @ rotation.conj())))
    return bool(compass_coherence > other_coherence) and missing_count <= 0.2 * len(traces)


def _estimate_gyro_bias_rad_s(trace: Trace) -> float:
    """Return the gyroscope's bias, or 0 if it is not observable."""
    grid_s = np.linspace(trace.time_s[0], trace.time_s[-1], 2 + min(int(np.ptp(trace.time_s) / 3), 10_000))

    def compute_rates(values: Float64Array) -> Float64Array:
        return np.asarray(np.diff(np.interp(grid_s, trace.time_s, values)) / max(np.diff(grid_s)[0], 1e-9))

    rates = compute_rates(trace.heading_rad)
    is_steady = np.abs(rates) < MAX_GYRO_BIAS_RAD_S
    if not trace.on_foot:
        # A wheeled base mostly goes straight or stands, so its median yaw rate is the bias.
        if is_steady.sum() < 5:
            return 0.0
        median = float(np.median(rates[is_steady]))
        variance = float(rates[is_steady].var() / is_steady.sum())
        return median * max(0.0, 1 - 3 * variance / (median**2 + 1e-12))
    if (horizontal_ut := _get_horizontal_field_ut(trace)) is None:
        return 0.0
    # A hand sways, but at rest the field's direction is constant, even inside an anomaly.
    world_field_ut = gaussian_filter1d(horizontal_ut * np.exp(1j * trace.heading_rad), 6)
    rates = compute_rates(np.unwrap(np.angle(world_field_ut)))
    is_steady &= (np.abs(rates) < MAX_GYRO_BIAS_RAD_S) & (compute_rates(trace.distance_m) < 0.02)
    return float(np.median(rates[is_steady])) if is_steady.sum() >= 5 else 0.0


def _resample_trace(
    trace: Trace, has_compass: bool
) -> tuple[Float64Array, PointArray, Float64Array, Float64Array]:
    """Return the time, centered position, heading and field at each sample."""
    rows = _compute_row_indices(trace)
    # Filtering at four times the rate keeps the noise of a fast sensor from aliasing.
    oversampled = np.linspace(0, rows[-1], 4 * _count_samples(trace) - 3)

    def decimate_columns(values: Float64Array) -> Float64Array:
        filtered = gaussian_filter1d(resample_columns(oversampled, rows, values), 2, 0, mode="nearest")
        return np.asarray(filtered[::4])

    heading_rad = trace.heading_rad - _estimate_gyro_bias_rad_s(trace) * (trace.time_s - trace.time_s[0])
    field_ut = np.full((len(rows), 3 if has_compass else 1), np.nan)
    if trace.field_ut is not None and not has_compass:
        field_ut = np.linalg.norm(trace.field_ut, axis=1, keepdims=True)
    elif trace.field_ut is not None and (horizontal_ut := _get_horizontal_field_ut(trace)) is not None:
        rotation, weights_m = np.exp(1j * heading_rad), np.gradient(trace.distance_m) + 1e-12
        # The component of the field that rotates with the device is its hard-iron offset.
        centered = rotation - np.average(rotation, weights=weights_m)
        covariance = (centered.conj() * weights_m) @ (horizontal_ut * rotation)
        offset_ut = covariance / (np.abs(centered) ** 2 @ weights_m + HARD_IRON_PRIOR_M)
        world_ut = (horizontal_ut - offset_ut) * rotation
        correction_rad = np.pi / 2 - np.angle(world_ut @ weights_m)
        heading_rad, world_ut = heading_rad + correction_rad, world_ut * np.exp(1j * correction_rad)
        field_ut = np.column_stack([world_ut.real, world_ut.imag, trace.field_ut[:, 2]])
    steps_m = np.diff(trace.distance_m) * np.exp(0.5j * (heading_rad[1:] + heading_rad[:-1]))
    path_m = np.interp(oversampled[::4], rows, np.cumsum(np.append(0, steps_m)))
    time_s = np.interp(oversampled[::4], rows, trace.time_s)
    sampled_heading_rad = decimate_columns(heading_rad[:, None])[:, 0]
    return time_s, path_m - path_m.mean(), sampled_heading_rad, decimate_columns(field_ut)


def _compute_rssi_curves(
    sample_index: Int64Array, access_point: Int64Array, rssi_dbm: Float64Array, offsets: Int64Array
) -> Float64Array:
    most_frequent = np.argsort(-np.bincount(access_point), kind="stable")[:MAX_RSSI_CURVE_COUNT]
    curves = np.full((offsets[-1], len(most_frequent)), np.nan)
    for column, index in enumerate(most_frequent):
        mask = access_point == index
        sums = np.column_stack(
            [np.bincount(sample_index[mask], weights, offsets[-1]) for weights in (rssi_dbm[mask], None)]
        )
        for start, end in pairwise(offsets):
            # A sigma of 1 m removes fast fading and keeps shadowing.
            total, count = gaussian_filter1d(sums[start:end], 1 / SPACING_M, 0, mode="constant").T
            np.divide(total, count, out=curves[start:end, column], where=count > 1e-3)
    return curves
