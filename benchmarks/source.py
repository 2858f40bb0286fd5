"""Source classification on real recordings: `python -m benchmarks.source`."""

from collections import Counter, defaultdict

import numpy as np

from benchmarks.common import print_table
from tests.support.source_data import (
    WALKING_SETS,
    analyze_clip,
    attenuate_motion,
    read_csibench_clips,
    read_walks,
    sum_durations_by_source,
)
from wavesight.signal.frames import measure
from wavesight.source.svm import load_source_model
from wavesight.training.clips import Clip
from wavesight.training.segmented_clips import segment_clip
from wavesight.training.source_scores import Outcome, classify_clips, score_outcomes
from wavesight.training.source_svm import fit_svm
from wavesight.training.source_training import cross_validate

SCORE_COLUMNS = ["Balanced accuracy %", "People found %", "False alarms %", "Clips"]


def format_proportion(proportion):
    """Format a `Proportion` as percentages, with its interval."""
    if not proportion:
        return "-"
    return (
        f"{100 * proportion['value']:.1f} ({100 * proportion['low']:.0f} to {100 * proportion['high']:.0f})"
    )


def format_scores(scores):
    """Return the cells of `SCORE_COLUMNS` for `SourceScores`."""
    keys = ("balanced_accuracy", "people_found", "false_alarms")
    return [*(format_proportion(scores[key]) for key in keys), scores["captures"]]


def format_outcomes(outcomes):
    """Return the cells of `SCORE_COLUMNS` for a list of `Outcome`."""
    return format_scores(score_outcomes(outcomes))


def classify_by_depth(labeled_depths, threshold_db):
    """The baseline: ``human`` for any depth above the threshold, detected as motion or not."""
    return [
        Outcome(label, ["human"] if depth_db > threshold_db else []) for label, depth_db in labeled_depths
    ]


def report_walks():
    """Print the fraction of detected walking time that is ``human`` and ``unknown``."""
    links = defaultdict(list)
    for data_set, link in read_walks():
        links[data_set].append(link)
    durations_s = {data_set: sum_durations_by_source(links[data_set]) for data_set in WALKING_SETS}
    durations_s["all"] = sum(durations_s.values(), Counter())
    for loss_db in (6, 12):
        attenuated = (attenuate_motion(link, loss_db) for group in links.values() for link in group)
        durations_s[f"all, attenuated by {loss_db} dB"] = sum_durations_by_source(attenuated)
    rows = [
        [
            name,
            round(sums.total()),
            *(f"{100 * sums[key] / sums.total():.1f}" for key in ("human", "unknown")),
        ]
        for name, sums in durations_s.items()
    ]
    print_table("Real walks, bundled model", ["Set", "Detected s", "human %", "unknown %"], rows)


def report_csibench(clips):
    """Print the scores of each method on one device's clips."""
    segmented, depths = [], []
    for clip in clips:
        frames = measure(clip.link)
        segmented.append(segment_clip(Clip(frames, clip.label, clip.site, clip.subject)))
        depths.append((clip.label, np.nanmax(frames.depth_db)))
    outcomes, svm = [analyze_clip(clip) for clip in clips], load_source_model()

    def select_part(items, part):
        return [item for item, clip in zip(items, clips, strict=True) if part in ("all", clip.part)]

    def score_threshold(threshold_db):
        baseline = classify_by_depth(select_part(depths, "development"), threshold_db)
        return score_outcomes(baseline)["balanced_accuracy"]["value"]

    threshold_db, svm_outcomes = max(range(-45, -15), key=score_threshold), classify_clips(svm, segmented)
    always_human = [Outcome(label, ["human"] * len(sources)) for label, sources in outcomes]
    methods = [
        *(("bundled model", part, outcomes) for part in ("all", "development", "test")),
        *(("the SVM and HMM alone", part, svm_outcomes) for part in ("all", "test")),
        (f"strength alone (over {threshold_db} dB)", "test", classify_by_depth(depths, threshold_db)),
        ("every event is a person", "test", always_human),
    ]
    rows = [[name, part, *format_outcomes(select_part(items, part))] for name, part, items in methods]
    if held_out := cross_validate(segmented, [clip.site for clip in clips], fit_svm):
        rows.append(["SVM fitted to the other sites", "all", *format_outcomes(held_out)])
    print_table(f"Real: CSI-Bench, {clips[0].device}", ["Method", "Subjects", *SCORE_COLUMNS], rows)
    print(f"\nBundled model, predictions by label: {score_outcomes(outcomes)['confusion']}")


def main():
    report_walks()
    clips = list(read_csibench_clips())
    for device in ("HP", "ESP32"):
        report_csibench([clip for clip in clips if clip.device == device])


if __name__ == "__main__":
    main()
