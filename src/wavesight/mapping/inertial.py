"""Pedestrian dead reckoning: orientation by sensor fusion, and distance by step counting."""

from dataclasses import dataclass, field
from typing import NamedTuple

import imufusion
import numpy as np
from scipy import constants
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.spatial.transform import Rotation

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.mapping.trace import Readings, Trace, resample_columns

RATE_HZ = 50
TRACE_DECIMATION = 5  # A trace at 10 Hz resolves 15 cm at walking speed.
MAX_DURATION_S = 6 * 3600


class DeadReckoningParameters(NamedTuple):
    """The attitude filter, the step detector and the step model.

    `subject_exponent` is Weinberg's. The rest was fitted offline to the surveyed waypoints of the Indoor
    Location Competition 2.0 and IPIN 2023 walks, which ``python -m benchmarks.mapping real`` scores.
    """

    fusion_gain: float = 0.3
    min_peak_mps2: float = 0.3
    min_prominence_mps2: float = 0.8
    max_tilt_std_rad: float = 0.3  # Over 2 s. More means that the phone is being waved, as for calibration.
    max_step_interval_s: float = 1.2
    min_bout_step_count: int = 4  # Fewer peaks between two stops come from handling the phone.
    reference_speed_mps: float = 1.265
    reference_amplitude_mps2: float = 5.0
    subject_exponent: float = 0.25
    step_exponent: float = 0.4
    turn_decay_per_rad: float = 2.3


DEAD_RECKONING = DeadReckoningParameters()


@dataclass(frozen=True, eq=False)
class InertialLog:
    """The sensors of one device, each (sample, 4): time in seconds, then x, y and z. Gravity is included."""

    name: str
    acceleration_mps2: Float64Array
    rotation_rad_s: Float64Array
    field_ut: Float64Array
    wifi: Readings = field(default_factory=Readings)


@dataclass(frozen=True, eq=False)
class FusedLog:
    """A tilt-compensated log at `RATE_HZ`. `field_ut` is forward, left and up; `up` is in device axes."""

    time_s: Float64Array
    heading_rad: Float64Array
    vertical_mps2: Float64Array
    up: Float64Array
    field_ut: Float64Array | None


def fuse_sensors(log: InertialLog) -> FusedLog:
    """Estimate the attitude without the magnetometer, which steel distorts indoors."""
    for sensor, rows in (("accelerometer", log.acceleration_mps2), ("gyroscope", log.rotation_rad_s)):
        if len(rows) < 10 or not np.isfinite(rows).all():
            raise InputError(f"{log.name}: needs 10 or more finite {sensor} readings, got {len(rows)} rows")
    start_s, end_s = log.acceleration_mps2[:, 0].min(), log.acceleration_mps2[:, 0].max()
    if not 1 <= end_s - start_s <= min(MAX_DURATION_S, len(log.acceleration_mps2) / 5):
        raise InputError(
            f"{log.name}: a log must last from 1 s to 6 hours at 5 Hz or more, "
            f"got {len(log.acceleration_mps2)} samples over {end_s - start_s:g} s"
        )
    time_s = np.arange(start_s, end_s, 1 / RATE_HZ)
    acceleration = _resample_sensor(time_s, log.acceleration_mps2)
    if not 7 < (magnitude := np.median(np.linalg.norm(acceleration, axis=1))) < 14:
        raise InputError(
            f"{log.name}: acceleration must be in m/s2 and include gravity, got a median of {magnitude:.3g}"
        )
    attitude = _estimate_attitude(acceleration, _resample_sensor(time_s, log.rotation_rad_s))
    axes = attitude.as_matrix()
    # The device's x axis points right, and is horizontal unless the phone is upright in landscape.
    lateral_axis = int(np.abs(axes[:, 2, 0]).mean() > 0.7)
    heading_rad = np.unwrap(np.arctan2(axes[:, 1, lateral_axis], axes[:, 0, lateral_axis])) + np.pi / 2
    if lateral_axis and axes[:, 2, 0].mean() > 0:
        heading_rad += np.pi
    field_ut = None
    if len(log.field_ut):
        x, y, z = attitude.apply(_resample_sensor(time_s, log.field_ut)).T
        horizontal = (x + 1j * y) * np.exp(-1j * heading_rad)
        field_ut = np.column_stack([horizontal.real, horizontal.imag, z])
    return FusedLog(time_s, heading_rad, attitude.apply(acceleration)[:, 2], axes[:, 2], field_ut)


