from dataclasses import replace

import numpy as np
import pytest

from wavesight.mapping.cost_terms import ManhattanPrior
from wavesight.mapping.plan import build_plan
from wavesight.mapping.sampling import resample_traces
from wavesight.mapping.trace import Readings, Trace

ACCESS_POINTS_M = (np.arange(-10, 400, 6)[:, None] + np.array([-5j, 3 + 5j])).ravel()


def make_walk(name, start_m, end_m, seed=0):
    """Return a straight walk with an ideal compass, log-distance path loss and 3 dB of fading."""
    time_s = np.linspace(0, abs(end_m - start_m), 200)
    heading_rad = np.angle(end_m - start_m)
    north_ut = 30j * np.exp(-1j * heading_rad)
    scans_s = np.arange(0, time_s[-1], 2.0)
    position_m = start_m + scans_s * np.exp(1j * heading_rad)
    rssi_dbm = -30 - 35 * np.log10(np.abs(position_m[:, None] - ACCESS_POINTS_M) + 1)
    rssi_dbm += np.random.default_rng(seed).normal(0, 3, rssi_dbm.shape)
    scan, access_point = np.nonzero(rssi_dbm > -90)
    wifi = Readings(scans_s[scan], access_point.astype(str).astype(object), rssi_dbm[scan, access_point])
    field_ut = np.tile([north_ut.real, north_ut.imag, -40], (200, 1))
    return Trace(name, time_s, time_s, np.full(200, heading_rad), field_ut, wifi, on_foot=True)


def add_heading_oscillation(trace):
    heading_rad = 0.3 * np.sin(trace.time_s)
    north_ut = 30j * np.exp(-1j * heading_rad)
    field_ut = np.column_stack([north_ut.real, north_ut.imag, trace.field_ut[:, 2]])
    return replace(trace, heading_rad=heading_rad, field_ut=field_ut)


def make_walk_chain(starts_m):
    endpoints = [(start, start + 30) for start in starts_m] + [(start + 30, start) for start in starts_m]
    return [make_walk(str(index), *ends_m, seed=index) for index, ends_m in enumerate(endpoints)]


def test_end_to_end_walks_preserve_total_length():
    traces = build_plan(make_walk_chain(range(0, 180, 30))).traces
    assert {trace.group for trace in traces} == {0}
    assert abs(traces[5].position_m[-1] - traces[0].position_m[0]) == pytest.approx(180, rel=0.06)


def test_walks_with_few_common_access_points_form_separate_groups():
    traces = build_plan(make_walk_chain([0, 30, 60, 130])).traces
    assert [trace.group for trace in traces] == [0, 0, 0, 1] * 2


@pytest.mark.parametrize(("start_m", "expected_groups"), [(15, [0, 0]), (30, [0, 0]), (65, [0, 1])])
def test_two_walks_merge_only_if_paths_touch(start_m, expected_groups):
    # The heading must vary for the field vectors to be detected as a compass.
    traces = build_plan(
        [
            add_heading_oscillation(make_walk("a", 0, 30)),
            add_heading_oscillation(make_walk("b", start_m, start_m + 30, seed=1)),
        ]
    ).traces
    assert [trace.group for trace in traces] == expected_groups


def test_manhattan_prior_corrects_small_skew_and_ignores_diagonal():
    angles_deg = [0, 90, 180, 0, 90, 0, 7, 40]
    samples = resample_traces([make_walk("", 0, 40 * np.exp(1j * np.radians(angle))) for angle in angles_deg])
    position_m = samples.odometry_m
    gradient = ManhattanPrior(samples, samples.select_indices(3), position_m).compute_gradient(position_m)
    torque = np.bincount(samples.trace_index, -(gradient * position_m.conj()).imag)
    assert torque[6] < 0
    assert abs(torque[7]) < 0.01 * abs(torque[6])


def test_gyro_bias_is_estimated_from_stationary_interval():
    straight = make_walk("", 0, 90)
    trace = replace(
        straight, distance_m=(straight.time_s - 30).clip(0), heading_rad=np.radians(0.3) * straight.time_s
    )
    assert np.degrees(np.ptp(resample_traces([trace]).heading_rad)) < 1
