import lzma
import zipfile

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wavesight.core.errors import InputError
from wavesight.mapping.reader import get_trace_name, read_trace, read_traces
from wavesight.mapping.sampling import resample_traces
from wavesight.mapping.trace_csv import write_trace

TRACE_CSV = "time_s,distance_m,yaw_rate_rad_s,mag_ut,rssi_dbm\n" + "".join(
    f"{t / 2},{t / 4},{np.pi / 10 if 10 <= t < 20 else 0},{40 + t / 8},{-50 - t}\n" for t in range(41)
)


def compute_path_m(trace):
    odometry_m = resample_traces([trace]).odometry_m
    return odometry_m - odometry_m[0]


def write_file(tmp_path, text, name="run.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def test_yaw_rate_is_integrated_counter_clockwise(tmp_path):
    trace = read_trace(write_file(tmp_path, TRACE_CSV))
    assert trace.heading_rad[-1] == pytest.approx(np.pi / 2)
    radius_m = 2.5 / (np.pi / 2)
    assert compute_path_m(trace)[-1] == pytest.approx(2.375 + radius_m + (radius_m + 5.125) * 1j, abs=0.03)


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Robot 7, second floor\n\n" + text.upper().replace("\n", "\r\n") + ",,,,\r\n",
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    ],
)
def test_reformatted_table_gives_same_trace(tmp_path, reformat):
    expected, reformatted = (
        read_trace(write_file(tmp_path, TRACE_CSV)),
        read_trace(write_file(tmp_path, reformat(TRACE_CSV), "b.csv")),
    )
    np.testing.assert_allclose(compute_path_m(reformatted), compute_path_m(expected))
    np.testing.assert_allclose(reformatted.field_ut, expected.field_ut)
    np.testing.assert_allclose(reformatted.wifi.rssi_dbm, expected.wifi.rssi_dbm)


def test_xy_columns_replace_distance_and_heading(tmp_path):
    jitter = np.random.default_rng(0).normal(0, 0.005, 400)
    path = np.concatenate([np.linspace(0, 5, 100), 5 + jitter, 5 + 1j * np.linspace(0, 3, 60)])
    rows = "".join(
        f"{row / 10},{point.real},{point.imag},,{'-60' * (row % 9 == 0)},45\n"
        for row, point in enumerate(path)
    )
    trace = read_trace(write_file(tmp_path, "time_s,x_m,y_m,rssi_dbm:a,rssi_dbm:B,mag_ut\n" + rows))
    assert trace.length_m == pytest.approx(8, abs=0.15)
    assert compute_path_m(trace)[-1] == pytest.approx(5 + 3j, abs=0.2)
    assert set(trace.wifi.access_point) == {"b"}
    write_trace(trace, tmp_path / "again.csv")
    reloaded = read_trace(tmp_path / "again.csv")
    np.testing.assert_allclose(compute_path_m(reloaded), compute_path_m(trace), atol=0.01)
    np.testing.assert_allclose(reloaded.wifi.time_s, trace.wifi.time_s)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time_s,mag_ut\n0,1\n1,2\n", "needs distance_m"),
        ("time_s,distance_m,heading_rad\n0,0,0\n9,5,0\n", "no magnetic field or RSSI"),
        ("time_s,distance_m,heading_rad,mag_ut\n0,0,0,1\n9,0.2,0,1\n", "at least 1 m, got 0.2"),
        ("time_s,distance_m,heading_rad,mag_ut\n0,0,0,1\n5,9,0,1\n9,2,0,1\n", "line 4.*cumulative"),
        ("time_s,distance_m,heading_rad,mag_ut\n0,0,0,1\n5,900,0,1\n", "over 15 m/s; check the units"),
        ("time_s,distance_m,yaw_rate_rad_s,mag_ut\n0,0,90,1\n5,3,90,1\n", "degrees"),
        ("1\tTYPE_ACCELEROMETER\t0\tx\t9\t3\n", "damaged"),
    ],
)
def test_invalid_file_error_names_file_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"run.csv.*{message}"):
        read_trace(write_file(tmp_path, text))


def test_duplicate_trace_name_in_directory_is_skipped(tmp_path):
    write_file(tmp_path, TRACE_CSV)
    write_file(tmp_path, TRACE_CSV, "run.2.csv")
    (tmp_path / "run.csv.xz").write_bytes(lzma.compress(TRACE_CSV.encode()))
    traces, skipped = read_traces([tmp_path, tmp_path / "absent.csv"])
    assert [trace.name for trace in traces] == ["run.2", "run"]
    assert [reason.split(": ")[1][:13] for reason in skipped.values()] == ["another trace", "No such file "]
    assert get_trace_name("a/b.TXT.xz") == "b"


def simulate_phone_walk():
    """Return the sensors of a walk north and then west, at 1.8 steps/s with the phone pitched 30 degrees."""
    time_s = np.arange(0, 22, 0.01)
    yaw_rad = np.interp(time_s, [10, 12], [0, np.pi / 2])
    to_device = (
        Rotation.from_euler("z", yaw_rad[:, None]) * Rotation.from_euler("x", 30, degrees=True)
    ).inv()
    up = to_device.apply([0, 0, 1])
    linear_acceleration = 2.5 * np.sin(2 * np.pi * 1.8 * time_s)[:, None] * up
    return (
        time_s,
        linear_acceleration,
        9.81 * up,
        np.gradient(yaw_rad, time_s)[:, None] * up,
        to_device.apply([0, 20, -40]),
    )


def format_rows(pattern, *columns):
    return "".join(pattern.format(*row) + "\n" for row in np.column_stack(columns))


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


