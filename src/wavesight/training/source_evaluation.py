"""`evaluate` for source and intrusion models, with the training data reported apart."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Unpack

from wavesight.core.errors import InputError
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, load_model
from wavesight.core.text import FilePath
from wavesight.intrusion.decider import Decider, IntrusionDecision
from wavesight.intrusion.model import load_segment_model
from wavesight.intrusion.network import INTRUSION_TASK
from wavesight.io.capture import ReadOptionValues
from wavesight.source.svm import SOURCE_TASK, SourceModel, load_source_model
from wavesight.training.clips import Clip, read_clips
from wavesight.training.labeled_captures import find_captures
from wavesight.training.segmented_clips import SegmentedClip
from wavesight.training.source_scores import (
    SourceEvaluation,
    classify_clips,
    score_decisions,
    score_outcomes,
)
from wavesight.training.source_svm import fit_svm
from wavesight.training.source_training import cross_validate, read_segmented_clips, simulate_training_clips

HOLD_OUT_CHOICES = ("site", "subject", "none")
UNSEEN_SPLIT = "unseen sites"
SEEN_SITE_SPLIT = "new captures of seen sites (not a test of new sites)"
TRAINING_SPLIT = "training captures (not a test)"


def evaluate_svm(
    model: FilePath, data: FilePath, *, hold_out: str = "site", **options: Unpack[ReadOptionValues]
) -> SourceEvaluation:
    """Score an SVM by split. Its training captures are cross-validated by `hold_out`, where possible."""
    if hold_out not in HOLD_OUT_CHOICES:
        raise InputError(f"hold_out must be one of {', '.join(HOLD_OUT_CHOICES)}, got {hold_out!r}")
    directory = load_model(model, SOURCE_TASK)
    svm, training = load_source_model(directory), directory.card.training
    clips = read_segmented_clips(data, **options)
    if hold_out == "subject" and not all(item.clip.subject for item in clips):
        raise InputError(f"hold_out='subject' needs a table with every capture's subject; {data} lacks some")

    checksums = set(training.get("checksums", []))
    # A renamed site is recognized by its training captures.
    sites = {
        *training.get("sites", []),
        *(item.clip.site for item in clips if item.clip.checksum in checksums),
    }
    splits: dict[str, list[SegmentedClip]] = {UNSEEN_SPLIT: [], SEEN_SITE_SPLIT: [], TRAINING_SPLIT: []}
    for item in clips:
        splits[_select_split(item.clip, checksums, sites)].append(item)
    outcomes = {name: classify_clips(svm, items) for name, items in splits.items()}
    if (training_clips := splits[TRAINING_SPLIT]) and hold_out != "none" and "taught_from" not in training:
        simulated_clips = simulate_training_clips(training.get("simulated_clips", 0))

        def fit_fold(items: Sequence[SegmentedClip]) -> SourceModel:
            return fit_svm(
                [*items, *simulated_clips], parameters=svm.parameters, seed=training.get("seed", 0)
            )

        groups = [getattr(item.clip, hold_out) for item in training_clips]
        if held_out := cross_validate(training_clips, groups, fit_fold):
            outcomes |= {TRAINING_SPLIT: [], f"each {hold_out} held out": held_out}
    return {
        "task": SOURCE_TASK,
        "simulated": any(item.clip.simulated for item in clips),
        "splits": [{"split": name, **score_outcomes(items)} for name, items in outcomes.items() if items],
    }


def evaluate_network(
    model: FilePath | None, data: FilePath, *, hold_out: str = "none", **options: Unpack[ReadOptionValues]
) -> SourceEvaluation:
    """Score the labels and intrusions of a network by split, without refitting. None is the default model."""
    card = load_model(model or BUNDLED_MODELS_DIRECTORY / INTRUSION_TASK).card
    if model and hold_out != "none" and "taught_from" not in card.training:
        raise InputError(
            f"hold_out must be 'none' for a network, which is not refitted, got {hold_out!r}; "
            f"train it without the {hold_out} to test"
        )
    checksums, sites = set(card.training.get("checksums", [])), set(card.training.get("sites", []))
    segment_model, simulated = load_segment_model(model), False
    splits: dict[str, list[tuple[str, list[IntrusionDecision]]]] = defaultdict(list)
    for clip in read_clips(find_captures(data), **options):
        decisions = Decider(segment_model).feed(clip.frames, clip.carrier_hz)
        splits[_select_split(clip, checksums, sites)].append((clip.label, decisions))
        simulated |= clip.simulated
    return {
        "task": card.task,
        "simulated": simulated,
        "splits": [{"split": name, **score_decisions(captures)} for name, captures in splits.items()],
    }


def _select_split(clip: Clip, training_checksums: set[int], training_sites: set[str]) -> str:
    if clip.checksum in training_checksums:
        return TRAINING_SPLIT
    return SEEN_SITE_SPLIT if clip.site in training_sites else UNSEEN_SPLIT
