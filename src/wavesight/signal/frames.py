"""The front end: from chunks of packets to one row of measurements every 50 ms."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.errors import InputError
from wavesight.core.packet_rate import MAX_PACKET_INTERVAL_S
from wavesight.core.recording import Recording
from wavesight.signal import motion
from wavesight.signal.acf import LAGS_S, SlidingAcf
from wavesight.signal.change import CHANGE_LAGS_S, NOISE, PACKETS, ChangeMeter
from wavesight.signal.grid import HOP_S, STEP_S, STEPS_PER_HOP
from wavesight.signal.motion import Fault, MotionScorer, MotionSettings
from wavesight.signal.power import PacketCounts, PowerResponse, compute_padded_length
from wavesight.signal.speed import SpeedTracker
from wavesight.signal.thresholds import MotionTrigger, NoiseFloor

__all__ = ["CHANGE_LAGS_S", "HOP_S", "LAGS_S", "Frames", "FrontEnd", "measure"]

MAX_STREAM_COUNT = 32_768
MAX_DURATION_S = 1e9
BLOCK_VALUES = 1 << 18  # Packets pass through all stages while they are still in the CPU cache.
BLOCK_PACKETS = 4096
_GAP_STEPS = MAX_PACKET_INTERVAL_S / STEP_S


@dataclass(frozen=True)
class Frames:
    """Measurements with one row per hop. NaN means not measurable. Gaps in the packets have no rows.

    Attributes
    ----------
    time_s
        End of the hop, from the link's first packet.
    is_restart
        True on the first row, and on the first after a gap or a change of channel.
    acf : (frame, `LAGS_S`)
        The combined ACF over the last 0.5 s. Packets are interpolated onto the lags, so noise appears as a
        spike below 1.3 `interval_s`.
    interval_s
        Time between packets in that window, weighted by time.
    change : (frame, `CHANGE_LAGS_S`)
        Mean squared change of the band amplitudes, over this hop alone.
    noise
        The value of ``change[:, 0]`` for noise that is white across tones, before any filter in time.
    packets
        The number of samples behind `change`; at most one per 5 ms.
    bands, amplitudes : (frame, band), (frame, group)
        Mean amplitude of each band of about 8 tones, and of each of at most 64 groups of tones.
    score, quick_score
        The motion score over 2 s and over 0.4 s, from 0 to 1.
    fast_score, fast_threshold
        The part of `score` that takes under 0.12 s, and its learned threshold.
    depth_db
        Variance of the band amplitudes above noise, relative to the mean power, over 2 s.
    moving
        The motion decision.
    fault
        The `Fault` that prevents a decision, or 0.
    hop_speed_wps, speed_wps
        Speed from this row's ACF, in wavelengths per second, whether or not `moving`; its median over 0.55 s.
    pace
        Logarithm of the speed of this hop alone, up to a constant; noisy, but fast enough to show steps.
    """

    time_s: Float64Array
    is_restart: NDArray[np.bool_]
    acf: Float32Array
    interval_s: Float64Array
    change: Float32Array
    noise: Float32Array
    packets: Float32Array
    bands: Float32Array
    amplitudes: Float32Array
    score: Float64Array
    quick_score: Float64Array
    fast_score: Float64Array
    fast_threshold: Float64Array
    depth_db: Float64Array
    moving: NDArray[np.bool_]
    fault: Float64Array
    hop_speed_wps: Float64Array
    speed_wps: Float64Array
    pace: Float64Array

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Frames:
        return Frames(**{name: values[rows] for name, values in vars(self).items()})

    @staticmethod
    def join(parts: Sequence[Frames]) -> Frames:
        """Concatenate parts; those with fewer bands or groups are padded with NaN."""
        if not parts:
            noise = np.random.default_rng(0).random((8, 4))
            return measure(Recording(noise, np.arange(len(noise)) * HOP_S))[:0]
        columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        for name in ("bands", "amplitudes"):
            width = max(array.shape[1] for array in columns[name])
            columns[name] = [
                np.pad(array, ((0, 0), (0, padding)), constant_values=np.nan)
                if (padding := width - array.shape[1])
                else array
                for array in columns[name]
            ]
        return Frames(**{name: np.concatenate(arrays) for name, arrays in columns.items()})


class _StageChain:
    """The stages, over one run of packets without a gap."""

    def __init__(self, pair_count: int, tone_count: int, floor_db: float, trigger: MotionTrigger) -> None:
        self.power = PowerResponse(pair_count, tone_count)
        self._acf = SlidingAcf(compute_padded_length(pair_count * tone_count))
        self._change = ChangeMeter(pair_count, tone_count)
        self._scorer = MotionScorer(floor_db)
        self._trigger = trigger
        self._speed = SpeedTracker()
        self._first_hop = self._hop = -1

    def feed(self, csi: NDArray[Any], position: Float64Array, *, flush: bool = False) -> list[Frames]:
        """Return the frames that these packets complete, as one part or none."""
        samples = self.power.feed(csi, position, flush=flush)
        hop_count = 0
        if len(samples.position):
            if self._hop < 0:
                self._first_hop = self._hop = int(samples.position[0]) // STEPS_PER_HOP
            hop_count = int(samples.position[-1]) // STEPS_PER_HOP - self._hop
        acf, interval_s = self._acf.feed(samples, hop_count)
        columns, bands, amplitudes = self._change.feed(samples, hop_count)
        if not hop_count:
            return []
        scores = self._scorer.feed(columns)
        moving, thresholds = self._trigger.feed(scores)
        hop_speed_wps, speed_wps, pace = self._speed.feed(acf, interval_s, scores[motion.ALIASED_FRACTION])
        if self.power.has_interpolated_phase:
            scores[motion.FAULT, scores[motion.FAULT] == Fault.FROZEN] = Fault.INTERPOLATED_PHASE
        columns[:, NOISE] *= scores[motion.NOISE_GAIN]
        hops = np.arange(self._hop + 1, self._hop + 1 + hop_count)
        self._hop += hop_count
        frames = Frames(
            hops / (1 / HOP_S), hops == self._first_hop + 1, acf[:, 0], interval_s,
            columns[:, : len(CHANGE_LAGS_S)], columns[:, NOISE], columns[:, PACKETS], bands, amplitudes,
            scores[motion.SCORE], scores[motion.QUICK_SCORE], scores[motion.FAST_SCORE], thresholds,
            scores[motion.DEPTH_DB], moving, scores[motion.FAULT], hop_speed_wps, speed_wps, pace,
        )  # fmt: skip
        return [frames]


class FrontEnd:
    """Turns one link's packets into frames. It is causal, and any chunking gives the same frames.

    `noise_floor` is read and updated; it must be cleared when the link's channel changes.
    """

    def __init__(
        self,
        settings: MotionSettings | None = None,
        sensitivity: float = 0.5,
        noise_floor: NoiseFloor | None = None,
    ) -> None:
        self._settings = settings or MotionSettings()
        self._trigger = MotionTrigger(self._settings, sensitivity, noise_floor or NoiseFloor())
        self._chain: _StageChain | None = None
        self._layout: tuple[object, ...] = ()
        self._origin_s: float | None = None
        self._last_position = 0.0
        self._counts = PacketCounts()

    @property
    def counts(self) -> PacketCounts:
        """Packets that were excluded or corrected so far."""
        if self._chain is None:
            return self._counts
        return PacketCounts(*map(add, self._counts, self._chain.power.counts, strict=True))

    def feed(self, chunk: Recording) -> list[Frames]:
        """Return the frames that `chunk` completes, in parts; only a part's first row can be `is_restart`."""
        packet_count, rx, tx, tone_count = chunk.csi.shape
        if not packet_count:
            return []
        if rx * tx * tone_count > MAX_STREAM_COUNT:
            raise InputError(
                f"a link may have at most {MAX_STREAM_COUNT} streams, got {rx} x {tx} x {tone_count}"
            )
        if self._origin_s is None:
            self._origin_s = float(chunk.time_s[0])
        # Rounding stops packets that lie on the grid from falling on either side of it at random.
        position = ((chunk.time_s - self._origin_s) * (1 / STEP_S)).round(4)
        if position[0] < self._last_position:
            raise InputError(
                f"chunks must be fed in time order: this one starts at {position[0] * STEP_S:.3f} s, "
                f"and the previous one ended at {self._last_position * STEP_S:.3f} s"
            )
        if position[-1] * STEP_S > MAX_DURATION_S:
            raise InputError(f"the link spans over {MAX_DURATION_S:g} s; check that time_s is in seconds")

        layout = (rx, tx, tone_count, chunk.carrier_hz)
        parts = []
        if layout != self._layout:
            parts, self._layout = self.finish(), layout
            self._trigger.skip(np.inf)
        block_length = min(BLOCK_PACKETS, BLOCK_VALUES // (rx * tx * tone_count))
        edges = [*range(0, packet_count, block_length), packet_count]
        if position[-1] - position[0] > _GAP_STEPS:
            edges = sorted({*edges, *(np.flatnonzero(np.diff(position) > _GAP_STEPS) + 1).tolist()})
        for start, stop in pairwise(edges):
            if position[start] - self._last_position > _GAP_STEPS:
                parts += self.finish()
                self._trigger.skip((position[start] - self._last_position) * STEP_S)
            self._chain = self._chain or _StageChain(
                rx * tx, tone_count, self._settings.floor_db, self._trigger
            )
            parts += self._chain.feed(chunk.csi[start:stop], position[start:stop])
            self._last_position = position[stop - 1]
        return parts

    def finish(self) -> list[Frames]:
        """Return the frames that were waiting for one more packet."""
        if self._chain is None:
            return []
        parts = self._chain.feed(np.empty((0, 1), np.float32), np.empty(0), flush=True)
        self._chain, self._counts = None, self.counts
        return parts


def measure(recording: Recording, settings: MotionSettings | None = None) -> Frames:
    """Compute the sliding ACF, the motion scores and the speed of a whole recording.

    Parameters
    ----------
    recording
        The packets of one link.
    settings
        Thresholds of the motion detector, in place of the defaults.

    Returns
    -------
    Frames
        One row every 50 ms.

    Examples
    --------
    >>> noise = 1 + 0.05 * np.random.default_rng(0).standard_normal((500, 52))
    >>> frames = measure(Recording(csi=noise, time_s=np.arange(500) / 100))
    >>> frames.acf.shape, bool(frames.moving.any())
    ((99, 46), False)
    """
    front_end = FrontEnd(settings)
    return Frames.join(front_end.feed(recording) + front_end.finish())