def write_competition_log(tmp_path):
    time_s, linear_acceleration, gravity, rotation, field = simulate_phone_walk()
    sensors = {"ACCELEROMETER": linear_acceleration + gravity, "GYROSCOPE": rotation, "MAGNETIC_FIELD": field}
    text = "".join(
        format_rows(f"{{:.0f}}\tTYPE_{tag}\t{{}}\t{{}}\t{{}}\t3", 1000 * time_s, values)
        for tag, values in sensors.items()
    )
    scans = "".join(f"{ms}\tTYPE_WIFI\t\taa:bb\t-61\t2412\t4000\n" for ms in (5000, 7000))
    return write_file(
        tmp_path, "#\tstartTime:0\n" + text + scans + "22000\tTYPE_ACCELEROMETER\t0.1\t0.2\t", "w.txt"
    )


def write_get_sensor_data_log(tmp_path):
    time_s, linear_acceleration, gravity, rotation, field = simulate_phone_walk()
    sensors = {"ACCE": linear_acceleration + gravity, "GYRO": rotation, "MAGN": field}
    text = "".join(
        format_rows(tag + ";{};{};{};{};{};3", time_s, time_s + 900, values)
        for tag, values in sensors.items()
    )
    return write_file(tmp_path, "% LogFile\n" + text + "WIFI;4.0;904;a;name;AA:BB;2412;-61\n", "w.txt")


def write_sensor_logger_export(tmp_path, platform="android"):
    time_s, linear_acceleration, gravity, rotation, field = simulate_phone_walk()
    sign = -1 if platform == "ios" else 1
    sensors = {
        "Accelerometer": sign * linear_acceleration,
        "Gravity": sign * gravity,
        "Gyroscope": rotation,
        "Magnetometer": field,
    }
    members = {
        f"{name}.csv": "time,seconds_elapsed,z,y,x\n" + format_rows("0,{},{},{},{}", time_s, values[:, ::-1])
        for name, values in sensors.items()
    }
    members["Metadata.csv"] = f"version,platform,standardisation\n3,{platform},false\n"
    members["WiFi.csv"] = "time,seconds_elapsed,ssid,bssid,frequency,level\n0,4,home,aa:bb,2412,-61\n"
    return write_zip(tmp_path / "w.zip", members)


def write_sensor_logger_ios_export(tmp_path):
    return write_sensor_logger_export(tmp_path, "ios")


def write_phyphox_export(tmp_path):
    time_s, linear_acceleration, gravity, rotation, field = simulate_phone_walk()
    sensors = [
        ("Linear Acceleration", "m/s^2", linear_acceleration),
        ("Acceleration", "m/s^2", linear_acceleration + gravity),
        ("Gyroscope", "rad/s", rotation),
        ("Magnetic Field", "µT", field),
    ]
    members = {"meta/time.csv": '"event";"experiment time"\n"START";0\n'}
    for name, unit, values in sensors:
        header = '"Time (s)";' + ";".join(f'"{name} {axis} ({unit})"' for axis in "xyz")
        body = format_rows("{:.9E};{:.9E};{:.9E};{:.9E}", time_s, values).replace(".", ",")
        members[f"{name}.csv"] = f"{header}\n{body}NaN;NaN;NaN;NaN\n"
    return write_zip(tmp_path / "w.zip", members)


@pytest.mark.parametrize(
    "export",
    [
        write_competition_log,
        write_get_sensor_data_log,
        write_sensor_logger_export,
        write_sensor_logger_ios_export,
        write_phyphox_export,
    ],
)
def test_every_phone_format_gives_same_trace(tmp_path, export):
    trace = read_trace(export(tmp_path))
    assert (trace.name, trace.on_foot) == ("w", True)
    assert np.degrees(trace.heading_rad[-1] - trace.heading_rad[0]) == pytest.approx(90, abs=2)
    assert 0.55 < trace.length_m / (22 * 1.8) < 0.8
    np.testing.assert_allclose(trace.field_ut[[50, -20]], [[20, 0, -40], [0, -20, -40]], atol=1.5)
    if export is not write_phyphox_export:
        assert list(zip(*vars(trace.wifi).values(), strict=True)) == [(4.0, "aa:bb", -61)]


def test_unpacked_export_is_one_trace_and_invalid_archive_is_skipped(tmp_path):
    path = write_sensor_logger_export(tmp_path)
    zipfile.ZipFile(path).extractall(tmp_path / "walk")
    traces, skipped = read_traces([tmp_path / "walk", write_zip(tmp_path / "photos.zip", {"a.jpg": ""})])
    assert [trace.name for trace in traces] == ["walk"]
    assert "photos.zip: contains no CSV" in next(iter(skipped.values()))


def test_heading_in_degrees_is_rejected_but_laps_and_noise_are_accepted(tmp_path):
    time_s = np.arange(3000) / 50

    def read_with_heading(heading):
        rows = "".join(f"{t},{t},{angle},40\n" for t, angle in zip(time_s, heading, strict=True))
        return read_trace(write_file(tmp_path, "time_s,distance_m,heading_rad,mag_ut\n" + rows))

    with pytest.raises(InputError, match="convert degrees"):
        read_with_heading(np.interp(time_s, [20, 23], [0, 90]))
    assert read_with_heading(3 * time_s).heading_rad[-1] == pytest.approx(180, abs=0.1)
    jitter = np.unwrap(np.random.default_rng(0).uniform(-np.pi, np.pi, len(time_s)))
    np.testing.assert_allclose(read_with_heading(jitter).heading_rad, jitter)
