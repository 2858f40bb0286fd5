"""Adaptation of a simulated link. These tests check the mechanism, and not accuracy on real data."""

import json
from dataclasses import replace

import numpy as np
import pytest

import wavesight
from wavesight.adaptation.adoption import adapt_link
from wavesight.adaptation.replay import raises_alarm
from wavesight.adaptation.samples import OTHER, MotionSample, make_sample
from wavesight.core.errors import InputError, ModelError
from wavesight.core.model_directory import pack_arrays
from wavesight.source.adapted import Correction


def count_alarms(samples, model):
    return sum(raises_alarm(sample, model and model.correction) for sample in samples)


@pytest.fixture(scope="module")
def strangers(home):
    return home.make_samples("stranger", range(20))


def test_adopted_model_lowers_false_alarms_by_three_quarters_and_finds_strangers(home, adaptation, strangers):
    pets = home.make_samples("pet", range(1000, 1030))
    assert adaptation.outcome == "adopted"
    assert count_alarms(pets, adaptation.model) <= count_alarms(pets, None) / 4
    assert count_alarms(strangers, adaptation.model) >= count_alarms(strangers, None)
    assert json.loads(json.dumps(adaptation.to_dict()))["sample_counts"]["human"] == 15


@pytest.mark.parametrize("group", ["day 0", "another day"])
def test_intruder_mislabeled_in_one_group_still_alarms(samples, strangers, group):
    visit = [replace(sample, label=OTHER, group=group) for sample in strangers] * 10
    result = adapt_link(samples + visit)
    assert result.outcome == "adopted"
    assert count_alarms(strangers, result.model) >= count_alarms(strangers, None)


def test_people_mislabeled_on_every_day_are_not_learned(samples, strangers):
    people = [sample for sample in samples if sample.is_human]
    visits = [
        replace(sample, label=OTHER, group=f"day {index % 5}") for index, sample in enumerate(strangers)
    ]
    assert count_alarms(people, adapt_link(people + visits).model) >= count_alarms(people, None)


@pytest.mark.parametrize(("count", "is_inferred", "expected"), [(3, True, 3), (3, False, 0), (12, True, 0)])
def test_pets_labeled_as_people_are_left_out_only_if_few_and_inferred(
    home, samples, count, is_inferred, expected
):
    pets = home.make_samples("pet", range(3000, 3000 + count), day_count=5)
    result = adapt_link(samples + [replace(pet, label="human", is_inferred=is_inferred) for pet in pets])
    assert result.mislabeled_count == expected
    assert result.people_missed.after <= result.people_missed.before
    assert result.outcome == "adopted" or not expected


@pytest.mark.parametrize("is_human", [True, False])
def test_class_with_two_groups_is_insufficient(samples, is_human):
    subset = [item for item in samples if item.is_human != is_human or item.group in ("day 0", "day 1")]
    result = adapt_link(subset)
    assert (result.outcome, result.model) == ("insufficient_data", None)
    assert result.description.startswith("Not enough data")


def test_current_model_is_retained_without_new_data(adaptation):
    result = adapt_link([], current=adaptation.model)
    assert result.outcome == "retained" and result.model is adaptation.model


def test_current_model_is_withdrawn_when_it_misses_people(samples, adaptation):
    corrected = [replace(sample, label="human", group="new") for sample in samples]
    assert adapt_link(corrected, current=adaptation.model).model is None


def test_replay_agrees_with_analyzer_and_samples_ignore_the_correction(home, adaptation):
    for role, index in [("pet", index) for index in range(2000, 2008)] + [("stranger", 0), ("stranger", 1)]:
        link, rows = home.render(role, index), []
        for model in (None, adaptation.model):
            update = wavesight.Analyzer(model=model).feed(link)
            if sample := make_sample(update.decisions):
                assert raises_alarm(sample, model and model.correction) == bool(update.intrusions)
                rows.append(sample.rows)
        np.testing.assert_array_equal(rows[:1], rows[1:])


def test_unfamiliar_motion_never_gets_lower_log_odds_than_the_base(adaptation):
    features = np.random.default_rng(0).choice([-1e3, 1e3], (200, 42))
    log_odds, _ = adaptation.model.correction.predict_log_odds(features, np.ones(200))
    assert log_odds.min() >= 1


def test_sample_and_correction_survive_serialization(samples, adaptation):
    np.testing.assert_array_equal(MotionSample.from_bytes(samples[0].to_bytes()).rows, samples[0].rows)
    correction = adaptation.model.correction
    np.testing.assert_equal(vars(Correction.from_bytes(correction.to_bytes())), vars(correction))


@pytest.mark.parametrize("change", [{"version": 2}, {"weights": np.zeros((5, 3))}, {"means": "text"}])
def test_invalid_correction_raises_model_error(adaptation, change):
    with pytest.raises(ModelError, match="not valid"):
        Correction.from_bytes(pack_arrays({"version": 1} | vars(adaptation.model.correction) | change))


@pytest.mark.parametrize("data", [b"", pack_arrays({"version": 2}), pack_arrays({"version": 1, "rows": [1]})])
def test_invalid_sample_raises_input_error(data):
    with pytest.raises(InputError):
        MotionSample.from_bytes(data)
