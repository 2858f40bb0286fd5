"""Metrics of source classification, with one vote per capture and confidence intervals."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NotRequired, TypedDict

from wavesight.core.labels import EMPTY_LABEL, SOURCE_LABELS
from wavesight.core.proportion import Proportion, compute_proportion
from wavesight.intrusion.decider import POSSIBLE_PERSON_LABELS, IntrusionDecision
from wavesight.source.classifier import ClassificationResult
from wavesight.source.parameters import HUMAN, UNKNOWN
from wavesight.source.protocol import SegmentModel
from wavesight.training.segmented_clips import SegmentedClip, group_by_event

NO_MOTION = "none"
PREDICTIONS = (*SOURCE_LABELS, UNKNOWN, NO_MOTION)


class SourceScores(TypedDict):
    """The metrics of one split. A proportion is None without captures; `confusion` is [label][prediction]."""

    split: NotRequired[str]
    captures: int
    balanced_accuracy: Proportion | None
    people_found: Proportion | None
    false_alarms: Proportion | None
    confusion: dict[str, dict[str, int]]
    intrusions_by_others: NotRequired[Proportion | None]
    intrusions_by_people: NotRequired[Proportion | None]
    intrusions_in_empty_rooms: NotRequired[Proportion | None]


class SourceEvaluation(TypedDict):
    """The result of `evaluate` for a source or intrusion model."""

    task: str
    simulated: bool
    splits: list[SourceScores]


class Outcome(NamedTuple):
    """A capture's label, and the sources of its events from the longest to the shortest."""

    label: str
    sources: Sequence[str]

    @property
    def prediction(self) -> str:
        """The longest event's source. For other labels than ``human``, any possible person has priority."""
        alarms = [
            source for source in self.sources if self.label != HUMAN and source in POSSIBLE_PERSON_LABELS
        ]
        return next(iter([*alarms, *self.sources]), NO_MOTION)

    @property
    def is_correct(self) -> bool:
        """Whether the prediction is right for the binary task, human against non-human."""
        return (
            self.prediction == HUMAN if self.label == HUMAN else self.prediction not in POSSIBLE_PERSON_LABELS
        )


def make_outcome(label: str, events: Iterable[Sequence[ClassificationResult | IntrusionDecision]]) -> Outcome:
    """Return the outcome of a capture, from its results grouped by event."""
    return Outcome(label, [event[-1].event_source for event in sorted(events, key=len, reverse=True)])


def classify_clips(model: SegmentModel, clips: Iterable[SegmentedClip]) -> list[Outcome]:
    """Return the outcome of each clip, without the alarm rule."""
    return [make_outcome(item.clip.label, item.classify_events(model)) for item in clips]


def score_outcomes(outcomes: Sequence[Outcome]) -> SourceScores:
    """Score human against non-human. Empty rooms appear in the confusion matrix only."""
    humans = [outcome.is_correct for outcome in outcomes if outcome.label == HUMAN]
    others = [outcome.is_correct for outcome in outcomes if outcome.label not in (HUMAN, EMPTY_LABEL)]
    recall, specificity = (compute_proportion(sum(flags), len(flags)) for flags in (humans, others))
    balanced: Proportion | None = None
    if recall and specificity:
        # Newcombe's combination of two Wilson intervals.
        value, parts = (recall["value"] + specificity["value"]) / 2, (recall, specificity)
        low = value - sum((part["low"] - part["value"]) ** 2 for part in parts) ** 0.5 / 2
        high = value + sum((part["high"] - part["value"]) ** 2 for part in parts) ** 0.5 / 2
        balanced = {"value": value, "low": low, "high": high, "count": len(humans + others)}
    counts = Counter((outcome.label, outcome.prediction) for outcome in outcomes)
    labels = [label for label in (*SOURCE_LABELS, EMPTY_LABEL) if any(label == key[0] for key in counts)]
    return {
        "captures": len(outcomes),
        "balanced_accuracy": balanced,
        "people_found": recall,
        "false_alarms": compute_proportion(len(others) - sum(others), len(others)),
        "confusion": {label: {name: counts[label, name] for name in PREDICTIONS} for label in labels},
    }


def score_decisions(captures: Sequence[tuple[str, Sequence[IntrusionDecision]]]) -> SourceScores:
    """Apply `score_outcomes` to each capture's (label, decisions), and add the intrusion rates."""
    scores = score_outcomes([make_outcome(label, group_by_event(decisions)) for label, decisions in captures])
    for key, labels in (
        ("intrusions_by_others", SOURCE_LABELS[1:]),
        ("intrusions_by_people", (HUMAN,)),
        ("intrusions_in_empty_rooms", (EMPTY_LABEL,)),
    ):
        flags = [
            any(item.intrusion for item in decisions) for label, decisions in captures if label in labels
        ]
        if flags:
            scores[key] = compute_proportion(sum(flags), len(flags))  # type: ignore[literal-required]
    return scores
