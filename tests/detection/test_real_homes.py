"""Motion, presence and breathing in real rooms, on every placement and subject."""

import numpy as np
import pytest

import wavesight
from tests.support import home_scores, homes

pytestmark = pytest.mark.usefixtures("data")


def test_walking_is_detected_and_alarms_and_empty_rooms_do_not():
    scores = list(map(home_scores.score_motion, homes.ALL_PLACEMENTS))
    assert np.mean([score.recall for score in scores]) >= 0.95
    assert np.mean([score.false_fraction for score in scores]) <= 0.01
    assert all(score.alarm_delay_s and score.cold_alarm_delay_s for score in scores)
    assert sum(score.false_alarm_count for score in scores) == 0


@pytest.mark.parametrize("posture", ["sit", "stand"])
def test_still_person_is_present_and_room_clears_within_40_s(posture):
    visits = [home_scores.score_visit(placement, posture) for placement in homes.ALL_PLACEMENTS]
    assert np.mean([fraction for fraction, _ in visits]) >= 0.9
    assert np.mean([delay_s <= 40 for _, delay_s in visits if delay_s is not None]) >= 0.95


def test_breathing_rate_is_within_1_5_per_minute_or_absent():
    rates = list(home_scores.measure_breathing_rates(homes.SUBJECTS["development"] + homes.SUBJECTS["test"]))
    errors = np.array([np.nan if rate is None else abs(rate - paced) for paced, rate in rates])
    assert np.mean(errors <= 1.5) >= 0.85
    assert np.mean(errors > 1.5) <= 0.05


@pytest.mark.parametrize("alteration", homes.ALTERATIONS)
def test_recording_chain_causes_no_intrusion_and_hides_no_walk(alteration):
    for placement in homes.ALL_PLACEMENTS:
        name = "empty" if homes.read_room(placement, "baseline") is None else "baseline"
        baseline = wavesight.LinkBaseline()
        empty, walk = (
            wavesight.analyze(homes.alter_recording(alteration, placement, recording), baseline=baseline)
            for recording in (name, "walk")
        )
        assert empty.intrusions == [], placement
        assert walk.events, placement


def test_antenna_switching_case_has_no_motion_and_a_note(data):
    (result,) = wavesight.analyze_file(data / "cases" / "antenna-switching.csv.gz")
    assert result.events == result.intrusions == []
    assert any("switches antennas" in note for note in result.health.notes)


def test_breathing_at_16_packets_per_second_is_not_motion(data):
    (result,) = wavesight.analyze_file(data / "cases" / "still-person-16hz.jsonl")
    assert result.events == []
    assert result.windows[-1].breaths_per_min == pytest.approx(6.1, abs=0.5)


def test_constant_buffer_case_has_no_decision_and_names_the_cause(data):
    (result,) = wavesight.analyze_file(data / "cases" / "constant-buffer.csv")
    assert len(result.windows) > 10
    assert not any(window.available for window in result.windows)
    assert any("constant CSI buffer" in note for note in result.health.notes)


def test_sensitivity_orders_the_detected_motion():
    walk = homes.read_room("bedroom_7", "walk")
    results = [wavesight.analyze(walk, sensitivity=sensitivity) for sensitivity in (0, 0.5, 1)]
    low, default, high = (home_scores.compute_fraction(result, "motion", 0, np.inf) for result in results)
    assert low < default < high
