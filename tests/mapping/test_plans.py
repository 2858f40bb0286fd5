import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from wavesight.core.errors import InputError
from wavesight.mapping.dtw import compute_dtw_distance, find_local_alignment
from wavesight.mapping.evaluation import TruePath, Truth, evaluate_plan, read_truth
from wavesight.mapping.files import Anchor, write_plan
from wavesight.mapping.geometry import apply_helmert_transform
from wavesight.mapping.outlines import Area, compute_alpha_shape
from wavesight.mapping.plan import METHODS, Plan, RegisteredTrace, Segment, build_plan
from wavesight.mapping.reader import read_traces
from wavesight.mapping.trace import Readings, Trace
from wavesight.simulation.building import simulate_building
from wavesight.workflows.floor_plan import map_floor


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    directory = tmp_path_factory.mktemp("office")
    return read_traces(simulate_building(directory, seed=2))[0], read_truth(directory / "truth")


def test_simulated_office_meets_score_targets(office):
    """The bounds are the targets in docs/figures.md."""
    traces, truth = office
    scores = evaluate_plan(build_plan(traces), truth)
    assert scores["share_in_group_0"] >= 0.8
    assert scores["median_error_m"] <= 0.5
    assert scores["f"] >= 0.88
    assert scores["room_size_error"] <= 0.18
    assert scores["purity"] >= 0.995
    assert scores["nmi"] >= 0.95
    assert evaluate_plan(build_plan(traces[:24]), truth)["f"] >= 0.77


def test_ezmap_purity_drops_without_geometric_constraints(office):
    """The paper reports a purity of 99.5 % with the constraints, and 87.4 % without."""
    traces, truth = office
    full, ablated = (evaluate_plan(build_plan(traces, method=method), truth) for method in METHODS[1:])
    assert full["purity"] > 0.95 > 0.9 > ablated["purity"]
    assert full["nmi"] > ablated["nmi"]
    assert full["median_error_m"] < 2


@pytest.mark.parametrize("access_points", [1, 12])
def test_traces_of_different_buildings_form_separate_groups(tmp_path, access_points):
    traces = []
    for seed in (2, 3):
        paths = simulate_building(tmp_path / str(seed), traces=16, access_points=access_points, seed=seed)
        for trace in read_traces(paths)[0]:
            # A single access point is unnamed. Otherwise each building gets distinct names.
            wifi = replace(trace.wifi, access_point=trace.wifi.access_point + str(seed) * (access_points > 1))
            traces.append(replace(trace, name=f"{seed}-{trace.name}", wifi=wifi))
    registered = build_plan(traces).traces
    buildings = [
        {trace.name[0] for trace in registered if trace.group == group} for group in range(len(traces))
    ]
    assert max(map(len, buildings)) == 1
    assert buildings[0] != buildings[1]


def make_corridor_trace(name, start_m, end_m):
    x_m = np.linspace(start_m, end_m, 300)
    field_ut = 45 + np.sin(np.outer(x_m, np.geomspace(0.3, 2, 23)) + np.arange(23) ** 2).sum(axis=1)
    return Trace(name, np.arange(300) / 5, np.abs(x_m - start_m), np.full(300, start_m), field_ut[:, None])


def test_partial_reversed_overlap_merges_straight_traces():
    forward, backward = build_plan(
        [make_corridor_trace("there", 0, 40), make_corridor_trace("back", 60, 20)]
    ).traces
    assert backward.group == 0
    assert np.abs(backward.position_m[[0, -1]] - forward.position_m[0]) == pytest.approx([60, 20], abs=0.4)


@pytest.mark.parametrize("method", METHODS)
def test_degenerate_traces_form_separate_groups(method):
    time_s = np.arange(3.0)
    wifi = Readings(time_s, np.array(["a", "b", "c"], dtype=object), np.array([-50.0, 0, -100]))
    traces = [
        Trace("flat", time_s, 5 * time_s, 0 * time_s, np.full((3, 1), 40.0)),
        Trace("radio", time_s, time_s, time_s, None, wifi),
        Trace("still", time_s, 0 * time_s, 0 * time_s, np.full((3, 3), np.nan)),
    ]
    for subset in (traces, traces[:1], traces[1:2], traces[2:]):
        plan = build_plan(subset, method=method)
        assert sorted(trace.group for trace in plan.traces) == list(range(len(subset)))
        assert all(np.isfinite(trace.position_m).all() for trace in plan.traces)


