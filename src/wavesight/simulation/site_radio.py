"""RSSI on a simulated floor, from multipath, diffraction around a body, and the body's reflection."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import fresnel

from wavesight.core.arrays import Float64Array
from wavesight.core.recording import LIGHT_SPEED_MPS
from wavesight.core.walls import compute_wall_crossings
from wavesight.simulation.site_plan import MATERIALS, SitePlan

WAVELENGTH_M = 0.123
POWER_AT_1_M_DBM = -35.0
BODY_WIDTH_M = 0.4
BODY_RCS_M2 = 0.7
FURNITURE_RCS_M2 = 0.7
# The ceiling reflection passes above the head, so a body never blocks a link completely.
CEILING_ABOVE_RADIOS_M = 1.6
CEILING_REFLECTION = 0.3
# A WiFi radio reports the mean power over its 20 MHz channel.
SUBCARRIER_OFFSETS_HZ = np.array([-6e6, 0.0, 6e6])

_FRESNEL_V = np.linspace(-12, 12, 4801)
_sine, _cosine = fresnel(_FRESNEL_V)
_FRESNEL = (_cosine - 1j * _sine) * (1 + 1j) / 2


def compute_body_transmission(
    start_m: Float64Array, end_m: Float64Array, body_m: Float64Array
) -> NDArray[np.complex128]:
    """Return the field (time,) behind an absorbing vertical strip, relative to free space (Fresnel)."""
    path = complex(*(end_m - start_m))
    length_m = max(abs(path), 1e-6)
    body = (body_m - start_m) @ np.array([1, 1j]) * path.conjugate() / length_m
    field = np.ones(len(body), dtype=np.complex128)
    affected = np.flatnonzero((body.real > 0) & (body.real < length_m) & (np.abs(body.imag) < 2.0))
    along_m, lateral_m = body.real[affected], body.imag[affected]
    scale = np.sqrt(2 / WAVELENGTH_M * (1 / along_m + 1 / (length_m - along_m)))
    edges = np.interp(scale * (lateral_m + np.array([[-0.5], [0.5]]) * BODY_WIDTH_M), _FRESNEL_V, _FRESNEL)
    field[affected] -= edges[1] - edges[0]
    return field


def _compute_wall_gain(plan: SitePlan, starts_m: Float64Array, ends_m: Float64Array) -> Float64Array:
    losses_db = np.array([MATERIALS[name][0] for name in plan.materials])
    is_crossed = np.isfinite(compute_wall_crossings(starts_m, ends_m, plan.walls_m))
    return np.asarray(10 ** (-(is_crossed @ losses_db) / 20))


def _compute_scattered_paths(
    plan: SitePlan, tx_m: Float64Array, rx_m: Float64Array, via_m: Float64Array, rcs_m2: float
) -> tuple[Float64Array, Float64Array]:
    """Return the amplitudes and lengths of paths through point scatterers (bistatic radar equation)."""
    legs_m = np.linalg.norm([via_m - tx_m, via_m - rx_m], axis=-1)
    transmission = _compute_wall_gain(plan, tx_m, via_m) * _compute_wall_gain(plan, via_m, rx_m)
    amplitudes = transmission * np.sqrt(rcs_m2 / (4 * np.pi)) / np.hypot(legs_m, 0.5).prod(axis=0)
    return amplitudes, legs_m.sum(axis=0)


def _compute_wall_reflections(
    plan: SitePlan, tx_m: Float64Array, rx_m: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the points, amplitudes and path lengths of first-order reflections (image method)."""
    corners_m, tangents = plan.walls_m[:, :2], plan.walls_m[:, 2:] - plan.walls_m[:, :2]
    offsets = ((tx_m - corners_m) * tangents).sum(axis=1) / (tangents**2).sum(axis=1)
    projections_m = corners_m + tangents * offsets[:, None]
    images_m = 2 * projections_m - tx_m
    fraction = np.diagonal(compute_wall_crossings(images_m, rx_m, plan.walls_m))
    is_valid = np.isfinite(fraction)
    via_m = images_m[is_valid] + fraction[is_valid, None] * (rx_m - images_m[is_valid])
    lengths_m = np.linalg.norm(rx_m - images_m[is_valid], axis=1)
    coefficients = np.array([MATERIALS[name][1] for name in plan.materials])[is_valid]
    transmission = _compute_wall_gain(plan, tx_m, via_m) * _compute_wall_gain(plan, via_m, rx_m)
    return via_m, -coefficients * transmission / lengths_m, lengths_m


def compute_link_power_dbm(
    plan: SitePlan,
    furniture_m: Float64Array,
    tx_m: Float64Array,
    rx_m: Float64Array,
    body_m: Float64Array,
    carriers_hz: Float64Array,
) -> Float64Array:
    """Return the noise-free power (1 + time, channel) for a body at `body_m`; row 0 is the empty floor."""
    wavenumbers = 2 * np.pi * (carriers_hz[:, None] + SUBCARRIER_OFFSETS_HZ).ravel() / LIGHT_SPEED_MPS

    def compute_field(amplitude: Float64Array, length_m: Float64Array) -> NDArray[np.complex128]:
        return np.asarray(amplitude[..., None] * np.exp(-1j * length_m[..., None] * wavenumbers))

    direct_lengths_m = np.hypot(np.linalg.norm(rx_m - tx_m), [0, 2 * CEILING_ABOVE_RADIOS_M])
    direct, ceiling = compute_field(
        _compute_wall_gain(plan, tx_m, rx_m) * [1, CEILING_REFLECTION] / direct_lengths_m, direct_lengths_m
    )
    via_m, amplitudes, lengths_m = _compute_wall_reflections(plan, tx_m, rx_m)
    reflections = np.vstack(
        [
            compute_field(amplitudes, lengths_m),
            compute_field(*_compute_scattered_paths(plan, tx_m, rx_m, furniture_m, FURNITURE_RCS_M2)),
        ]
    )
    body_transmission = [
        compute_body_transmission(tx_m, vertex_m, body_m) * compute_body_transmission(vertex_m, rx_m, body_m)
        for vertex_m in np.vstack([via_m, furniture_m])
    ]
    occupied = (
        compute_body_transmission(tx_m, rx_m, body_m)[:, None] * direct
        + np.transpose(body_transmission) @ reflections
        + compute_field(*_compute_scattered_paths(plan, tx_m, rx_m, body_m, BODY_RCS_M2))
    )
    field = np.vstack([direct + reflections.sum(axis=0), occupied]) + ceiling
    power = (np.abs(field) ** 2).reshape(len(field), len(carriers_hz), -1).mean(axis=-1)
    return np.asarray(POWER_AT_1_M_DBM + 10 * np.log10(power))
