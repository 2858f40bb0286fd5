"""Real captures against the values of an independent decoder."""

import csv
import json

import numpy as np
import pytest

from tests.support.data import DATA_DIRECTORY
from wavesight.io.input_file import InputFile
from wavesight.io.reader import read
from wavesight.io.registry import get_formats

REFERENCE = DATA_DIRECTORY / "formats" / "REFERENCE.json"
FILES = json.loads(REFERENCE.read_text())["files"] if REFERENCE.exists() else {"absent": None}


def test_reference_lists_all_44_captures(data):
    assert len(FILES) == 44


@pytest.mark.parametrize("name", FILES)
def test_real_capture_matches_reference_values(data, name, assert_chunks_match):
    path, expected = data / "formats" / name, FILES[name]["facts"]
    with InputFile(path) as source:
        assert sum(capture_format.recognises(source) for capture_format in get_formats()) == 1
    capture = read(path, raw=True)
    assert capture.packets == expected["packets"]
    assert_chunks_match(path, 100_003)
    if not expected["packets"]:
        assert not capture
        return
    assert capture.duration_s == pytest.approx(expected["duration_s"], abs=2e-6)
    sums = [np.abs(link.csi).sum(axis=(0, 3), dtype=float) for link in capture]
    assert sum(part.sum() for part in sums) == pytest.approx(expected["sum_abs_all"], rel=1e-5)
    if "sum_abs_by_rx_tx" in expected:
        np.testing.assert_allclose(sum(sums), expected["sum_abs_by_rx_tx"], rtol=1e-5)
    start_s = min(link.time_s[0] for link in capture)
    first_packets = [link.csi[0] for link in capture if link.time_s[0] == start_s]
    first_sums = [
        np.abs(csi[0, 0] if capture.format == "nexmon" else csi).sum(dtype=float) for csi in first_packets
    ]
    assert pytest.approx(expected["sum_abs_first"], rel=1e-5) in first_sums
    if "sources" in expected:
        assert len({link.id.partition("/")[0] for link in capture}) == expected["sources"]
    if "wifi_frames" in expected:
        assert sum(map(len, capture)) == expected["wifi_frames"]


@pytest.mark.parametrize("name", FILES)
def test_null_and_invalid_bins_are_removed(data, name):
    """Nulls are near zero and invalid bins far above the signal, so both differ from their neighbors."""
    capture = read(data / "formats" / name)
    for link in capture[:1]:
        assert (np.diff(link.subcarriers) > 0).all()
        levels = np.median(np.abs(link.csi), axis=0).sum(axis=(0, 1))
        neighbor_levels = np.minimum(levels[:-2], levels[2:])
        assert (levels[1:-1] > 0.25 * neighbor_levels).all()
        assert levels.max() < 4 * np.median(levels)
        assert min(levels[0] / levels[1], levels[-1] / levels[-2]) > 0.5


def test_nexmon_frames_are_split_by_width(data):
    """The frame control bytes of this file give 311 block acknowledgments and 32 other frames."""
    wide, narrow = read(data / "motion/csikit/walk_1597159475.pcap")
    assert (wide.csi.shape, narrow.csi.shape) == ((311, 1, 1, 208), (32, 1, 1, 52))
    assert narrow.subcarriers[[0, -1]].tolist() == [-122, -70]


def test_labeled_recordings_have_one_dominant_link_and_plausible_rate(data):
    paths = [path for path in sorted((data / "motion").glob("*/**/*.*")) if path.suffix != ".mat"]
    clips = [path for path in paths if path.suffix == ".h5"]
    for path in [path for path in paths if path not in clips] + clips[::20]:
        capture = read(path)
        assert len(capture[0]) > 0.7 * capture.packets, path
        assert 5 < capture[0].rate_hz < 450 or "ialr" in path.parts, path


def test_amplitude_table_skips_settling_rows(data):
    path = data / "motion/ialr/room1_part1_label0.csv"
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if row["settling"] == "0"]
    (link,) = read(path)
    assert link.time_s.tolist() == [int(row["timestamp_us"]) / 1e6 for row in rows]
    assert link.csi[:, 0, 0, 0].tolist() == [float(row["amp_100"]) for row in rows]
    assert read(path, legacy_ltf=True)[0].csi[0, 0, 0, 0] == float(rows[0]["amp_38"])
