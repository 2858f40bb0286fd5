import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wavesight.core.errors import InputError
from wavesight.core.walls import compute_wall_crossings
from wavesight.positioning.grid import Grid
from wavesight.positioning.particles import ParticleFilter
from wavesight.positioning.samples import Samples
from wavesight.positioning.site import Site
from wavesight.positioning.track import locate
from wavesight.positioning.tracker import Tracker, TrackUpdate
from wavesight.simulation.site import simulate_site
from wavesight.training.position import LabeledSite

RING = Site(
    {
        f"n{index}": (3 + 3 * np.cos(index * np.pi / 6), 3 + 3 * np.sin(index * np.pi / 6))
        for index in range(12)
    }
)


def make_ring_samples(duration_s, body_m=None, start_s=0.0, rate_hz=2.0, drift_db=0.0):
    """The elliptical model of radio tomography, independent of the simulator: 6 dB of loss near a link."""
    tx, rx = np.triu_indices(12, 1)
    ends_m = RING.radios_m[[tx, rx]]
    length_m = np.linalg.norm(ends_m[0] - ends_m[1], axis=1)
    level_dbm = -45 - 20 * np.log10(length_m) + drift_db * np.random.default_rng(1).normal(size=len(tx))
    if body_m is not None:
        level_dbm -= 6 * (np.linalg.norm(ends_m - body_m, axis=2).sum(axis=0) - length_m < 0.08)
    time_s = start_s + np.arange(0, duration_s, 1 / rate_hz)
    rssi_dbm = level_dbm + np.random.default_rng(round(start_s)).normal(0, 0.5, (len(time_s), len(tx)))
    names = np.array(list(RING.nodes_m))
    return Samples(time_s.repeat(len(tx)), *np.tile(names[[tx, rx]], len(time_s)), rssi_dbm.ravel().round())


def feed_samples(tracker, samples):
    return tracker.feed(samples.time_s, samples.tx, samples.rx, samples.rssi_dbm, samples.channel)


def compute_mean_error_m(labeled, track):
    return np.nanmean(
        np.linalg.norm(np.c_[track.x_m, track.y_m] - labeled.interpolate_truth_m(track.time_s), axis=1)
    )


@pytest.mark.parametrize(
    "smooth, calibrated, max_error_m", [(True, True, 0.3), (False, True, 0.45), (True, False, 0.6)]
)
def test_simulated_walk_error_is_within_bound(mesh, smooth, calibrated, max_error_m):
    track = locate(mesh.site, mesh.rssi, mesh.empty if calibrated else None, smooth=smooth)
    assert np.isfinite(track.x_m).mean() > 0.95
    assert compute_mean_error_m(mesh, track) < max_error_m
    assert track.simulated and not track.notices


@settings(max_examples=4)
@given(st.lists(st.integers(0, 2000), max_size=30), st.booleans())
def test_result_is_independent_of_chunking(mesh, boundaries, calibrated):
    def track_chunks(edges):
        tracker = Tracker(mesh.site, mesh.empty if calibrated else None)
        parts = [
            feed_samples(tracker, mesh.rssi[start:end])
            for start, end in zip([0, *edges], [*edges, 2000], strict=True)
        ]
        return sum(parts, TrackUpdate()) + tracker.finish()

    expected = track_chunks([])
    assert expected.positions[-1].x_m is not None
    assert track_chunks(sorted(boundaries)) == expected


def test_stationary_person_is_tracked_until_exit():
    tracker = Tracker(RING, make_ring_samples(20))
    assert all(
        position.x_m is None
        for position in feed_samples(tracker, make_ring_samples(60, start_s=20)).positions
    )
    standing = feed_samples(tracker, make_ring_samples(180, (4.2, 2.1), start_s=80)).positions[4:]
    assert max(np.hypot(position.x_m - 4.2, position.y_m - 2.1) for position in standing) < 0.5
    assert all(
        position.x_m is None
        for position in feed_samples(tracker, make_ring_samples(30, start_s=260)).positions[20:]
    )


def test_static_deviation_becomes_baseline_after_timeout():
    track = locate(RING, make_ring_samples(700, (4.2, 2.1), rate_hz=0.5), make_ring_samples(20), smooth=False)
    assert np.isfinite(track.x_m[5:290]).all() and np.isnan(track.x_m[-30:]).all()
    assert "now counts as empty" in track.notices[0]


def test_stale_baseline_causes_no_detection():
    assert np.isnan(locate(RING, make_ring_samples(120, drift_db=1.5), make_ring_samples(20)).x_m).all()


def test_uncalibrated_empty_site_causes_no_detection():
    for smooth in (True, False):
        assert np.isnan(locate(RING, make_ring_samples(120), smooth=smooth).x_m).all()


@pytest.mark.parametrize("smooth", [True, False])
def test_unknown_and_timed_out_radios_are_reported_and_tracking_continues(mesh, smooth):
    site = Site(
        {name: node_m for name, node_m in mesh.site.nodes_m.items() if name != "r2"}, mesh.site.walls_m
    )
    rssi = mesh.rssi
    mask = (rssi.tx != "r5") & (rssi.rx != "r5") | (np.abs(rssi.time_s - 20) > 10)
    track = locate(site, rssi[mask], mesh.empty, smooth=smooth)
    unknown, timeout, recovery = track.notices
    assert "'r2' is not in the site file" in unknown
    assert "'r5' is silent since 9.7 s" in timeout or "'r5' is silent since 10.0 s" in timeout
    assert "'r5' is back" in recovery
    assert compute_mean_error_m(mesh, track) < 0.6


