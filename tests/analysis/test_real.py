"""The required accuracy of motion, distance and presence, on other people's recordings."""

import numpy as np
import pytest

import wavesight
from tests.support import motion_scores


def test_motion_error_meets_target_on_six_sets(data):
    errors = [
        sum(pair) for pair in motion_scores.compute_motion_errors(motion_scores.read_labeled_links()).values()
    ]
    assert np.mean(errors[:3]) <= 2
    assert np.mean(errors) <= 2.5


@pytest.mark.parametrize("stride", [6, 8, 12, 20, 40])
def test_real_walker_is_detected_from_10_to_67_packets_per_second(data, stride):
    fractions = [
        np.mean([window.motion for window in result.windows if window.t > 3.5])
        for *_, result in motion_scores.analyze_witraj_walks(stride)
    ]
    assert np.mean(fractions) > 0.85


def test_interleaved_transmitters_are_rarely_motion(data):
    # This format has no transmitter address, so several transmitters' packets arrive as one link.
    results = wavesight.analyze_file(data / "formats" / "ruview" / "two-nodes-raw.csi.jsonl")
    assert all(
        np.mean([bool(window.motion) for window in result.windows]) < 0.03
        for result in results
        if result.windows
    )


def test_median_distance_error_is_at_most_8_percent(data):
    errors = motion_scores.compute_distance_errors(motion_scores.analyze_witraj_walks())
    assert len(errors) == 15
    assert np.median(np.abs(errors)) <= 8


def test_breathing_gives_presence_and_rate(data):
    rows = {
        file.removeprefix("pulse/").removesuffix(".csv.gz"): values
        for file, *values in motion_scores.measure_pulse_presence()
    }
    assert abs(rows["resp_6rpm"][1] - 6) <= 1
    assert abs(rows["resp_12rpm"][1] - 9.3) <= 1
    assert all(present >= 90 if "rpm" in name else present <= 2 for name, (present, _) in rows.items())
