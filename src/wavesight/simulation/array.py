"""A cart that carries a linear antenna array and an IMU through a field of scatterers."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from wavesight.core.arrays import Float64Array, PointArray
from wavesight.core.errors import InputError
from wavesight.core.outputs import guard_outputs
from wavesight.core.ranges import check_range
from wavesight.core.recording import LIGHT_SPEED_MPS, Recording
from wavesight.core.tables import write_table
from wavesight.core.text import FilePath
from wavesight.io.export import write
from wavesight.simulation.building import compute_mean_rssi_dbm, sample_random_field
from wavesight.simulation.channel import Complex64Array, compute_phasor, get_subcarrier_indices
from wavesight.simulation.receiver import apply_impairments, sample_gains_db, sample_packet_times_s
from wavesight.simulation.scene import SIMULATED_TITLE, Radio

MOTION_RATE_HZ = 1000
IMU_DECIMATION = 20
SCATTERER_COUNT = 60
TRANSMITTER_M = 5j
MAX_DISTANCE_M = 500.0
MEAN_OUTAGE_S = 0.15
OUTAGES_PER_S = 0.1


@dataclass(frozen=True, eq=False)
class ArrayRun:
    """The result of `simulate_array`.

    Attributes
    ----------
    recording : Recording
    imu : dict of ndarray, shape (row,)
        The IMU table at 50 Hz: ``time_s``, ``yaw_rate_rad_s`` and ``mag_ut``.
    position_m : ndarray, shape (row,)
        The true position, as x + iy, at each IMU row.
    distance_m, antenna_spacing_m : float
    """

    recording: Recording
    imu: dict[str, Float64Array]
    position_m: PointArray
    distance_m: float
    antenna_spacing_m: float


def simulate_array(
    output: FilePath | None = None,
    *,
    imu: FilePath | None = None,
    distance_m: float = 10.0,
    antenna_spacing_m: float = 0.028,
    stops: int = 2,
    loss: float = 0.1,
    rate_hz: float = 200.0,
    skew_deg: float = 0.0,
    seed: int = 0,
    force: bool = False,
) -> ArrayRun:
    """Simulate three antennas that move along a curved path at 0.2 to 1.2 m/s, for `odometry`.

    Parameters
    ----------
    output, imu : path-like, optional
        The capture (.npz, .mat or .csv) and the IMU table (CSV) to write.
    distance_m : float
        Length of the path, 1 to 500 m.
    antenna_spacing_m : float
        Distance between adjacent antennas, up to 0.5 m.
    stops : int
        Number of stops, at most one per meter.
    loss : float
        Fraction of packets lost at random. In addition there is an outage of about 0.15 s every 10 s.
    rate_hz : float
        Packet rate.
    skew_deg : float
        Angle between the array and the direction of travel.
    seed : int
    force : bool
        Also replace existing files that are not unmodified outputs of the simulator.

    Returns
    -------
    ArrayRun
        Its `recording`, the `imu` columns and the true `position_m`.

    Examples
    --------
    >>> simulate_array(distance_m=1, stops=0).recording.csi.shape[1:]
    (3, 2, 30)
    """
    check_range("distance_m", distance_m, 1, MAX_DISTANCE_M)
    check_range("stops", stops, 0, int(distance_m))
    if not 0 < antenna_spacing_m <= 0.5:
        raise InputError(f"antenna_spacing_m must be in (0, 0.5], got {antenna_spacing_m:g}")
    radio = Radio(5.32e9, rate_hz, rx=3, tx=2, tones=30, bandwidth_hz=40e6, snr_db=22, loss=loss)
    with guard_outputs("simulate", [output, imu], force=force):
        rng = np.random.default_rng(seed)
        arc_m = _sample_arc_length_m(distance_m, stops, rng)
        grid_s, rows = np.arange(len(arc_m)) / MOTION_RATE_HZ, slice(None, None, IMU_DECIMATION)
        heading_rad = 0.6 * sample_random_field(rng, (4.0,))(arc_m[rows].astype(np.complex128))
        heading_rad = np.interp(grid_s, grid_s[rows], heading_rad)
        position_m = np.cumsum(np.diff(arc_m, prepend=0) * np.exp(1j * heading_rad), dtype=np.complex128)
        time_s = sample_packet_times_s(radio, grid_s[-1], rng)
        for start_s in rng.uniform(0.5, grid_s[-1] - 0.5, rng.poisson(OUTAGES_PER_S * grid_s[-1])):
            time_s = time_s[(time_s < start_s) | (time_s > start_s + rng.exponential(MEAN_OUTAGE_S))]
        axis = np.exp(1j * (np.interp(time_s, grid_s, heading_rad) + np.radians(skew_deg)))
        center_m = np.asarray(np.interp(time_s, grid_s, position_m), np.complex128)
        antennas_m = center_m[:, None] + np.outer(axis * antenna_spacing_m, [1, 0, -1])
        channel = _sample_channel(antennas_m, radio, rng)
        csi = apply_impairments(channel, sample_gains_db(radio, len(time_s), rng), radio, rng)
        mean_dbm = compute_mean_rssi_dbm(np.abs(center_m - TRANSMITTER_M))
        rssi_dbm = np.round(mean_dbm + rng.normal(0, 2, len(time_s)))
        subcarriers = get_subcarrier_indices(radio)
        recording = Recording(csi, time_s, radio.carrier_hz, subcarriers, rssi_dbm, "array", simulated=True)
        noise, bias_rad_s = rng.normal(size=(2, len(grid_s[rows]))), rng.normal(0, 0.002)
        columns = {
            "time_s": grid_s[rows],
            "yaw_rate_rad_s": np.gradient(heading_rad[rows], grid_s[rows]) + bias_rad_s + 0.01 * noise[0],
            "mag_ut": 48 + 6 * sample_random_field(rng, (1.0, 2.0, 4.0))(position_m[rows]) + 0.5 * noise[1],
        }
        if output is not None:
            write(recording, output)
        if imu is not None:
            write_table(imu, columns, decimals=4, title=SIMULATED_TITLE)
    return ArrayRun(recording, columns, position_m[rows], distance_m, antenna_spacing_m)


def _sample_arc_length_m(distance_m: float, stop_count: int, rng: Generator) -> Float64Array:
    """Return the cumulative distance at `MOTION_RATE_HZ`: runs of modulated speed, separated by stops."""
    speeds_mps = [np.zeros(MOTION_RATE_HZ)]
    for length_m in distance_m * rng.dirichlet(np.full(stop_count + 1, 4.0)):
        mean_mps = rng.uniform(0.25, 1.0)
        time_s = np.arange(0, length_m / mean_mps, 1 / MOTION_RATE_HZ)
        speeds_mps.append(mean_mps * (1 + 0.2 * np.sin(time_s * rng.uniform(0.5, 2) + rng.uniform(0, 7))))
        speeds_mps.append(np.zeros(int(rng.uniform(1.5, 3) * MOTION_RATE_HZ)))
    arc_m = np.cumsum(gaussian_filter1d(np.concatenate(speeds_mps), 0.15 * MOTION_RATE_HZ))
    return np.asarray(arc_m * distance_m / arc_m[-1])


def _sample_channel(antennas_m: PointArray, radio: Radio, rng: Generator) -> Complex64Array:
    """Return (packet, rx, tx, subcarrier): one path per scatterer, through mismatched receive chains."""
    count = SCATTERER_COUNT
    center_m, radius_m = antennas_m.mean(), 6 + np.abs(antennas_m - antennas_m.mean()).max()
    scatterers_m = center_m + radius_m * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
    heights_m = rng.uniform(0.5, 2.5, count)
    tx_path_m = np.abs(scatterers_m - TRANSMITTER_M) + rng.exponential(8, count)
    gains = rng.normal(size=(count, radio.tx, 2)) @ np.array([1, 1j]) * np.exp(-tx_path_m / 30)[:, None]
    offsets_hz = get_subcarrier_indices(radio) * radio.bandwidth_hz / radio.tones
    channel = np.empty((len(antennas_m), radio.rx, radio.tx, radio.tones), np.complex64)
    # Within 20 packets a path's delay is nearly constant, but its carrier phase is not.
    for block in np.array_split(np.arange(len(antennas_m)), -(-len(antennas_m) // 20)):
        rx_path_m = np.hypot(np.abs(antennas_m[block, :, None] - scatterers_m), heights_m)
        cycles = rx_path_m * radio.carrier_hz / LIGHT_SPEED_MPS % 1
        fields = compute_phasor(-2 * np.pi * cycles) / (1 + rx_path_m)
        delays_s = (tx_path_m + rx_path_m.mean(axis=(0, 1))) / LIGHT_SPEED_MPS
        spectra = gains[:, :, None] * compute_phasor(-2 * np.pi * delays_s[:, None] * offsets_hz)[:, None]
        channel[block] = np.tensordot(fields, spectra, 1)
    log_gains = gaussian_filter1d(rng.normal(0, 0.4, (radio.rx, 1, radio.tones, 2)), 3, axis=2) @ [1, 1j]
    channel *= np.exp(log_gains + 2j * np.pi * rng.random((radio.rx, 1, 1))).astype(np.complex64)
    return np.asarray(channel / np.sqrt(np.mean(np.abs(channel) ** 2)))
