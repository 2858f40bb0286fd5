"""Source classification in unseen simulated rooms: `python -m benchmarks.source_studies [STUDY...]`.

All studies together take about six minutes on one core.
"""

import argparse
import tracemalloc
from copy import copy
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from sklearn.feature_selection import mutual_info_classif

from benchmarks.common import measure_cpu_s, print_table
from benchmarks.source import SCORE_COLUMNS, format_outcomes
from wavesight.core.labels import SOURCE_LABELS
from wavesight.intrusion.decider import Decider
from wavesight.intrusion.model import load_default_model
from wavesight.signal.frames import measure
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import KINDS_BY_LABEL, Kind, Mover, Scene
from wavesight.simulation.scenes import CHIPS, Placement
from wavesight.source.classifier import SourceClassifier
from wavesight.source.features import FEATURES, PAPER_FEATURES, SHADOW_FEATURES, STRENGTH_FEATURES
from wavesight.source.parameters import MAX_SEGMENT_S, SourceParameters
from wavesight.source.svm import load_source_model
from wavesight.training.clips import (
    FIRST_TEST_INDEX,
    make_clip_scene,
    render_clip,
    simulate_clip,
    simulate_edge_cases,
)
from wavesight.training.segmented_clips import group_by_event, segment_clip, stack_features
from wavesight.training.source_scores import classify_clips, make_outcome
from wavesight.training.source_svm import fit_svm

PAPER_RADIO = replace(CHIPS["router"], carrier_hz=5.8e9, rate_hz=1500, tones=56)
TRAINING_CLIP_COUNT, TEST_CLIP_COUNT, PAPER_CLIP_COUNT, HOME_COUNT = 2400, 1200, 250, 16
FIRST_STUDY_INDEX = 2 * FIRST_TEST_INDEX
RATES_HZ = (1500, 300, 100, 50, 25)


@cache
def simulate_clips(part):
    """Return the ``test`` clips, or ``training`` clips in the bundled model's mixture."""
    if part == "test":
        return [simulate_clip(FIRST_STUDY_INDEX + index) for index in range(TEST_CLIP_COUNT)]
    edge_count = TRAINING_CLIP_COUNT // 3
    return [*map(simulate_clip, range(TRAINING_CLIP_COUNT - edge_count)), *simulate_edge_cases(edge_count)]


@cache
def segment_clips(part, max_segment_s=MAX_SEGMENT_S):
    """Return `simulate_clips`, segmented."""
    return [segment_clip(clip, max_segment_s) for clip in simulate_clips(part)]


