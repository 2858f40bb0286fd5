import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavesight.core.errors import ModelError
from wavesight.core.labels import SOURCE_LABELS
from wavesight.core.model_directory import (
    ARRAYS_FILE_NAME,
    BUNDLED_MODELS_DIRECTORY,
    load_model,
    pack_arrays,
    save_model,
)
from wavesight.core.recording import Recording
from wavesight.signal.frames import FrontEnd, measure
from wavesight.simulation.files import simulate
from wavesight.simulation.scene import Kind, Mover, Radio, Scene
from wavesight.source import features
from wavesight.source.classifier import SourceClassifier
from wavesight.source.features import FEATURE_VECTOR, FEATURES, make_vector_extractor, segment_features
from wavesight.source.hmm import HmmFilter
from wavesight.source.parameters import SourceParameters
from wavesight.source.protocol import Ensemble
from wavesight.source.segments import FeatureExtractor, Segment, Segmenter
from wavesight.source.svm import compute_ranks, load_source_model


@cache
def simulate_two_visits():
    link = simulate(Scene((Mover(Kind.WALK, 8, 18), Mover(Kind.LARGE_DOG, 27, 40)), 40)).recording
    return link[(link.time_s < 32) | (link.time_s > 35)]


def classify_chunks(chunks):
    front_end, classifier = FrontEnd(), SourceClassifier()
    parts = [part for chunk in chunks for part in front_end.feed(chunk)] + front_end.finish()
    return [result for part in parts for result in classifier.feed(part)]


def assert_results_equal(actual, expected):
    assert [(item.t, item.source, item.filtered) for item in actual] == [
        (item.t, item.source, item.filtered) for item in expected
    ]
    np.testing.assert_array_equal([item.features for item in actual], [item.features for item in expected])


@given(st.lists(st.integers(0, 3600), max_size=60))
def test_results_are_independent_of_chunking(boundaries):
    link = simulate_two_visits()
    chunks = [link[start:stop] for start, stop in pairwise([0, *sorted(boundaries), len(link)])]
    expected = SourceClassifier().feed(measure(link))
    assert len(expected) > 25
    assert_results_equal(classify_chunks(chunks), expected)


def test_classification_continues_after_antenna_count_changes():
    walk = simulate(Scene((Mover(Kind.WALK),), 5)).recording
    two_antennas = simulate(Scene((Mover(Kind.WALK),), 5, radio=Radio(rx=2))).recording
    results = classify_chunks([walk, replace(two_antennas, time_s=two_antennas.time_s + 5.01)])
    assert results[0].t < 5 < results[-1].t and results[-1].event_source == "human"


def test_segments_grow_from_2_s_to_6_s():
    segments = Segmenter([make_vector_extractor()]).feed(measure(simulate_two_visits()))
    segments = [segment for segment in segments if segment.t < 20]
    lengths_s = [segment.features[FEATURE_VECTOR][FEATURES.index("segment_s")] for segment in segments]
    assert lengths_s[:11] == pytest.approx([2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5, 6, 6, 6])
    assert [segment.first for segment in segments] == [True] + [False] * (len(segments) - 1)


def make_time_extractor(name, max_duration_s):
    """An extractor whose features are the times of the window's frames."""

    def encode_frames(parts):
        return np.concatenate([part.time_s for part in parts])

    return FeatureExtractor(name, max_duration_s, encode_frames, lambda rows, carrier_hz: rows)


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_each_extractor_gets_its_own_window_within_one_run(chunk_size):
    frames = measure(simulate_two_visits())
    segmenter = Segmenter([make_time_extractor("short", 1.0), make_time_extractor("long", 6.0)])
    chunks = [frames[start : start + chunk_size] for start in range(0, len(frames), chunk_size)]
    segments = [segment for chunk in chunks for segment in segmenter.feed(chunk)]
    assert max(len(segment.features["long"]) for segment in segments) == 120
    for segment in segments:
        time_s = segment.features["long"]
        assert segment.run_start_s <= time_s[0] < time_s[-1] == segment.t
        assert np.diff(time_s) == pytest.approx(0.05)
        assert segment.features["short"].tolist() == time_s[-20:].tolist()


