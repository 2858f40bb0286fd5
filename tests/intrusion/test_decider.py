import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wavesight
from tests.support.intrusion_data import insert_gaps
from wavesight.analysis.demo import demo
from wavesight.core.errors import ModelError
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, GRAPH_FILE_NAME, load_model, save_model
from wavesight.intrusion.alarm import KNOWN_MOVER_LOG_ODDS
from wavesight.intrusion.decider import Decider
from wavesight.intrusion.model import load_segment_model
from wavesight.signal.frames import measure
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Scene
from wavesight.simulation.scenes import make_home_scene

MODELS = [None, BUNDLED_MODELS_DIRECTORY / "source", BUNDLED_MODELS_DIRECTORY / "intrusion"]


def render_link(*movers, duration_s=12, **radio):
    return render_scene(Scene(movers, duration_s, radio=Radio(**radio))).recording


@pytest.fixture(scope="module")
def frames():
    """A dog and then a person, with a gap in the packets."""
    link = render_link(Mover(Kind.LARGE_DOG, 0, 5), Mover(Kind.WALK, 8, 20), duration_s=22)
    return measure(replace(link, time_s=link.time_s + 3 * (link.time_s > 10)))


def summarize_decisions(decisions):
    return [
        (
            item.observation,
            item.source,
            item.event_source,
            item.intrusion,
            item.probabilities,
            item.evidence(),
        )
        for item in decisions
    ]


@given(boundaries=st.sets(st.integers(1, 400), max_size=60), model=st.sampled_from(MODELS))
def test_decisions_are_independent_of_chunking(frames, boundaries, model):
    decider, edges = Decider(model), [0, *sorted(boundaries), len(frames)]
    decisions = [
        decision for start, end in pairwise(edges) for decision in decider.feed(frames[start:end], 2.437e9)
    ]
    assert any(decision.intrusion for decision in decisions)
    assert summarize_decisions(decisions) == summarize_decisions(Decider(model).feed(frames, 2.437e9))


def test_demo_raises_intrusion_only_for_person():
    is_correct = []
    for seed in range(5):
        result, movers = demo(seed)
        assert any(
            movers[-1].start_s < intrusion.t < movers[-1].start_s + 4.5 for intrusion in result.intrusions
        )
        sources = list(dict.fromkeys(event.source for event in result.events))
        is_correct.append(len(result.intrusions) == 1 and sources == ["fan", "robot", "pet", "human"])
    assert is_correct[0]
    assert sum(is_correct) >= 4


def test_person_during_robot_event_raises_intrusion_and_relabels_event():
    scene = make_home_scene()
    scene = replace(scene, movers=(Mover(Kind.ROBOT, 0, subject=1), Mover(Kind.WALK, 25, 33)), duration_s=36)
    result = wavesight.analyze(render_scene(scene).recording)
    (intrusion,) = result.intrusions
    (event,) = (event for event in result.events if event.intrusion_s)
    assert event.start_s < 20 < 25 < intrusion.t == event.intrusion_s < 30
    assert event.source == "human"
    assert not any(window.presence for window in result.windows if window.t < 25)
    assert all(window.presence for window in result.windows if window.t > intrusion.t)


@pytest.mark.parametrize("model", MODELS)
def test_unclassifiable_low_rate_motion_raises_intrusion(model):
    result = wavesight.analyze(render_link(Mover(Kind.WALK, 3, 11), rate_hz=10), model=model)
    assert [(event.source, bool(event.intrusion_s)) for event in result.events] == [("unknown", True)]


@pytest.mark.parametrize("rate_hz", [10, 100, 2000])
def test_intrusion_needs_sustained_motion_and_no_carrier(rate_hz):
    for end_s, expected_count in ((5, 0), (11, 1)):
        link = render_link(Mover(Kind.WALK, 4, end_s, speed_mps=1.0), rate_hz=rate_hz)
        assert len(wavesight.analyze(replace(link, carrier_hz=None)).intrusions) == expected_count


@pytest.mark.parametrize(("gap_s", "expected"), [(3, True), (10, True), (12, False)])
def test_alarm_evidence_persists_across_gaps_of_up_to_10_s(gap_s, expected):
    link = render_link(Mover(Kind.WALK, speed_mps=1.0), duration_s=3 * (3 + gap_s))
    decisions = Decider().feed(measure(insert_gaps(link, 3, gap_s)))
    assert sum(decision.first for decision in decisions) == 3
    assert any(decision.intrusion for decision in decisions) == expected


