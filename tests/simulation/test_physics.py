"""The simulator against physical laws, without the package's estimators."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavesight.core.errors import InputError
from wavesight.simulation.bodies import make_body
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Room, Scene
from wavesight.simulation.scenes import Placement, random_scene, random_sequence, sample_room

IDEAL_RADIO = Radio(
    5.8e9, rx=2, tx=2, snr_db=90, ripple_db=-90, drift_db=-120, full_scale=1e5, jitter=0, loss=0, outliers=0
)


def compute_power(scene):
    """Return zero-mean power (packet, stream), normalized to remove gain control."""
    values = np.abs(render_scene(scene).recording.csi.astype(complex)) ** 2
    values = (values / values.mean(axis=-1, keepdims=True)).reshape(len(values), -1)
    return values - values.mean(axis=0)


def compute_spectrum(scene):
    values = compute_power(scene)
    density = np.abs(np.fft.rfft(values * np.hanning(len(values))[:, None], axis=0)) ** 2
    return np.fft.rfftfreq(len(values), 1 / scene.radio.rate_hz), density.sum(axis=1)


@pytest.mark.parametrize("speed_mps", [0.5, 1.5])
def test_walk_acf_derivative_peaks_at_054_wavelengths(speed_mps):
    values = compute_power(
        Scene((Mover(Kind.WALK, speed_mps=speed_mps),), 12, radio=replace(IDEAL_RADIO, rate_hz=1500))
    )
    acf = np.fft.irfft((np.abs(np.fft.rfft(values, 1 << 15, axis=0)) ** 2).sum(axis=1))
    wavelengths = np.arange(len(acf)) / 1500 * speed_mps / (299_792_458 / 5.8e9)
    search_range = (wavelengths > 0.3) & (wavelengths < 0.75)
    assert wavelengths[search_range][np.gradient(acf)[search_range].argmax()] == pytest.approx(0.54, abs=0.04)


def test_robot_spectrum_is_limited_to_max_doppler_shift():
    frequencies_hz, density = compute_spectrum(
        Scene((Mover(Kind.ROBOT, speed_mps=0.3),), 20, radio=IDEAL_RADIO)
    )
    limit_hz = 2 * 0.3 / (299_792_458 / 5.8e9)
    assert density[frequencies_hz > 1.15 * limit_hz].sum() < 0.01 * density.sum()
    assert density[frequencies_hz > 0.5 * limit_hz].sum() > 0.03 * density.sum()


def test_still_person_spectrum_peaks_at_breathing_rate():
    frequencies_hz, density = compute_spectrum(
        Scene((Mover(Kind.STILL, breaths_per_min=21),), 60, radio=replace(IDEAL_RADIO, rate_hz=20))
    )
    assert 60 * frequencies_hz[density.argmax()] == pytest.approx(21, abs=1)


def test_wall_loss_applies_in_both_directions():
    levels = [
        compute_power(Scene((Mover(Kind.WALK, wall_db=wall_db),), 10, radio=IDEAL_RADIO)).var()
        for wall_db in (10, 15)
    ]
    assert 10 * np.log10(levels[0] / levels[1]) == pytest.approx(10, abs=0.3)


def test_channel_is_static_outside_motion_interval():
    changes = np.abs(
        np.diff(compute_power(Scene((Mover(Kind.DOG, 3, 6),), 9, radio=IDEAL_RADIO)), axis=0)
    ).mean(axis=1)
    assert max(changes[:299].max(), changes[601:].max()) < 0.01 * changes[300:600].mean()


def test_snr_and_packet_loss_match_radio_parameters():
    recording = render_scene(
        Scene((), 30, radio=replace(IDEAL_RADIO, snr_db=20, loss=0.2, gain_jitter_db=0))
    ).recording
    amplitudes = np.abs(recording.csi) / np.sqrt(
        (np.abs(recording.csi) ** 2).mean(axis=(1, 2, 3), keepdims=True)
    )
    assert len(recording) == pytest.approx(2400, rel=0.03)
    assert 10 * np.log10(2 * amplitudes.var(axis=0).mean()) == pytest.approx(-20, abs=1.0)
    assert (recording.csi == recording.csi.round()).all()


@pytest.mark.parametrize(("kind", "strides_hz"), [(Kind.WALK, (0.7, 1.1)), (Kind.CAT, (2.0, 4.0))])
def test_stride_frequency_matches_species(kind, strides_hz):
    body = make_body(Mover(kind, speed_mps=1.1), np.random.default_rng(0), 2002, (0, 0, 20, 20))
    leg_m = body.compute_positions_m(np.arange(2000) / 100)[:, 7]
    speed_mps = np.linalg.norm(np.diff(leg_m, axis=0), axis=1)
    peak_hz = np.fft.rfftfreq(1999, 0.01)[np.abs(np.fft.rfft(speed_mps - speed_mps.mean())).argmax()]
    assert strides_hz[0] < peak_hz < strides_hz[1]


@given(st.lists(st.sampled_from(Kind), max_size=2), st.sampled_from(Placement), st.integers(0, 10**6))
def test_random_scene_is_deterministic_and_spans_its_duration(kinds, placement, seed):
    scene = random_scene(kinds, room=seed, subject=seed + 1, seed=seed + 2, duration_s=2, place=placement)
    first, second = render_scene(scene), render_scene(scene)
    assert first.recording.simulated and np.isfinite(first.recording.csi).all()
    assert (first.recording.time_s[0], first.recording.time_s[-1]) == (0, 2)
    np.testing.assert_array_equal(first.recording.csi, second.recording.csi)
    assert scene.room == sample_room(seed) and len(first.tracks) == len(kinds)


@given(st.integers(0, 10**6), st.booleans())
def test_sequence_contains_human_only_if_requested(seed, person):
    scene = random_sequence(room=1, subject=2, seed=seed, person=person)
    assert sum(mover.label == "human" for mover in scene.movers) == person


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Radio(carrier_hz=2.4), "GHz"),
        (lambda: Radio(rate_hz=0), "rate_hz"),
        (lambda: Radio(rx=9), r"rx must be in \[1, 8\], got 9"),
        (lambda: Mover("horse"), "kind"),
        (lambda: Mover(Kind.WALK, 5, 2), "start_s"),
        (lambda: Room(width_m=0.5), "width_m"),
        (lambda: Scene(duration_s=float("nan")), "duration_s"),
        (lambda: Scene(duration_s=20_000, radio=Radio(rate_hz=2000)), "limit"),
    ],
)
def test_invalid_scene_parameter_raises_input_error(construct, message):
    with pytest.raises(InputError, match=message):
        construct()
