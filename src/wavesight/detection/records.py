"""What detectors report. Times are seconds from the link's first packet, and None means not known."""

from dataclasses import dataclass, field

from wavesight.intrusion.decider import IntrusionDecision
from wavesight.signal.frames import Frames


@dataclass(frozen=True, slots=True)
class Window:
    """The state of a link at one time. There are four windows per second.

    Attributes
    ----------
    t
        End of the window, in seconds.
    motion_score, motion
        The score, from 0 to 1, and the decision on it.
    speed_mps, speed_wavelengths_per_s
        Speed of the mover, during motion only. The second needs no carrier frequency.
    source
        ``human``, ``pet``, ``robot``, ``fan`` or ``unknown``, during motion only.
    presence, presence_score
        Whether a person is in the room, and how far the link is from its baseline: from 0 to 1, with the
        threshold at 0.5.
    breaths_per_min, breathing_score
        The breathing rate of a still person, and the strength of the evidence for it, from 0 to 1.
    available
        False when the link allows no decision. All other fields but `t` are then None.
    """

    t: float
    motion_score: float | None = None
    motion: bool | None = None
    speed_mps: float | None = None
    speed_wavelengths_per_s: float | None = None
    source: str | None = None
    presence: bool | None = None
    breaths_per_min: float | None = None
    breathing_score: float | None = None
    available: bool = True
    presence_score: float | None = None


@dataclass(frozen=True, slots=True)
class Event:
    """An interval of motion. Every field but `start_s` may be revised until `closed` is True.

    Attributes
    ----------
    start_s, end_s
        The first and the last movement.
    source, confidence, evidence
        The class of the mover, its probability, and the values behind the decision.
    distance_m, speed_mps
        Path length and mean speed; None unless half of the event has a speed.
    stride_time_s, stride_length_m
        Duration and length of two steps; None without a periodic gait.
    intrusion_s
        When this event raised the alarm.
    """

    start_s: float
    end_s: float
    closed: bool
    source: str = "unknown"
    confidence: float = 0.0
    distance_m: float | None = None
    speed_mps: float | None = None
    stride_time_s: float | None = None
    stride_length_m: float | None = None
    intrusion_s: float | None = None
    evidence: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Intrusion:
    """A person that an armed system would have detected.

    Attributes
    ----------
    t
        Time of the detection, in seconds.
    """

    t: float


@dataclass(slots=True)
class Update:
    """The output of `Analyzer` for one chunk of packets.

    Attributes
    ----------
    windows
        Final windows, in time order.
    events
        Events that opened, were revised or closed.
    intrusions
        New intrusions.
    frames, decisions
        The measurements and the classifier decisions behind them.
    """

    windows: list[Window] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    intrusions: list[Intrusion] = field(default_factory=list)
    frames: list[Frames] = field(default_factory=list)
    decisions: list[IntrusionDecision] = field(default_factory=list)


def round_or_none(value: float | None, digits: int = 3) -> float | None:
    """Round `value`; None and NaN give None."""
    return None if value is None or value != value else round(value, digits)