class ConstantModel:
    """A `SegmentModel` that records the states it receives; its state counts segments."""

    labels, extractors, parameters = ("human", "pet"), (make_time_extractor("time", 2.0),), SourceParameters()

    def __init__(self, *probabilities):
        self.probabilities, self.states = list(probabilities), []

    def get_packet_rate_hz(self, segment):
        return 100.0

    def predict_segment(self, segment, state):
        self.states.append(state)
        return self.probabilities, (state or 0) + 1


def test_ensemble_gives_normalized_geometric_mean():
    ensemble = Ensemble(ConstantModel(0.9, 0.1), ConstantModel(0.5, 0.5))
    result = SourceClassifier(ensemble).feed(measure(simulate_two_visits()))[0]
    assert result.probabilities == pytest.approx([0.75, 0.25])
    assert set(result.evidence()) == {"p_human", "p_pet"}


def test_ensemble_abstains_if_one_member_abstains():
    results = SourceClassifier(Ensemble(ConstantModel(0.1, 0.9), ConstantModel())).feed(
        measure(simulate_two_visits())
    )
    assert {result.event_source for result in results} == {"unknown"}


@pytest.mark.parametrize(
    ("pause_s", "has_gap", "expected_state"), [(5, False, 1), (16, False, None), (5, True, None)]
)
def test_model_state_is_reset_by_timeout_or_packet_gap(pause_s, has_gap, expected_state):
    model = ConstantModel(0.9, 0.1)
    classifier = SourceClassifier(Ensemble(ConstantModel(0.5, 0.5), model))
    classifier.classify_segment(Segment(10, True, {}, 0))
    classifier.classify_segment(Segment(10 + pause_s, True, {}, 13 if has_gap else 0))
    assert model.states == [None, expected_state]


def test_features_match_analytic_values_for_synthetic_gait():
    time_s = np.arange(120) * 0.05
    rows = np.zeros((120, features.BANDS + 1), np.float32)
    rows[:, : features.NOISE], rows[:, features.NOISE], rows[:, features.PACKETS] = (
        (-37, -30, -26, -23, -21, -20, -20),
        -40,
        5,
    )
    rows[:, features.SPEED], rows[:, features.PACE] = (
        np.linspace(10, 30, 120),
        np.sin(2 * np.pi * 1.6 * time_s),
    )
    rows[:, features.SCORE], rows[:, features.BANDS] = np.tile([0.6, 0.8], 60), time_s
    values = dict(zip(FEATURES, segment_features(rows, 2.4e9), strict=True))
    expected = {
        "stride_time_s": 1.25, "stride_length_wavelengths": 25, "speed_mean_wps": 20, "speed_q25_wps": 15,
        "speed_q75_wps": 25, "speed_variance_wps2": 400 / 12, "score_mean": 0.7, "score_variance": 0.01,
        "depth_median_db": 10 * np.log10(0.01 - 0.0001), "noise_db": -40, "depth_span_db": 0,
        "change_20ms_db": 10 * np.log10(9 / 99),
        "change_800ms_db": 20 * np.log10(4), "shadow_db": 10 * np.log10(2 * 3 / 0.04),
        "packet_rate_hz": 100, "segment_s": 6, "band": -1,
    }  # fmt: skip
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=0.02)


def test_ranks_are_bounded_and_missing_values_are_neutral():
    values, knots = np.array([[-9.0], [1.0], [6.0], [np.inf], [np.nan]]), np.array([[0.0, 2.0, 10.0]])
    assert compute_ranks(values, knots, np.array([2.0]))[:, 0].tolist() == [-2, -1, 1, 2, 0]


