"""Accuracy of an activity model on labeled data. Does not import torch."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from wavesight.activity.data import ActivityData
from wavesight.activity.layouts import ActivitySource, load_activity
from wavesight.activity.model import ActivityModel
from wavesight.core.arrays import Int64Array
from wavesight.core.errors import InputError
from wavesight.core.text import FilePath
from wavesight.training.examples import UNKNOWN, compute_accuracies


class HeadScores(TypedDict):
    """One head's accuracy (0 to 1), labeled sample count, class names and (true, predicted) counts."""

    accuracy: float
    samples: int
    labels: list[str]
    confusion: list[list[int]]


class ActivityEvaluation(TypedDict):
    """The result of `evaluate` for an activity model.

    `validation` is the accuracy measured in training. If `trained_on_this_data`, `heads` is not a test score.
    """

    task: str
    data: str
    samples: int
    simulated: bool
    trained_on_this_data: bool
    heads: dict[str, HeadScores]
    validation: dict[str, float]


def encode_targets(data: ActivityData, labels: dict[str, list[str]]) -> dict[str, Int64Array]:
    """Convert the data's labels to indices into a model's `labels`; by name if the data names its classes."""
    targets = {}
    for head, names in labels.items():
        data_indices = data.labels.get(head, np.full(len(data), UNKNOWN))
        targets[head] = np.full(len(data), UNKNOWN)
        match_by_index = head not in data.names or names == list(map(str, range(len(names))))
        for index in np.setdiff1d(data_indices, [UNKNOWN]):
            name = data.get_class_names(head)[index]
            if not (index < len(names) if match_by_index else name in names):
                raise InputError(
                    f"{data.name} has the {head} {name!r}, but the model's classes are {', '.join(names)}; "
                    "remove those samples or train with them"
                )
            targets[head][data_indices == index] = index if match_by_index else names.index(name)
    if all((target == UNKNOWN).all() for target in targets.values()):
        raise InputError(f"{data.name} has no {' or '.join(labels)} labels; `predict` accepts unlabeled data")
    return targets


def compute_confusion_matrix(logits: NDArray[Any], targets: Int64Array) -> Int64Array:
    """Count the labeled samples by (true class, predicted class)."""
    counts = np.zeros((logits.shape[1],) * 2, np.int64)
    np.add.at(counts, (targets[targets != UNKNOWN], logits[targets != UNKNOWN].argmax(1)), 1)
    return counts


def evaluate_activity(model: FilePath, data: ActivitySource) -> ActivityEvaluation:
    """Score a model on every sample of `data`, or on the test part of a published data set."""
    classifier = ActivityModel(model)
    dataset = load_activity(data, "test", classifier.step_count)
    logits, targets = classifier.compute_logits(dataset), encode_targets(dataset, classifier.labels)
    heads = {}
    for head, accuracy in compute_accuracies(logits, targets).items():
        counts, names = compute_confusion_matrix(logits[head], targets[head]), classifier.labels[head]
        heads[head] = HeadScores(
            accuracy=accuracy, samples=int(counts.sum()), labels=names, confusion=counts.tolist()
        )
    return ActivityEvaluation(
        task=classifier.card.task,
        data=dataset.name,
        samples=len(dataset),
        simulated=dataset.simulated,
        trained_on_this_data=dataset.matches_fingerprint(classifier.card.training["fingerprint"]),
        heads=heads,
        validation=classifier.card.accuracy.get("validation", {}),
    )
