import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import wavesight
from wavesight.source.classifier import SourceClassifier
from wavesight.source.features import make_vector_extractor
from wavesight.source.parameters import SourceParameters
from wavesight.source.segments import Segment

CORRELATION = 0.5


class ScriptedModel:
    """A `SegmentModel` whose log odds of ``human`` are given in each segment."""

    labels, extractors = ("human", "pet"), (make_vector_extractor(),)
    parameters = SourceParameters(human_bias=0, segment_correlation=CORRELATION)

    def get_packet_rate_hz(self, segment):
        return 100.0

    def predict_segment(self, segment, state):
        return [expit(segment.features["log_odds"]), expit(-segment.features["log_odds"])], None


def classify_event(log_odds):
    classifier = SourceClassifier(ScriptedModel())
    segments = (Segment(index / 2, index == 0, {"log_odds": value}) for index, value in enumerate(log_odds))
    return list(map(classifier.classify_segment, segments))


def test_confidence_equals_posterior_of_equicorrelated_gaussian_evidence():
    # Unit Gaussians with means of +-1 give log odds of 2x. Here, 33 decisions span three disjoint windows.
    values, covariance = np.full(3, 0.5), CORRELATION + (1 - CORRELATION) * np.eye(3)
    expected_log_odds = 2 * np.ones(3) @ np.linalg.solve(covariance, values)
    assert logit(classify_event([1.0] * 33)[-1].event_confidence) == pytest.approx(expected_log_odds)


@given(st.floats(0.5, 5))
def test_confidence_grows_with_duration_and_is_bounded(log_odds):
    confidences = [result.event_confidence for result in classify_event([log_odds] * 200)]
    assert confidences == sorted(confidences)
    assert confidences[0] < expit(log_odds) < confidences[-1] < expit(log_odds / CORRELATION)


@pytest.mark.parametrize(("log_odds", "expected"), [(0.05, "unknown"), (-0.05, "unknown"), (-1, "pet")])
def test_steady_log_odds_near_zero_remain_unknown(log_odds, expected):
    assert classify_event([log_odds] * 200)[-1].event_source == expected


def test_person_within_long_pet_event_labels_that_event():
    results = classify_event([-3] * 500 + [3] * 30 + [-3] * 500)
    assert (results[499].event_source, results[508].source) == ("pet", "human")
    assert (results[-1].source, results[-1].event_source) == ("pet", "human")


@pytest.mark.parametrize("doubling_s", [5, 10, 20])
def test_motion_unlike_training_data_is_unknown_and_raises_intrusion(doubling_s):
    time_s = np.arange(2000) / 100
    phase_cycles = time_s * (1 + time_s / doubling_s)
    sweep = 1 + 0.9 * np.sin(2 * np.pi * (phase_cycles[:, None] + np.arange(52) / 30))
    result = wavesight.analyze(wavesight.Recording(sweep, time_s))
    assert {event.source for event in result.events} == {"unknown"}
    assert result.intrusions
