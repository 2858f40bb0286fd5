"""A link's availability, judged over a sliding window."""

from collections import deque

from wavesight.signal.frames import Frames
from wavesight.signal.grid import BAND_TONES, HOP_S
from wavesight.signal.motion import ScoreParameters

_MAX_HOPS_PER_PACKET = 5  # A packet covers 0.25 s, so a steady link at beacon rate is fully covered.
# The analyzer applies this limit to a mean over 2 s, which shorter bursts of noise pass.
_MAX_HOP_NOISE = 10 ** (ScoreParameters().max_noise_db / 10) / BAND_TONES
# These follow from requirements. A gap of 2 s, with the pipeline's restart after it, must pass, and so must
# a single gap below the link timeout. A link that works half of the time must fail well within 30 s.
WINDOW_S = 20.0
MAX_UNCOVERED_S = 6.5
MAX_UNCOVERED_WITH_FAULT_S = 4.0
RECOVERY_WINDOW_S = 10.0
MAX_RECOVERY_UNCOVERED_S = 1.0


class CoverageMeter:
    """Measures the time for which a link had both usable packets and decisions.

    That time is counted on the packets' own clock, so delivery in batches or a stall of this process
    does not reduce it.

    Attributes
    ----------
    covered_s
        The total so far.
    is_sufficient
        False from when too much of the last `WINDOW_S` is uncovered, until the link has recovered.
    """

    def __init__(self) -> None:
        self.covered_s = 0.0
        self.is_sufficient = True
        self._remaining_hop_count = 0
        self._samples: deque[tuple[float, float]] = deque()  # (time, time minus covered_s)

    def add_frames(self, frames: Frames) -> None:
        """Count the hops that have a motion score and a recent packet that is neither a repeat nor noise."""
        columns = frames.packets.tolist(), frames.noise.tolist(), frames.score.tolist()
        for packet_count, noise, score in zip(*columns, strict=True):
            if packet_count > 0:
                self._remaining_hop_count = 0 if noise > _MAX_HOP_NOISE else _MAX_HOPS_PER_PACKET
            if self._remaining_hop_count:
                self._remaining_hop_count -= 1
                self.covered_s += HOP_S * (score >= 0)

    def update_sufficiency(self, now_s: float, *, has_fault: bool) -> None:
        """Update `is_sufficient`, several times a second. `has_fault` is for a frozen or noise-only link."""
        samples, window_s = self._samples, WINDOW_S if self.is_sufficient else RECOVERY_WINDOW_S
        samples.append((now_s, now_s - self.covered_s))
        while len(samples) > 1 and now_s - samples[1][0] >= window_s:
            samples.popleft()
        uncovered_s = samples[-1][1] - samples[0][1]
        if self.is_sufficient:
            self.is_sufficient = uncovered_s <= (MAX_UNCOVERED_WITH_FAULT_S if has_fault else MAX_UNCOVERED_S)
            if not self.is_sufficient:
                samples.clear()
        elif now_s - samples[0][0] >= window_s:
            self.is_sufficient = uncovered_s <= MAX_RECOVERY_UNCOVERED_S
