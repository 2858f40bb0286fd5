"""The files of `data/cases`, against the values in their manifest and an independent decoding."""

import base64
import csv
import json

import numpy as np
import pytest

from tests.io.samples import HT20, HT40, LEGACY
from wavesight.io.input_file import InputFile
from wavesight.io.reader import read
from wavesight.io.registry import get_formats
from wavesight.io.summary import info

# Each text file's format, packet count and duration in seconds.
TEXT_CASES = {
    "label-column.csv": ("esp32", 300, 3.65),
    "iq-columns.csv": ("table", 200, 16.59),
    "csi-array.jsonl": ("table", 200, 10.42),
    "base64-fields.json": ("table", 200, 10.08),
    "numbered-amplitudes.csv": ("table", 200, 0),
    "ruview-iso-timestamps.jsonl": ("ruview", 500, 18.92),
    "ruview-sensing-update.jsonl": ("ruview", 500, 18.92),
}


def load_records(path):
    with path.open() as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def convert_to_complex(buffers):
    numbers = np.array(buffers, float)
    return numbers[:, 1::2] + 1j * numbers[:, ::2]


@pytest.mark.parametrize("name", TEXT_CASES)
def test_text_case_matches_manifest(data, name, assert_chunks_match):
    path, (format_name, packet_count, duration_s) = data / "cases" / name, TEXT_CASES[name]
    summary = info(path)
    assert (summary.format, summary.packets, summary.skipped) == (format_name, packet_count, {})
    assert summary.duration_s == pytest.approx(duration_s, abs=0.005)
    assert format_name == "ruview" or "assumed" in summary.links[0].notes[0]
    assert_chunks_match(path, 30_011)
    with InputFile(path) as source:
        assert sum(capture_format.recognises(source) for capture_format in get_formats()) == 1


@pytest.mark.parametrize("name", TEXT_CASES)
def test_text_case_saved_on_windows_is_unchanged(data, name, read_content):
    path = data / "cases" / name
    text = path.read_text()
    if path.suffix == ".csv":  # As a spreadsheet in a European locale saves it.
        rows = csv.reader(text.splitlines())
        text = "".join(";".join(row).replace(".", ",").replace("-", "\N{MINUS SIGN}") + "\n" for row in rows)
    for link, expected in zip(
        read_content(text.replace("\n", "\r\n").encode("utf-16")), read(path), strict=True
    ):
        np.testing.assert_array_equal(link.csi, expected.csi)
        np.testing.assert_array_equal(link.time_s, expected.time_s)


@pytest.mark.parametrize(
    ("name", "get_buffer", "positions", "tones"),
    [
        ("label-column.csv", lambda record: record["data"].split(","), LEGACY, LEGACY),
        ("iq-columns.csv", lambda record: list(record.values())[2:], LEGACY, LEGACY),
        ("csi-array.jsonl", lambda record: record["csi"], np.mod(HT20, 64) + 64, HT20),
        (
            "base64-fields.json",
            lambda record: list(np.frombuffer(base64.b64decode(record["ht_ltf"]["csi"]), "i1")),
            HT40,
            HT40,
        ),
        (
            "ruview-iso-timestamps.jsonl",
            lambda record: list(np.frombuffer(bytes.fromhex(record["iq_hex"])[12:], "i1")),
            np.add(LEGACY, 32),
            LEGACY,
        ),
    ],
)
def test_complex_values_equal_independent_decoding(data, name, get_buffer, positions, tones):
    buffers = list(filter(None, map(get_buffer, load_records(data / "cases" / name))))
    link = read(data / "cases" / name)[0]
    assert link.subcarriers.tolist() == tones
    np.testing.assert_array_equal(link.csi[:, 0, 0], convert_to_complex(buffers)[:, positions])


def test_nexmon_amplitudes_exclude_invalid_bins_and_request_rate(data):
    path = data / "cases/numbered-amplitudes.csv"
    (link,), tones = read(path), HT20[:-1]  # The firmware overwrites tone 28.
    expected = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)[:, np.add(tones, 32)]
    np.testing.assert_array_equal(link.csi[:, 0, 0], expected)
    assert (link.subcarriers.tolist(), "--rate-hz" in link.notes[-1]) == (tones, True)
    assert read(path, rate_hz=10).duration_s == pytest.approx(19.9)


def test_ruview_recorder_is_timed_by_nanoseconds(data):
    path = data / "cases/ruview-iso-timestamps.jsonl"
    expected_s = [record["ts_ns"] / 1e9 for record in load_records(path)]
    np.testing.assert_allclose(read(path)[0].time_s, expected_s, rtol=0, atol=1e-6)


def test_intel_log_with_little_endian_lengths_is_read(data):
    capture = read(data / "cases/intel-little-endian-length.dat")
    assert (capture.format, capture.packets, capture.skipped) == ("intel5300", 300, {})


def test_ruview_c5_datagrams_are_decoded_as_12_bit(data):
    (link,) = read(data / "cases/ruview-c5-12-bit.pcap")
    assert link.csi.shape == (900, 1, 1, 26)
    np.testing.assert_array_equal(link.csi[0, 0, 0, :3], [9 + 108j, 18 + 108j, 27 + 108j])


def test_host_clock_step_is_removed_and_counted(data):
    capture = read(data / "cases/nexmon-clock-step.pcap")
    assert capture.repairs == {"clock steps": 1}
    assert capture.packets / capture.duration_s == pytest.approx(100, rel=0.05)
    assert capture[0].rate_hz == pytest.approx(100, rel=0.05)
