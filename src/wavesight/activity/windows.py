"""Conversion of packets to the fixed-size input windows of an activity network."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording

MIN_STEP_COUNT = 8
ENVELOPE_STEP_COUNT = 48


def check_packet_count(recording: Recording, name: object) -> None:
    """Raise `InputError` if `recording` is too short for one window."""
    if len(recording) < MIN_STEP_COUNT or recording.duration_s <= 0:
        raise InputError(
            f"{name} must have at least {MIN_STEP_COUNT} packets and a positive duration, "
            f"got {len(recording)} in {recording.duration_s:g} s; record for longer"
        )


def compute_amplitudes(recording: Recording) -> Float32Array:
    """Return (packet, channel) amplitudes, where channel = rx antenna x subcarrier count + subcarrier.

    Only the first transmit stream is used, because every packet has it.
    """
    amplitudes: Float32Array = np.abs(recording.csi[:, :, 0]).reshape(len(recording), -1)
    return np.nan_to_num(amplitudes, copy=False, posinf=0.0)


def resample_window(values: NDArray[Any], time_s: Float64Array, step_count: int) -> Float32Array:
    """Resample (packet, channel) to (channel, step_count), uniformly from the first packet to the last.

    Each step is the time average of its interval, so bursts get no extra weight and noise does not alias.
    """
    intervals_s = np.diff(time_s)
    integral = np.zeros(values.shape)
    np.cumsum((values[1:] + values[:-1]) / 2 * intervals_s[:, None], axis=0, out=integral[1:])
    edges_s, step_s = np.linspace(time_s[0], time_s[-1], step_count + 1, retstep=True)
    indices = (np.searchsorted(time_s, edges_s, side="right") - 1).clip(max=len(time_s) - 2)
    offsets_s = (edges_s - time_s[indices])[:, None]
    slopes = (values[indices + 1] - values[indices]) / np.maximum(intervals_s[indices], 1e-9)[:, None]
    edge_integral = integral[indices] + offsets_s * (values[indices] + slopes * offsets_s / 2)
    return np.ascontiguousarray((np.diff(edge_integral, axis=0) / step_s).T, np.float32)


def compute_envelope(windows: Float32Array) -> Float32Array:
    """Compute the RMS change of the gain-normalized channel: (..., channel, time) to (..., step)."""
    step_count = min(ENVELOPE_STEP_COUNT, windows.shape[-1])
    pooled = np.add.reduceat(windows, np.arange(step_count) * windows.shape[-1] // step_count, axis=-1)
    normalized = pooled / np.maximum(np.abs(pooled).mean(-2, keepdims=True), 1e-12)
    envelope: Float32Array = np.sqrt(np.square(np.diff(normalized)).mean(-2))
    return envelope
