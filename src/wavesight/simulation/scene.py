"""The description of a simulated capture: a room, a radio and the movers."""

from dataclasses import dataclass, field
from enum import StrEnum

from wavesight.core.errors import InputError
from wavesight.core.ranges import check_range
from wavesight.core.recording import validate_carrier_hz

SIMULATED_TITLE = "Simulated by wavesight"  # The comment above the header of a simulated table.
MAX_DURATION_S = 6 * 3600
MAX_CSI_VALUE_COUNT = 500_000_000  # 4 GB of complex64

type Point = tuple[float, float, float]
type Zone = tuple[float, float, float, float]


class Kind(StrEnum):
    """The motion model of a `Mover`. Each value is also a scene name for `simulate`.

    Examples
    --------
    >>> Kind("large-dog") is Kind.LARGE_DOG
    True
    """

    WALK = "walk"
    RUN = "run"
    SNEAK = "sneak"
    CRAWL = "crawl"
    IN_PLACE = "in-place"
    STILL = "still"
    CAT = "cat"
    DOG = "dog"
    LARGE_DOG = "large-dog"
    ROBOT = "robot"
    FAN = "fan"
    OSCILLATING_FAN = "oscillating-fan"
    CEILING_FAN = "ceiling-fan"


KINDS_BY_LABEL = {
    "human": (Kind.WALK, Kind.RUN, Kind.SNEAK, Kind.CRAWL, Kind.IN_PLACE),
    "pet": (Kind.CAT, Kind.DOG, Kind.LARGE_DOG),
    "robot": (Kind.ROBOT,),
    "fan": (Kind.FAN, Kind.OSCILLATING_FAN, Kind.CEILING_FAN),
    "still": (Kind.STILL,),
}


@dataclass(frozen=True)
class Room:
    """A furnished room with one link.

    Parameters
    ----------
    width_m, depth_m : float
        Extent along x and y, 1.5 to 1000 m.
    tx_m, rx_m : tuple of float
        Antenna positions (x, y, z) in meters.
    critical_m : float
        Distance from an antenna at which reflections are as strong as the direct ray: about 0.5 m between
        hard walls, and 2 m in a large, absorbing room.
    reach_m : float
        Range at which obstacles have absorbed half of the power.
    glint_db : float
        Standard deviation of the reflected power over directions.
    clutter_db_m : float
        Attenuation by furniture at floor level, in dB per meter. It falls to zero at a height of 1.2 m.
    shading : float
        Fraction of a path's amplitude that a body blocks when it fills the path.
    delay_spread_s : float
        Mean excess delay of the reflections.
    partitions_db : float
        Attenuation of the direct rays only.
    seed : int
        Seed of the furniture, and therefore of the multipath.
    """

    width_m: float = 6.0
    depth_m: float = 5.0
    tx_m: Point = (0.3, 0.4, 1.1)
    rx_m: Point = (5.6, 4.4, 0.9)
    critical_m: float = 0.7
    reach_m: float = 5.0
    glint_db: float = 0.0
    clutter_db_m: float = 0.8
    shading: float = 0.6
    delay_spread_s: float = 25e-9
    partitions_db: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name, minimum in (("width_m", 1.5), ("depth_m", 1.5), ("critical_m", 0.01), ("reach_m", 0.1)):
            check_range(name, getattr(self, name), minimum, 1000)
        if not 0 < self.delay_spread_s <= 1e-5:
            raise InputError(f"delay_spread_s must be in (0, 1e-5], got {self.delay_spread_s:g}")


