"""Rendering of a scene to a recording and its ground truth."""

from dataclasses import dataclass, replace

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.recording import Recording
from wavesight.simulation import receiver
from wavesight.simulation.bodies import Body, make_body
from wavesight.simulation.channel import STATIC_PATH_COUNT, MultipathChannel, get_subcarrier_indices
from wavesight.simulation.routes import STEP_S, sample_smooth_noise
from wavesight.simulation.scene import Mover, Scene

BLOCK_PACKET_COUNT = 256  # The fields of one block fit in the CPU cache.
DRIFT_HZ = 0.3
WALL_MARGIN_M = 0.5


@dataclass(frozen=True)
class Track:
    """The ground truth of one mover, every 10 ms while it moves.

    Attributes
    ----------
    mover : Mover
    time_s, speed_mps : ndarray, shape (time,)
    position_m : ndarray, shape (time, 2)
    distance_m : float
        Length of the route.
    """

    mover: Mover
    time_s: Float64Array
    position_m: Float64Array
    speed_mps: Float64Array

    @property
    def distance_m(self) -> float:
        return float(np.trapezoid(self.speed_mps, self.time_s))


@dataclass(frozen=True)
class Simulation:
    """The result of `simulate`.

    Attributes
    ----------
    scene : Scene
    recording : Recording
        The CSI, marked as simulated.
    tracks : tuple of Track
        The ground truth, one per mover of the scene.
    """

    scene: Scene
    recording: Recording
    tracks: tuple[Track, ...]


def render_scene(scene: Scene) -> Simulation:
    """Simulate a scene. The result is deterministic."""
    radio = scene.radio
    rng = np.random.default_rng([scene.seed, *b"radio"])
    channel = MultipathChannel(scene.room, radio)
    time_s = receiver.sample_packet_times_s(radio, scene.duration_s, rng)
    gain_db = receiver.sample_gains_db(radio, len(time_s), rng)
    movers = [replace(mover, end_s=min(mover.end_s, scene.duration_s)) for mover in scene.movers]
    bodies = [(mover, _make_scene_body(scene, mover, index)) for index, mover in enumerate(movers)]
    transmission = _compute_transmission(scene, channel, bodies, time_s, rng)

    csi = np.empty((len(time_s), *channel.shape), np.float32 if radio.amplitude_only else np.complex64)
    for start in range(0, len(time_s), BLOCK_PACKET_COUNT):
        block = slice(start, start + BLOCK_PACKET_COUNT)
        response = channel.compute_static_response(transmission[block])
        for mover, body in bodies:
            elapsed_s = np.clip(time_s[block], mover.start_s, mover.end_s) - mover.start_s
            is_static = elapsed_s[0] == elapsed_s[-1]
            positions_m = body.compute_positions_m(elapsed_s[:1] if is_static else elapsed_s)
            areas_m2 = body.areas_m2 * 10 ** (-mover.wall_db / 5)
            response += channel.compute_scattered_response(positions_m, areas_m2)
        csi[block] = receiver.apply_impairments(response, gain_db[block], radio, rng)

    if not radio.has_clock:
        time_s = np.linspace(0, scene.duration_s, len(time_s))
    subcarriers = get_subcarrier_indices(radio)
    recording = Recording(csi, time_s, radio.carrier_hz, subcarriers, id="simulated", simulated=True)
    return Simulation(scene, recording, tuple(_make_track(mover, body) for mover, body in bodies))


def _make_scene_body(scene: Scene, mover: Mover, index: int) -> Body:
    room = scene.room
    floor_m = (WALL_MARGIN_M, WALL_MARGIN_M, room.width_m - WALL_MARGIN_M, room.depth_m - WALL_MARGIN_M)
    step_count = int((mover.end_s - mover.start_s) / STEP_S) + 2
    return make_body(mover, np.random.default_rng([scene.seed, index]), step_count, mover.zone_m or floor_m)


def _compute_transmission(
    scene: Scene,
    channel: MultipathChannel,
    bodies: list[tuple[Mover, Body]],
    time_s: Float64Array,
    rng: np.random.Generator,
) -> Float32Array:
    """Return the amplitude factor (packet, path) of each static path, from drift and shadowing."""
    grid_s = np.arange(int(scene.duration_s) + 2, dtype=float)
    drift = sample_smooth_noise(rng, len(grid_s), DRIFT_HZ / STEP_S, STATIC_PATH_COUNT)
    transmission = 1 + 10 ** (scene.radio.drift_db / 20) * _interpolate_columns(time_s, grid_s, drift)
    for mover, body in bodies:
        blocked = _interpolate_columns(time_s - mover.start_s, *channel.compute_shadow(body))
        transmission *= 1 - 10 ** (-mover.wall_db / 10) * blocked
    return transmission.astype(np.float32)


def _interpolate_columns(time_s: Float64Array, grid_s: Float64Array, values: Float64Array) -> Float64Array:
    return np.column_stack([np.interp(time_s, grid_s, column) for column in values.T])


def _make_track(mover: Mover, body: Body) -> Track:
    position_m = body.route.position_m[:-1]
    time_s = mover.start_s + np.arange(len(position_m)) * STEP_S
    return Track(mover, time_s, np.c_[position_m.real, position_m.imag], body.route.speed_mps[:-1])
