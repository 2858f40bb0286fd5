"""Plans from real traces. The bounds are the targets in docs/figures.md, unless a test says otherwise."""

import numpy as np
import pytest

from tests.support import mapping_data
from wavesight.mapping.evaluation import evaluate_plan
from wavesight.mapping.plan import build_plan
from wavesight.mapping.reader import read_trace
from wavesight.workflows.floor_plan import map_floor

pytestmark = pytest.mark.usefixtures("data")


def test_museum_meets_error_target(tmp_path):
    truth = mapping_data.prepare_museum(tmp_path)
    scores = evaluate_plan(map_floor(tmp_path), truth)
    assert scores["share_in_group_0"] == 1
    assert scores["median_error_m"] <= 2.0


@pytest.mark.parametrize("floor", mapping_data.MALLS)
def test_mall_floor_meets_score_targets(tmp_path, floor):
    truth = mapping_data.prepare_mall(mapping_data.MALLS[floor], tmp_path)
    plan = map_floor(tmp_path)
    scores = evaluate_plan(plan, truth)
    assert (plan.skipped, plan.north_up, plan.simulated) == ({}, True, False)
    assert scores["share_in_group_0"] >= 0.8
    assert scores["f"] >= 0.55
    # docs/figures.md reports this floor as missing the target, with a median of 5.8 m over its subsets.
    if floor == "site2/F1" and 4.0 < scores["median_error_m"] <= 5.8:
        pytest.xfail(f"the median error is {scores['median_error_m']:.2f} m and the target is 4 m")
    assert scores["median_error_m"] <= 4.0


def test_wifi_only_traces_merge_without_compass():
    traces, truth = mapping_data.load_corridors()
    scores = evaluate_plan(build_plan(traces), truth)
    assert scores["share_in_group_0"] >= 0.8
    assert scores["median_error_m"] <= 1.5  # Half of the 3 m spacing of the fingerprints.


@pytest.mark.parametrize("trace_count", [1, 4])
def test_field_magnitude_alone_closes_loops(trace_count):
    traces, truth = mapping_data.load_magnetic_loops("library", trace_count)
    scores = evaluate_plan(build_plan(traces), truth)
    assert scores["share_in_group_0"] == 1
    assert scores["median_error_m"] <= 0.5  # The target for robots, which also rely on the field.


def test_original_log_keeps_clock_and_calibration_motion_adds_no_distance(data):
    trace = read_trace(mapping_data.MALLS["site1/F4"] / "path_data_files/5ddb653fc5b77e0006b17906.txt")
    assert trace.time_s[0] == pytest.approx(1574656261.764)
    trace = read_trace(data / "traces/ipin2023/floor0/IPIN2023_T3_TrainingTrial04_repetition01.txt.xz")
    assert np.interp(60, trace.time_s, trace.distance_m) < 3 < 50 < trace.length_m
