"""Each link's empty-room statistics, and a frame's deviation from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.jit import compile_kernel
from wavesight.positioning.frames import Frame, StreamRegistry, pad_last_axis

DB_PER_NEPER = 20 / np.log(10)  # Converts a small relative change of amplitude to dB.
MAX_FRAME_COUNT = 2000


class BaselineParameters(NamedTuple):
    """Tuned on simulation and the first half of the Utah basement walk.

    ``python -m benchmarks.positioning`` measures the result.
    """

    default_noise_db2: float = 1.0  # For a link with fewer than `min_frame_count` frames.
    min_frame_count: int = 4
    first_estimate_s: float = 5.0
    learning_s: float = 600.0
    drift_time_constant_s: float = 60.0
    activity_window_s: float = 14.0  # Longer than a walker's pause.


BASELINE = BaselineParameters()


@dataclass(frozen=True)
class Deviation:
    """Per link: sample count, mean square and mean loss relative to the baseline, and fluctuation."""

    time_s: float
    count: Float64Array
    energy_db2: Float64Array
    loss_db: Float64Array
    fluctuation_db2: Float64Array


class Baseline:
    """Each stream's empty-room amplitude, and each link's noise variance and mean sample count per frame."""

    def __init__(self, streams: StreamRegistry) -> None:
        self.streams = streams
        self.amplitude, self.noise_db2, self.count = np.zeros(0), np.zeros(0), np.zeros(0)
        self.revision = 0
        self._calibrated = np.zeros(0)  # 1 for a stream whose amplitude is final.
        self._history: list[Frame] = []
        self._next_estimate_s = np.inf

    @property
    def link_indices(self) -> Int64Array:
        """The link of each stream in `amplitude`."""
        return self.streams.link_indices[: len(self.amplitude)]

    @property
    def power(self) -> Float64Array:
        """Each link's mean power; NaN while it is unknown."""
        return compute_link_means(self.amplitude[None] ** 2, self.link_indices).ravel()

    def calibrate_streams(self, frames: Iterable[Frame], *, empty: bool) -> int:
        """Estimate the uncalibrated streams from a recording, and return their count."""
        initial_count = self._calibrated.sum()
        if frames := _decimate_frames(frames):
            self._estimate_statistics(frames, empty=empty)
            self._calibrated = np.isfinite(self.amplitude) * 1.0
        return int(self._calibrated.sum() - initial_count)

    def measure_activity(self, frames: Iterable[Frame]) -> float:
        """Return a recording's median log fluctuation; NaN if it has too few frames."""
        frames = _decimate_frames(frames)
        size = len(self.amplitude)
        fluctuation = np.array([pad_last_axis(frame.fluctuation, size, np.nan) for frame in frames])
        fluctuation_db2 = DB_PER_NEPER**2 * compute_link_means(fluctuation, self.link_indices) / self.power
        valid = np.isfinite(fluctuation_db2).sum(axis=0) >= BASELINE.min_frame_count
        time_s = np.array([frame.time_s for frame in frames])
        return (
            float(np.median(_compute_activity(fluctuation_db2[:, valid], time_s))) if valid.any() else np.nan
        )

    def compare_frame(self, frame: Frame) -> Deviation:
        """Compute a frame's deviation. Uncalibrated streams are estimated from their first ten minutes."""
        self._resize_arrays(len(frame.count))
        if self._history or (frame.count > 0)[self._calibrated[: len(frame.count)] == 0].any():
            self._learn_frame(frame)
        columns = _compute_deviation(
            frame.count, frame.amplitude, frame.variance, frame.fluctuation, self.amplitude, self.link_indices
        )
        return Deviation(frame.time_s, *columns)

    def track_drift(
        self, frame: Frame, deviation: Deviation, elapsed_s: float, *, update_noise: bool
    ) -> None:
        """Update the moving averages with a frame of the empty room."""
        rate, size = min(elapsed_s / BASELINE.drift_time_constant_s, 0.1), len(frame.count)
        self.amplitude[:size] += rate * np.nan_to_num(frame.amplitude - self.amplitude[:size])
        noise_db2 = np.minimum(deviation.fluctuation_db2, 4 * self.noise_db2 + 1)
        self.noise_db2 += update_noise * rate * np.nan_to_num(noise_db2 - self.noise_db2)

    def replace_amplitude(self, amplitude: Float64Array) -> None:
        """Use the finite values of `amplitude` as the new empty-room state."""
        size = len(amplitude)
        self.amplitude[:size] = np.where(np.isfinite(amplitude), amplitude, self.amplitude[:size])
        self.revision += 1

    def clear_history(self) -> None:
        """Discard the frames that are buffered for learning, after a clock reset."""
        self._history = []

    def _resize_arrays(self, stream_count: int) -> None:
        if stream_count > len(self.amplitude):
            self.amplitude = pad_last_axis(self.amplitude, stream_count, np.nan)
            self._calibrated = pad_last_axis(self._calibrated, stream_count, 0)
            link_count = int(self.link_indices.max()) + 1
            self.noise_db2 = pad_last_axis(self.noise_db2, link_count, BASELINE.default_noise_db2)
            self.count = pad_last_axis(self.count, link_count, 1)
            self.revision += 1

    def _learn_frame(self, frame: Frame) -> None:
        if not self._history:
            self._next_estimate_s = frame.time_s + BASELINE.first_estimate_s
        self._history.append(frame)
        duration_s = frame.time_s - self._history[0].time_s
        if duration_s >= BASELINE.learning_s or len(self._history) >= MAX_FRAME_COUNT:
            self.calibrate_streams(self._history, empty=False)
            self._history = []
        elif frame.time_s >= self._next_estimate_s:
            self._estimate_statistics(self._history, empty=False)
            self._next_estimate_s = frame.time_s + 0.3 * duration_s

    def _estimate_statistics(self, frames: Sequence[Frame], *, empty: bool) -> None:
        self._resize_arrays(len(frames[-1].count))
        links = self.link_indices
        count, amplitude, variance, fluctuation = (
            np.array([pad_last_axis(getattr(frame, name), len(links), np.nan) for frame in frames])
            for name in ("count", "amplitude", "variance", "fluctuation")
        )
        power = compute_link_means(_compute_weighted_mean(amplitude, np.ones(1))[None] ** 2, links)
        fluctuation_db2 = DB_PER_NEPER**2 * compute_link_means(fluctuation, links) / power
        time_s = np.array([frame.time_s for frame in frames])
        weights, noise_db2 = _estimate_idle_state(fluctuation_db2, time_s)
        if empty:
            weights = weights.round()  # Excludes the operator leaving or returning.
            level = _compute_weighted_mean(amplitude, weights)
            energy = compute_link_means(variance + (amplitude - level) ** 2, links)
            noise_db2 = _compute_weighted_mean(DB_PER_NEPER**2 * energy / power, weights)
        else:
            # Every frame gets some weight, because a person may stand still in the least active ones.
            level = _estimate_robust_level(amplitude, weights + 0.1)

        link_counts = compute_link_means(np.nan_to_num(count), links) * np.bincount(links)
        updated = np.bincount(links, self._calibrated) == 0
        updated &= np.isfinite(fluctuation_db2).sum(axis=0) >= BASELINE.min_frame_count
        self.noise_db2[updated] = noise_db2[updated]
        mean_count = _compute_weighted_mean(link_counts, np.sign(link_counts))
        self.count = np.fmax(mean_count, self.count * ~np.isfinite(power[0]))
        self.amplitude = np.where(self._calibrated > 0, self.amplitude, level)
        self.revision += 1