def _resample_sensor(time_s: Float64Array, rows: Float64Array) -> Float64Array:
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    decimation = max(1, round(len(rows) / len(time_s)))
    return resample_columns(time_s, rows[:, 0], uniform_filter1d(rows[:, 1:], decimation, axis=0))


def _estimate_attitude(acceleration_mps2: Float64Array, rotation_rad_s: Float64Array) -> Rotation:
    fusion = imufusion.Ahrs()
    fusion.set_settings(imufusion.AhrsSettings(sample_rate=RATE_HZ, gain=DEAD_RECKONING.fusion_gain))
    # The filter's start-up holds the heading at zero for 3 s, and many walks begin immediately.
    fusion.skip_startup()
    initial = Rotation.align_vectors([0, 0, 1], acceleration_mps2[:RATE_HZ].mean(axis=0) + 1e-9)[0]
    fusion.set_quaternion(initial.as_quat(scalar_first=True))
    samples = zip(np.degrees(rotation_rad_s), acceleration_mps2 / constants.g, strict=True)
    quaternions = [fusion.update_no_magnetometer(*sample).get_quaternion() for sample in samples]
    return Rotation.from_quat(np.array(quaternions), scalar_first=True)


def _estimate_distance_m(log: FusedLog) -> Float64Array:
    """Return the cumulative distance. Step length grows with the acceleration, and shrinks in a turn."""
    from scipy.signal import butter, find_peaks, sosfiltfilt

    model = DEAD_RECKONING
    signal = sosfiltfilt(butter(2, [0.7, 3], "band", fs=RATE_HZ, output="sos"), log.vertical_mps2)
    steps, _ = find_peaks(
        signal,
        model.min_peak_mps2,
        prominence=model.min_prominence_mps2,
        distance=RATE_HZ // 3,
        wlen=4 * RATE_HZ,
    )
    tilt_variance = 1 - (uniform_filter1d(log.up, 2 * RATE_HZ, axis=0) ** 2).sum(axis=1)
    steps = steps[maximum_filter1d(tilt_variance, 4 * RATE_HZ)[steps] < model.max_tilt_std_rad**2]
    bout = np.cumsum(np.diff(steps, prepend=0) > model.max_step_interval_s * RATE_HZ)
    steps = steps[np.bincount(bout)[bout] >= model.min_bout_step_count]
    step_m = np.zeros_like(log.time_s)
    if not len(steps):
        return step_m
    gaps_s = np.diff(steps) / RATE_HZ
    period_s = np.minimum(np.append(gaps_s[0], gaps_s), 1.2 * np.append(gaps_s, gaps_s[-1])).clip(0.35, 0.9)
    amplitude = (maximum_filter1d(signal, 30) + maximum_filter1d(-signal, 30))[steps]
    subject_amplitude = np.percentile(amplitude, 75)
    heading_rad = np.pad(uniform_filter1d(log.heading_rad, RATE_HZ // 2), RATE_HZ // 4, mode="edge")
    turn_rad = np.abs(heading_rad[steps + RATE_HZ // 4 * 2] - heading_rad[steps])
    ratio = subject_amplitude / model.reference_amplitude_mps2
    subject_mps = model.reference_speed_mps * ratio**model.subject_exponent
    speed_mps = subject_mps * (amplitude / subject_amplitude) ** model.step_exponent
    step_m[steps] = speed_mps * np.exp(-model.turn_decay_per_rad * turn_rad) * period_s
    return np.cumsum(uniform_filter1d(step_m, RATE_HZ // 2 + 2, mode="constant").clip(0))


def estimate_walk_trace(log: InertialLog) -> Trace:
    """Return the trace of a person who holds the phone in front of them."""
    fused = fuse_sensors(log)
    rows = np.unique(np.append(np.arange(0, len(fused.time_s), TRACE_DECIMATION), len(fused.time_s) - 1))
    heading_rad = uniform_filter1d(fused.heading_rad, TRACE_DECIMATION)[rows]
    field_ut = (
        None if fused.field_ut is None else uniform_filter1d(fused.field_ut, TRACE_DECIMATION, axis=0)[rows]
    )
    distance_m = _estimate_distance_m(fused)[rows]
    return Trace(log.name, fused.time_s[rows], distance_m, heading_rad, field_ut, log.wifi, on_foot=True)
