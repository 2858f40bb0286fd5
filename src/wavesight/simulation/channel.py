"""The channel of a room: static paths that bodies shadow, plus the field that the bodies scatter.

The field of each antenna is a direct ray plus reflections, which are plane waves from all directions at
several delays. By reciprocity, a point scatterer adds the product of the transmitter's and the receiver's
field at its position. The model does not assume any shape of the autocorrelation.
"""

from itertools import pairwise

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.recording import LIGHT_SPEED_MPS
from wavesight.simulation.bodies import Body
from wavesight.simulation.routes import STEP_S
from wavesight.simulation.scene import Radio, Room

DIRECTION_COUNT = 48
TAP_COUNT = 6
STATIC_PATH_COUNT = 16
MAX_SCATTERER_COUNT = 16
FURNITURE_HEIGHT_M = 1.2
NEPERS_PER_DB = 0.1151
SHADOW_DECIMATION = 4  # Shadows vary slowly, so they are computed at every fourth step of a route.

type Complex64Array = NDArray[np.complex64]


def compute_phasor(angle_rad: NDArray[np.floating]) -> Complex64Array:
    """Return exp(i * angle) in single precision, several times faster than the complex exponential."""
    angle_rad = angle_rad.astype(np.float32, copy=False)
    phasor = np.empty(angle_rad.shape, np.complex64)
    phasor.real, phasor.imag = np.cos(angle_rad), np.sin(angle_rad)
    return phasor


def get_subcarrier_indices(radio: Radio) -> Int64Array:
    """Return the signed subcarrier indices, which exclude DC."""
    indices = np.arange(radio.tones) - radio.tones // 2
    return indices + (indices >= 0)


