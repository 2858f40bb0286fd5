from dataclasses import replace

import numpy as np
import pytest

from wavesight.core.errors import InputError, ModelError
from wavesight.core.model_directory import (
    ARRAYS_FILE_NAME,
    BUNDLED_MODELS_DIRECTORY,
    load_model,
    pack_arrays,
    save_model,
)
from wavesight.positioning.library import SegmentDescriptors, load_library
from wavesight.positioning.segments import ACCESS_POINT, RECEIVER, WALL, evaluate_gaussians, split_links
from wavesight.positioning.site import Site
from wavesight.positioning.track import locate
from wavesight.positioning.transfer import detect_crossings, find_nearest_sources
from wavesight.simulation.site import simulate_site
from wavesight.simulation.site_plan import MATERIALS, SitePlan
from wavesight.simulation.site_radio import compute_body_transmission, compute_link_power_dbm
from wavesight.training.position import LabeledSite, fit_gaussians, fit_source_models


def test_links_are_split_at_walls():
    site = Site({"a": (6, 0), "hub": (0, 0), "b": (0, 3)}, [[1, -1, 1, 1], [4, -1, 4, 1], [4.1, -1, 4.1, 1]])
    segments = split_links(site, np.array([[0, 1], [1, 2]]))
    np.testing.assert_allclose(segments.length_m, [1, 3, 2, 3])
    assert segments.kind.tolist() == [
        [ACCESS_POINT, WALL, 2],
        [WALL, WALL, 2],
        [WALL, RECEIVER, 2],
        [ACCESS_POINT, RECEIVER, 0],
    ]


def test_fit_recovers_gaussian_parameters():
    fraction = np.linspace(0, 1, 300)
    variance_db2 = 20 * np.exp(-0.5 * (fraction / 0.2) ** 2) + 8 * np.exp(-0.5 * ((1 - fraction) / 0.3) ** 2)
    gaussians = fit_gaussians(fraction, np.log(variance_db2 + 0.1))
    np.testing.assert_allclose(np.exp(gaussians), [20, 0.2, 8, 0.3], rtol=0.1)
    assert np.exp(evaluate_gaussians(gaussians, np.zeros(1))) == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize("criteria, column", [("L", "length_m"), ("S", "empty_dbm"), ("V", "outliers")])
def test_nearest_sources_match_kind_and_criterion(criteria, column):
    library = load_library()[0]
    target = SegmentDescriptors(library.kind, library.length_m, library.empty_dbm, library.outliers)
    values = getattr(library, column).reshape(len(library), -1)
    for row, sources in enumerate(find_nearest_sources(target, library, criteria)):
        assert (library.kind[sources] == library.kind[row]).all()
        assert (values[sources[0]] == values[row]).all()


def test_crossing_detector_separates_classes_and_propagates_nan():
    passing, idle = np.random.default_rng(0).normal([[[2.0]], [[-1.0]]], 0.3, (2, 40, 3))
    detections = detect_crossings(passing, idle, np.array([[2, 2, 2], [-1, -1, -1], [np.nan] * 3]))
    np.testing.assert_array_equal(detections, [1, 0, np.nan])


def test_bundled_library_beats_centroid_baseline_on_new_simulated_site():
    assert load_model(BUNDLED_MODELS_DIRECTORY / "position").card.simulated
    target = LabeledSite.from_simulation("new", simulate_site(duration_s=100, seed=11))
    track = locate(target.site, target.rssi, target.empty, method="transfer")
    truth_m = target.interpolate_truth_m(track.time_s)
    error_m = np.nanmean(np.linalg.norm(np.c_[track.x_m, track.y_m] - truth_m, axis=1))
    assert error_m < 0.6 * np.linalg.norm(truth_m - truth_m.mean(axis=0), axis=1).mean()


def test_truth_on_another_clock_raises(mesh):
    with pytest.raises(InputError, match="one clock"):
        fit_source_models(replace(mesh, truth=mesh.truth + np.array([1e6, 0, 0])), mesh.build_smoother())


def test_library_array_of_wrong_shape_raises(tmp_path):
    bundled = load_model(BUNDLED_MODELS_DIRECTORY / "position")
    save_model(
        tmp_path,
        bundled.card,
        {ARRAYS_FILE_NAME: pack_arrays(bundled.read_arrays() | {"gaussians": np.zeros(3)})},
    )
    with pytest.raises(ModelError, match="gaussians"):
        load_library(tmp_path)


def test_grazing_body_attenuates_by_knife_edge_6_db():
    field = compute_body_transmission(
        np.zeros(2), np.array([0.3, 0]), np.array([[0.15, 0.2], [0.15, 3], [1, 0]])
    )
    assert 20 * np.log10(abs(field[0])) == pytest.approx(-6, abs=1)
    assert field[1:].tolist() == [1, 1]


def test_wall_attenuates_by_material_loss():
    def compute_empty_dbm(material):
        plan = SitePlan(np.array([[2.0, -9, 2, 9]]), [material], np.zeros((0, 4)), np.zeros((0, 2)))
        ends_m, distant_m = np.array([[0.0, 0], [4, 0]]), np.array([[1e6, 1e6]])
        return compute_link_power_dbm(plan, distant_m, *ends_m, distant_m, np.array([2.437e9]))[0, 0]

    difference_db = MATERIALS["concrete"][0] - MATERIALS["glass"][0]
    assert compute_empty_dbm("glass") - compute_empty_dbm("concrete") == pytest.approx(
        difference_db, abs=0.01
    )