def test_memory_is_constant_during_long_event():
    walk = measure(render_link(Mover(Kind.WALK, speed_mps=1.0)))[100:200]
    decider, allocated_bytes = Decider(), []
    tracemalloc.start()
    for repetition in range(60):
        decider.feed(replace(walk, time_s=walk.time_s + 5 * repetition))
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[20] < 30_000


def test_models_are_cached_and_bundled_ones_are_under_5_mb():
    assert Decider().model is Decider().model
    assert (
        Decider(BUNDLED_MODELS_DIRECTORY / "intrusion").model
        is Decider(str(BUNDLED_MODELS_DIRECTORY / "intrusion")).model
    )
    assert sum(file.stat().st_size for file in BUNDLED_MODELS_DIRECTORY.rglob("*") if file.is_file()) < 5e6
    assert load_model(BUNDLED_MODELS_DIRECTORY / "intrusion").card.simulated


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input": {"picture_version": 2}}, "picture_version must be 1, got 2"),
        ({"input": {"picture_version": 1, "segment_s": 6.0}}, "the graph must map"),
        ({"input": {"picture_version": 1, "segment_s": "long"}}, "segment_s must be"),
        ({"labels": {"source": ["pet", "human"]}}, "labels must be"),
        ({"labels": {"source": ["human", "pet"]}}, "for each label"),
        ({"task": "activity"}, "activity"),
    ],
)
def test_inconsistent_network_raises_model_error_on_load(tmp_path, change, cause):
    bundled = load_model(BUNDLED_MODELS_DIRECTORY / "intrusion")
    save_model(tmp_path, replace(bundled.card, **change), {GRAPH_FILE_NAME: bundled.read()})
    with pytest.raises(ModelError, match=cause):
        load_segment_model(tmp_path)


def test_analyze_command_accepts_model_and_sensitivity(cli, tmp_path):
    wavesight.write(render_link(Mover(Kind.WALK, 3, 11, speed_mps=1.0)), tmp_path / "walk.npz")
    options = ["--model", BUNDLED_MODELS_DIRECTORY / "intrusion", "--sensitivity", 1, "--json"]
    (intrusion,) = json.loads(cli("analyze", tmp_path / "walk.npz", *options).stdout)["intrusions"]
    assert 4 < intrusion["t"] < wavesight.analyze_file(tmp_path / "walk.npz")[0].intrusions[0].t
    assert "from 0" in cli("analyze", tmp_path / "walk.npz", "--sensitivity", 70, ok=False).stderr


def test_analyze_imports_onnxruntime_lazily_and_never_torch():
    script = (
        "import sys, wavesight\n"
        "wavesight.analyze(wavesight.simulate('empty').recording)\n"
        "assert 'onnxruntime' not in sys.modules\n"
        "assert wavesight.analyze(wavesight.simulate('walk').recording).intrusions\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_context_prior_lowers_odds_of_person_against_robot_more_than_against_pet():
    offsets = {}
    for kind in (Kind.ROBOT, Kind.WALK):
        decider = Decider()
        decider.prior_log_odds = KNOWN_MOVER_LOG_ODDS
        scene = replace(make_home_scene(), movers=(Mover(kind, subject=1),), duration_s=10)
        offsets[kind] = decider.feed(measure(render_scene(scene).recording))[-1].observation.prior_log_odds
    assert KNOWN_MOVER_LOG_ODDS <= offsets[Kind.ROBOT] < KNOWN_MOVER_LOG_ODDS / 2 < offsets[Kind.WALK] <= 0


@pytest.mark.parametrize(("before", "after"), [MODELS[:2], MODELS[1:], MODELS[::-2]])
def test_replacing_model_within_event_retains_evidence_and_reset_discards_it(before, after):
    walk, decider = measure(render_link(Mover(Kind.WALK, speed_mps=1.0))), Decider(before)
    assert any(decision.intrusion for decision in decider.feed(walk[:120]))
    decider.set_model(after)
    assert decider.model is load_segment_model(after)
    assert not any(decision.intrusion or decision.first for decision in decider.feed(walk[120:140]))
    decider.reset_evidence()
    assert sum(decision.intrusion for decision in decider.feed(walk[140:])) == 1
