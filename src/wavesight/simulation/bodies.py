"""Movers as point scatterers: torsos, limbs, tails, shells and blades.

Each builder takes two generators. `subject_rng` samples the subject's properties (size, speed, gait) and
`rng` those of one recording (route, limb noise), so that subjects can be held out of training.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.simulation import routes
from wavesight.simulation.routes import STEP_S, Route, RouteParameters, sample_smooth_noise
from wavesight.simulation.scene import Kind, Mover, Zone

GRAVITY_MPS2 = 9.81


@dataclass(frozen=True)
class Body:
    """The scatterers of a mover. `height_m` and `width_m` determine its shadow.

    `compute_positions_m` maps seconds since the mover's start to (time, scatterer, xyz).
    """

    compute_positions_m: Callable[[Float64Array], Float32Array]
    areas_m2: Float64Array
    route: Route
    height_m: float
    width_m: float


class Scatterer(NamedTuple):
    """A body part at rest, with offsets in body heights.

    `swing` is its amplitude relative to a foot's, `phase` is in strides, and `jitter` scales its noise.
    """

    area_fraction: float
    forward: float
    lateral: float
    vertical: float
    swing: float = 0.0
    phase: float = 0.0
    jitter: float = 1.0


BIPED = (
    Scatterer(0.08, 0.01, 0.0, 0.93, jitter=1.3),
    Scatterer(0.20, 0.05, 0.05, 0.76),
    Scatterer(0.20, -0.05, -0.05, 0.72),
    Scatterer(0.18, 0.0, 0.0, 0.55, jitter=0.6),
    Scatterer(0.05, 0.0, 0.13, 0.60, -0.3, 0.0, 3.0),
    Scatterer(0.05, 0.0, -0.13, 0.60, -0.3, 0.5, 3.0),
    Scatterer(0.07, 0.0, 0.06, 0.40, 0.3, 0.0, 0.5),
    Scatterer(0.07, 0.0, -0.06, 0.40, 0.3, 0.5, 0.5),
    Scatterer(0.05, 0.0, 0.06, 0.13, 0.85, 0.0, 0.2),
    Scatterer(0.05, 0.0, -0.06, 0.13, 0.85, 0.5, 0.2),
)
# The lateral-sequence gait of cats, dogs and crawling people: hind, fore, other hind, other fore.
QUADRUPED = (
    Scatterer(0.16, 0.75, 0.0, 1.05, jitter=3.0),
    Scatterer(0.22, 0.35, 0.05, 0.75),
    Scatterer(0.20, 0.0, -0.08, 0.78),
    Scatterer(0.20, -0.40, 0.04, 0.75),
    Scatterer(0.05, -0.45, 0.12, 0.28, 0.7, 0.0, 0.3),
    Scatterer(0.04, 0.40, 0.12, 0.28, 0.7, 0.25, 0.3),
    Scatterer(0.05, -0.45, -0.12, 0.28, 0.7, 0.5, 0.3),
    Scatterer(0.04, 0.40, -0.12, 0.28, 0.7, 0.75, 0.3),
    Scatterer(0.04, -0.85, 0.0, 0.85, jitter=4.0),
)


@dataclass(frozen=True)
class GaitParameters:
    """The dimensions and gait of a legged body.

    `duty_factor` is the fraction of a stride in which a foot is on the floor, and `speed_modulation` the
    relative variation of the torso's speed within a step.
    """

    scatterers: tuple[Scatterer, ...]
    height_m: float
    hip_height_m: float
    width_m: float
    area_m2: float
    duty_factor: float
    speed_modulation: float
    jitter_m: float
    jitter_hz: float
    stride_scale: float


HUMAN_SPEED_RANGE_MPS = {Kind.RUN: (1.9, 3.0), Kind.SNEAK: (0.2, 0.6), Kind.CRAWL: (0.3, 0.6)}
PET_HEIGHT_RANGE_M = {Kind.CAT: (0.2, 0.28), Kind.DOG: (0.25, 0.5), Kind.LARGE_DOG: (0.55, 0.72)}


def make_body(mover: Mover, rng: Generator, step_count: int, zone_m: Zone) -> Body:
    """Return the scatterers of a mover, over `step_count` steps of `STEP_S`."""
    subject_rng = np.random.default_rng([mover.subject, *mover.label.encode()])
    builders = {
        "human": _make_human,
        "pet": _make_pet,
        "robot": _make_robot,
        "fan": _make_fan,
        "still": _make_breathing_human,
    }
    return builders[mover.label](mover, subject_rng, rng, step_count, zone_m)


def _make_route(
    mover: Mover, rng: Generator, step_count: int, zone_m: Zone, parameters: RouteParameters
) -> Route:
    if mover.kind == Kind.IN_PLACE:
        return routes.make_stationary_route(rng, step_count, zone_m)
    if mover.speed_mps is None:
        return routes.make_random_route(rng, step_count, zone_m, parameters)
    return routes.make_circular_route(rng, step_count, zone_m, mover.speed_mps)


def _make_human(mover: Mover, subject_rng: Generator, rng: Generator, step_count: int, zone_m: Zone) -> Body:
    uniform = subject_rng.uniform
    height_m = uniform(1.5, 1.95)
    area_m2 = 0.14 * height_m**2 * uniform(0.75, 1.3)
    speed_mps = uniform(*HUMAN_SPEED_RANGE_MPS.get(mover.kind, (0.5, 1.6)))
    pause_probability, smoothing_s = uniform(0, 0.8), uniform(0.12, 0.3)
    parameters = RouteParameters(
        speed_mps, 0.12, (2.0, 10.0), pause_probability, uniform(0.5, 1.8), uniform(4, 12), smoothing_s
    )
    # The torso's absolute speed variation is nearly constant, so a slow walker almost stops at each step.
    modulation = min(uniform(0.04, 0.18) / (1.0 if mover.speed_mps else speed_mps**0.8), 0.7)
    jitter_m = uniform(0.012, 0.07) if mover.kind == Kind.IN_PLACE else uniform(0.004, 0.016)
    scale = uniform(0.9, 1.9) if mover.kind == Kind.SNEAK else uniform(0.85, 1.15)
    duty_factor, jitter_hz = 0.35 if mover.kind == Kind.RUN else 0.6, uniform(0.7, 2.4)
    gait = GaitParameters(
        BIPED, height_m, 0.53 * height_m, 0.45, area_m2, duty_factor, modulation, jitter_m, jitter_hz, scale
    )
    if mover.kind == Kind.CRAWL:
        gait = replace(gait, scatterers=QUADRUPED[:-1], duty_factor=0.7)
        gait = replace(gait, height_m=0.42 * height_m, hip_height_m=0.3 * height_m)
    return _make_legged_body(gait, _make_route(mover, rng, step_count, zone_m, parameters), rng)


def _make_pet(mover: Mover, subject_rng: Generator, rng: Generator, step_count: int, zone_m: Zone) -> Body:
    uniform = subject_rng.uniform
    height_m = uniform(*PET_HEIGHT_RANGE_M[mover.kind])
    hip_m = 0.75 * height_m
    speed_mps = np.sqrt(uniform(0.05, 0.45) * GRAVITY_MPS2 * hip_m)  # From a random Froude number.
    parameters = RouteParameters(speed_mps, 0.35, (0.3, 4.0), uniform(0.3, 0.8), uniform(0.6, 1.6), 4.0, 0.14)
    area_m2 = 0.45 * height_m**2 * uniform(0.75, 1.3)
    gait = GaitParameters(
        QUADRUPED, height_m, hip_m, 0.7 * height_m, area_m2, 0.62, 0.06, 0.02 * height_m, 4, 1
    )
    return _make_legged_body(gait, _make_route(mover, rng, step_count, zone_m, parameters), rng)


def _make_legged_body(gait: GaitParameters, route: Route, rng: Generator) -> Body:
    area, forward, lateral, vertical, swing, phase, jitter = np.array(gait.scatterers).T
    speed_mps, hip_m = route.speed_mps + 1e-6, gait.hip_height_m
    step_count = len(speed_mps)
    # Alexander's law: the stride length of a legged animal follows from its Froude number.
    stride_m = gait.stride_scale * 2.3 * hip_m * (speed_mps**2 / (GRAVITY_MPS2 * hip_m)) ** 0.3
    initial_phase, cadence_noise = rng.random(), sample_smooth_noise(rng, step_count, 1.0)
    strides = initial_phase + np.cumsum(speed_mps / stride_m * (1 + 0.03 * cadence_noise)) * STEP_S
    cycle = (strides[:, None] + phase) % 1
    progress = np.clip((cycle - gait.duty_factor) / (1 - gait.duty_factor), 0, 1)
    foot = progress * progress * (3 - 2 * progress) - cycle + gait.duty_factor / 2  # Stance, then swing.
    step_rad = 4 * np.pi * strides

    limb_noise = sample_smooth_noise(rng, step_count, gait.jitter_hz, len(area), 3)
    offsets_m = limb_noise * (gait.jitter_m * jitter)[:, None]
    offsets_m += gait.jitter_m * sample_smooth_noise(rng, step_count, gait.jitter_hz / 2, 1, 3) * (2, 2, 0.5)
    offsets_m += gait.height_m * np.stack([forward, lateral, vertical], axis=1)
    modulation = gait.speed_modulation / (4 * np.pi) * np.sin(step_rad)
    offsets_m[..., 0] += stride_m[:, None] * (swing * foot + modulation[:, None])
    offsets_m[..., 1] += (0.015 * stride_m * np.sin(step_rad / 2))[:, None]
    offsets_m[..., 2] += (0.012 * stride_m * np.cos(step_rad))[:, None]
    return Body(_make_interpolator(route, offsets_m), gait.area_m2 * area, route, gait.height_m, gait.width_m)


def _make_breathing_human(
    mover: Mover, subject_rng: Generator, rng: Generator, step_count: int, zone_m: Zone
) -> Body:
    rate_factor = 1 + 0.04 * sample_smooth_noise(rng, step_count, 0.2)
    breaths = np.cumsum(rate_factor) * STEP_S * mover.breaths_per_min / 60
    depth_m = subject_rng.uniform(0.002, 0.004) * np.sin(2 * np.pi * (breaths + rng.random()))
    offsets_m = np.tile([[0.1, 0.08, 0.9], [0.1, -0.08, 0.9], [0.12, 0.0, 0.65]], (step_count, 1, 1))
    offsets_m[..., 0] += depth_m[:, None]
    route = routes.make_stationary_route(rng, step_count, zone_m)
    return Body(_make_interpolator(route, offsets_m), np.full(3, 0.06), route, 1.2, 0.45)


def _make_robot(mover: Mover, subject_rng: Generator, rng: Generator, step_count: int, zone_m: Zone) -> Body:
    uniform = subject_rng.uniform
    parameters = RouteParameters(uniform(0.18, 0.35), 0.03, (0.6, 4.0), 0.3, 0.4, uniform(1.0, 2.0), 0.08)
    shell_m = np.column_stack([uniform(-0.14, 0.14, (4, 2)), uniform(0.03, 0.09, 4)])
    areas_m2 = np.full(4, uniform(0.01, 0.025))
    route = _make_route(mover, rng, step_count, zone_m, parameters)
    return Body(_make_interpolator(route, np.tile(shell_m, (step_count, 1, 1))), areas_m2, route, 0.1, 0.34)


def _make_fan(mover: Mover, subject_rng: Generator, rng: Generator, step_count: int, zone_m: Zone) -> Body:
    """Blades rotate too fast for `STEP_S`, so they are evaluated at packet times, where they alias."""
    uniform, on_ceiling = subject_rng.uniform, mover.kind == Kind.CEILING_FAN
    blade_count = int(subject_rng.integers(3, 6))
    radius_m = uniform(0.35, 0.55) if on_ceiling else uniform(0.08, 0.16)
    rotation_hz = uniform(1.2, 4.0) if on_ceiling else uniform(11.0, 23.0)
    hub_height_m = 2.3 if on_ceiling else uniform(0.5, 1.2)
    mean_m2 = (0.02 if on_ceiling else 0.002) * subject_rng.lognormal(0, 0.6)
    blade_m2 = mean_m2 * uniform(0.9, 1.1, blade_count)
    sweep_rad = uniform(0.5, 0.8) if mover.kind == Kind.OSCILLATING_FAN else 0.0
    sweep_period_s = uniform(8, 18)
    cage_m = np.column_stack([uniform(0.05, 0.25, 3), uniform(-0.2, 0.2, (3, 2))])

    grid_s = np.arange(step_count) * STEP_S
    base = routes.make_stationary_route(rng, step_count, zone_m)
    yaw_rad = sweep_rad * np.sin(2 * np.pi * (grid_s / sweep_period_s + rng.random()))
    route = Route(base.position_m, base.heading_rad + yaw_rad)
    revolutions = np.cumsum(1 + 0.003 * sample_smooth_noise(rng, step_count, 0.5)) * STEP_S * rotation_hz

    def compute_positions_m(time_s: Float64Array) -> Float32Array:
        phases = np.interp(time_s, grid_s, revolutions)[:, None] + np.arange(blade_count) / blade_count
        offsets_m = np.zeros((len(time_s), blade_count + 3, 3))
        offsets_m[:, :blade_count, 0] = 0.0 if on_ceiling else 0.12
        offsets_m[:, :blade_count, 1] = radius_m * np.cos(2 * np.pi * phases)
        offsets_m[:, :blade_count, 0 if on_ceiling else 2] = radius_m * np.sin(2 * np.pi * phases)
        offsets_m[:, blade_count:] = cage_m
        offsets_m[..., 2] += hub_height_m
        heading_rad = np.interp(time_s, grid_s, route.heading_rad)
        return _transform_to_room(Route(np.full(len(time_s), route.position_m[0]), heading_rad), offsets_m)

    return Body(compute_positions_m, np.append(blade_m2, np.full(3, uniform(0.02, 0.08))), route, 0.0, 0.3)


def _transform_to_room(route: Route, offsets_m: Float64Array) -> Float32Array:
    """Convert (time, scatterer, forward/lateral/vertical) to (time, scatterer, xyz)."""
    rotated_m = (offsets_m[..., 0] + 1j * offsets_m[..., 1]) * np.exp(1j * route.heading_rad)[:, None]
    horizontal_m = route.position_m[:, None] + rotated_m
    return np.stack([horizontal_m.real, horizontal_m.imag, offsets_m[..., 2]], axis=-1, dtype=np.float32)


def _make_interpolator(route: Route, offsets_m: Float64Array) -> Callable[[Float64Array], Float32Array]:
    grid_positions_m = _transform_to_room(route, offsets_m)

    def compute_positions_m(time_s: Float64Array) -> Float32Array:
        fraction, step = np.modf(time_s / STEP_S)
        before, after = grid_positions_m[step.astype(np.intp)], grid_positions_m[step.astype(np.intp) + 1]
        return before + (after - before) * fraction.astype(np.float32)[:, None, None]

    return compute_positions_m
