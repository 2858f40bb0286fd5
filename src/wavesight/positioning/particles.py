"""The particle filter and its smoother, with a pedestrian motion model that walls constrain."""

import math
from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.jit import compile_kernel
from wavesight.positioning.grid import Grid


class ParticleFilterParameters(NamedTuple):
    """Tuned on simulation and the first half of the Utah basement walk.

    ``python -m benchmarks.positioning`` measures the result.
    """

    particle_count: int = 2000
    output_count: int = 400
    path_count: int = 32
    max_step_s: float = 3.0
    max_speed_mps: float = 1.6
    # Rates of discrete changes: turns per second, turns per meter, and speed changes per second.
    jump_rates: tuple[float, float, float] = (0.15, 0.7, 0.15)
    # Standard deviations after 1 s: heading (rad), relative speed, and position (m).
    diffusion_stds: tuple[float, float, float] = (0.5, 0.15, 0.15)
    collision_weight: float = 0.3
    reinitialization_rate_hz: float = 1e-3  # Recovers a lost track.
    # Model errors are correlated over this distance, so a slow walker's frames get less weight.
    decorrelation_m: float = 0.45
    decorrelation_range_s: tuple[float, float] = (0.5, 2.0)
    speed_time_constant_s: float = 3.0
    # The particles' spread omits the body's size and the model error.
    body_radius_m: float = 0.3
    spread_factor: float = 1.3


FILTER = ParticleFilterParameters()
_MOTION_PARAMETERS = np.array([*FILTER.jump_rates, *FILTER.diffusion_stds])


