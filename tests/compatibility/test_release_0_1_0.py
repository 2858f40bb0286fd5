"""Every format that release 0.1.0 stored opens whole, with the content that the release read from it."""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import wavesight
from tests.compatibility.inputs import build_activity_windows, build_training_problem, classify_walk
from tests.support.service import PIN, EventCollector, WebhookServer, wait_until

SAMPLE_DIRECTORY = Path(__file__).with_name("release-0.1.0")
# Results are rounded to two decimals or more, and the last one may depend on the processor.
TOLERANCE = 0.011


@pytest.fixture(autouse=True)
def copy_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE_DIRECTORY, tmp_path / "samples"))


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def assert_contains(actual, expected, location=""):
    """Compare JSON values recursively; `actual` may have keys that later releases added."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}[{index}]")
    elif not location.endswith("note"):  # Wording is not part of a format.
        assert actual == pytest.approx(expected, abs=TOLERANCE), location


def list_value_types(value, location=""):
    """Return the (key path, type) pairs in a JSON value; null counts as its key alone."""
    if isinstance(value, dict):
        return {pair for key, item in value.items() for pair in list_value_types(item, f"{location}.{key}")}
    if isinstance(value, list):
        return {pair for item in value for pair in list_value_types(item, f"{location}[]")}
    return {(location, type(None)), (location, type(value))}


@pytest.mark.parametrize("name", ["walk.npz", "serial.log", "udp.pcap"])
def test_capture_has_every_packet(name):
    expected = {"walk.npz": read_json("expected/captures.json"), **read_json("expected/recordings.json")}[
        name
    ]
    (link,) = wavesight.read(name)
    actual = {
        "id": link.id,
        "shape": link.csi.shape,
        "csi_sha256": hashlib.sha256(link.csi.astype(np.complex64).tobytes()).hexdigest(),
        "duration_s": link.time_s[-1] - link.time_s[0],
        "carrier_hz": link.carrier_hz,
        "subcarriers": link.subcarriers,
        "simulated": link.simulated,
    }
    assert_contains(actual, expected)


def test_analysis_json_keeps_its_keys_and_types(cli):
    """A later detector may give other numbers for the capture, but under the same keys."""
    result, stored = json.loads(cli("analyze", "walk.npz", "--json").stdout), read_json("walk.json")
    assert list_value_types(stored) <= list_value_types(result)
    assert_contains(result, {key: stored[key] for key in ("version", "file", "link", "simulated", "health")})
    assert [event["source"] for event in result["events"]] == ["human"]


def test_simulator_truth_keeps_its_keys_and_values():
    walker = wavesight.Mover(wavesight.Kind.WALK, 1, 10, speed_mps=1.0)
    scene = wavesight.Scene((walker,), 12, wavesight.Room(critical_m=1.0), wavesight.Radio(rate_hz=50))
    wavesight.simulate(scene, "new.npz")
    assert_contains(read_json("new.truth.json"), read_json("walk.truth.json"))


@pytest.mark.parametrize("table_format", ["csv", "parquet"])
def test_archive_continues_to_the_same_tables(table_format):
    directory = Path(f"archive-{table_format}")

    def read_tables():
        paths = [directory / f"{name}.{table_format}" for name in ("events", "windows", "links", "errors")]
        if table_format == "parquet":
            return [pytest.importorskip("pyarrow.parquet").read_table(path).to_pylist() for path in paths]
        tables = [list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) for path in paths]
        return [[{key: parse_cell(cell) for key, cell in row.items()} for row in rows] for rows in tables]

    def parse_cell(cell):
        return float(cell) if cell.lstrip("-")[:1].isdigit() else cell

    # A part's name depends on the capture's path and time stamp: give it the one that it would have here.
    capture = Path("walk.npz")
    identity = f"walk.npz {capture.resolve()} {capture.stat().st_size} {capture.stat().st_mtime_ns}"
    digest = hashlib.sha256(f'{identity} ["0.1.0", 1, null, {{}}]'.encode()).hexdigest()
    (part,) = directory.glob("parts/*.jsonl.gz")
    part.rename(part.with_name(f"{digest[:32]}.jsonl.gz"))
    expected = read_tables()
    archive = wavesight.analyze_archive(["walk.npz"], directory, table_format=table_format, jobs=1)
    assert all(expected[:3])
    if archive.resumed:
        assert_contains(read_tables(), expected)
    else:  # As documented, another version of wavesight analyzes the capture again.
        assert wavesight.__version__ != "0.1.0"
        assert list_value_types(expected) <= list_value_types(read_tables())


@pytest.mark.parametrize("task", ["source", "intrusion", "activity", "compressed", "position"])
def test_model_card_loads(task):
    stored, card = read_json(f"{task}-model/card.json"), wavesight.load_model(f"{task}-model").card
    for key in ("task", "arch", "labels", "input", "training", "simulated", "accuracy", "settings"):
        assert getattr(card, key) == stored[key]


@pytest.mark.parametrize("model", ["source-model", "intrusion-model"])
def test_source_model_gives_the_same_probabilities(model):
    # The other evidence describes the signal, and its gait cues depend on the speeds at the walk's onset.
    expected = [
        {key: value for key, value in result.items() if key in ("t", "source") or key.startswith("p_")}
        for result in read_json("expected/source_decisions.json")[model]
    ]
    assert_contains(classify_walk("walk.npz", model), expected)


@pytest.mark.parametrize("model", ["activity-model", "compressed-model"])
def test_activity_model_gives_the_same_predictions(model, cli):
    np.savez("windows.npz", **build_activity_windows())
    prediction = json.loads(cli("predict", model, "windows.npz", "--json").stdout)
    assert_contains(prediction, read_json("expected/activity_models.json")[model])


def test_stored_weights_can_be_compressed():
    pytest.importorskip("torch")
    np.savez("windows.npz", **build_activity_windows())
    card = wavesight.compress("activity-model", "windows.npz", "small", sparsity=0.5, bits=8).card
    assert card.accuracy["validation"] == read_json("compressed-model/card.json")["accuracy"]["validation"]


def test_unfinished_training_resumes_to_the_same_weights():
    pytest.importorskip("torch")
    # The public training functions identify a run by features whose last bits depend on the processor.
    from wavesight.training.examples import Examples
    from wavesight.training.networks.loop import Schedule, fit_network

    network, *arrays = build_training_problem()
    examples, schedule = Examples(*arrays), Schedule(epochs=6, checkpoint_interval_s=0)
    history = fit_network(network, examples, examples, schedule, checkpoint=Path("unfinished-training.npz"))
    assert history.resumed_from_epoch == 3
    np.testing.assert_allclose(network.weight.detach(), read_json("expected/checkpoint.json")["weight"], 1e-3)


def test_site_file_and_position_library_give_the_same_track():
    site = wavesight.load_site("site/site.toml")
    track = wavesight.locate(site, "site/rssi.csv", "site/empty.csv", model="position-model")
    expected = read_json("expected/position_library.json")
    assert (len(site.nodes_m), len(site.walls_m), len(site.zones)) == (7, 4, 1)
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(track, name), np.array(values, float), atol=TOLERANCE)


def test_floor_plan_has_every_polygon():
    truth = wavesight.read_truth("plan")
    features = [feature["properties"] for feature in read_json("plan/plan.geojson")["features"]]
    hallway_area_m2 = sum(feature["area_m2"] for feature in features if feature["kind"] == "hallway")
    room_areas_m2 = read_json("expected/floor_plan.json")["room_areas_m2"]
    assert [room.area for room in truth.rooms] == pytest.approx(room_areas_m2, rel=0.01)
    assert truth.hallway.area == pytest.approx(hallway_area_m2, rel=0.01)


def test_settings_keep_their_values():
    settings = wavesight.load_settings("home.toml")
    assert (settings.name, settings.state_dir, settings.sensitivity) == ("Elm Street", Path("state"), 0.6)
    assert (settings.links["front"].zone, settings.zones["Hall"].watch_when_home) == ("Hall", False)
    assert (settings.alarm.trigger_s, settings.history.keep_days, settings.dashboard.port) == (3600, 30, 0)


def test_history_has_every_event_from_the_write_ahead_log():
    assert list(wavesight.read_history("state")) == read_json("expected/monitor_state.json")


def test_monitor_continues_from_the_state_directory():
    stored_events = read_json("expected/monitor_state.json")
    (motion,) = [event for event in stored_events if event["type"] == "motion_end"]
    with WebhookServer() as webhook:
        settings = wavesight.load_settings("home.toml", webhook={"url": webhook.url})
        with wavesight.Monitor(settings, loop=True) as monitor:
            events = EventCollector(monitor)
            restored = events.wait_for("alarm", restored=True)
            wait_until(lambda: restored["id"] in [event["id"] for event in webhook.accepted_events])
            monitor.label(motion["id"], "pet")
            monitor.command("disarm", PIN)
        webhook.shutdown()
    assert (restored["state"], restored["mode"], restored["zone"]) == ("triggered", "armed_away", "Hall")
    undelivered_ids = [event["id"] for event in stored_events if event["type"] == "alarm"]
    assert [event["id"] for event in webhook.accepted_events[:2]] == undelivered_ids
    motion["label"] = "pet"
    assert list(wavesight.read_history("state"))[: len(stored_events)] == stored_events
    assert wavesight.read(f"state/feedback/elm_street/pet/{motion['id']}.npz")[0].time_s[-1] > 10
