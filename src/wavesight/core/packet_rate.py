"""The one definition of a link's packet rate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wavesight.core.arrays import Float64Array

MAX_PACKET_INTERVAL_S = 2.0  # A longer interval between packets is a gap.
MIN_ACTIVE_DURATION_S = 1e-6


@dataclass(slots=True)
class PacketRateMeter:
    """Packet count, gaps and rate of one link, accumulated over chunks of timestamps.

    Examples
    --------
    >>> meter = PacketRateMeter().add(np.array([0.0, 0.5, 1.0])).add(np.array([9.0, 9.5]))
    >>> meter.rate_hz, meter.gap_count, meter.max_interval_s
    (2.0, 1, 8.0)
    """

    packet_count: int = 0
    start_s: float = 0.0
    end_s: float = 0.0
    gap_count: int = 0
    gap_duration_s: float = 0.0
    max_interval_s: float = 0.0

    def add(self, time_s: Float64Array) -> Self:
        """Accumulate the next chunk's non-decreasing timestamps, shaped (packet,), and return this meter."""
        if not len(time_s):
            return self
        if not self.packet_count:
            self.start_s = self.end_s = float(time_s[0])
        intervals_s = time_s - np.concatenate(([self.end_s], time_s[:-1]))
        max_interval_s = float(intervals_s.max())
        if max_interval_s > MAX_PACKET_INTERVAL_S:
            gaps_s = intervals_s[intervals_s > MAX_PACKET_INTERVAL_S]
            self.gap_count += len(gaps_s)
            self.gap_duration_s += float(gaps_s.sum())
        self.max_interval_s = max(self.max_interval_s, max_interval_s)
        self.end_s = float(time_s[-1])
        self.packet_count += len(time_s)
        return self

    @property
    def duration_s(self) -> float:
        """Time from the first packet to the last, including gaps."""
        return self.end_s - self.start_s

    @property
    def rate_hz(self) -> float | None:
        """Packets per second, excluding gaps; None if no time elapses outside gaps."""
        active_duration_s = self.duration_s - self.gap_duration_s
        if active_duration_s <= MIN_ACTIVE_DURATION_S:
            return None
        return (self.packet_count - 1 - self.gap_count) / active_duration_s
