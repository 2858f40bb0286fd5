"""Exports, users' .npz archives, and the `info`, `convert` and `plot` commands."""

import io
import json
import zipfile

import numpy as np
import pytest
from scipy.io import loadmat

from tests.io.samples import LEGACY, SAMPLES, encode_npz, make_csi
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.io.export import convert, write
from wavesight.io.reader import read
from wavesight.io.summary import info
from wavesight.report.capture_plot import plot

CSI = make_csi(2, 3, 52) / 7
TIME_S = 1.7e9 + np.arange(12) / 64
TWO_LINKS = SAMPLES["esp32 c6"].content + SAMPLES["esp32 c6"].records[-1].replace(b"dd:01", b"dd:02")


@pytest.mark.parametrize("suffix", [".npz", ".CSV"])
@pytest.mark.parametrize("csi", [CSI, np.abs(CSI)])
def test_write_and_read_round_trip(csi, suffix, tmp_path):
    original = Recording(csi, TIME_S, 5.18e9, LEGACY, np.arange(-62, -50), "hall", True, ("a note",))
    write(original, path := tmp_path / f"new/out{suffix}")
    (link,) = read(path)
    for name in ("csi", "time_s", "subcarriers", "rssi_dbm", "carrier_hz", "simulated"):
        np.testing.assert_array_equal(getattr(link, name), getattr(original, name), strict=True)
    if suffix == ".npz":
        assert (link.id, link.notes, np.load(path)["wavesight_version"]) == ("hall", ("a note",), 1)


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_missing_metadata_round_trips_as_none(suffix, tmp_path):
    write(Recording(CSI, TIME_S), path := tmp_path / f"out{suffix}")
    (link,) = read(path)
    assert (link.carrier_hz, link.rssi_dbm, link.simulated) == (None, None, False)


def test_numpy_and_scipy_load_exports(write_capture, tmp_path):
    sample = SAMPLES["atheros big"]
    for name, load in (("out.npz", np.load), ("out.mat", loadmat)):
        convert(write_capture(sample.content), tmp_path / name)
        variables = load(tmp_path / name)
        np.testing.assert_array_equal(variables["csi"], sample.csi)
        assert variables["subcarriers"].ravel().tolist() == sample.subcarriers
        assert (variables["carrier_hz"], variables["time_s"].ravel()[0]) == (2437e6, 5)


def test_failed_convert_leaves_existing_file_unchanged(write_capture, tmp_path):
    (existing_path := tmp_path / "existing.npz").write_bytes(SAMPLES["npz"].content)
    with pytest.raises(InputError, match="overwrite an input"):
        convert(existing_path, existing_path, force=True)
    with pytest.raises(InputError, match="no link 7"):
        convert(write_capture(TWO_LINKS), existing_path, link=7, force=True)
    with pytest.raises(InputError, match=r"must end in \.npz"):
        convert(existing_path, tmp_path / "out.txt")
    assert existing_path.read_bytes() == SAMPLES["npz"].content


@pytest.mark.parametrize(("export", "name"), [(convert, "out.npz"), (plot, "out.svg")])
def test_export_replaces_foreign_file_only_with_force(export, name, write_capture, tmp_path):
    path, output = write_capture(TWO_LINKS), tmp_path / name
    output.write_bytes(b"user data")
    with pytest.raises(InputError, match="--force"):
        export(path, output)
    assert output.read_bytes() == b"user data"
    export(path, output, force=True)
    first_content = output.read_bytes()
    export(path, output, link=1)
    assert b"user data" != first_content != output.read_bytes()


def test_info_rate_excludes_gaps_and_equals_recording_rate(write_capture):
    path = write_capture(encode_npz(csi=CSI, time_s=TIME_S + 60 * (np.arange(12) >= 6)))
    assert info(path).links[0].rate_hz == read(path)[0].rate_hz == pytest.approx(64)