def test_command_writes_all_outputs_and_reports_corrupt_file(tmp_path, cli):
    paths = simulate_building(tmp_path, traces=20, seed=4)
    (tmp_path / "traces/corrupt.csv").write_bytes(b"\x00\x01\xff" * 99)
    output_directory = tmp_path / "plan"
    process = cli(
        "map",
        tmp_path / "traces",
        "-o",
        output_directory,
        "--anchor",
        "48,11",
        "--truth",
        tmp_path / "truth",
        "--json",
    )
    summary = json.loads(process.stdout)
    assert "corrupt.csv" in process.stderr
    assert (summary["traces"], summary["simulated"], len(summary["skipped"])) == (20, True, 1)
    assert summary["scores"]["median_error_m"] < 0.5
    table = pd.read_csv(output_directory / "traces.csv")
    assert list(table)[:5] == ["trace", "time_s", "x_m", "y_m", "group"]
    np.testing.assert_allclose(
        table.time_s[table.trace == "run003"], pd.read_csv(paths[3], skiprows=1).time_s
    )
    main = table[table.group == 0]
    features = json.loads((output_directory / "plan.geojson").read_text())["features"]
    assert {feature["properties"]["kind"] for feature in features} == {"hallway", "room"}
    shapes = [
        shapely.geometry.shape(feature["geometry"])
        for feature in features
        if not feature["properties"]["group"]
    ]
    assert all(shape.is_valid and shape.exterior.is_ccw for shape in shapes)
    assert shapely.contains_xy(shapely.union_all(shapes), main.x_m, main.y_m).mean() > 0.95
    wgs84_features = json.loads((output_directory / "wgs84.geojson").read_text())["features"]
    assert wgs84_features[0]["geometry"]["coordinates"][0][0] == pytest.approx([11, 48], abs=0.001)
    assert "(simulated)" in (output_directory / "plan.svg").read_text(encoding="utf-8")
    assert Image.open(output_directory / "plan.png").width > 1000
    # Cells are indexed as in the Nav2 map server.
    metadata = dict(
        line.split(": ") for line in (output_directory / "plan.yaml").read_text().splitlines() if ": " in line
    )
    grid, (left, bottom, _) = (
        np.array(Image.open(output_directory / metadata["image"])),
        json.loads(metadata["origin"]),
    )
    column, row = ((np.array([main.x_m - left, main.y_m - bottom])) / float(metadata["resolution"])).astype(
        int
    )
    assert (grid[len(grid) - 1 - row, column] == 254).mean() > 0.95
    assert set(np.unique(grid)) == {0, 205, 254}
    assert float(metadata["free_thresh"]) < 1 - 205 / 255
    assert (grid == 254).sum() * 0.05**2 == pytest.approx(sum(shapely.area(shapes)), rel=0.06)


def test_inputs_are_never_overwritten(tmp_path):
    (tmp_path / "traces.csv").write_text("user data")
    with pytest.raises(InputError, match="overwrite"):
        map_floor([tmp_path / "traces.csv"], tmp_path)
    with pytest.raises(InputError, match=r"no trace could be read: .*traces\.csv"):
        map_floor(tmp_path / "traces.csv", tmp_path / "plan")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


@pytest.fixture
def trace_path(tmp_path):
    rows = "".join(f"{t},{min(t, 10)},{max(t - 10, 0)},{20 + t % 3},0,-40\n" for t in range(21))
    (tmp_path / "run.csv").write_text("time_s,x_m,y_m,mag_x_ut,mag_y_ut,mag_z_ut\n" + rows)
    return tmp_path / "run.csv"


@pytest.mark.parametrize(
    "name",
    [
        "traces.csv",
        "segments.csv",
        "wgs84.geojson",
        *(f"plan.{suffix}" for suffix in ("geojson", "pgm", "yaml", "png", "svg")),
    ],
)
def test_user_file_in_output_directory_is_not_replaced(tmp_path, trace_path, name):
    (tmp_path / name).write_text("user data")
    with pytest.raises(InputError, match=f"{name}.*--force"):
        map_floor(trace_path, tmp_path, anchor=Anchor(48, 11))
    assert set(tmp_path.iterdir()) == {trace_path, tmp_path / name}
    assert (tmp_path / name).read_text() == "user data"


def test_force_replaces_user_file_and_rerun_needs_no_force(tmp_path, trace_path):
    (tmp_path / "plan.svg").write_text("user data")
    map_floor(trace_path, tmp_path, force=True)
    map_floor(trace_path, tmp_path)
    assert "<svg" in (tmp_path / "plan.svg").read_text(encoding="utf-8")


