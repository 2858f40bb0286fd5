import json
import shutil
from itertools import pairwise

import pytest

import wavesight
from tests.support.adaptation_data import make_link_sample
from wavesight.adaptation.replay import raises_alarm
from wavesight.core.errors import InputError
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY
from wavesight.intrusion.model import load_default_model
from wavesight.training.teaching import decide_capture, make_samples, teach


def write_captures(directory, links):
    directory.mkdir(parents=True)
    for index, link in enumerate(links):
        wavesight.write(link, directory / f"{index}.npz")


def get_probabilities(link, model):
    return [
        item.classification.probabilities for item in wavesight.Analyzer(model=model).feed(link).decisions
    ]


@pytest.fixture(scope="module")
def captures(home, tmp_path_factory):
    directory = tmp_path_factory.mktemp("captures")
    write_captures(directory / "dog", (home.render("pet", index, 32) for index in range(16)))
    write_captures(directory / "Person", (home.render("resident", index) for index in range(6)))
    return directory


def test_command_lowers_false_alarms_of_analyze(cli, home, captures, tmp_path):
    result = json.loads(cli("teach", captures, "-o", tmp_path, "--json").stdout)
    assert result["adopted"] and result["false_alarms"]["after"] < result["false_alarms"]["before"]
    assert result["people_missed"]["after"] <= result["people_missed"]["before"]
    pets = [home.render("pet", index) for index in range(1000, 1012)]
    before, after = (
        sum(bool(wavesight.analyze(link, model=model).intrusions) for link in pets)
        for model in (None, tmp_path)
    )
    assert after < before
    walk = home.render("resident", 1000)
    assert wavesight.analyze(walk, model=tmp_path).intrusions
    classifier = wavesight.SourceClassifier(wavesight.load_source_model(tmp_path))
    assert classifier.feed(wavesight.measure(walk))[-1].event_source == "human"
    (split,) = wavesight.evaluate(tmp_path, captures, hold_out="site")["splits"]
    assert split["split"] == "training captures (not a test)"


def test_base_is_copied_and_can_be_the_output(home, captures, tmp_path):
    shutil.copytree(BUNDLED_MODELS_DIRECTORY / "source", tmp_path / "model")
    walk = home.render("resident", 1000)
    expected = get_probabilities(walk, tmp_path / "model")
    shutil.copytree(captures / "Person", tmp_path / "data" / "human")
    for _ in range(2):
        assert not teach(tmp_path / "data", tmp_path / "model", base=tmp_path / "model").adopted
        assert get_probabilities(walk, tmp_path / "model") == expected


def test_single_capture_without_people_saves_the_default_model(home, tmp_path):
    link = home.render("pet", 0, 60)
    write_captures(tmp_path / "data" / "dog", [link])
    result = teach(tmp_path / "data", tmp_path / "model")
    assert not result.adopted and result.people_missed is None and result.false_alarms.decisions > 20
    assert get_probabilities(link, tmp_path / "model") == get_probabilities(link, None)


@pytest.mark.parametrize("labels", [{"Person": "pet"}, {"Person": "pet", "dog": "human"}])
def test_walks_labeled_as_pet_are_refused(captures, tmp_path, labels):
    for name, label in labels.items():
        shutil.copytree(captures / name, tmp_path / "data" / label)
    with pytest.raises(InputError, match="refused: the taught model would miss"):
        teach(tmp_path / "data", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_single_capture_is_split_without_overlap_and_its_duplicate_is_dropped(home):
    capture = decide_capture(home.render("resident", 0, 60), "human", load_default_model())
    samples = make_samples([capture, capture])
    assert len(samples) == len({sample.group for sample in samples}) >= 3
    times_s = {item.classification.features.astype("float32").tobytes(): item.t for item in capture.decisions}
    blocks = [[times_s[row[7:].tobytes()] for row in sample.rows] for sample in samples]
    assert all(min(later) - max(earlier) >= 6 for earlier, later in pairwise(blocks))


def test_short_capture_is_looped_until_the_rule_decides(home):
    link = home.render("resident", 0)[600:1050]
    assert not raises_alarm(make_link_sample(link, "human"), None)
    (sample,) = make_samples([decide_capture(link, "human", load_default_model())])
    assert raises_alarm(sample, None)
