"""The segmenter: motion in windows that grow from 2 s to a maximum duration and then slide."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float32Array
from wavesight.signal.frames import HOP_S, Frames
from wavesight.source.parameters import MIN_SEGMENT_S

DECISION_INTERVAL_HOPS = 10
DECISION_INTERVAL_S = DECISION_INTERVAL_HOPS * HOP_S


def count_hops(duration_s: float) -> int:
    """Convert a duration to the nearest number of 50 ms hops."""
    return round(duration_s / HOP_S)


class FeatureExtractor(NamedTuple):
    """One representation of a segment. It has two stages, so that overlapping segments share the first.

    Attributes
    ----------
    name
        Key in `Segment.features`.
    max_duration_s
        Duration to which this representation's window grows.
    encode_frames
        Maps consecutive frames to rows (hop, column). A row depends on its own frame only.
    compute_features
        Maps a window's rows and the carrier in Hz, or None, to the features.
    """

    name: str
    max_duration_s: float
    encode_frames: Callable[[Sequence[Frames]], Float32Array]
    compute_features: Callable[[Float32Array, float | None], NDArray[Any]]


class Segment(NamedTuple):
    """The motion up to time `t`.

    Attributes
    ----------
    first
        True for the first segment of an event.
    features
        The output of each `FeatureExtractor`, by name.
    run_start_s
        Time of the latest `Frames.is_restart` row, where the current unbroken run of packets starts.
    """

    t: float
    first: bool
    features: dict[str, NDArray[Any]]
    run_start_s: float = -math.inf


class Segmenter:
    """Emits a segment as motion starts and every 0.5 s while it lasts, independently of chunking.

    Of several `extractors` with the same name, the first is used.
    """

    def __init__(self, extractors: Iterable[FeatureExtractor]) -> None:
        self._history: dict[str, Float32Array] = {}
        # Frames are encoded only when a segment needs them, so that a quiet link costs little.
        self._pending: deque[Frames] = deque()
        self._pending_hops = self._run_hops = self._moving_hops = 0
        self._run_start_s = -math.inf
        self.set_extractors(extractors)

    def set_extractors(self, extractors: Iterable[FeatureExtractor]) -> None:
        """Replace the extractors. A new one starts with the frames that are not yet encoded."""
        self._extractors: dict[str, FeatureExtractor] = {}
        for extractor in extractors:
            self._extractors.setdefault(extractor.name, extractor)
        self._history_hops = max(count_hops(item.max_duration_s) for item in self._extractors.values())
        self._history = {name: rows for name, rows in self._history.items() if name in self._extractors}

    def feed(self, frames: Frames, carrier_hz: float | None = None) -> list[Segment]:
        """Return the segments that end within `frames`."""
        if len(frames) and frames.is_restart[0]:  # The band count may have changed.
            self._history, self._pending, self._pending_hops = {}, deque(), 0
        segments, windows = [], []
        flags = zip(frames.is_restart.tolist(), frames.moving.tolist(), strict=True)
        for index, (is_restart, moving) in enumerate(flags):
            if is_restart:
                self._run_hops = self._moving_hops = 0
                self._run_start_s = float(frames.time_s[index])
            self._run_hops += 1
            if moving and self._moving_hops % DECISION_INTERVAL_HOPS == 0:
                segments.append(
                    Segment(float(frames.time_s[index]), self._moving_hops == 0, {}, self._run_start_s)
                )
                windows.append(
                    (index + 1, min(count_hops(MIN_SEGMENT_S) + self._moving_hops, self._run_hops))
                )
            self._moving_hops = self._moving_hops + 1 if moving else 0

        self._pending.append(frames)
        self._pending_hops += len(frames)
        if not segments:
            # No later window reaches the dropped frames, or the history before them.
            while self._pending_hops - len(self._pending[0]) >= self._history_hops:
                self._pending_hops -= len(self._pending.popleft())
            return []

        for name, extractor in self._extractors.items():
            rows, max_hops = extractor.encode_frames(self._pending), count_hops(extractor.max_duration_s)
            if name in self._history:
                rows = np.concatenate((self._history[name], rows))
            self._history[name] = rows[-max_hops:].copy()
            for segment, (frame_count, hop_count) in zip(segments, windows, strict=True):
                end = len(rows) - len(frames) + frame_count
                window = rows[max(end - min(hop_count, max_hops), 0) : end]
                segment.features[name] = extractor.compute_features(window, carrier_hz)
        self._pending.clear()
        self._pending_hops = 0
        return segments
