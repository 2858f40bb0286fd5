"""The types of the monitor's current state. Every value is JSON-serializable."""

from typing import Any, TypedDict

from wavesight.adaptation.assessment import Assessment
from wavesight.service.events import AlarmMode, AlarmState, Appliance


class AlarmStatus(TypedDict):
    """The alarm's state, the delay in progress, and the zone and cause of a trigger."""

    state: AlarmState
    mode: AlarmMode | None
    delay_s: float | None
    remaining_s: float | None
    needs_pin: bool
    zone: str | None
    cause: str | None


class ZoneState(TypedDict):
    """What a zone's links sense. A value that cannot be judged is None."""

    name: str
    available: bool
    score: float
    motion: bool | None
    person: bool | None
    occupancy: bool | None
    source: str | None
    speed_mps: float | None
    breaths_per_min: float | None
    rate_hz: float
    problem: str | None
    bypassed: bool
    context: list[Appliance]
    assessment: Assessment


class ZoneSnapshot(ZoneState):
    """A zone's state, its recent (score, motion) samples, and whether the alarm's mode covers it."""

    trace: list[tuple[float, bool] | None]
    watched: bool


class BaselineState(TypedDict):
    """A link's quiet state: its motion score without motion, and the seconds of empty room seen."""

    learned: bool
    noise_floor: float | None
    quiet_s: int


class LearningState(TypedDict):
    """A link's adapted model, where version 0 is the default one, and the samples behind it."""

    model_version: int
    adopted_at: float | None
    person_samples: int
    other_samples: int
    days: int
    summary: str


class LinkState(TypedDict):
    """A link's identity and health. `limit` says why it cannot measure speed."""

    name: str
    id: str
    source: str
    zone: str
    up: bool
    rate_hz: float
    rssi_dbm: float | None
    problem: str | None
    limit: str | None
    simulated: bool
    baseline: BaselineState
    learning: LearningState


class IgnoredTransmitter(TypedDict):
    """A transmitter that is received and not followed."""

    id: str
    source: str


class PositionState(TypedDict):
    """The latest position, the recent track, and the walls, nodes and areas to draw them on."""

    available: bool
    x_m: float | None
    y_m: float | None
    uncertainty_m: float | None
    zone: str | None
    restricted: bool
    trail: list[tuple[float, float]]
    plan: dict[str, list[Any]]


class Snapshot(TypedDict):
    """The monitor's state at one moment, from `Monitor.snapshot`.

    Attributes
    ----------
    name : str
        The `name` setting.
    simulated : bool
        Whether any link carries simulated data.
    alarm : AlarmStatus
    zones : list of ZoneSnapshot
    links : list of LinkState
    strangers : list of IgnoredTransmitter
    position : PositionState or None
        None without a `[position]` section.
    problems : list of str
        Current faults of storage, load and outputs.
    packets, dropped : int
        Packet counts since the start.
    revision : int
        Changes whenever the stored history changes.
    """

    name: str
    simulated: bool
    alarm: AlarmStatus
    zones: list[ZoneSnapshot]
    links: list[LinkState]
    strangers: list[IgnoredTransmitter]
    position: PositionState | None
    problems: list[str]
    packets: int
    dropped: int
    revision: int