class MultipathChannel:
    """One link in one room. Responses are (time, rx, tx, subcarrier), with unit power in an empty room."""

    def __init__(self, room: Room, radio: Radio) -> None:
        rng = np.random.default_rng([room.seed, *b"room"])
        self.room, self.shape = room, (radio.rx, radio.tx, radio.tones)
        self.wavenumber = 2 * np.pi * radio.carrier_hz / LIGHT_SPEED_MPS
        self.offsets_hz = get_subcarrier_indices(radio) * 0.85 * radio.bandwidth_hz / radio.tones
        self.endpoints_m = np.array([room.rx_m, room.tx_m])
        self.link_length_m = max(float(np.linalg.norm(self.endpoints_m[0] - self.endpoints_m[1])), 0.3)
        self.direct_gain_m = room.critical_m * 10 ** (-room.partitions_db / 20)
        self._sample_static_paths(rng)
        self._sample_reflections(rng)

    def _sample_static_paths(self, rng: Generator) -> None:
        """Path 0 is the direct ray; the others have three reflections each."""
        room = self.room
        max_m = (room.width_m, room.depth_m, 2.0)
        self.vertices_m = rng.uniform((0, 0, 0.1), max_m, (5, STATIC_PATH_COUNT, 3))
        self.vertices_m[[0, -1]] = self.endpoints_m[:, None]
        self.vertices_m[1:, 0] = self.endpoints_m[1]
        delays_s = np.append(0, rng.exponential(room.delay_spread_s, STATIC_PATH_COUNT - 1))
        powers = np.full(STATIC_PATH_COUNT, 1 / (STATIC_PATH_COUNT - 1))
        powers[0] = (self.direct_gain_m / self.link_length_m) ** 2
        self.empty_power = powers.sum() * self._compute_range_gain(np.array(self.link_length_m))
        angles_rad = rng.uniform(0, 2 * np.pi, (STATIC_PATH_COUNT, *self.shape[:2], 1))
        paths = compute_phasor(angles_rad - 2 * np.pi * delays_s[:, None, None, None] * self.offsets_hz)
        paths *= np.sqrt(powers / powers.sum()).astype(np.float32)[:, None, None, None]
        self.paths = paths.reshape(STATIC_PATH_COUNT, -1)

    def _sample_reflections(self, rng: Generator) -> None:
        rx, tx, _ = self.shape
        # A Fibonacci lattice on the unit sphere.
        z = (2 * np.arange(DIRECTION_COUNT) + 1) / DIRECTION_COUNT - 1
        azimuth_rad = np.arange(DIRECTION_COUNT) * np.pi * (3 - np.sqrt(5))
        xy = np.sqrt(1 - z**2) * np.exp(1j * azimuth_rad)
        directions = Rotation.from_quat(rng.standard_normal(4)).apply(np.c_[xy.real, xy.imag, z])
        self.wave_vectors = (self.wavenumber * directions.T).astype(np.float32)
        # The antennas are vertical, so a wave couples through the vertical component of its field.
        direction_gains = 10 ** (self.room.glint_db / 10 * rng.standard_normal((DIRECTION_COUNT, 2)))
        coupling = (1 - directions[:, 2:] ** 2) * np.repeat(direction_gains, [rx, tx], axis=1)
        delays_s = np.arange(TAP_COUNT) * 0.7 * self.room.delay_spread_s
        decay = np.exp(-delays_s / self.room.delay_spread_s)
        weights = np.sqrt((coupling / coupling.sum(axis=0))[..., None] * decay / decay.sum())
        reflections = weights * compute_phasor(rng.uniform(0, 2 * np.pi, weights.shape))
        self.reflections = reflections.astype(np.complex64).reshape(DIRECTION_COUNT, -1)
        # Antennas differ in polarization, so each (scatterer, antenna) pair has an independent phase.
        shape = (2, MAX_SCATTERER_COUNT, max(rx, tx))
        self.polarization_rad = rng.uniform(0, 2 * np.pi, shape).astype(np.float32)
        self.array_angles_rad = rng.uniform(0, 2 * np.pi, 2)
        pair_delays_s = np.add.outer(delays_s, delays_s).reshape(-1, 1)
        self.tap_pair_spectra = compute_phasor(-2 * np.pi * pair_delays_s * self.offsets_hz)

    def compute_static_response(self, transmission: Float32Array) -> Complex64Array:
        """Sum the static paths, each scaled by its amplitude `transmission` (time, path)."""
        return (transmission @ self.paths.view(np.float32)).view(np.complex64).reshape(-1, *self.shape)

    def compute_shadow(self, body: Body) -> tuple[Float64Array, Float64Array]:
        """Return seconds since the mover's start, and the blocked fraction (time, path) of each path."""
        center_m = body.route.position_m[::SHADOW_DECIMATION, None]
        blocked = np.zeros((len(center_m), STATIC_PATH_COUNT))
        for start_m, end_m in pairwise(self.vertices_m):
            origin_m = start_m[:, 0] + 1j * start_m[:, 1]
            ray_m = end_m[:, 0] + 1j * end_m[:, 1] - origin_m + 1e-6
            relative = (center_m - origin_m) / ray_m
            along = np.clip(relative.real, 0, 1)
            fresnel_m = np.sqrt(2 * np.pi / self.wavenumber * (0.1 + along * (1 - along) * np.abs(ray_m)))
            blur_m = np.hypot(body.width_m, fresnel_m) / 2
            ray_height_m = start_m[:, 2] + along * (end_m[:, 2] - start_m[:, 2])
            vertical_overlap = 0.5 + 0.5 * np.tanh((body.height_m - ray_height_m) / fresnel_m)
            lateral_overlap = np.exp(-((np.abs((relative - along) * ray_m) / blur_m) ** 2))
            depth = np.minimum(self.room.shading * min(body.height_m, 1.0) * body.width_m / (2 * blur_m), 1)
            blocked = np.maximum(blocked, depth * vertical_overlap * lateral_overlap)
        return np.arange(len(center_m), dtype=np.float64) * (SHADOW_DECIMATION * STEP_S), blocked

    def compute_scattered_response(self, positions_m: Float32Array, areas_m2: Float64Array) -> Complex64Array:
        """Return the response of scatterers at `positions_m` (time, scatterer, xyz)."""
        rx, tx, _ = self.shape
        shape = positions_m.shape[:2]
        points_m = positions_m.reshape(-1, 3)
        waves = compute_phasor(points_m @ self.wave_vectors)
        fields = (waves @ self.reflections).reshape(-1, rx + tx, TAP_COUNT)
        # Normalizing by the sphere at the critical distance makes the direct rays obey the radar equation.
        amplitudes = np.sqrt(areas_m2 / (4 * np.pi * self.room.critical_m**2 * self.empty_power))
        rx_field, rx_range_m = self._compute_field(fields[:, :rx], points_m, shape[1], 0)
        tx_field, tx_range_m = self._compute_field(fields[:, rx:], points_m, shape[1], 1)
        path_m = rx_range_m + tx_range_m
        clutter_depth = np.clip(1 - points_m[:, 2] / FURNITURE_HEIGHT_M, 0, 1)
        clutter_gain = np.exp(-self.room.clutter_db_m * NEPERS_PER_DB * clutter_depth * path_m)
        rx_field *= (clutter_gain.reshape(shape) * amplitudes.astype(np.float32)).reshape(-1, 1, 1)

        pairs = rx_field.reshape(*shape, -1).transpose(0, 2, 1) @ tx_field.reshape(*shape, -1)
        pairs = pairs.reshape(-1, rx, TAP_COUNT, tx, TAP_COUNT).transpose(0, 1, 3, 2, 4)
        response = (pairs.reshape(-1, TAP_COUNT**2) @ self.tap_pair_spectra).reshape(-1, *self.shape)
        excess_path_m = path_m.reshape(shape).mean(axis=1) - self.link_length_m
        slope_rad_m = (-2 * np.pi / LIGHT_SPEED_MPS * self.offsets_hz).astype(np.float32)
        response *= compute_phasor(excess_path_m[:, None] * slope_rad_m)[:, None, None]
        return response

    def _compute_field(
        self, reflections: Complex64Array, points_m: Float32Array, scatterer_count: int, endpoint: int
    ) -> tuple[Complex64Array, Float32Array]:
        """Return one endpoint's field (point, antenna, tap), with the direct ray in tap 0, and the ranges."""
        x_m, y_m, z_m = points_m.T - self.endpoints_m[endpoint].astype(np.float32)[:, None]
        range_m = np.sqrt(x_m * x_m + y_m * y_m + z_m * z_m + 0.09)  # Bounds the range below at 0.3 m.
        angle_rad, antenna_count = float(self.array_angles_rad[endpoint]), reflections.shape[1]
        cosine = (x_m * float(np.cos(angle_rad)) + y_m * float(np.sin(angle_rad))) / range_m
        steering_rad = np.pi * cosine[:, None] * np.arange(antenna_count, dtype=np.float32)
        polarization_rad = self.polarization_rad[endpoint, :scatterer_count, :antenna_count]
        steering_rad.reshape(-1, scatterer_count, antenna_count)[:] += polarization_rad
        direct = compute_phasor(steering_rad - self.wavenumber * range_m[:, None])
        reflections[:, :, 0] += direct * (self.direct_gain_m / range_m)[:, None]
        field = reflections * np.sqrt(self._compute_range_gain(range_m))[:, None, None]
        return field.astype(np.complex64, copy=False), range_m

    def _compute_range_gain(self, range_m: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.asarray(1 / (1 + (range_m / self.room.reach_m) ** 2))
