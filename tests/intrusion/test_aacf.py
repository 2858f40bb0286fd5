from dataclasses import replace

import numpy as np
import pytest

from wavesight.intrusion.aacf import (
    AACF_ROW_COUNT,
    LEVEL,
    LEVEL_OFFSET_DB,
    LEVEL_SCALE_DB,
    ROW_COUNT,
    SHADOW,
    SLOWNESS_S_PER_M,
    aacf_segments,
    amplified_acf,
)
from wavesight.signal.frames import Frames, measure
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Scene


def measure_walk(speed_mps=0.8, **radio):
    scene = Scene((Mover(Kind.WALK, 1, 8, speed_mps=speed_mps),), 8, radio=Radio(**radio))
    return measure(render_scene(scene).recording)


@pytest.mark.parametrize("speed_mps", [0.5, 1.0])
@pytest.mark.parametrize(
    ("carrier_hz", "rate_hz"), [(2.437e9, 100), (2.437e9, 1000), (5.8e9, 300), (5.8e9, 1500)]
)
def test_aacf_peak_matches_wispeed_formula_at_any_rate_and_carrier(speed_mps, carrier_hz, rate_hz):
    aacf = amplified_acf(measure_walk(speed_mps, carrier_hz=carrier_hz, rate_hz=rate_hz), carrier_hz)
    slope = aacf[:, 50:].mean(axis=1) / SLOWNESS_S_PER_M
    peak = next(row for row in range(slope.argmin(), AACF_ROW_COUNT) if slope[row] > slope[row + 1])
    # Rows are 20 % apart, and limb motion widens the peak.
    assert SLOWNESS_S_PER_M[peak] == pytest.approx(0.54 / speed_mps, rel=0.3)


def test_feature_maps_start_at_2_s_and_contain_amplified_acf():
    frames = measure_walk()
    time_s, feature_maps = aacf_segments(frames, 2.437e9)
    assert feature_maps.shape == (len(time_s), ROW_COUNT, 60)
    assert np.diff(time_s) == pytest.approx(0.5)
    assert not feature_maps[0, :, :20].any()
    end = np.searchsorted(frames.time_s, time_s[-1]) + 1
    assert feature_maps[-1, :AACF_ROW_COUNT] == pytest.approx(
        amplified_acf(frames, 2.437e9)[:, end - 60 : end], abs=1e-5
    )


def test_shadow_rows_are_quadratic_in_lag_for_linear_ramp():
    frames = measure_walk()
    ramp = replace(frames, bands=np.outer(0.1 * frames.time_s, np.ones(6)).astype(np.float32))
    changes_db = LEVEL_OFFSET_DB + LEVEL_SCALE_DB * aacf_segments(ramp)[1][-1, SHADOW:LEVEL, -1]
    assert changes_db == pytest.approx(20 * np.log10(0.1 * np.array([0.05, 0.2, 0.8, 2])), abs=0.01)


@pytest.mark.parametrize("radio", [{"rate_hz": 10}, {"rate_hz": 30, "loss": 0.4}, {"stalls_per_s": 5}])
def test_feature_maps_are_bounded_under_packet_loss(radio):
    feature_maps = aacf_segments(measure_walk(**radio))[1]
    assert len(feature_maps)
    assert np.abs(feature_maps).max() < 20


def test_empty_frames_give_no_segments():
    assert aacf_segments(Frames.join([]))[1].shape == (0, ROW_COUNT, 60)
