import json
import shutil

import numpy as np
import pytest
from scipy.special import expit

from wavesight.core.errors import InputError, ModelError
from wavesight.signal.frames import Frames
from wavesight.simulation.files import simulate_dataset
from wavesight.source.features import FEATURE_VECTOR, FEATURES, RATE_FEATURE
from wavesight.source.segments import Segment
from wavesight.source.svm import load_source_model
from wavesight.training.clips import Clip
from wavesight.training.evaluation import evaluate
from wavesight.training.labeled_captures import find_captures
from wavesight.training.segmented_clips import SegmentedClip
from wavesight.training.source_scores import Outcome, score_outcomes
from wavesight.training.source_svm import DEPTH_FEATURE, fit_svm
from wavesight.training.source_training import train_source


def make_gaussian_clips(column, count=2000):
    """People at +1 and pets at -1 on one feature, so that the true log odds are twice its value."""
    rng, clips, frames = np.random.default_rng(0), [], Frames.join([])
    for index in range(count):
        features = np.full(len(FEATURES), 100.0)
        features[column] = rng.normal(1 if index % 2 else -1)
        clips.append(
            SegmentedClip(
                Clip(frames, "human" if index % 2 else "pet", str(index % 7)),
                [Segment(0, True, {FEATURE_VECTOR: features})],
            )
        )
    return clips


def predict_human_probability(model, column, values):
    features = np.zeros((len(values), len(FEATURES)))
    features[:, RATE_FEATURE], features[:, column] = 100, values
    return model.predict_probabilities(features)[:, 0]


def test_probabilities_are_calibrated():
    model = fit_svm(make_gaussian_clips(3), feature_names=FEATURES[3:4], balance_by_depth=False)
    assert predict_human_probability(model, 3, [-1, -0.5, 0, 0.5, 1]) == pytest.approx(
        expit([-2, -1, 0, 1, 2]), abs=0.07
    )


def test_low_depth_is_not_evidence_against_human():
    model = fit_svm(make_gaussian_clips(DEPTH_FEATURE), feature_names=["depth_median_db"])
    weak, strong = predict_human_probability(model, DEPTH_FEATURE, [-1, 1.5])
    assert weak > 0.4 and strong > 0.85


def test_scores_match_voting_rule_and_wilson_interval():
    people = [Outcome("human", ["human", "pet"])] * 8 + [
        Outcome("human", ["pet", "human"]),
        Outcome("human", []),
    ]
    others = [
        Outcome("pet", []),
        Outcome("fan", ["robot"]),
        Outcome("pet", ["pet", "unknown"]),
        Outcome("empty", []),
    ]
    result = score_outcomes(people + others)
    assert result["people_found"] == pytest.approx(
        {"value": 0.8, "low": 0.490, "high": 0.943, "count": 10}, abs=1e-3
    )
    assert result["balanced_accuracy"]["value"] == pytest.approx((0.8 + 2 / 3) / 2)
    assert result["confusion"]["pet"]["unknown"] == result["confusion"]["empty"]["none"] == 1


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    simulate_dataset(directory, sites=3, captures=3)
    return directory


def test_evaluate_cross_validates_training_sites(cli, dataset, tmp_path):
    card = json.loads(cli("train", "source", dataset, "-o", tmp_path / "model", "--json").stdout)
    assert card["simulated"] and card["training"]["captures"]["human"] == 9
    renamed = shutil.copytree(dataset, tmp_path / "renamed")
    (renamed / "simulated-1").rename(renamed / "kitchen")
    (split,) = evaluate(tmp_path / "model", renamed)["splits"]
    assert (split["split"], split["captures"]) == ("each site held out", 36)
    assert split["balanced_accuracy"]["value"] > 0.6
    output = cli("evaluate", tmp_path / "model", dataset / "captures.csv", "--hold-out", "subject").stdout
    assert all(text in output for text in ("Simulated", "Each subject held out", "95 % interval", "robot"))
    assert "not a test" in evaluate(tmp_path / "model", dataset, hold_out="none")["splits"][0]["split"]
    assert evaluate("default", dataset)["splits"][0]["split"] == "unseen sites"


def test_training_on_simulated_clips_is_deterministic(tmp_path):
    first, second = (train_source(None, tmp_path / name, simulated=30) for name in "ab")
    assert first.read("arrays.npz") == second.read("arrays.npz")
    assert first.card.accuracy["unseen simulated rooms"]["captures"] == 3


def test_training_replaces_foreign_files_only_with_force(dataset, tmp_path):
    (tmp_path / "arrays.npz").write_text("user data")
    with pytest.raises(ModelError, match=r"arrays\.npz"):
        train_source(dataset / "simulated-1", tmp_path)
    assert (tmp_path / "arrays.npz").read_text() == "user data"
    train_source(dataset / "simulated-1", tmp_path, force=True)
    assert load_source_model(tmp_path).labels[0] == "human"


def test_training_with_one_label_raises_input_error(dataset, tmp_path):
    shutil.copytree(dataset / "simulated-1" / "human", tmp_path / "data" / "human")
    with pytest.raises(InputError, match="found human"):
        train_source(tmp_path / "data", tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "text",
    [
        "file,label,site\nhall/dog/a.bin,pet,hall\n",
        "\ufeffMy captures\r\n\r\nSite;Label;File\r\n Hall ;DOG;hall\\dog\\a.bin\r\n;;\r\n",
        "Path\tLABEL\tSite\tnote\nhall/dog/a.bin\tCats\tHALL\tasleep\n",
    ],
)
def test_table_dialects_match_directory_listing(tmp_path, text):
    (tmp_path / "hall" / "dog").mkdir(parents=True)
    for name in ("hall/dog/a.bin", "hall/dog/.DS_Store", "hall/notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "list.csv").write_text(text, encoding="utf-8")
    assert find_captures(tmp_path / "list.csv") == find_captures(tmp_path)
    assert [(capture.label, capture.site) for capture in find_captures(tmp_path)] == [("pet", "hall")]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.bin,horse", "line 2: label 'horse'"),
        ("b.bin,pet", "is not a file"),
        ("a.bin,pet\n./a.bin,fan", "twice"),
    ],
)
def test_invalid_table_error_names_cause(tmp_path, rows, cause):
    (tmp_path / "a.bin").touch()
    (tmp_path / "list.csv").write_text(f"file,label\n{rows}\n")
    with pytest.raises(InputError, match=cause):
        find_captures(tmp_path / "list.csv")


def test_misspelled_label_directory_raises_input_error(tmp_path):
    (tmp_path / "hall" / "humn").mkdir(parents=True)
    (tmp_path / "hall" / "humn" / "a.bin").touch()
    with pytest.raises(InputError, match="humn is not named for a label"):
        find_captures(tmp_path)
