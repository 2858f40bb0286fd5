"""Learning, recovery and storage of a link's baseline, and presence, on analytic channels."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wavesight
from tests.support.channels import add_noise, make_breathing_echo, make_channel, make_moving_echo
from tests.support.home_scores import compute_fraction
from wavesight import Analyzer, LinkBaseline, Recording, WavesightError

RATE_HZ = 50
ROOM = make_channel(0)
BODY = 0.2 * (make_channel(1) - 1)  # About -26 dB, as for a typical seated person in `homes/rooms`.
WEAK, STRONG = 0.018, 0.15


def make_times_s(duration_s):
    return np.arange(duration_s * RATE_HZ) / RATE_HZ


def make_link(time_s, *components):
    return add_noise(ROOM + sum(components, np.zeros((len(time_s), 1))), RATE_HZ)


def make_step(time_s, change, start_s, end_s=np.inf):
    return change * ((start_s <= time_s) & (time_s < end_s))[:, None]


def make_visit():
    """A person enters at 40 s, sits from 46 s, and leaves from 120 s to 126 s."""
    time_s = make_times_s(170)
    walks = make_moving_echo(time_s, STRONG, 40, 46) + make_moving_echo(time_s, STRONG, 120, 126)
    return make_link(time_s, walks, make_step(time_s, BODY, 46, 120))


def test_presence_is_unknown_then_follows_a_visit():
    result = wavesight.analyze(make_visit(), sensitivity=1)
    presence = {window.t: window.presence for window in result.windows}
    assert (presence[20], presence[38], presence[166]) == (None, False, False)
    assert compute_fraction(result, "presence", 45, 126) == 1


@given(fractions=st.lists(st.floats(0, 1), max_size=40))
def test_any_chunking_gives_the_same_windows_and_baseline(fractions):
    link, expected_baseline, analyzer = make_visit()[::2], LinkBaseline(), Analyzer()
    edges = sorted([0, len(link), *(int(fraction * len(link)) for fraction in fractions)])
    updates = [analyzer.feed(link[start:stop]) for start, stop in pairwise(edges)] + [analyzer.finish()]
    expected = wavesight.analyze(link, baseline=expected_baseline)
    assert [window for update in updates for window in update.windows] == expected.windows
    assert analyzer.baseline.to_dict() == expected_baseline.to_dict()


def test_moved_chair_holds_presence_for_under_four_minutes_and_becomes_the_baseline():
    time_s = make_times_s(380)
    walks = make_moving_echo(time_s, STRONG, 40, 46) + make_moving_echo(time_s, STRONG, 320, 326)
    result = wavesight.analyze(make_link(time_s, walks, make_step(time_s, BODY, 46)))
    assert compute_fraction(result, "presence", 46 + 240, 320) == 0
    assert compute_fraction(result, "presence", 326 + 40, 380) == 0


def test_changed_profile_does_not_start_presence():
    time_s = make_times_s(120)
    result = wavesight.analyze(make_link(time_s, BODY * np.clip((time_s[:, None] - 50) / 5, 0, 1)))
    assert max(window.presence_score or 0 for window in result.windows) > 0.5
    assert compute_fraction(result, "presence", 0, 120) == 0


def test_breathing_person_who_stays_long_does_not_become_the_baseline():
    time_s = make_times_s(700)
    walks = make_moving_echo(time_s, STRONG, 40, 46) + make_moving_echo(time_s, STRONG, 640, 646)
    person = make_step(time_s, BODY + make_breathing_echo(time_s, 14), 46, 640)
    result = wavesight.analyze(make_link(time_s, walks, person))
    assert compute_fraction(result, "presence", 46, 640) == 1
    assert compute_fraction(result, "presence", 646 + 40, 700) == 0


def test_link_that_starts_with_a_motionless_person_recovers():
    time_s = make_times_s(400)
    walks = make_moving_echo(time_s, STRONG, 60, 66) + make_moving_echo(time_s, STRONG, 340, 346)
    result = wavesight.analyze(make_link(time_s, walks, make_step(time_s, BODY, 0, 60)))
    assert compute_fraction(result, "presence", 66 + 240, 340) == 0
    assert compute_fraction(result, "presence", 346 + 40, 400) == 0


def test_person_seen_by_another_link_starts_presence_that_the_profile_holds():
    time_s = make_times_s(140)
    link, analyzer = make_link(time_s, BODY * np.clip((time_s[:, None] - 40) / 5, 0, 1)), Analyzer()
    analyzer.feed(link[time_s < 40])
    analyzer.feed(link[(time_s >= 40) & (time_s < 46)], person_nearby=True)
    assert all(window.presence for window in analyzer.feed(link[time_s >= 46]).windows)


def test_weak_mover_is_detected_with_a_baseline_and_is_never_learned_as_noise():
    time_s = make_times_s(660)
    link, baseline = make_link(time_s, make_moving_echo(time_s, WEAK, 60)), LinkBaseline()
    result = wavesight.analyze(link, baseline=baseline)
    assert max(window.motion_score for window in result.windows) < 0.5
    assert compute_fraction(result, "motion", 0, 60) == 0
    assert compute_fraction(result, "motion", 65, 660) >= 0.95
    assert baseline.noise_floor.level < 0.1


def test_noise_floor_learned_from_a_mover_recovers_within_a_minute():
    baseline = LinkBaseline()
    wavesight.analyze(make_link(make_times_s(2)), baseline=baseline)
    baseline.noise_floor.histogram[30] = 500
    wavesight.analyze(make_link(make_times_s(60)), baseline=baseline)
    assert baseline.noise_floor.level < 0.1


def test_stored_baseline_applies_at_once_and_another_channel_resets_it():
    baseline, time_s = LinkBaseline(), make_times_s(4)
    wavesight.analyze(make_link(make_times_s(40)), baseline=baseline)
    restored = LinkBaseline.from_dict(json.loads(json.dumps(baseline.to_dict())))
    weak = make_link(time_s, make_moving_echo(time_s, WEAK))
    assert not wavesight.analyze(weak).events
    assert wavesight.analyze(weak, baseline=restored).events
    wavesight.analyze(replace(weak, carrier_hz=2.412e9), baseline=restored)
    assert not restored.is_learned


@pytest.mark.parametrize(
    "change",
    [
        {"version": 2},
        {"profiles": [[1.0]]},
        {"noise_histogram": None},
        {"layout": [1]},
        {"quiet_levels_db": [np.nan] * 3},
    ],
)
def test_damaged_baseline_is_refused(change):
    with pytest.raises(WavesightError, match="not a valid link baseline"):
        LinkBaseline.from_dict(LinkBaseline().to_dict() | change)


@pytest.mark.parametrize("rate_hz", [10, 100, 1000])
@pytest.mark.parametrize("fault", ["one buffer", "cycle of buffers", "gain only", "noise"])
def test_link_without_a_measurement_is_unavailable_until_it_recovers(fault, rate_hz):
    rng = np.random.default_rng(1)
    csi = add_noise(np.tile(ROOM, (30 * rate_hz, 1)), rate_hz).csi[:, 0, 0]
    count = 10 * rate_hz
    csi[count : 2 * count] = {
        "one buffer": csi[0],
        "cycle of buffers": csi[np.arange(count) % 5],
        "gain only": csi[0] * rng.uniform(0.5, 2, (count, 1)),
        "noise": rng.standard_normal((count, 52, 2)) @ [1, 1j],
    }[fault]
    link, analyzer = Recording(csi, np.arange(len(csi)) / rate_hz), Analyzer()

    during = [window for window in analyzer.feed(link[: 2 * count]).windows if window.t > 14]
    cause = analyzer.fault
    after = analyzer.feed(link[2 * count :]).windows

    assert len(during) > 20
    assert not any(window.available for window in during)
    assert ("only noise" if fault == "noise" else "constant CSI buffer") in cause
    assert (after[-1].available, after[-1].motion, analyzer.fault) == (True, False, None)


@pytest.mark.parametrize("has_random_phase", [True, False])
def test_interpolated_complex_csi_is_refused_only_with_random_phases(has_random_phase):
    csi = make_link(make_times_s(20)).csi[:, 0, 0]
    csi = csi * np.exp(2j * np.pi * has_random_phase * np.random.default_rng(0).random((len(csi), 1)))
    position = np.arange(0, len(csi) - 1, 0.45)
    index, weight = position.astype(int), position[:, None] % 1
    result = wavesight.analyze(
        Recording(csi[index] * (1 - weight) + csi[index + 1] * weight, position / RATE_HZ)
    )
    assert result.intrusions == []
    assert result.windows[-1].available != has_random_phase
    assert any("random phase" in note for note in result.health.notes) == has_random_phase
