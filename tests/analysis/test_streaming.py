"""The analyzer on simulated and analytic channels, whose truth is known."""

import json
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wavesight
from tests.support.channels import add_noise, make_breathing_echo, make_channel
from tests.support.motion_scores import compute_speed_error, simulate_walk
from wavesight import Analyzer, Recording, WavesightError
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Room, Scene


def simulate_link(*movers, duration_s=16, **radio):
    return render_scene(Scene(movers, duration_s, Room(seed=1), Radio(**radio), seed=1)).recording


@cache
def analyze_eventful_link(rate_hz):
    """Two walks, a gap, and long enough for breathing to be judged."""
    walks = Mover(Kind.WALK, 2, 7), Mover(Kind.WALK, 11, 15), Mover(Kind.STILL, 15, 52)
    link = simulate_link(*walks, duration_s=52, rate_hz=rate_hz)
    link = link[(link.time_s < 6) | (link.time_s > 9)]
    return link, wavesight.analyze(link)


@given(rate_hz=st.sampled_from([10, 100, 900]), fractions=st.lists(st.floats(0, 1), max_size=60))
def test_any_chunking_gives_the_same_result(rate_hz, fractions):
    link, expected = analyze_eventful_link(rate_hz)
    edges = sorted([0, len(link), *(int(fraction**3 * len(link)) for fraction in fractions)])
    analyzer = Analyzer()

    updates = [analyzer.feed(link[a:b]) for a, b in pairwise(edges)] + [analyzer.finish()]

    assert len(expected.events) >= 2
    assert [window for update in updates for window in update.windows] == expected.windows
    assert [event for update in updates for event in update.events if event.closed] == expected.events
    assert [i for update in updates for i in update.intrusions] == expected.intrusions
    assert analyzer.health == expected.health


def test_single_packet_chunks_give_windows_within_150_ms():
    link, expected = analyze_eventful_link(100)
    analyzer, windows = Analyzer(), []
    for i in range(np.searchsorted(link.time_s, 6)):
        for window in analyzer.feed(link[i : i + 1]).windows:
            assert 0 <= link.time_s[i] - link.time_s[0] - window.t < 0.15
            windows.append(window)
    assert windows == expected.windows[: len(windows)]
    assert 2 < next(window.t for window in windows if window.motion) < 4


def test_gap_gives_unavailable_windows():
    _, result = analyze_eventful_link(100)
    gap_windows = [window for window in result.windows if 6.1 < window.t < 9.5]
    assert len(gap_windows) == 13
    assert all(window.motion is None and not window.available for window in gap_windows)
    assert result.health.gaps == 1
    assert result.events[0].end_s <= 6


@pytest.mark.parametrize("rate_hz", [10, 25, 100, 400, 2000])
def test_walk_is_detected_at_every_packet_rate(rate_hz):
    result = wavesight.analyze(
        simulate_link(Mover(Kind.WALK, 5, 11, speed_mps=1.0), duration_s=18, rate_hz=rate_hz)
    )
    (event,) = result.events
    assert event.start_s == pytest.approx(5, abs=0.7)
    assert event.end_s == pytest.approx(11, abs=0.8)
    assert (event.distance_m is None) == (rate_hz < 100) == ("too slow" in (result.health.speed_note or ""))


@pytest.mark.parametrize("rate_hz", [10, 100, 1000])
@pytest.mark.parametrize("fault", ["gain", "step", "beams", "slow beams", "outliers"])
def test_link_faults_are_not_motion(fault, rate_hz):
    rng, packets = np.random.default_rng(1), 12 * rate_hz
    states = {
        "gain": np.zeros(packets, int),
        "step": (np.arange(packets) > packets / 2).astype(int),
        "beams": rng.integers(0, 2, packets),
        "slow beams": np.cumsum(rng.random(packets) < 8 / rate_hz) % 2,
        "outliers": np.where(rng.random(packets) < 0.05, rng.integers(1, 50, packets), 0),
    }[fault]
    csi = np.array([make_channel(state) for state in range(50)])[states] * rng.choice(
        [0.3, 1, 4], (packets, 1)
    )
    result = wavesight.analyze(add_noise(csi, rate_hz))
    assert len(result.windows) > 40
    assert result.events == []