@pytest.mark.parametrize(
    "csi", [np.asfortranarray(CSI), CSI.astype(">c16"), CSI[:, 0, 0], np.abs(CSI[:, 0]).astype("u1")]
)
def test_npz_accepts_any_memory_order_dtype_and_rank(csi, read_content):
    np.testing.assert_array_equal(
        read_content(encode_npz(csi=csi, time_s=TIME_S))[0].csi, Recording(csi, TIME_S).csi
    )


def test_packets_with_nan_are_skipped(read_content):
    csi = CSI.copy()
    csi[3, 0, 0, 5] = np.nan
    capture = read_content(encode_npz(csi=csi), rate_hz=100)
    assert (len(capture[0]), capture.skipped) == (11, {"packets with missing or infinite numbers": 1})


def encode_npz_header(shape):
    file, header = io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
    with zipfile.ZipFile(file, "w") as archive, archive.open("csi.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_npz(csi=CSI), "--rate-hz"),
        (encode_npz(csi=CSI, time_s=TIME_S[1:]), "one number per packet"),
        (encode_npz(csi=CSI, time_s=TIME_S, carrier_hz=5.18), "check the unit"),
        (encode_npz(csi=CSI, time_s=TIME_S, wavesight_version=2), "later wavesight"),
        (encode_npz(csi=np.array([{}], object)), "Python objects"),
        (encode_npz(amplitudes=CSI), "no `csi` array"),
        (encode_npz_header((10**9, 52)), "shorter than its shape"),
    ],
    ids=range(7),
)
def test_invalid_npz_raises_error_with_cause(content, cause, read_content):
    with pytest.raises(InputError, match=cause):
        read_content(content)


@pytest.mark.parametrize("name", ["nexmon 4358", "csibench"])
def test_plot_writes_png_and_returns_link_summary(name, write_capture, tmp_path):
    path = write_capture(SAMPLES[name].content).rename(tmp_path / r"$\nope$")
    assert plot(path, tmp_path / "out.png") == info(path).links[0]
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_info_convert_and_plot_commands_report_links_and_errors(cli, write_capture, tmp_path):
    path = write_capture(TWO_LINKS + b"CSI_DATA,1,02")
    summary = json.loads(cli("info", path, "--json").stdout)
    assert (summary["format"], summary["packets"], summary["skipped"]) == ("esp32", 13, {"broken records": 1})
    assert [(link["packets"], link["rate_hz"]) for link in summary["links"]] == [
        (12, pytest.approx(100)),
        (1, None),
    ]
    assert summary["links"][1]["id"] in cli("info", path).stdout
    (tmp_path / "a.npz").write_bytes(b"user data")
    result = cli("convert", path, "-o", "a.npz", "--link", "02:AA:BB:CC:DD:02", "--force", cwd=tmp_path)
    assert "Not saved: 12 packets" in result.stdout
    assert np.load(tmp_path / "a.npz")["csi"].shape == (1, 1, 1, 52)
    error = cli("plot", write_capture(SAMPLES["esp32 c6"].records[0][:90]), ok=False, cwd=tmp_path).stderr
    assert error.count("\n") == 1
    assert "no whole CSI packet" in error


@pytest.mark.parametrize(
    ("csi", "remedy"),
    [(np.ones((12, 30, 3, 2), complex), "subcarriers last"), (np.ones((12, 52, 2)), "imaginary parts")],
)
def test_subcarriers_on_antenna_axis_are_rejected(read_content, csi, remedy):
    with pytest.raises(InputError, match=remedy):
        Recording(csi, TIME_S)
    with pytest.raises(InputError, match=remedy):
        read_content(encode_npz(csi=csi, time_s=TIME_S))


def test_table_with_unicode_minus_is_parsed(tmp_path):
    write(Recording(CSI, TIME_S), path := tmp_path / "out.csv")
    path.write_text(path.read_text().replace(",-", ",\u2212"), encoding="utf-8")
    np.testing.assert_array_equal(read(path)[0].csi, CSI.astype(np.complex64))
