"""Accounting of the time for which a link has no data."""

import math
from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from wavesight.signal.frames import HOP_S, Frames


class _Run(NamedTuple):
    """An unbroken run of frames, with the total of the short gaps before it."""

    start_s: float
    total_gap_s: float
    link_start_s: float


class LinkClock:
    """Sums a link's packet gaps of up to `max_gap_s`. After a longer gap the link starts again."""

    def __init__(self, max_gap_s: float) -> None:
        self._max_gap_s = max_gap_s
        self._runs = [_Run(-math.inf, 0.0, -math.inf)]
        self._last_frame_s = -math.inf

    def feed(self, frames: Frames) -> None:
        """Record the gaps before and within the link's next frames."""
        del self._runs[:-1]
        for index in frames.is_restart.nonzero()[0]:
            start_s, (_, total_gap_s, link_start_s) = float(frames.time_s[index]), self._runs[-1]
            gap_s = start_s - HOP_S - float(frames.time_s[index - 1] if index else self._last_frame_s)
            if gap_s <= self._max_gap_s:
                total_gap_s += max(gap_s, 0.0)
            else:
                link_start_s = start_s
            self._runs.append(_Run(start_s, total_gap_s, link_start_s))
        if len(frames):
            self._last_frame_s = frames.time_s[-1]

    def get_times_s(self, t: float) -> tuple[float, float]:
        """For a time within the last `feed`, return the total of the short gaps, and the link's age."""
        run = self._runs[bisect_right(self._runs, t, key=attrgetter("start_s")) - 1]
        return run.total_gap_s, t - run.link_start_s