def test_channel_change_restarts_the_link():
    first = replace(add_noise(np.tile(make_channel(0), (400, 1)), 100), carrier_hz=2.412e9)
    second = add_noise(np.tile(make_channel(1)[:40], (400, 1)), 100)
    analyzer = Analyzer()
    updates = analyzer.feed(first), analyzer.feed(replace(second, time_s=second.time_s + 4))
    assert [event for update in updates for event in update.events] == []
    assert updates[1].windows[-1].motion is False


@pytest.mark.parametrize("speed_mps", [0.3, 1.0, 2.0])
@pytest.mark.parametrize("carrier_hz", [2.437e9, 5.8e9])
def test_simulated_speed_within_four_percent(speed_mps, carrier_hz):
    assert abs(np.mean([compute_speed_error(speed_mps, carrier_hz, seed) for seed in range(100, 105)])) < 4


def test_distance_and_gait_of_a_simulated_walk():
    (event,) = wavesight.analyze(simulate_walk(1.2, 5.8e9, seed=7)).events
    assert event.distance_m == pytest.approx(1.2 * 12, rel=0.05)
    # Adults at this speed take 105 to 125 steps a minute.
    assert 0.93 < event.stride_time_s < 1.15
    assert event.stride_length_m == pytest.approx(1.2 * event.stride_time_s, rel=0.05)


def test_aliased_runner_has_no_speed():
    (event,) = wavesight.analyze(
        simulate_link(Mover(Kind.RUN, 2, 14, speed_mps=3), carrier_hz=5.2e9, rate_hz=150)
    ).events
    assert event.speed_mps is None


def test_speed_without_carrier_is_in_wavelengths():
    link = replace(simulate_walk(1.0, 5.8e9, seed=1), carrier_hz=None)
    result = wavesight.analyze(link)
    assert "carrier" in result.health.speed_note
    assert all(window.speed_mps is None for window in result.windows)
    speeds = [window.speed_wavelengths_per_s for window in result.windows if window.speed_wavelengths_per_s]
    assert np.median(speeds) == pytest.approx(1.0 / 0.0517, rel=0.08)


@pytest.mark.parametrize("per_min", [6, 8, 15, 30])
def test_breathing_rate_is_within_half_a_breath_per_minute(per_min):
    echo = make_breathing_echo(np.arange(2500) / 50, per_min)
    last = wavesight.analyze(add_noise(make_channel(0) + echo, 50)).windows[-1]
    assert (last.motion, last.presence) == (False, True)
    assert last.breaths_per_min == pytest.approx(per_min, abs=0.5)


@given(
    shape=st.tuples(st.integers(1, 300), st.integers(1, 3), st.integers(1, 2), st.integers(1, 20)),
    step_s=st.sampled_from([0, 1e-4, 0.01, 0.1, 1.9, 1e5]),
    fill=st.sampled_from([0, 1, np.nan, np.inf, 1e30, 1e-30]),
    fraction=st.sampled_from([0, 0.1, 1]),
)
def test_arbitrary_values_give_bounded_strict_json(shape, step_s, fill, fraction):
    rng = np.random.default_rng(0)
    csi = np.where(rng.random(shape) < fraction, fill, rng.random(shape))
    result = wavesight.analyze(Recording(csi, np.arange(shape[0]) * step_s, carrier_hz=5e9))
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["windows"]) <= 10 * shape[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"time_s": [0, 2, 1]}, "never decrease"),
        ({"time_s": [0, 1]}, "one number per packet"),
        ({"carrier_hz": 5.24}, "check the unit"),
        ({"csi": np.ones(3)}, "packet, rx, tx, subcarrier"),
    ],
)
def test_invalid_array_error_names_the_cause(arguments, cause):
    with pytest.raises(WavesightError, match=cause):
        Recording(**{"csi": np.ones((3, 4)), "time_s": [0, 1, 2]} | arguments)


def test_chunks_out_of_order_are_refused():
    link, _ = analyze_eventful_link(100)
    analyzer = Analyzer()
    analyzer.feed(link[100:200])
    with pytest.raises(WavesightError, match="time order"):
        analyzer.feed(link[:100])


@pytest.mark.parametrize(("step", "has_note"), [(0.01, False), (0.5, True), (10, True)])
def test_millisecond_times_get_a_note(step, has_note):
    link = Recording(csi=np.ones((600, 8)), time_s=step * np.arange(600))
    assert any("in seconds" in note for note in wavesight.analyze(link).health.notes) == has_note
