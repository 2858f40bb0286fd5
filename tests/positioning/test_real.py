"""The bounds are the targets in docs/figures.md."""

import pytest

from tests.support.positioning_data import load_basement, score_basement, score_outdoor


@pytest.mark.parametrize("smooth, max_error_m", [(True, 0.50), (False, 0.60)])
def test_basement_walk_meets_error_target(data, smooth, max_error_m):
    scores = score_basement(*load_basement(), smooth=smooth)
    assert scores["mean_error_m"] <= max_error_m and scores["half_errors_m"][1] <= max_error_m
    assert scores["placed"] >= 0.95 and scores["false_positive_count"] == 0
    # By Markov's inequality, 75 % is the minimum for a true RMS error; a Rayleigh error gives 98 %.
    assert scores["within_twice_uncertainty"] >= 0.85


def test_basement_walk_without_empty_recording_meets_error_target(data):
    scores = score_basement(*load_basement(), calibrate=False)
    assert scores["mean_error_m"] <= 0.50 and scores["placed"] >= 0.95 and scores["false_positive_count"] == 0


def test_outdoor_standing_positions_meet_error_target(data):
    error_m, located_fraction = score_outdoor().mean(axis=0)
    assert error_m <= 0.22 and located_fraction >= 0.95