@dataclass(frozen=True)
class Radio:
    """A transmitter and a receiver, with their impairments. The defaults resemble an ESP32.

    Parameters
    ----------
    carrier_hz, bandwidth_hz : float
        Center frequency and width of the channel.
    rate_hz : float
        Nominal packet rate, 1 to 10,000 Hz.
    rx, tx : int
        Number of receive and transmit antennas, 1 to 8.
    tones : int
        Number of subcarriers, 2 to 2048.
    snr_db : float
        Signal-to-noise ratio of one subcarrier.
    ripple_db : float
        Level of the noise that is correlated between adjacent subcarriers.
    drift_db : float
        Level of the slow variation of an empty room.
    gain_jitter_db : float
        Standard deviation of the gain from packet to packet.
    full_scale : float
        Mean amplitude, in quantizer steps.
    jitter : float
        Standard deviation of the arrival times, in packet periods.
    loss, outliers : float
        Fractions of the packets that are lost, and that have ten times the noise amplitude.
    stalls_per_s : float
        Rate of stalls, in which packets are queued and then sent in a burst.
    has_clock : bool
        If false, the timestamps are reported as evenly spaced.
    amplitude_only : bool
        If true, the phase is discarded.
    """

    carrier_hz: float = 2.437e9
    rate_hz: float = 100.0
    rx: int = 1
    tx: int = 1
    tones: int = 52
    bandwidth_hz: float = 20e6
    snr_db: float = 28.0
    ripple_db: float = -40.0
    drift_db: float = -45.0
    gain_jitter_db: float = 0.5
    full_scale: float = 25.0
    jitter: float = 0.05
    loss: float = 0.01
    outliers: float = 0.001
    stalls_per_s: float = 0.0
    has_clock: bool = True
    amplitude_only: bool = False

    def __post_init__(self) -> None:
        validate_carrier_hz(self.carrier_hz)
        for name, *limits in (("rate_hz", 1, 10_000), ("rx", 1, 8), ("tx", 1, 8), ("tones", 2, 2048)):
            check_range(name, getattr(self, name), *limits)
        if not 0 <= self.loss < 1:
            raise InputError(f"loss must be in [0, 1), got {self.loss:g}")


@dataclass(frozen=True)
class Mover:
    """A person, pet, robot or fan in a scene.

    Parameters
    ----------
    kind : Kind
        The motion model.
    start_s, end_s : float
        Interval of motion. The mover is present but static outside it.
    subject : int
        Seed of its size, gait and speed.
    speed_mps : float, optional
        If given, it moves on a circle at this constant speed. By default it follows a random route.
    zone_m : tuple of float, optional
        The rectangle (x0, y0, x1, y1) that contains the route; the room by default.
    wall_db : float
        One-way loss of a wall between the mover and both radios.
    breaths_per_min : float
        Breathing rate, for `Kind.STILL`.

    Examples
    --------
    >>> Mover(Kind.CAT, start_s=2, end_s=9).label
    'pet'
    """

    kind: Kind
    start_s: float = 0.0
    end_s: float = float("inf")
    subject: int = 0
    speed_mps: float | None = None
    zone_m: Zone | None = None
    wall_db: float = 0.0
    breaths_per_min: float = 15.0

    def __post_init__(self) -> None:
        if self.kind not in tuple(Kind):
            raise InputError(f"kind must be one of {', '.join(Kind)}, got {self.kind!r}")
        if not 0 <= self.start_s < self.end_s:
            raise InputError(f"start_s must be in [0, end_s), got {self.start_s:g} with end_s={self.end_s:g}")
        if self.speed_mps is not None and not 0 < self.speed_mps <= 10:
            raise InputError(f"speed_mps must be in (0, 10], got {self.speed_mps:g}")

    @property
    def label(self) -> str:
        """``human``, ``pet``, ``robot`` or ``fan``; ``still`` for a person who only breathes."""
        return next(label for label, kinds in KINDS_BY_LABEL.items() if self.kind in kinds)


@dataclass(frozen=True)
class Scene:
    """The complete input of the simulator. Equal scenes give equal recordings.

    Parameters
    ----------
    movers : tuple of Mover
        Empty for an empty room.
    duration_s : float
        From 1 s to 6 hours, and at most 500 million CSI values.
    room : Room
    radio : Radio
    seed : int
        Seed of the routes and the noise.

    Examples
    --------
    >>> Scene((Mover(Kind.WALK),), duration_s=10, radio=Radio(rx=2)).radio.tones
    52
    """

    movers: tuple[Mover, ...] = ()
    duration_s: float = 20.0
    room: Room = field(default_factory=Room)
    radio: Radio = field(default_factory=Radio)
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("duration_s", self.duration_s, 1, MAX_DURATION_S)
        radio = self.radio
        value_count = self.duration_s * radio.rate_hz * radio.rx * radio.tx * radio.tones
        if value_count > MAX_CSI_VALUE_COUNT:
            raise InputError(
                f"the scene has {value_count:.2g} CSI values and the limit is {MAX_CSI_VALUE_COUNT:.2g}; "
                "reduce duration_s or rate_hz"
            )
        if (start_s := max((mover.start_s for mover in self.movers), default=0)) >= self.duration_s:
            raise InputError(f"start_s must be less than duration_s={self.duration_s:g}, got {start_s:g}")
