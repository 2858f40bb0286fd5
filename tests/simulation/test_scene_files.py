import json

import numpy as np
import pytest

import wavesight
from wavesight.cli.commands.simulate import SCENES
from wavesight.core.errors import InputError
from wavesight.simulation.files import simulate, simulate_dataset
from wavesight.simulation.scene import Kind
from wavesight.training.labeled_captures import find_captures


def test_command_writes_capture_and_ground_truth(cli, tmp_path):
    options = ("--with", "dog", "--speed-mps", 1.2, "--duration-s", 10, "--carrier-ghz", 5.18, "--json")
    summary = json.loads(cli("simulate", "walk", "-o", tmp_path / "walk.npz", *options).stdout)
    link = wavesight.read(tmp_path / "walk.npz")[0]
    truth = json.loads((tmp_path / "walk.truth.json").read_text())
    assert (link.simulated, link.carrier_hz, len(link)) == (True, 5.18e9, summary["packets"])
    assert [(mover["label"], mover["start_s"], mover["end_s"]) for mover in truth["movers"]] == [
        ("human", 1.5, 8.5),
        ("pet", 1.5, 8.5),
    ]
    assert truth["movers"][0]["distance_m"] == pytest.approx(7 * 1.2, abs=0.05)
    assert np.allclose(truth["movers"][0]["track"]["speed_mps"], 1.2)


def test_every_kind_has_subcommand():
    assert set(SCENES) == {"empty", *Kind}


def test_unknown_scene_error_lists_valid_names():
    with pytest.raises(InputError, match="oscillating-fan"):
        simulate("horse")


def test_dataset_directory_matches_its_index_table(tmp_path):
    files = simulate_dataset(tmp_path, sites=2, captures=1, duration_s=1)
    listings = [
        {(capture.path, capture.label, capture.site) for capture in find_captures(data)}
        for data in (tmp_path, tmp_path / "captures.csv")
    ]
    assert (
        listings[0] == listings[1] and {path for path, _, _ in listings[0]} == set(files) and len(files) == 8
    )
