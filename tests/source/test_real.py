"""Source classification on real recordings, against the targets in docs/figures.md."""

import numpy as np
import pytest

from tests.support.confidence_scores import (
    predict_longest_event,
    read_robot_arm_links,
    read_unseen_walks,
    score_calibration,
)
from tests.support.source_data import (
    WALKING_SETS,
    analyze_clip,
    attenuate_motion,
    read_csibench_clips,
    read_walks,
    sum_durations_by_source,
)
from wavesight.training.source_scores import score_outcomes


@pytest.fixture(scope="module")
def walk_links(data):
    return list(read_walks())


@pytest.mark.parametrize("data_set", WALKING_SETS)
def test_real_walks_are_classified_as_human(walk_links, data_set):
    durations_s = sum_durations_by_source(link for name, link in walk_links if name == data_set)
    assert durations_s.total() > 150 and durations_s["human"] >= 0.97 * durations_s.total()


def test_attenuated_walks_are_human_or_unknown(walk_links):
    durations_s = sum_durations_by_source(attenuate_motion(link, 12) for _, link in walk_links)
    assert durations_s["human"] + durations_s["unknown"] >= 0.95 * durations_s.total() > 300


def test_csibench_hp_balanced_accuracy_meets_target(data):
    scores = score_outcomes([analyze_clip(clip) for clip in read_csibench_clips() if clip.device == "HP"])
    assert (scores["people_found"]["count"], scores["false_alarms"]["count"]) == (57, 43)
    assert scores["balanced_accuracy"]["value"] >= 0.80


def test_csibench_confidence_is_calibrated_and_pets_are_not_confidently_human(data):
    predictions = list(
        filter(None, (predict_longest_event(clip.label, clip.link) for clip in read_csibench_clips()))
    )
    assert len(predictions) > 60
    assert max(score_calibration(predictions)) <= 0.1
    assert np.mean([item.is_confident_human for item in predictions if item.label == "pet"]) <= 0.1


def test_robot_arm_is_not_confidently_human(data):
    predictions = list(
        filter(None, (predict_longest_event("robot", link) for link in read_robot_arm_links()))
    )
    assert len(predictions) > 10
    assert np.mean([item.is_confident_human for item in predictions]) <= 0.2


def test_walkers_of_unseen_sets_are_human(data):
    predictions = [predict_longest_event("human", link) for link in read_unseen_walks()]
    assert len(predictions) == 45
    assert np.mean([item is not None and item.source == "human" for item in predictions]) >= 0.9