@cache
def simulate_clips_by_rate():
    """Return the same recordings on the paper's radio, decimated to each rate."""
    clips = {rate_hz: [] for rate_hz in RATES_HZ}
    for index in range(FIRST_STUDY_INDEX, FIRST_STUDY_INDEX + PAPER_CLIP_COUNT):
        scene, placement = make_clip_scene(index, radio=PAPER_RADIO)
        link = render_scene(scene).recording
        for rate_hz in RATES_HZ:
            clips[rate_hz].append(render_clip(scene, placement, link[:: 1500 // rate_hz]))
    return clips


def load_svm(**parameters):
    """Return the bundled SVM with some `SourceParameters` replaced."""
    svm = load_source_model()
    return replace(svm, parameters=replace(svm.parameters, **parameters))


def refit_svm(max_segment_s=MAX_SEGMENT_S, excluded_kinds=(), **options):
    """Fit without a human bias, under which all weak models predict ``human`` and score alike."""
    clips = [
        item for item in segment_clips("training", max_segment_s) if item.clip.kind not in excluded_kinds
    ]
    return fit_svm(clips, parameters=SourceParameters(human_bias=0.0, max_segment_s=max_segment_s), **options)


def classify_detected(model, clips):
    """Return the outcomes of the segmented clips that have detected motion."""
    return classify_clips(model, [item for item in clips if item.segments])


def decide_clips(clips, **parameters):
    """Return the outcomes of `analyze`'s model, with some `SourceParameters` replaced."""
    model = copy(load_default_model())
    model.parameters = replace(model.parameters, **parameters)
    return [
        make_outcome(clip.label, group_by_event(Decider(model).feed(clip.frames, clip.carrier_hz)))
        for clip in clips
    ]


def study_accuracy():
    rows, test_clips = [], simulate_clips("test")
    for radio, clips in (("mixed", test_clips), ("paper's", simulate_clips_by_rate()[1500])):
        subsets = {
            "all": clips,
            "with detected motion": [clip for clip in clips if clip.frames.moving.any()],
            "all in the room": [clip for clip in clips if clip.placement == Placement.ROOM],
            "people behind a wall, others beside the link": [
                clip for clip in clips if clip.placement != Placement.ROOM
            ],
        }
        rows += [[radio, name, *format_outcomes(decide_clips(subset))] for name, subset in subsets.items()]
        outcomes = classify_clips(load_svm(), map(segment_clip, clips))
        rows.append([radio, "all, the SVM and HMM alone", *format_outcomes(outcomes)])
    print_table("Simulated: the bundled models", ["Radio", "Clips", *SCORE_COLUMNS], rows)
    biases = (-3, -2, -1, -0.5, 0, 1)
    rows = [[bias, *format_outcomes(decide_clips(test_clips, human_bias=bias))] for bias in biases]
    print_table("Simulated: caution, on all clips", ["Caution", *SCORE_COLUMNS], rows)


def study_kinds():
    rows = []
    for label in SOURCE_LABELS:
        for kind in KINDS_BY_LABEL[label]:
            clips = [clip for clip in simulate_clips("test") if clip.kind == kind]
            predictions = [outcome.prediction for outcome in decide_clips(clips) if outcome.sources]
            percentages = [
                f"{100 * predictions.count(name) / len(predictions):.0f}" if predictions else "-"
                for name in (label, "human")
            ]
            rows.append([kind, len(clips), f"{100 * len(predictions) / len(clips):.0f}", *percentages])
    header = ["Kind", "Clips", "Detected %", "Of those: correct %", "human %"]
    print_table("Simulated: kinds of motion", header, rows)


def study_hmm():
    # With uniform transitions and full weight, the filter is the identity.
    unfiltered = load_svm(self_transition_probability=1 / len(SOURCE_LABELS), overlap_weight=1.0)
    rows = []
    for name, model in (("SVM alone", unfiltered), ("SVM and HMM", load_svm())):
        is_correct, transitions = {True: [], False: []}, []
        for item in segment_clips("test"):
            is_human = item.clip.label == "human"
            correct_sources = SOURCE_LABELS[:1] if is_human else SOURCE_LABELS[1:]
            for event in item.classify_events(model):
                is_correct[is_human] += [result.source in correct_sources for result in event]
                transitions += [before.source != after.source for before, after in pairwise(event)]
        rates = np.mean(is_correct[True]), 1 - np.mean(is_correct[False])
        rows.append([name, *(f"{100 * rate:.1f}" for rate in rates), f"{120 * np.mean(transitions):.1f}"])
    header = ["Method", "People found %", "False alarms %", "Changes a minute"]
    print_table("Simulated: each decision", header, rows)


def study_features():
    features, classes, _ = stack_features(segment_clips("training"), SOURCE_LABELS)
    information = mutual_info_classif(np.nan_to_num(features[::5]), classes[::5], random_state=0)
    ranked = [FEATURES[index] for index in np.argsort(-information)]
    subsets = {
        "strength alone": STRENGTH_FEATURES,
        "the paper's thirteen": PAPER_FEATURES,
        "best 5 by mutual information": ranked[:5],
        "best 15": ranked[:15],
        "all but strength": [name for name in ranked if name not in STRENGTH_FEATURES],
        "all but shadows": [name for name in ranked if name not in SHADOW_FEATURES],
        "all": ranked,
    }
    models = {name: refit_svm(feature_names=subset) for name, subset in subsets.items()}
    models["all, with weakness as evidence"] = refit_svm(balance_by_depth=False)
    clips = segment_clips("test")
    rows = [[name, *format_outcomes(classify_detected(model, clips))] for name, model in models.items()]
    print_table("Simulated: features, on detected motion", ["Features", *SCORE_COLUMNS], rows)
    print("\nBest five:", ", ".join(ranked[:5]))


def study_length():
    rows = [
        [
            segment_s,
            *format_outcomes(classify_detected(refit_svm(segment_s), segment_clips("test", segment_s))),
        ]
        for segment_s in (2.0, 4.0, 6.0, 8.0)
    ]
    print_table("Simulated: segment length, on detected motion", ["Maximum s", *SCORE_COLUMNS], rows)


def study_rate():
    rows = [
        [rate_hz, *format_outcomes(decide_clips(clips))]
        for rate_hz, clips in simulate_clips_by_rate().items()
    ]
    print_table("Simulated: packet rate at 5.8 GHz, on all clips", ["Packets a second", *SCORE_COLUMNS], rows)


def study_left_out():
    full_model, rows = refit_svm(), []
    groups = {
        "cats": (Kind.CAT,),
        "dogs": (Kind.DOG, Kind.LARGE_DOG),
        "robots": (Kind.ROBOT,),
        "fans": KINDS_BY_LABEL["fan"],
    }
    for name, kinds in groups.items():
        clips = [item for item in segment_clips("test") if item.clip.kind in kinds]
        included, excluded = (
            format_outcomes(classify_detected(model, clips))
            for model in (full_model, refit_svm(excluded_kinds=kinds))
        )
        rows.append([name, included[2], *excluded[2:]])
    header = ["Source", "In training", "Left out", "Clips"]
    print_table("Simulated: false alarms % on detected motion", header, rows)


def study_cost():
    latencies_s, svm = [], load_svm()
    for index, item in enumerate(segment_clips("test"), FIRST_STUDY_INDEX):
        start_s = make_clip_scene(index)[0].movers[0].start_s
        times_s = [
            result.t for event in item.classify_events(svm) for result in event if result.source == "human"
        ]
        if item.clip.label == "human" and start_s > 0 and times_s:
            latencies_s.append(times_s[0] - start_s)

    frames = measure(render_scene(Scene((Mover(Kind.WALK),), 60)).recording)
    chunks = [frames[start : start + 2] for start in range(0, len(frames), 2)]

    def classify_stream():
        classifier = SourceClassifier()
        for chunk in chunks:
            classifier.feed(replace(chunk))
        return classifier

    stream_cpu_s = measure_cpu_s(classify_stream) - measure_cpu_s(
        lambda: [replace(chunk) for chunk in chunks]
    )
    tracemalloc.start()
    classifier = classify_stream()
    link_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    model_bytes = 2 * sum(array.nbytes for array in classifier.model.export_arrays().values())
    median_s, p90_s = np.percentile(latencies_s, [50, 90])
    rows = [
        ["First movement to `human`, median and 90th percentile", f"{median_s:.1f} s, {p90_s:.1f} s"],
        ["CPU per second of motion, fed every 0.1 s", f"{stream_cpu_s / 60 * 1e3:.2f} ms"],
        ["Memory per link", f"{link_bytes / 1e3:.0f} kB"],
        ["Model in memory, shared by all links", f"{model_bytes / 1e3:.0f} kB"],
    ]
    print_table("Simulated: latency and cost", ["Measure", "Value"], rows)


STUDIES = {
    "accuracy": study_accuracy,
    "kinds": study_kinds,
    "hmm": study_hmm,
    "features": study_features,
    "length": study_length,
    "rate": study_rate,
    "left_out": study_left_out,
    "cost": study_cost,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=STUDIES)
    for name in parser.parse_args().studies or STUDIES:
        STUDIES[name]()


if __name__ == "__main__":
    main()
