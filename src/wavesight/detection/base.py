"""The interface between the analyzer and its detectors."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from wavesight.core.arrays import Float32Array
from wavesight.detection.baseline import LinkBaseline
from wavesight.detection.records import Update
from wavesight.intrusion.decider import IntrusionDecision
from wavesight.intrusion.model import ModelSpec
from wavesight.signal.frames import HOP_S, Frames
from wavesight.signal.motion import MotionSettings

WINDOW_HOPS = 5
WINDOW_S = WINDOW_HOPS * HOP_S


@dataclass(frozen=True, slots=True)
class DetectorContext:
    """The options of one link, from which every detector is constructed."""

    motion: MotionSettings
    model: ModelSpec
    sensitivity: float
    baseline: LinkBaseline


@dataclass(slots=True)
class FrameBatch:
    """Consecutive frames of one link, and what the detectors have derived from them so far.

    Attributes
    ----------
    frames
        Only the first row can follow a gap or a change of channel.
    carrier_hz
        The carrier frequency, where known.
    windows
        For each frame row that ends a window, the fields of that `Window`. Detectors add to them.
    update
        Receives events and intrusions.
    person_nearby
        Whether another link of the same room sees a person moving.
    amplitudes
        For each row of `windows`, the mean amplitudes of that window, shaped (group,).
    decisions
        The classifier decisions that fall within these frames.
    """

    frames: Frames
    carrier_hz: float | None
    windows: dict[int, dict[str, Any]]
    update: Update
    person_nearby: bool
    amplitudes: dict[int, Float32Array] = field(default_factory=dict)
    decisions: list[IntrusionDecision] = field(default_factory=list)


class Detector(Protocol):
    """One causal stage of the analysis of one link. Its output must not depend on the size of the batches."""

    def feed(self, batch: FrameBatch) -> None:
        """Read `batch`, including the output of earlier detectors, and add to it."""

    def finish(self, update: Update) -> None:
        """Close what is open, because the packets have stopped. `feed` may be called again."""