def _decimate_frames(frames: Iterable[Frame]) -> list[Frame]:
    """Select at most `MAX_FRAME_COUNT` frames at a uniform stride."""
    selected: list[Frame] = []
    stride = 1
    for index, frame in enumerate(frames):
        if index % stride == 0:
            selected.append(frame)
        if len(selected) > MAX_FRAME_COUNT:
            selected, stride = selected[::2], 2 * stride
    return selected


def _compute_weighted_mean(values: Float64Array, weights: Float64Array) -> Float64Array:
    """Average over axis 0, ignoring NaN."""
    weights = np.isfinite(values) * weights
    with np.errstate(invalid="ignore"):
        return np.asarray((np.nan_to_num(values) * weights).sum(axis=0) / weights.sum(axis=0))


def _compute_moving_average(values_db2: Float64Array, time_s: Float64Array, window_s: float) -> Float64Array:
    terms = [np.nan_to_num(values_db2), np.isfinite(values_db2)]
    sums = np.pad(terms, ((0, 0), (1, 0), (0, 0))).cumsum(axis=1)
    start, stop = np.searchsorted(time_s, [time_s - window_s / 2, time_s + window_s / 2])
    total, count = sums[:, stop] - sums[:, start]
    return np.where(count > 0, total / np.maximum(count, 1), BASELINE.default_noise_db2)