def test_plan_without_anchor_deletes_only_generated_wgs84_file(tmp_path, trace_path):
    plan, path = map_floor(trace_path), tmp_path / "wgs84.geojson"
    write_plan(plan, tmp_path, Anchor(48, 11))
    assert path.exists()
    write_plan(plan, tmp_path)
    assert not path.exists()
    path.write_text("user data")
    write_plan(plan, tmp_path)
    assert path.read_text() == "user data"


def test_anchor_matches_published_degree_lengths_at_45_north():
    # At this latitude a degree is 111,132 m of latitude and 78,847 m of longitude.
    north, east = Anchor(45, 7).to_degrees(np.array([[0, 111.132], [78.847, 0]]))
    np.testing.assert_allclose([north, east], [[7, 45.001], [7.001, 45]], atol=2e-8, rtol=0)
    np.testing.assert_allclose(
        Anchor.parse("45, 7, 90").to_degrees(np.array([[0, 78.847]]))[0], east, rtol=1e-9
    )
    for text in ("45", "north,7", "45,700", "45,1,7,5"):
        with pytest.raises(InputError, match="anchor"):
            Anchor.parse(text)


def test_scores_match_manually_computed_values():
    time_s, true_m = np.arange(4.0), np.array([0, 4, 8, 12]) + 0j
    areas = [Area("hallway", 0, shapely.box(-1, 5, 1, 11)), Area("room", 0, shapely.box(-5, 5, -2, 9))]
    segments = [Segment("a", index, index, cluster) for index, cluster in enumerate([0, 0, 0, 1])]
    traces = [RegisteredTrace("a", time_s, 1j * true_m + 5j, 0), RegisteredTrace("b", time_s, true_m, 1)]
    rooms = [shapely.box(0, 2, 4, 6), shapely.box(20, 2, 24, 6)]
    truth = Truth({"a": TruePath(time_s, true_m, np.array([0, 0, 1, 1]))}, shapely.box(0, -1, 12, 1), rooms)
    expected = [0.5, 0, 1, 0.5, 2 / 3, (0.25 + 1) / 2, 0.75, 0.3437]
    scores = evaluate_plan(Plan(traces, areas, segments, "graph", False, True), truth)
    assert list(scores.values()) == pytest.approx(expected, abs=1e-4)


def test_alpha_shape_preserves_hole_larger_than_radius():
    grid = (np.arange(21)[:, None] / 2 + 0.5j * np.arange(21)).ravel()
    ring = grid[np.maximum(abs(grid.real - 5), abs(grid.imag - 5)) >= 3]
    assert compute_alpha_shape(ring, 0.5).area == pytest.approx(100 - 36, abs=0.6)
    assert compute_alpha_shape(ring, 50).area == pytest.approx(100)


SERIES = st.lists(st.floats(-50, 50), min_size=1, max_size=12)


@given(SERIES, SERIES)
def test_dtw_matches_reference_recurrence(first, second):
    total = np.full((len(first) + 1, len(second) + 1), np.inf)
    total[0, 0] = 0
    for i, j in np.ndindex(len(first), len(second)):
        cost = abs(first[i] - second[j])
        total[i + 1, j + 1] = cost + min(total[i, j] + cost, total[i, j + 1], total[i + 1, j])
    distance = compute_dtw_distance(np.array(first)[:, None], np.array(second)[:, None], 12)
    assert distance == pytest.approx(total[-1, -1] / (len(first) + len(second)))


def test_local_alignment_follows_path_with_skips():
    gain = np.full((12, 12), -3, np.float32)
    rows, columns = [2, 3, 4, 6, 7], [5, 6, 8, 9, 10]
    gain[rows, columns] = 2
    score, path_rows, path_columns = find_local_alignment(gain, 1.0)
    assert (score, list(path_rows), list(path_columns)) == (8, rows, columns)


@given(st.complex_numbers(min_magnitude=0.1, max_magnitude=9), st.complex_numbers(max_magnitude=99))
def test_helmert_transform_recovers_any_similarity(factor, translation):
    points = np.array([0, 3, 3 + 4j, -2j])
    np.testing.assert_allclose(
        apply_helmert_transform(points, points[:2], factor * points[:2] + translation),
        factor * points + translation,
        atol=1e-9,
    )


@pytest.mark.filterwarnings("error:positional argument")
def test_field_vector_independent_of_heading_is_not_used_as_compass(tmp_path, trace_path):
    plan = map_floor(trace_path, tmp_path / "plan")
    assert json.loads(json.dumps(plan.get_summary()))["north_up"] is False
    assert (tmp_path / "plan" / "plan.png").exists()
