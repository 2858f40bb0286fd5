"""Trajectories of a mover's center."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from wavesight.core.arrays import Float64Array, PointArray
from wavesight.simulation.scene import Zone

STEP_S = 0.01  # At this step, linear interpolation of a swinging foot errs by less than 0.5 mm.


@dataclass(frozen=True)
class Route:
    """Position (x + iy) and heading at every `STEP_S` from the mover's start."""

    position_m: PointArray
    heading_rad: Float64Array

    @property
    def speed_mps(self) -> Float64Array:
        return np.abs(np.gradient(self.position_m, STEP_S))


@dataclass(frozen=True)
class RouteParameters:
    """The statistics of a random route. Each leg scales `speed_mps` by a log-normal factor."""

    speed_mps: float
    log_speed_std: float
    leg_range_m: tuple[float, float]
    pause_probability: float
    pause_s: float
    turn_rate_rad_s: float
    smoothing_s: float


def sample_smooth_noise(rng: Generator, step_count: int, rate_hz: float, *shape: int) -> Float64Array:
    """Return spline noise of about unit variance, (step, *shape), with `rate_hz` knots per second."""
    knot_count = int(step_count * STEP_S * rate_hz) + 4
    spline = CubicSpline(np.arange(knot_count) - rng.uniform(0, 1), rng.standard_normal((knot_count, *shape)))
    return np.asarray(spline(np.arange(step_count) * STEP_S * rate_hz))


def _sample_point(rng: Generator, zone_m: Zone) -> complex:
    return complex(rng.uniform(zone_m[0], zone_m[2]), rng.uniform(zone_m[1], zone_m[3]))


def make_stationary_route(rng: Generator, step_count: int, zone_m: Zone) -> Route:
    """Return a route with one random position and heading."""
    position_m, heading_rad = _sample_point(rng, zone_m), rng.uniform(0, 2 * np.pi)
    return Route(np.full(step_count, position_m), np.full(step_count, heading_rad))


def make_circular_route(rng: Generator, step_count: int, zone_m: Zone, speed_mps: float) -> Route:
    """Return a route at constant speed on the circle inscribed in the zone."""
    x0, y0, x1, y1 = zone_m
    radius_m = min(x1 - x0, y1 - y0) / 2
    angle_rad = rng.uniform(0, 2 * np.pi) + np.arange(step_count) * STEP_S * speed_mps / radius_m
    position_m = complex(x0 + x1, y0 + y1) / 2 + radius_m * np.exp(1j * angle_rad)
    return Route(np.asarray(position_m, np.complex128), angle_rad + np.pi / 2)


def make_random_route(rng: Generator, step_count: int, zone_m: Zone, parameters: RouteParameters) -> Route:
    """Return straight legs separated by turns and pauses, smoothed to model inertia."""
    position_m, heading_rad, time_s = _sample_point(rng, zone_m), 0.0, 0.0
    knots = [(time_s, position_m, heading_rad)]
    while time_s <= step_count * STEP_S:
        target_length_m = rng.uniform(*parameters.leg_range_m)
        candidates = (_sample_point(rng, zone_m) - position_m for _ in range(3))
        leg = max(candidates, key=lambda candidate: min(abs(candidate), target_length_m))
        leg *= min(1.0, target_length_m / max(abs(leg), 1e-9))
        turn_rad = float(np.angle(leg * np.exp(-1j * heading_rad)))
        heading_rad += turn_rad
        if len(knots) == 1:
            knots.clear()
        else:
            time_s += abs(turn_rad) / parameters.turn_rate_rad_s
        knots.append((time_s, position_m, heading_rad))
        time_s += STEP_S + abs(leg) / (parameters.speed_mps * rng.lognormal(0, parameters.log_speed_std))
        position_m += leg
        knots.append((time_s, position_m, heading_rad))
        if rng.random() < parameters.pause_probability:
            time_s += rng.uniform(0.3, 1.7) * parameters.pause_s
            knots.append((time_s, position_m, heading_rad))

    knot_time_s, *series = map(np.array, zip(*knots, strict=True))
    grid_s, sigma = np.arange(step_count) * STEP_S, parameters.smoothing_s / STEP_S
    interpolated = [np.interp(grid_s, knot_time_s, values) for values in series]
    return Route(*(gaussian_filter1d(values, sigma, mode="nearest") for values in interpolated))
