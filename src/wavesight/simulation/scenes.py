"""Predefined scenes, and seeded random ones whose rooms and subjects can be held out separately."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

import numpy as np
from numpy.random import Generator

from wavesight.simulation.scene import KINDS_BY_LABEL, Kind, Mover, Point, Radio, Room, Scene

CHIPS = {
    "esp32": Radio(),
    "intel5300": Radio(5.32e9, 400, rx=3, tones=30, snr_db=25, ripple_db=-45),
    "router": Radio(5.24e9, 200, rx=2, tx=2, tones=58, bandwidth_hz=40e6, ripple_db=-50, full_scale=200),
}
NON_HUMAN_LABELS = ("pet", "robot", "fan")
# Sampling weight of a kind within its label; 1 if absent.
KIND_WEIGHTS = {Kind.WALK: 4.0, Kind.SNEAK: 1.5, Kind.DOG: 2.0, Kind.CAT: 1.5, Kind.OSCILLATING_FAN: 3.0}
CROSSING_SPEED_RANGE_MPS = {Kind.WALK: (0.7, 1.7), Kind.RUN: (1.8, 3.0), Kind.SNEAK: (0.3, 0.6)}
PET_ASPECT_RATIO = 2.5  # A pet that crosses a link blocks it with its length, not its width.


class Placement(StrEnum):
    """The region of a random mover: the room, 2 m around a point of the link, or the adjacent room."""

    ROOM = "room"
    BESIDE_LINK = "beside-link"
    BEHIND_WALL = "behind-wall"


def make_home_scene(radio: Radio = CHIPS["router"], seed: int = 0) -> Scene:
    """Return the 98 s demo scene: a fan, a robot vacuum, a dog and an intruder, one after another."""
    movers = (
        Mover(Kind.OSCILLATING_FAN, 8, 20, subject=2, zone_m=(1.2, 1.2, 1.6, 1.6)),
        Mover(Kind.ROBOT, 28, 44, subject=1),
        Mover(Kind.DOG, 52, 68, subject=1),
        Mover(Kind.WALK, 76, 92, subject=1),
    )
    return Scene(movers, 98, Room(critical_m=1.0), radio, seed)


def sample_room(seed: int) -> Room:
    """Return a room between a small bedroom and an open office in size, with a link of 1.5 to 7 m."""
    rng = np.random.default_rng([seed, *b"layout"])
    width_m, depth_m = 3.5 * 5 ** rng.random(), rng.uniform(3.0, 7.0)

    def sample_antenna_m() -> Point:
        return rng.uniform(0.1, width_m - 0.1), rng.uniform(0.1, depth_m - 0.1), rng.uniform(0.2, 1.5)

    tx_m = rx_m = sample_antenna_m()
    while not 1.5 <= np.linalg.norm(np.subtract(tx_m, rx_m)) <= 7:
        tx_m, rx_m = sample_antenna_m(), sample_antenna_m()
    return Room(
        width_m,
        depth_m,
        tx_m,
        rx_m,
        critical_m=float(np.sqrt(width_m * depth_m) * rng.uniform(0.15, 0.55)),
        reach_m=rng.uniform(1.5, 6.0),
        clutter_db_m=rng.uniform(0.5, 1.8),
        shading=rng.uniform(0.1, 0.8),
        glint_db=rng.uniform(0, 7),
        delay_spread_s=np.sqrt(width_m * depth_m) * rng.uniform(2e-9, 10e-9),
        partitions_db=max(0.0, rng.uniform(-8, 14)),
        seed=seed,
    )


def sample_radio(rng: Generator) -> Radio:
    """Return a radio whose band, antennas, packet rate and impairments vary around those of real chips."""
    chip = str(rng.choice(list(CHIPS), p=[0.4, 0.2, 0.4]))
    is_low_band = rng.random() < (0.85 if chip == "esp32" else 0.25)
    rates_hz, probabilities = (25, 50, 100, 200, 400, 1500), (0.05, 0.12, 0.7, 0.06, 0.05, 0.02)
    return replace(
        CHIPS[chip],
        carrier_hz=2.437e9 if is_low_band else float(rng.choice([5.18e9, 5.32e9, 5.8e9])),
        bandwidth_hz=CHIPS[chip].bandwidth_hz * (1 if is_low_band else int(rng.integers(1, 3))),
        rate_hz=float(rng.choice(rates_hz, p=probabilities)),
        snr_db=rng.uniform(24, 34),
        ripple_db=CHIPS[chip].ripple_db + rng.uniform(-6, 8),
        drift_db=rng.uniform(-50, -34),
        jitter=rng.uniform(0, 0.5) ** 2,
        loss=rng.uniform(0, 0.3) ** 2,
        stalls_per_s=max(0.0, rng.uniform(-7, 5)),
        has_clock=rng.random() < 0.7,
        outliers=rng.uniform(0, 0.07) ** 2,
    )


def sample_kind(label: str, rng: Generator) -> Kind:
    """Return a random kind with this label, weighted by `KIND_WEIGHTS`."""
    kinds = KINDS_BY_LABEL[label]
    weights = np.array([KIND_WEIGHTS.get(kind, 1.0) for kind in kinds])
    return kinds[rng.choice(len(kinds), p=weights / weights.sum())]


def _apply_placement(mover: Mover, room: Room, placement: Placement, rng: Generator) -> Mover:
    if placement == Placement.BEHIND_WALL:
        center_x_m, wall_y_m = (room.tx_m[0] + room.rx_m[0]) / 2, max(room.tx_m[1], room.rx_m[1]) + 0.3
        adjacent_room_m = (center_x_m - 2, wall_y_m + 0.4, center_x_m + 2, wall_y_m + 3)
        return replace(mover, zone_m=adjacent_room_m, wall_db=rng.uniform(1.5, 4.5))
    if placement == Placement.BESIDE_LINK:
        x_m, y_m, _ = room.tx_m + rng.random() * np.subtract(room.rx_m, room.tx_m)
        return replace(mover, zone_m=(x_m - 1, y_m - 1, x_m + 1, y_m + 1))
    return mover


def random_scene(
    kinds: Sequence[Kind],
    *,
    room: int,
    subject: int,
    seed: int,
    duration_s: float = 12.0,
    start_s: float = 0.0,
    place: Placement = Placement.ROOM,
    radio: Radio | None = None,
) -> Scene:
    """Sample a scene whose movers all start at the same time.

    Parameters
    ----------
    kinds : sequence of Kind
        One mover is created for each.
    room, subject, seed : int
        Independent seeds: of the room and its link, of the movers' bodies, and of the radio, routes and
        noise. Any of them can be held out of training.
    duration_s, start_s : float
        Length of the scene, and the time at which the movers start.
    place : {"room", "beside-link", "behind-wall"}
        Region of the first mover. The others use the whole room.
    radio : Radio, optional
        Replaces the random radio.

    Returns
    -------
    Scene

    Examples
    --------
    >>> random_scene([Kind.DOG], room=1, subject=2, seed=3).movers[0].label
    'pet'
    """
    rng = np.random.default_rng([seed, *b"scene"])
    sampled_room, sampled_radio = sample_room(room), sample_radio(rng)
    movers = [Mover(kind, start_s, subject=subject) for kind in kinds]
    movers[:1] = [_apply_placement(mover, sampled_room, place, rng) for mover in movers[:1]]
    return Scene(tuple(movers), duration_s, sampled_room, radio or sampled_radio, seed)


def random_sequence(
    *,
    room: int,
    subject: int,
    seed: int,
    person: bool,
    duration_s: float = 60.0,
    labels: Sequence[str] = NON_HUMAN_LABELS,
    overlap: float = 0.3,
    radio: Radio | None = None,
) -> Scene:
    """Sample a scene in which movers are active one after another.

    Parameters
    ----------
    room, subject, seed : int
        Independent seeds, as in `random_scene`.
    person : bool
        Whether a person moves, once, for 8 to 20 s.
    duration_s : float
        Length of the scene.
    labels : sequence of str
        Labels of the other movers, which are active for 5 to 20 s at a time.
    overlap : float
        Probability that a mover starts before the previous one ends, and that others may move while the
        person does.
    radio : Radio, optional
        Replaces the random radio.

    Returns
    -------
    Scene

    Examples
    --------
    >>> random_sequence(room=1, subject=2, seed=3, person=True).movers[-1].label
    'human'
    """
    rng = np.random.default_rng([seed, *b"sequence"])
    sampled_room, sampled_radio = sample_room(room), sample_radio(rng)

    def sample_placement(mover: Mover, rare: Placement) -> Mover:
        return _apply_placement(mover, sampled_room, rare if rng.random() < 0.2 else Placement.ROOM, rng)

    kinds = [sample_kind(label, rng) for label in labels]
    movers, start_s = [], rng.uniform(0, 6)
    while kinds and start_s < duration_s - 3:
        end_s = start_s + rng.uniform(5, 20)
        mover = Mover(kinds[rng.integers(len(kinds))], start_s, end_s, subject)
        movers.append(sample_placement(mover, Placement.BESIDE_LINK))
        start_s = end_s + (rng.uniform(-4, 0) if rng.random() < overlap else rng.uniform(2, 10))
    if person:
        length_s = min(rng.uniform(8, 20), 0.7 * duration_s)
        start_s = rng.uniform(0.1 * duration_s, duration_s - length_s)
        human = Mover(sample_kind("human", rng), start_s, start_s + length_s, subject)
        if rng.random() >= overlap:
            movers = [mover for mover in movers if mover.end_s < start_s or mover.start_s > human.end_s]
        movers.append(sample_placement(human, Placement.BEHIND_WALL))
    return Scene(tuple(movers), duration_s, sampled_room, radio or sampled_radio, seed)


def make_crossing_scene(kind: Kind, *, room: int, subject: int, seed: int, duration_s: float = 10.0) -> Scene:
    """Return a scene in which a person or pet circles at constant speed across a short, low link.

    Both then shadow the link deeply. A pet differs in how quickly its signal decays away from the link.
    """
    rng = np.random.default_rng([seed, *b"crossing"])
    scene = random_scene([kind], room=room, subject=subject, seed=seed, duration_s=duration_s)
    mover, (x_m, y_m, _) = scene.movers[0], scene.room.tx_m
    axis, length_m, height_m = np.exp(2j * np.pi * rng.random()), rng.uniform(1.5, 4), rng.uniform(0.1, 0.6)
    rx_m = complex(x_m, y_m) + length_m * axis
    low_link_room = replace(
        scene.room,
        tx_m=(x_m, y_m, height_m),
        rx_m=(rx_m.real, rx_m.imag, height_m * rng.uniform(0.7, 1.4)),
        reach_m=rng.uniform(1, 3.5),
        clutter_db_m=rng.uniform(1, 3),
        shading=rng.uniform(0.6, 1) * (PET_ASPECT_RATIO if mover.label == "pet" else 1),
        partitions_db=0.0,
    )
    speed_mps = rng.uniform(*CROSSING_SPEED_RANGE_MPS.get(kind, (0.7, 2.2)))
    radius_m = 1 + min(speed_mps * duration_s / (2 * np.pi) * rng.uniform(1, 1.5), 5)
    outward = axis * rng.choice([-1, 1]) * np.exp(1j * rng.uniform(-1, 1))
    center_m = rx_m - rng.beta(0.5, 0.5) * length_m * axis + (radius_m + rng.uniform(-0.3, 0.3)) * outward
    min_m, max_m = center_m - radius_m * (1 + 1j), center_m + radius_m * (1 + 1j)
    mover = replace(mover, speed_mps=speed_mps, zone_m=(min_m.real, min_m.imag, max_m.real, max_m.imag))
    return replace(scene, room=low_link_room, movers=(mover,))


def make_corridor_scene(kind: Kind, *, room: int, subject: int, seed: int, duration_s: float = 10.0) -> Scene:
    """Return a scene with a mover in a corridor that leads away from the link, with negligible shadowing."""
    rng = np.random.default_rng([seed, *b"corridor"])
    start_s = max(0.0, rng.uniform(-0.2, 0.3)) * duration_s
    scene = random_scene(
        [kind], room=room, subject=subject, seed=seed, duration_s=duration_s, start_s=start_s
    )
    x_m, y_m, _ = np.add(scene.room.tx_m, scene.room.rx_m) / 2
    mover = replace(scene.movers[0], zone_m=(x_m - 1, y_m + 1, x_m + 1, y_m + 9))
    return replace(scene, room=replace(scene.room, shading=rng.uniform(0, 0.3)), movers=(mover,))
