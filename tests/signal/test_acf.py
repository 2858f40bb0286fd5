import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

from tests.support.motion_scores import simulate_walk
from tests.support.reference_acf import compute_combined_acf
from wavesight import Recording, measure
from wavesight.signal.acf import LAG_STEPS, LAGS_S, SlidingAcf
from wavesight.signal.power import PowerResponse, Samples

IS_SHORT_LAG = LAGS_S <= 0.1


@given(seed=st.integers(0, 1000), noise=st.floats(0, 0.03))
def test_kernel_equals_the_fft_baseline(seed, noise):
    # The kernel's pairs reach back before the window and the baseline's do not. They are the same sums for a
    # signal that repeats with the window and rests at its mean for the last 0.1 s of it.
    rng = np.random.default_rng(seed)
    burst = 0.2 * gaussian_filter1d(rng.standard_normal((200, 32)), 6, axis=0)
    burst += noise * rng.random(32) * rng.standard_normal(burst.shape)
    power = 1 + np.tile(np.vstack([burst - burst.mean(axis=0), np.zeros((50, 32))]), (4, 1)).astype("f4")
    samples = Samples(np.vstack([power[:1], power]), np.arange(1001.0), np.full(1001, 0.5))

    acf, _ = SlidingAcf(32).feed(samples, 40)

    expected = compute_combined_acf(np.sqrt(power), 500)[-1]
    np.testing.assert_allclose(acf[-1, 0, IS_SHORT_LAG], expected[LAG_STEPS[IS_SHORT_LAG]], atol=3e-3)


def test_whole_front_end_follows_the_baseline_on_a_walk():
    link = simulate_walk(1.0, 5.8e9, seed=3)
    even_s = np.arange(3, 13, 1 / 1500)
    csi = link.csi[np.searchsorted(link.time_s, even_s)]
    csi /= np.sqrt((np.abs(csi) ** 2).mean(axis=-1, keepdims=True))

    actual = measure(Recording(csi, even_s)).acf[20:, IS_SHORT_LAG].mean(axis=0)

    expected = compute_combined_acf(csi, 1500).mean(axis=0)[3 * LAG_STEPS[IS_SHORT_LAG]]
    assert np.corrcoef(actual, expected)[0, 1] > 0.99
    assert np.abs(actual - expected).max() < 0.15


@pytest.mark.parametrize("rate_hz", [200, 500, 2000])
def test_sinusoid_gives_a_cosine_for_irregular_packet_times(rate_hz):
    rng = np.random.default_rng(0)
    time_s = np.cumsum(rng.uniform(0.3, 1.7, 3 * rate_hz)) / rate_hz
    power = 1 + 0.3 * np.cos(2 * np.pi * (8 * time_s[:, None] + np.arange(32) / 32))

    acf = measure(Recording(np.sqrt(power), time_s)).acf[-1]

    np.testing.assert_allclose(acf, np.cos(2 * np.pi * 8 * LAGS_S), atol=0.03)


@pytest.mark.parametrize("rate_hz", [50, 100, 200, 250])
def test_noise_on_an_exact_clock_has_no_pattern_at_long_lags(rate_hz):
    noise = 1 + 0.05 * np.random.default_rng(0).standard_normal((10 * rate_hz, 52))
    acf = measure(Recording(noise, np.arange(len(noise)) / rate_hz)).acf[20:].mean(axis=0)
    assert np.abs(np.diff(acf[LAGS_S > 0.06])).max() < 0.04


def test_gain_outliers_and_invalid_packets_are_removed():
    rng = np.random.default_rng(0)
    clean = (1 + rng.random(24) + 0.01 * rng.standard_normal((100, 2, 1, 24))).astype("f4")
    corrupted = clean * rng.uniform(0.1, 10, (100, 2, 1, 1)).astype("f4")
    corrupted[20, 0, 0, :8] *= 5
    corrupted[40], corrupted[60, 1, 0, 3], corrupted[80, 0, 0, 0] = 0, np.nan, np.inf
    valid = np.setdiff1d(np.arange(100), [20, 40, 60, 80])

    response = PowerResponse(2, 24)
    samples = response.feed(corrupted, np.arange(100) * 5.0, flush=True)

    expected = clean[valid] ** 2 / (clean[valid] ** 2).mean(axis=-1, keepdims=True)
    np.testing.assert_allclose(samples.power, expected.reshape(96, 48), rtol=1e-5)
    assert samples.position.tolist() == (valid * 5).tolist()
    assert response.counts.dropped == 4


def test_recording_shorter_than_a_hop_has_no_frames():
    assert measure(Recording(np.ones((1, 4)), [0])).acf.shape == (0, len(LAGS_S))