class ParticleFilter:
    """Particles of x, y, vx and vy, relative to the grid's minimum corner.

    Parameters
    ----------
    timeout_s
        After a gap of this length, the particles are reinitialized.
    """

    def __init__(self, grid: Grid, timeout_s: float) -> None:
        self.grid, self.timeout_s = grid, timeout_s
        self.time_s = -math.inf
        self._speed_mps = 0.5
        self._rng = np.random.default_rng(0)
        self._particles = np.zeros((FILTER.particle_count, 4))
        self._barriers_m = grid.barriers_m - np.tile(grid.min_m, 2)
        # Random slices of a pool replace per-step sampling, which would take longer than the filter.
        pool_shape = (8 * FILTER.particle_count, 4)
        self._noise = np.c_[self._rng.standard_normal(pool_shape), self._rng.random(pool_shape)]

    def update_particles(self, time_s: float, log_likelihood: Float32Array) -> Float32Array:
        """Propagate to `time_s`, resample by a (cell,) log likelihood, and return a (particle, 4) subset."""
        grid, count = self.grid, FILTER.particle_count
        elapsed_s = time_s - self.time_s if time_s - self.time_s < self.timeout_s else math.inf
        self.time_s = time_s
        start, phase = self._rng.integers(7 * count), self._rng.random()
        noise = self._noise[start : start + count]
        cells, weights = _propagate_particles(
            self._particles, min(elapsed_s, FILTER.max_step_s), noise, _MOTION_PARAMETERS,
            grid.cell_m, grid.shape, grid.clearance_m, self._barriers_m,
        )  # fmt: skip
        log_likelihood = log_likelihood - log_likelihood.max()
        # A frame that contradicts the track is independent evidence of a loss, so it is not tempered.
        likelihood = np.exp(log_likelihood)
        reset_probability = -math.expm1(-FILTER.reinitialization_rate_hz * elapsed_s)
        reset_evidence = reset_probability * float(likelihood.mean()) + 1e-30
        track_evidence = (1 - reset_probability) * float(likelihood[cells].mean())
        reset_probability = max(reset_probability, reset_evidence / (reset_evidence + track_evidence))
        min_s, max_s = FILTER.decorrelation_range_s
        decorrelation_s = min(max(FILTER.decorrelation_m / self._speed_mps, min_s), max_s)
        tempered = np.exp(min(elapsed_s / decorrelation_s, 1.0) * log_likelihood)
        weights = weights * tempered[cells] * ((1 - reset_probability) / count)
        weights = np.concatenate([weights, tempered * (reset_probability / len(grid))])
        self._particles = _resample_particles(self._particles, weights, phase, noise, grid.cell_m, grid.shape)
        subset = self._particles[:: count // FILTER.output_count].astype(np.float32)
        speed_mps = float(np.hypot(subset[:, 2], subset[:, 3]).mean())
        self._speed_mps += (speed_mps - self._speed_mps) * min(elapsed_s / FILTER.speed_time_constant_s, 1.0)
        return subset


def estimate_position(grid: Grid, particles: Float32Array) -> tuple[float, float, float]:
    """Return x, y and the expected RMS error, in meters, of (particle, 4) states."""
    x_m, y_m, spread_m = _compute_geometric_median(particles)
    uncertainty_m = math.hypot(FILTER.spread_factor * spread_m, FILTER.body_radius_m)
    return float(x_m + grid.min_m[0]), float(y_m + grid.min_m[1]), uncertainty_m


@compile_kernel(fastmath=True)
def _find_crossed_wall(x_m: float, y_m: float, dx_m: float, dy_m: float, walls_m: Float64Array) -> int:
    for wall in range(len(walls_m)):
        wall_x, wall_y = walls_m[wall, 2] - walls_m[wall, 0], walls_m[wall, 3] - walls_m[wall, 1]
        offset_x, offset_y = walls_m[wall, 0] - x_m, walls_m[wall, 1] - y_m
        determinant = dx_m * wall_y - dy_m * wall_x
        along_step = (offset_x * wall_y - offset_y * wall_x) * determinant
        along_wall = (offset_x * dy_m - offset_y * dx_m) * determinant
        limit = determinant * determinant
        if determinant != 0 and 0 <= along_step <= limit and 0 <= along_wall <= limit:
            return wall
    return -1


@compile_kernel(fastmath=True)
def _find_cell(x_m: float, y_m: float, cell_m: Float64Array, shape: Int64Array) -> int:
    column = min(max(int(x_m / cell_m[0]), 0), shape[0] - 1)
    return int(column * shape[1] + min(max(int(y_m / cell_m[1]), 0), shape[1] - 1))


@compile_kernel(fastmath=True)
def _propagate_particles(
    particles: Float64Array, step_s: float, noise: Float64Array, motion: Float64Array,
    cell_m: Float64Array, shape: Int64Array, clearance_m: Float64Array, walls_m: Float64Array,
) -> tuple[Int64Array, Float64Array]:  # fmt: skip
    """Move the particles in place; return their cells and collision weights."""
    cells, weights = np.empty(len(particles), dtype=np.int64), np.ones(len(particles))
    turn_probability, turn_probability_per_mps, speed_change_probability = motion[:3] * step_s
    heading_std_rad, relative_speed_std, position_std_m = motion[3:] * math.sqrt(step_s)
    for index in range(len(particles)):
        x_m, y_m = particles[index, 0], particles[index, 1]
        velocity = complex(particles[index, 2], particles[index, 3])
        old_mps = math.sqrt(velocity.real**2 + velocity.imag**2) + 1e-9
        new_mps = old_mps * (1 + relative_speed_std * noise[index, 0])
        turn_rad = heading_std_rad * noise[index, 1]
        if noise[index, 4] < turn_probability + turn_probability_per_mps * old_mps:
            turn_rad = 2 * math.pi * noise[index, 5]
        if noise[index, 6] < speed_change_probability:
            new_mps = FILTER.max_speed_mps * noise[index, 7] ** 2
        new_mps = min(max(new_mps, 1e-3), 1.3 * FILTER.max_speed_mps)
        velocity *= complex(math.cos(turn_rad), math.sin(turn_rad)) * (new_mps / old_mps)
        dx_m = velocity.real * step_s + position_std_m * noise[index, 2]
        dy_m = velocity.imag * step_s + position_std_m * noise[index, 3]
        may_collide = math.sqrt(dx_m * dx_m + dy_m * dy_m) > clearance_m[_find_cell(x_m, y_m, cell_m, shape)]
        wall = _find_crossed_wall(x_m, y_m, dx_m, dy_m, walls_m) if may_collide else -1
        if wall < 0:
            x_m, y_m = x_m + dx_m, y_m + dy_m
        else:
            tangent = complex(walls_m[wall, 2] - walls_m[wall, 0], walls_m[wall, 3] - walls_m[wall, 1])
            velocity = velocity.conjugate() * tangent / tangent.conjugate()
            weights[index] = FILTER.collision_weight
        particles[index] = x_m, y_m, velocity.real, velocity.imag
        cells[index] = _find_cell(x_m, y_m, cell_m, shape)
    return cells, weights


@compile_kernel(fastmath=True)
def _resample_particles(
    particles: Float64Array, weights: Float64Array, phase: float, noise: Float64Array,
    cell_m: Float64Array, shape: Int64Array,
) -> Float64Array:  # fmt: skip
    """Resample systematically. `weights` has one entry per particle, then one per cell for new particles."""
    result = np.empty_like(particles)
    stride, source, cumulative = weights.sum() / len(particles), 0, weights[0]
    for index in range(len(particles)):
        while cumulative <= (index + phase) * stride and source < len(weights) - 1:
            source += 1
            cumulative += weights[source]
        if source < len(particles):
            for axis in range(4):
                result[index, axis] = particles[source, axis]
        else:
            column, row = divmod(source - len(particles), shape[1])
            speed_mps = FILTER.max_speed_mps * noise[index, 7] ** 2 + 1e-3
            heading_rad = 2 * math.pi * noise[index, 5]
            result[index, :2] = (column + noise[index, 4]) * cell_m[0], (row + noise[index, 6]) * cell_m[1]
            result[index, 2:] = speed_mps * math.cos(heading_rad), speed_mps * math.sin(heading_rad)
    return result


@compile_kernel(fastmath=True, error_model="numpy")
def sample_paths(particles: Float32Array, time_s: Float64Array, uniforms: Float64Array) -> Float32Array:
    """Sample (frame, path, 4) trajectories from (frame, particle, 4) filter states by backward simulation.

    Heavy-tailed kernels approximate the transition density, which has no closed form.
    """
    paths = np.empty((len(particles), uniforms.shape[1], 4), dtype=np.float32)
    weights = np.ones(particles.shape[1], dtype=np.float32)
    one = np.float32(1)
    for frame in range(len(particles) - 1, -1, -1):
        xs_m, ys_m = particles[frame, :, 0].copy(), particles[frame, :, 1].copy()
        vxs, vys = particles[frame, :, 2].copy(), particles[frame, :, 3].copy()
        for path in range(uniforms.shape[1]):
            if frame + 1 < len(particles):
                step_s = np.float32(min(max(time_s[frame + 1] - time_s[frame], 0.05), FILTER.max_step_s))
                x_m, y_m, vx, vy = paths[frame + 1, path]
                x_m, y_m, speed2 = x_m - vx * step_s, y_m - vy * step_s, (math.hypot(vx, vy) + 0.1) ** 2
                per_m2, per_mps2 = np.float32(1 / (0.12 * step_s)), np.float32(1 / (1.5 * step_s * speed2))
                turn_weight = np.float32(0.05 * step_s * speed2)
                for index in range(len(weights)):
                    position = one / (one + ((xs_m[index] - x_m) ** 2 + (ys_m[index] - y_m) ** 2) * per_m2)
                    velocity = one / (one + ((vxs[index] - vx) ** 2 + (vys[index] - vy) ** 2) * per_mps2)
                    position = position * position * position
                    weights[index] = position * position * (velocity * velocity * velocity + turn_weight)
            remainder, source = uniforms[frame, path] * weights.sum(), 0
            while remainder > weights[source] and source < len(weights) - 1:
                remainder -= weights[source]
                source += 1
            paths[frame, path] = xs_m[source], ys_m[source], vxs[source], vys[source]
    return paths


@compile_kernel(fastmath=True)
def _compute_geometric_median(points: Float32Array) -> tuple[float, float, float]:
    """Return the point of least mean distance (Weiszfeld's algorithm), and the RMS distance to it."""
    x_m, y_m, sum_m2 = float(points[:, 0].mean()), float(points[:, 1].mean()), 0.0
    for _ in range(5):
        sum_x = sum_y = total = sum_m2 = 0.0
        for index in range(len(points)):
            distance_m2 = (points[index, 0] - x_m) ** 2 + (points[index, 1] - y_m) ** 2
            weight = 1 / math.sqrt(distance_m2 + 0.25)  # The offset gives the mean for a compact cluster.
            sum_x, sum_y = sum_x + weight * points[index, 0], sum_y + weight * points[index, 1]
            total, sum_m2 = total + weight, sum_m2 + distance_m2
        x_m, y_m = sum_x / total, sum_y / total
    return x_m, y_m, math.sqrt(sum_m2 / len(points))