def test_channel_missing_from_empty_recording_is_estimated(mesh):
    track = locate(mesh.site, mesh.rssi, mesh.empty[mesh.empty.channel == 1])
    assert "lacks 28 of the 56 streams" in track.notices[0]
    assert compute_mean_error_m(mesh, track) < 0.4


def test_track_is_invariant_to_row_order_and_clock_origin(mesh):
    rssi = mesh.rssi[np.random.default_rng(0).permutation(len(mesh.rssi))]
    shifted = locate(
        mesh.site, Samples(rssi.time_s + 1.7e9, rssi.tx, rssi.rx, rssi.rssi_dbm, rssi.channel), mesh.empty
    )
    expected = locate(mesh.site, mesh.rssi, mesh.empty)
    np.testing.assert_allclose(shifted.time_s - 1.7e9, expected.time_s, atol=1e-5)
    assert np.nanmean(np.hypot(shifted.x_m - expected.x_m, shifted.y_m - expected.y_m)) < 0.15


def test_clock_reset_restarts_tracking():
    tracker = Tracker(RING, make_ring_samples(20))
    feed_samples(tracker, make_ring_samples(10, (2, 2), start_s=3600))
    update = feed_samples(tracker, make_ring_samples(10, (4.2, 2.1)))
    assert "clock went back" in update.notices[0]
    assert update.positions[-1].time_s == 9 and update.positions[-1].x_m == pytest.approx(4.2, abs=0.5)


@pytest.mark.parametrize(
    "samples, message",
    [
        (Samples([0, 1], "x", "y", -50), "'x' is not in the site file"),
        (Samples([0, 1], "n0", "n1", 40), "outside -126 to -1 dBm"),
        (Samples([0, 500, 1000], "n0", "n1", -50), "is in seconds"),
        (Samples([1.7e9] * 9, "n0", "n1", -50), "the same time_s"),
    ],
)
def test_invalid_recording_raises_with_cause(samples, message):
    with pytest.raises(InputError, match=message):
        locate(RING, samples)


def test_particles_do_not_cross_walls():
    wall_m = np.array([[2.0, -1.0, 2.0, 5.0]])
    grid = Grid(Site({"a": (0, 0), "b": (4, 4)}, wall_m))
    particle_filter = ParticleFilter(grid, timeout_s=8)
    particle_filter.update_particles(0, np.where(grid.cells_m[:, 0] < 1.5, 0, -50).astype(np.float32))
    for step in range(1, 31):
        particles = particle_filter.update_particles(0.3 * step, np.zeros(len(grid), np.float32))
    positions_m = particles[:, :2] + grid.min_m
    # Only reinitialization puts a particle behind the wall: 0.1 % per second, plus sampling noise.
    assert np.isfinite(compute_wall_crossings(positions_m, np.array([1.0, 2.0]), wall_m)).mean() < 0.03


def test_interference_spikes_cause_no_detection():
    idle = make_ring_samples(300)
    star = idle[idle.tx == "n0"]
    spikes_db = 10 * (np.random.default_rng(0).random(len(star)) < 0.01)
    samples_with_spikes = Samples(star.time_s, star.tx, star.rx, star.rssi_dbm - spikes_db)
    assert np.isnan(locate(RING, samples_with_spikes, star[star.time_s < 20]).x_m).all()


def test_walker_among_sparse_links_does_not_raise_noise_estimate():
    large = LabeledSite.from_simulation("large", simulate_site((11.7, 16.3), duration_s=600, seed=21))
    smoother = large.build_smoother()
    assert len(smoother.present_frames) > 0.9 * len(smoother.time_s)
    assert smoother.tracker.baseline.noise_db2.max() < 0.6


@pytest.mark.parametrize("rows", [7, 66])
def test_chunks_shorter_than_frame_give_identical_result(rows):
    samples = make_ring_samples(2, (2, 2), rate_hz=10)
    expected, tracker = (
        feed_samples(Tracker(RING, make_ring_samples(20)), samples),
        Tracker(RING, make_ring_samples(20)),
    )
    parts = [feed_samples(tracker, samples[start : start + rows]) for start in range(0, len(samples), rows)]
    assert [position.time_s for position in expected.positions] == pytest.approx(
        [0.1, 0.4, 0.7, 1.0, 1.3, 1.6]
    )
    assert sum(parts, TrackUpdate()) == expected


@pytest.mark.parametrize("smooth", [True, False])
def test_swapped_recordings_raise(mesh, smooth):
    with pytest.raises(InputError, match="probably swapped"):
        locate(mesh.site, mesh.empty, mesh.rssi, smooth=smooth)


def test_walker_at_start_of_empty_recording_is_excluded_from_baseline(mesh):
    leaving, empty = mesh.rssi[mesh.rssi.time_s < 15], mesh.empty
    columns = (
        np.r_[getattr(leaving, key), getattr(empty, key)] for key in ("tx", "rx", "rssi_dbm", "channel")
    )
    combined = Samples(np.r_[leaving.time_s, empty.time_s + 15], *columns)
    expected_db2, actual_db2 = (
        Tracker(mesh.site, samples).baseline.noise_db2 for samples in (empty, combined)
    )
    assert np.median(actual_db2 / expected_db2) < 1.15 and (actual_db2 < 2 * expected_db2).all()
    assert np.isnan(locate(mesh.site, empty, combined).x_m).all()