def _compute_activity(fluctuation_db2: Float64Array, time_s: Float64Array) -> Float64Array:
    """Average the log of the smoothed (frame, link) fluctuation over the links."""
    smoothed_db2 = _compute_moving_average(fluctuation_db2, time_s, BASELINE.activity_window_s)
    return np.asarray(np.log(smoothed_db2 + 0.2).mean(axis=1))


def _estimate_idle_state(
    fluctuation_db2: Float64Array, time_s: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return (frame, 1) weights that favor the frames of lowest activity, and each link's noise variance."""
    activity = _compute_activity(fluctuation_db2, time_s)[:, None]
    weights = np.exp(-5 * np.maximum(activity - np.quantile(activity, 0.05) - 0.2, 0)) + 1e-9
    # If the site is never empty, each link still has its own idle intervals.
    window_s = max(3.0, 8 * np.ptp(time_s) / len(time_s))
    idle_db2 = np.quantile(_compute_moving_average(fluctuation_db2, time_s, window_s), 0.25, axis=0)
    return weights, np.minimum(_compute_weighted_mean(fluctuation_db2, weights), 1.4 * idle_db2)


def _estimate_robust_level(amplitude: Float64Array, weights: Float64Array) -> Float64Array:
    """Average the values near the weighted median, which alone would be quantized to 1 dB."""
    order = np.argsort(amplitude, axis=0)
    cumulative = np.take_along_axis(weights * np.isfinite(amplitude), order, axis=0).cumsum(axis=0)
    streams = np.arange(amplitude.shape[1])
    median = amplitude[order[(cumulative >= cumulative[-1] / 2).argmax(axis=0), streams], streams]
    return _compute_weighted_mean(amplitude, weights * (np.abs(amplitude / median - 1) < 0.3))


@compile_kernel(error_model="numpy")
def compute_link_means(values: Float64Array, link_indices: Int64Array) -> Float64Array:
    """Average (row, stream) to (row, link), ignoring NaN."""
    sums = np.zeros((2, len(values), link_indices.max() + 1))
    for row in range(len(values)):
        for stream, link in enumerate(link_indices):
            if np.isfinite(values[row, stream]):
                sums[0, row, link] += values[row, stream]
                sums[1, row, link] += 1
    return np.asarray(sums[0] / sums[1])


@compile_kernel(error_model="numpy")
def _compute_deviation(
    count: Float64Array, amplitude: Float64Array, variance: Float64Array, fluctuation: Float64Array,
    level: Float64Array, link_indices: Int64Array,
) -> tuple[Float64Array, Float64Array, Float64Array, Float64Array]:  # fmt: skip
    sums = np.zeros((7, link_indices.max() + 1))
    sample_count, stream_count, fluctuation_count, power, energy, loss, fluctuation_sum = sums
    for stream in range(len(count)):
        difference, link = level[stream] - amplitude[stream], link_indices[stream]
        if np.isfinite(difference):
            sample_count[link] += count[stream]
            stream_count[link] += 1
            power[link] += level[stream] ** 2
            energy[link] += difference**2 + variance[stream]
            loss[link] += difference
            if np.isfinite(fluctuation[stream]):
                fluctuation_sum[link] += fluctuation[stream]
                fluctuation_count[link] += 1
    unit = power / stream_count / DB_PER_NEPER**2
    loss_db = loss / stream_count / np.sqrt(unit)
    return sample_count, energy / stream_count / unit, loss_db, fluctuation_sum / fluctuation_count / unit
