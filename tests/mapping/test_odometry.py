import json
from dataclasses import replace

import numpy as np
import pytest

from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.core.tables import write_table
from wavesight.mapping.geometry import fit_rigid_transform
from wavesight.mapping.odometry import odometry
from wavesight.mapping.reader import read_trace
from wavesight.mapping.sampling import interpolate_row_positions, resample_traces
from wavesight.simulation.array import simulate_array


def make_plane_wave_recording(time_s, position_along_m, antenna_count=3):
    """Return 40 plane waves at 5.2 GHz with timing errors and noise, independently of the simulator."""
    rng = np.random.default_rng(0)
    subcarriers = np.r_[-28:0, 1:29]
    wavenumbers = 2 * np.pi / 0.0577 * np.cos(rng.uniform(0, np.pi, 40))
    spectra = np.exp(
        2j * np.pi * (rng.random((40, 1)) - rng.exponential(8e-8, (40, 1)) * 312.5e3 * subcarriers)
    )
    csi = (
        np.exp(
            1j * (position_along_m[:, None, None] + 0.03 * np.arange(antenna_count)[:, None]) * wavenumbers
        )
        @ spectra
    )
    csi += 0.4 * rng.normal(size=(*csi.shape, 2)) @ [1, 1j]
    csi *= np.exp(1j * rng.uniform(-1, 1, (len(csi), 1, 1)) * (3 + 0.1 * subcarriers))
    return Recording(csi, time_s, subcarriers=subcarriers)


@pytest.mark.parametrize(
    ("speed_mps", "rate_hz", "antenna_count"), [(0.1, 100, 2), (0.5, 200, 3), (1.5, 200, 3), (1, 1000, 2)]
)
def test_constant_speed_distance_is_within_one_percent(speed_mps, rate_hz, antenna_count):
    time_s = np.arange(6 * rate_hz + 1) / rate_hz
    result = odometry(
        make_plane_wave_recording(time_s, speed_mps * time_s, antenna_count), antenna_spacing_m=0.03
    )
    assert result.distance_m == pytest.approx(6 * speed_mps, rel=0.01)


def test_stops_and_reversal_give_signed_velocity():
    time_s = np.arange(2400) / 200
    recording = make_plane_wave_recording(time_s, np.interp(time_s, [1, 5, 7, 11], [0, 3, 3, 2]))
    result = odometry(recording, antenna_spacing_m=0.03)
    assert result.distance_m == pytest.approx(4, abs=0.04)
    assert np.interp([3, 6, 9], result.time_s, result.velocity_mps) == pytest.approx(
        [-0.75, 0, 0.25], abs=0.02
    )


def test_packet_outage_is_interpolated_and_reported():
    time_s = np.arange(1600) / 200
    recording = make_plane_wave_recording(time_s, 0.5 * time_s)
    result = odometry(recording[(time_s < 3) | (time_s > 4)], antenna_spacing_m=0.03)
    assert result.distance_m == pytest.approx(4, abs=0.04)
    assert result.guessed_s == pytest.approx(1, abs=0.15)


def test_stationary_array_has_zero_distance():
    time_s = np.arange(2000) / 200
    assert odometry(make_plane_wave_recording(time_s, 0 * time_s), antenna_spacing_m=0.03).distance_m == 0


def test_unusable_capture_raises_input_error():
    time_s = np.arange(800) / 200
    recording = make_plane_wave_recording(time_s, 0.5 * time_s)
    unrelated = replace(recording, csi=np.stack([recording.csi[:, 0], recording.csi[:, 0, :, ::-1]], axis=1))
    cases = [
        (recording, 3, r"antenna_spacing_m must be in \[0.005, 0.5\], got 3"),
        (replace(recording, csi=recording.csi[:, :1]), 0.03, "2 or more receive antennas"),
        (recording[::20], 0.03, "20 Hz or more, got .* 10 Hz"),
        (unrelated, 0.03, "no antenna retraces"),
    ]
    for capture, spacing_m, message in cases:
        with pytest.raises(InputError, match=message):
            odometry(capture, antenna_spacing_m=spacing_m)


def test_simulated_runs_meet_error_targets():
    recordings = (simulate_array(seed=seed).recording for seed in range(9))
    errors_m = [abs(odometry(recording, antenna_spacing_m=0.028).distance_m - 10) for recording in recordings]
    assert np.median(errors_m) <= 0.02
    assert max(errors_m) <= 0.25


def test_command_writes_trace_from_capture_and_imu_log(tmp_path, cli):
    run = simulate_array(tmp_path / "cart.npz", seed=2)
    write_table(tmp_path / "imu.csv", run.imu | {"time_s": run.imu["time_s"] + 5000})
    arguments = ["--antenna-spacing-m", 0.028, "--imu", "imu.csv", "-o", "trace.csv", "--json"]
    summary = json.loads(cli("odometry", "cart.npz", *arguments, cwd=tmp_path).stdout)
    assert summary["distance_m"] == pytest.approx(10, abs=0.1)
    trace = read_trace(tmp_path / "trace.csv")
    assert (trace.simulated, trace.time_s[0], trace.field_ut.shape[1]) == (True, 5000, 1)
    assert len(trace.wifi) > 100
    path_m = interpolate_row_positions(trace, resample_traces([trace]).odometry_m)
    rotation, translation = fit_rigid_transform(path_m, run.position_m)
    assert np.abs(rotation * path_m + translation - run.position_m).max() < 0.25


def test_disjoint_clocks_require_imu_offset(tmp_path):
    run = simulate_array(distance_m=3, stops=0)
    write_table(tmp_path / "imu.csv", {"time_s": np.arange(100, 200.0), "heading_rad": np.zeros(100)})
    options = {"antenna_spacing_m": 0.028, "imu": tmp_path / "imu.csv", "output": tmp_path / "trace.csv"}
    with pytest.raises(InputError, match="--imu-offset-s"):
        odometry(run.recording, **options)
    odometry(run.recording, imu_offset_s=150, **options)
    assert read_trace(tmp_path / "trace.csv").time_s[0] == 150


def test_existing_output_is_replaced_only_with_force(tmp_path):
    run = simulate_array(imu=tmp_path / "imu.csv", distance_m=2, stops=0)
    options = {"antenna_spacing_m": 0.028, "imu": tmp_path / "imu.csv"}
    output = tmp_path / "recording.csv"
    output.write_text("user data")
    with pytest.raises(InputError, match=r"recording\.csv.*--force"):
        odometry(run.recording, output=output, **options)
    assert output.read_text() == "user data"
    odometry(run.recording, output=output, force=True, **options)
    odometry(run.recording, output=output, **options)
    assert read_trace(output).length_m == pytest.approx(2, abs=0.25)
    with pytest.raises(InputError, match="overwrite an input"):
        odometry(run.recording, output=options["imu"], force=True, **options)


def test_truncated_capture_error_names_file(data, tmp_path):
    (tmp_path / "cut.pcap").write_bytes((data / "formats/nexmon/bcm4358-80.pcap").read_bytes()[:200])
    with pytest.raises(InputError, match=r"cut\.pcap: no whole CSI packet"):
        odometry(tmp_path / "cut.pcap", antenna_spacing_m=0.028)
