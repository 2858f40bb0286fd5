import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavesight.core.errors import InputError
from wavesight.intrusion.alarm import AlarmObservation, IntrusionRule
from wavesight.intrusion.zone import ZoneRule

PERSON, UNCLEAR, PET = 4.0, -0.7, -5.0
ONSET_S = 1.0  # The motion detector's delay, which counts toward the required latencies.


def make_event(log_odds, start_s=10.0, *, link_start_s=0.0, motion_s=0.5):
    """Observations of continuous motion, one per 0.5 s."""
    times_s = (start_s + 0.5 * np.arange(1, len(log_odds) + 1)).tolist()
    return [
        AlarmObservation(t, t == times_s[0], t - link_start_s, 100, motion_s, odds, odds is None or odds > 0)
        for t, odds in zip(times_s, log_odds, strict=True)
    ]


def get_alarm_times_s(observations, sensitivity=0.5):
    rule = IntrusionRule(sensitivity)
    return [observation.t for observation in observations if rule.update(observation)]


def get_zone_alarm_times_s(*links):
    rule = ZoneRule()
    merged = sorted((item.t, index, item) for index, link in enumerate(links) for item in link)
    return [t for t, index, item in merged if rule.update(index, item, t)]


def test_person_raises_one_alarm_per_event_within_4_s():
    first_s, second_s = get_alarm_times_s(make_event([PERSON] * 100) + make_event([PERSON] * 10, 70))
    assert 12 < first_s <= 14 - ONSET_S and 72 < second_s <= 74 - ONSET_S


@pytest.mark.parametrize(("log_odds", "motion_s"), [(UNCLEAR, 0.5), (0.0, 0.1), (PERSON, 0.1), (None, 0.1)])
def test_unclear_or_faint_motion_raises_alarm_after_10_to_20_s(log_odds, motion_s):
    (alarm_s,) = get_alarm_times_s(make_event([log_odds] * 100, motion_s=motion_s))
    assert 10 < alarm_s - 10 <= 20 - ONSET_S


@pytest.mark.parametrize(("fan_only_s", "expected_count"), [(5, 1), (3600, 2)])
def test_rule_rearms_within_event_after_non_human_interval(fan_only_s, expected_count):
    observations = make_event([PERSON] * 20 + [PET] * 2 * fan_only_s + [PERSON] * 20)
    assert len(get_alarm_times_s(observations)) == expected_count


def test_long_pet_motion_raises_no_alarm_and_does_not_delay_one():
    (alarm_s,) = get_alarm_times_s(make_event([-1.5] * 20_000 + [PERSON] * 10))
    assert 10_010 < alarm_s <= 10_014 - ONSET_S


@pytest.mark.parametrize(("gap_s", "expected_count"), [(10.0, 1), (0.0, 0)])
def test_sum_decays_during_quiet_but_not_during_packet_gap(gap_s, expected_count):
    first, *rest = make_event([PERSON] * 4, 22)
    observations = [*make_event([PERSON] * 4), first._replace(gap_s=gap_s), *rest]
    assert len(get_alarm_times_s(observations)) == expected_count


@pytest.mark.parametrize(("log_odds", "period_s"), [(0.0, 6), (PERSON, 15)])
def test_short_bursts_do_not_accumulate(log_odds, period_s):
    starts_s = range(10, 300, period_s)
    assert not get_alarm_times_s(
        [item for start_s in starts_s for item in make_event([log_odds] * 4, start_s)]
    )


@pytest.mark.parametrize("sensitivity", [0, 0.5, 1])
def test_unknown_motion_raises_alarm_within_20_s_at_any_sensitivity(sensitivity):
    assert get_alarm_times_s(make_event([None] * 12), sensitivity)
    assert get_alarm_times_s(make_event([-0.2] * 38), sensitivity)


@given(st.lists(st.none() | st.floats(-10, 10), max_size=80))
def test_zone_with_one_link_decides_as_that_link(log_odds):
    assert get_zone_alarm_times_s(make_event(log_odds)) == get_alarm_times_s(make_event(log_odds))


def test_fan_on_one_link_does_not_hide_person_on_another():
    (alarm_s,) = get_zone_alarm_times_s(make_event([-9.0] * 100, 0.2), make_event([PERSON] * 20))
    assert alarm_s <= 14 - ONSET_S


def test_unclear_link_is_outvoted_by_links_that_see_a_pet():
    links = [make_event([odds] * 100, 10 + 0.1 * index) for index, odds in enumerate((UNCLEAR, PET, PET))]
    assert get_alarm_times_s(links[0]) and not get_zone_alarm_times_s(*links)


@pytest.mark.parametrize(("motion_s", "count"), [(0.5, 4), (0.2, 20)])
def test_motion_seen_by_several_links_counts_once(motion_s, count):
    links = [make_event([PERSON] * count, 10 + 0.1 * index, motion_s=motion_s) for index in range(4)]
    assert not get_zone_alarm_times_s(*links)


def test_evidence_follows_mover_from_link_to_link():
    links = make_event([PERSON] * 4), make_event([PERSON] * 4, 13)
    assert not any(map(get_alarm_times_s, links)) and get_zone_alarm_times_s(*links)


def test_motion_during_link_startup_is_ignored():
    assert not get_alarm_times_s(make_event([PERSON] * 9, link_start_s=10))
    assert get_alarm_times_s(make_event([PERSON] * 12, link_start_s=10))


@given(st.lists(st.floats(-10, 10), min_size=8, max_size=80), st.floats(0, 1), st.floats(0, 1))
def test_alarm_time_is_monotonic_in_sensitivity(log_odds, sensitivity_a, sensitivity_b):
    high_s, low_s = (
        min(get_alarm_times_s(make_event(log_odds), sensitivity), default=np.inf)
        for sensitivity in sorted((sensitivity_a, sensitivity_b), reverse=True)
    )
    assert high_s <= low_s


@pytest.mark.parametrize("sensitivity", [-0.1, 50, float("nan")])
def test_out_of_range_sensitivity_raises_input_error(sensitivity):
    with pytest.raises(InputError, match="from 0"):
        IntrusionRule(sensitivity)
