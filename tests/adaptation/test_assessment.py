import pytest
from scipy.stats import binomtest

from wavesight.adaptation.assessment import assess_link, assess_zone
from wavesight.adaptation.results import ErrorCounts, LinkAdaptation
from wavesight.core.proportion import compute_proportion


def assess_counts(alarm_count, sample_count, miss_count=0, people_count=40, depth_margin_db=2.0):
    counts = (
        ErrorCounts(alarm_count, alarm_count, sample_count),
        ErrorCounts(miss_count, miss_count, people_count),
    )
    return assess_link(LinkAdaptation(None, "rejected", *counts, counts[1], {}, 7, depth_margin_db), 100)


@pytest.mark.parametrize(("success_count", "count"), [(0, 1), (3, 10), (40, 40), (1, 500)])
def test_interval_equals_scipy_wilson_interval(success_count, count):
    result = compute_proportion(success_count, count)
    expected = binomtest(success_count, count).proportion_ci(method="wilson")
    assert (result["low"], result["high"]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("counts", "status", "advice"),
    [
        ((0, 2), "insufficient_data", "It takes"),
        ((0, 500, 0, 1), "insufficient_data", "It takes"),
        ((0, 500), "reliable", "told apart"),
        ((0, 6), "uncertain", "too few"),
        ((1, 50), "uncertain", "too few"),
        ((0, 500, 20), "uncertain", "closer"),
        ((50, 100), "inseparable", "chest height or higher"),
        ((50, 100, 0, 40, 10.0), "inseparable", "doorway"),
    ],
)
def test_status_and_advice_follow_the_counts(counts, status, advice):
    result = assess_counts(*counts)
    assert result["status"] == status and advice in result["advice"]


def test_zone_adds_false_alarms_and_names_the_failing_link():
    result = assess_zone({"hall": assess_counts(1, 1000), "kitchen": assess_counts(50, 100, 20)})
    assert result["false_alarms_per_week"]["value"] == pytest.approx(50.1)
    assert result["people_found"]["value"] == 1
    assert (
        result["status"] == "inseparable"
        and "kitchen" in result["advice"]
        and "hall:" not in result["advice"]
    )
    assert assess_zone({})["status"] == "insufficient_data"


def test_zone_gives_shared_advice_once():
    link = assess_counts(0, 2)
    assert assess_zone({str(index): link for index in range(200)})["advice"] == link["advice"]


def test_link_without_other_movers_is_assessed_from_the_observed_period():
    people = ErrorCounts(0, 0, 60)
    adaptation = LinkAdaptation(None, "insufficient_data", ErrorCounts(0, 0, 0), people, people, {}, 0, None)
    statuses = [assess_link(adaptation, 0, weeks)["status"] for weeks in (0.5, 1, 4)]
    assert statuses == ["insufficient_data", "uncertain", "reliable"]
