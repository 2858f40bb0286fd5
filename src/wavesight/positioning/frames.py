"""Grouping of RSSI samples into frames: one sweep of the radios, or 0.25 s if sweeps are faster.

A link is a pair of radios. A stream is one direction of one link on one channel.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.jit import compile_kernel
from wavesight.positioning.samples import Samples
from wavesight.positioning.site import Site

MIN_FRAME_S, MAX_FRAME_S = 0.25, 2.0
MAX_CHANNEL_COUNT = 64
MAX_NOTICE_COUNT = 100
MAX_CACHED_NAME_COUNT = 10_000
MAX_FRAME_SAMPLE_COUNT = 1_000_000  # Bounds the buffer if the clock stops.
VALID_RSSI_DBM = (-127.0, 0.0)  # Exclusive: loggers write 0, 127 or -128 for a lost packet.


@dataclass(frozen=True)
class Frame:
    """Per stream: sample count, mean amplitude, variance, and fluctuation.

    `fluctuation` is the variance plus half the squared change of the mean since the previous frame.
    """

    time_s: float
    count: Float64Array
    amplitude: Float64Array
    variance: Float64Array
    fluctuation: Float64Array


class StreamRegistry:
    """Assigns indices to streams and links in order of first reception.

    `links` holds each link's two radio indices, and `link_indices` each stream's link.
    """

    def __init__(self, site: Site) -> None:
        self.site = site
        self.links: Int64Array = np.zeros((0, 2), dtype=np.int64)
        self.link_indices: Int64Array = np.zeros(0, dtype=np.int64)
        self.notices: list[str] = []
        self._reported_notices: set[str] = set()
        self._radio_indices: dict[object, int] = {}
        self._channel_indices: dict[float, int] = {}
        self._link_by_radios: dict[tuple[int, int], int] = {}
        self._stream_indices = np.full((len(site.nodes_m), len(site.nodes_m), MAX_CHANNEL_COUNT), -1)

    def __len__(self) -> int:
        return len(self.link_indices)

    def index_samples(self, samples: Samples) -> tuple[Float64Array, Int64Array, Float64Array]:
        """Return the time, stream index and linear amplitude of each valid sample."""
        tx, rx = (_map_values(names, self._get_radio_index) for names in (samples.tx, samples.rx))
        channel = _map_values(samples.channel, self._get_channel_index)
        received = (samples.rssi_dbm > VALID_RSSI_DBM[0]) & (samples.rssi_dbm < VALID_RSSI_DBM[1])
        if not (received | np.isnan(samples.rssi_dbm)).all():
            self._add_notice("RSSI values outside -126 to -1 dBm count as lost packets")
        valid = received & (tx >= 0) & (rx >= 0) & (tx != rx) & (channel >= 0)
        keys = np.ravel_multi_index((tx[valid], rx[valid], channel[valid]), self._stream_indices.shape)
        streams = self._stream_indices.take(keys)
        if (streams < 0).any():
            self._register_streams(list(dict.fromkeys(keys[streams < 0].tolist())))
            streams = self._stream_indices.take(keys)
        return samples.time_s[valid], streams, 10 ** (samples.rssi_dbm[valid] / 20)

    def _register_streams(self, keys: list[int]) -> None:
        self._stream_indices.put(keys, len(self) + np.arange(len(keys)))
        pairs = np.sort(np.unravel_index(keys, self._stream_indices.shape)[:2], axis=0).T.tolist()
        links = self._link_by_radios
        self.link_indices = np.r_[self.link_indices, [links.setdefault((a, b), len(links)) for a, b in pairs]]
        self.links = np.array(list(links))

    def _get_radio_index(self, name: object) -> int:
        if name in self._radio_indices:
            return self._radio_indices[name]
        index = self.site.find_radio_index(name)
        if index is None:
            self._add_notice(f"radio {str(name)[:40]!r} is not in the site file; add it to [nodes] to use it")
            index = -1
        if len(self._radio_indices) < MAX_CACHED_NAME_COUNT:
            self._radio_indices[name] = index
        return index

    def _get_channel_index(self, channel: float) -> int:
        if channel in self._channel_indices or len(self._channel_indices) < MAX_CHANNEL_COUNT:
            return self._channel_indices.setdefault(channel, len(self._channel_indices))
        self._add_notice(f"only the first {MAX_CHANNEL_COUNT} channels are used; check the channel column")
        return -1

    def _add_notice(self, notice: str) -> None:
        if notice not in self._reported_notices and len(self._reported_notices) < MAX_NOTICE_COUNT:
            self._reported_notices.add(notice)
            self.notices.append(notice)


def _map_values(column: NDArray[Any], get_index: Callable[[Any], int]) -> Int64Array:
    values = column.tolist()
    indices = {value: get_index(value) for value in dict.fromkeys(values)}
    return np.fromiter(map(indices.__getitem__, values), np.int64, len(values))


class FrameAssembler:
    """Splits a sequence of samples into frames, independently of chunking."""

    def __init__(self, streams: StreamRegistry) -> None:
        self.streams = streams
        self._pending: tuple[NDArray[Any], ...] = np.zeros(0), np.zeros(0, dtype=np.int64), np.zeros(0)
        self._latest_s = -np.inf
        self._stream_count = 0
        self._previous_amplitude = np.zeros(0)

    def feed_samples(self, samples: Samples, *, flush: bool = False) -> Iterator[Frame]:
        """Return the frames that `samples` complete. An out-of-order sample gets the latest timestamp."""
        time_s, streams, amplitudes = self.streams.index_samples(samples)
        if flush:
            self._stream_count = len(self.streams)
        time_s = np.maximum.accumulate(np.r_[self._pending[0], np.maximum(time_s, self._latest_s)])
        streams, amplitudes = np.r_[self._pending[1], streams], np.r_[self._pending[2], amplitudes]
        ends = _find_frame_ends(time_s, streams, len(self.streams)).tolist()
        if flush and len(time_s):
            ends.append(len(time_s))
        end = ends[-1] if ends else 0
        self._pending = time_s[end:].copy(), streams[end:].copy(), amplitudes[end:].copy()
        self._latest_s = time_s[-1] if len(time_s) else self._latest_s
        spans = map(slice, [0, *ends], ends, strict=False)
        return (self._build_frame(time_s[span], streams[span], amplitudes[span]) for span in spans)

    def _build_frame(self, time_s: Float64Array, streams: Int64Array, amplitudes: Float64Array) -> Frame:
        self._stream_count = max(self._stream_count, int(streams.max()) + 1)
        self._previous_amplitude = pad_last_axis(self._previous_amplitude, self._stream_count, np.nan)
        mean_time_s = float(time_s[0] + (time_s - time_s[0]).mean())
        return Frame(mean_time_s, *_compute_moments(streams, amplitudes, self._previous_amplitude))


def pad_last_axis(values: Float64Array, size: int, fill: float) -> Float64Array:
    """Extend the last axis to at least `size`, for streams or links that were registered later."""
    padding = size - values.shape[-1]
    if padding <= 0:
        return values
    return np.concatenate([values, np.full((*values.shape[:-1], padding), fill, values.dtype)], axis=-1)


@compile_kernel()
def _find_frame_ends(time_s: Float64Array, streams: Int64Array, stream_count: int) -> Int64Array:
    ends = []
    last_rows = np.full(stream_count, -1)
    start = timestamp_start = 0
    for row in range(len(time_s)):
        is_full = row - start >= MAX_FRAME_SAMPLE_COUNT
        if time_s[row] > time_s[timestamp_start] or is_full:
            timestamp_start = row
        duration_s = time_s[row] - time_s[start]
        is_next_sweep = last_rows[streams[row]] >= start and duration_s >= MIN_FRAME_S - 1e-5
        if is_next_sweep or duration_s >= MAX_FRAME_S or is_full:
            start = timestamp_start  # Samples with equal timestamps are in the same frame.
            ends.append(start)
        last_rows[streams[row]] = row
    return np.array(ends, dtype=np.int64)


@compile_kernel(error_model="numpy")
def _compute_moments(
    streams: Int64Array, amplitudes: Float64Array, previous: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array, Float64Array]:
    """Apply Welford's algorithm per stream, and update `previous` to the new means."""
    count, mean, variance = np.zeros(len(previous)), np.zeros(len(previous)), np.zeros(len(previous))
    for row, stream in enumerate(streams):
        count[stream] += 1
        delta = amplitudes[row] - mean[stream]
        mean[stream] += delta / count[stream]
        variance[stream] += delta * (amplitudes[row] - mean[stream])
    variance /= count
    fluctuation = variance + (mean - previous) ** 2 / 2
    for stream in streams:
        previous[stream] = mean[stream]
    return count, np.where(count > 0, mean, np.nan), variance, fluctuation