@given(st.lists(st.floats(0.01, 0.99), min_size=1, max_size=6), st.floats(0.5, 0.999))
def test_hmm_filter_equals_sum_over_all_state_paths(probabilities, self_transition):
    hmm = HmmFilter(
        ("human", "pet"),
        SourceParameters(human_bias=0, self_transition_probability=self_transition, overlap_weight=1),
    )
    last = [hmm.update([probability, 1 - probability]) for probability in probabilities][-1]
    totals, human_occupancy = [0.0, 0.0], 0.0
    for path in product((0, 1), repeat=len(probabilities)):
        likelihood = np.prod(
            [
                1 - probability if state else probability
                for state, probability in zip(path, probabilities, strict=True)
            ]
        )
        joint = likelihood * np.prod(
            [self_transition if a == b else 1 - self_transition for a, b in pairwise(path)]
        )
        totals[path[-1]] += joint
        human_occupancy += joint * path.count(0) / len(path)
    assert last.filtered[0] == pytest.approx(totals[0] / sum(totals))
    assert last.event_probabilities[0] == pytest.approx(human_occupancy / sum(totals))


def test_human_probability_just_below_half_gives_unknown():
    assert (
        HmmFilter(SOURCE_LABELS, SourceParameters(human_bias=0)).update([0.48, 0.52, 0, 0]).event_source
        == "unknown"
    )


def test_sustained_human_run_relabels_long_pet_event():
    hmm = HmmFilter(SOURCE_LABELS, SourceParameters())
    steps = [[0.05, 0.95, 0, 0]] * 500 + [[0.95, 0.05, 0, 0]] * 30 + [[0.05, 0.95, 0, 0]] * 500
    estimates = [hmm.update(probabilities) for probabilities in steps]
    assert (estimates[499].event_source, estimates[508].source) == ("pet", "human")
    assert (estimates[-1].source, estimates[-1].event_source) == ("pet", "human")


def test_low_packet_rate_gives_unknown():
    results = classify_chunks([simulate(Scene((Mover(Kind.WALK),), 20, radio=Radio(rate_hz=10))).recording])
    assert {(item.source, item.event_source, item.event_confidence) for item in results} == {
        ("unknown", "unknown", 0)
    }
    assert json.loads(json.dumps(results[-1].evidence(), allow_nan=False))["packet_rate_hz"] < 11


@pytest.mark.parametrize("doubling_s", [2, 5, 10])
def test_out_of_distribution_motion_is_human_or_unknown(doubling_s):
    time_s = np.arange(1500) / 100
    phase_cycles = time_s * (1 + time_s / doubling_s)
    sweep = 1 + 0.9 * np.sin(2 * np.pi * (phase_cycles[:, None] + np.arange(52) / 30))
    results = classify_chunks([Recording(sweep, time_s)])
    assert results[-1].event_source in ("human", "unknown")


def test_home_scene_sources_are_classified_in_order():
    results = SourceClassifier().feed(measure(simulate("home").recording), 5.24e9)
    sources = [[item.event_source for item in results if item.t < end_s][-1] for end_s in (27, 51, 75, 98)]
    assert sources == ["fan", "robot", "pet", "human"]


def test_inference_imports_no_training_library():
    code = "import sys, wavesight; wavesight.SourceClassifier(); sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("fault", ["weights", "knots", "setting", "labels", "version"])
def test_inconsistent_svm_raises_model_error(tmp_path, fault):
    directory = load_model(shutil.copytree(BUNDLED_MODELS_DIRECTORY / "source", tmp_path / "model"))
    arrays, card = directory.read_arrays(), directory.card
    arrays |= {fault: arrays[fault][1:]} if fault in arrays else {}
    changes = {
        "setting": {"settings": {"stay": 7}},
        "labels": {"labels": {"source": ["pet", "human", "robot", "fan"]}},
        "version": {"input": {"feature_version": 99}},
    }
    save_model(
        directory.path, replace(card, **changes.get(fault, {})), {ARRAYS_FILE_NAME: pack_arrays(arrays)}
    )
    with pytest.raises(ModelError, match="train it again"):
        load_source_model(directory.path)
