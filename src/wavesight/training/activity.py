"""`train activity`: fit one network that classifies activity and location jointly."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from wavesight.activity.data import HEADS, UNKNOWN, ActivityData
from wavesight.activity.layouts import ActivitySource, load_activity
from wavesight.activity.model import TASK, compute_confidence
from wavesight.activity.trigger import STREAM, Trigger
from wavesight.core.arrays import Float32Array, Int64Array
from wavesight.core.errors import InputError
from wavesight.core.model_directory import (
    GRAPH_FILE_NAME,
    ModelCard,
    ModelDirectory,
    check_output_directory,
    save_model,
)
from wavesight.core.text import FilePath
from wavesight.training.examples import compute_accuracies
from wavesight.training.networks.activity_task import ActivityTask
from wavesight.training.networks.checkpoint import CHECKPOINT_FILE_NAME, WEIGHTS_FILE_NAME, pack_weights
from wavesight.training.networks.loop import fit_network

ARCHITECTURES = ("compact", "resnet1d")
MIN_WINDOW_S, MAX_WINDOW_S = 0.1, 60.0


def train_activity(
    data: ActivitySource,
    output: FilePath,
    *,
    arch: str = "compact",
    epochs: int | None = None,
    seed: int = 0,
    window_s: float | None = None,
    force: bool = False,
    on_progress: Callable[[float], None] | None = None,
) -> ModelDirectory:
    """Train on labeled windows or captures, and write a model directory.

    The model has an activity head and a location head, each if the data has at least two of its classes.
    After an interrupt, the same call resumes from a checkpoint in `output`.

    Parameters
    ----------
    data : path or ActivityData
        Any layout that `load_activity` reads.
    output : path
        The model directory. An activity model in it is replaced.
    arch : {"compact", "resnet1d"}
        A network designed for small data sets, or ARIL's reference network.
    epochs : int, optional
        Maximum epoch count; by default derived from the sample count.
    seed : int
        The same seed and data give the same model.
    window_s : float, optional
        Duration of one window, 0.1 to 60 s, if the data does not state it. `Recogniser` requires it.
    force : bool
        Also replace files in `output` that are not part of an activity model.
    on_progress : callable, optional
        Called with the completed fraction, 0 to 1.

    Returns
    -------
    ModelDirectory
        The saved model; ``card.accuracy["validation"]`` maps each head to its accuracy, 0 to 1.
    """
    if arch not in ARCHITECTURES:
        raise InputError(f"arch must be {' or '.join(ARCHITECTURES)}, got {arch!r}")
    check_output_directory(output, TASK, force=force)
    dataset = load_activity(data)
    window_s = dataset.window_s if window_s is None else window_s
    if window_s is not None and not MIN_WINDOW_S <= window_s <= MAX_WINDOW_S:
        raise InputError(
            f"window_s must be in [{MIN_WINDOW_S:g}, {MAX_WINDOW_S:g}], got {window_s:g}; "
            "give one repetition per window"
        )
    task = ActivityTask(dataset, _select_labels(dataset), arch, seed)
    epochs = task.schedule.epochs if epochs is None else epochs
    history = fit_network(
        task.spec.body,
        task.train,
        task.validation,
        replace(task.schedule, epochs=epochs, min_epochs=epochs // 3),
        augment=task.spec.augment,
        checkpoint=Path(output, CHECKPOINT_FILE_NAME),
        on_progress=on_progress,
    )
    graph = task.export_graph(task.spec.body)
    logits, targets = task.compute_validation_logits(graph), task.validation_targets
    settings: dict[str, Any] = {
        "min_confidence": {head: _fit_min_confidence(logits[head], targets[head]) for head in logits},
    }
    if dataset.kind == "amplitude":
        settings["trigger"] = asdict(Trigger.fit_data(dataset))
    _, channel_count, step_count = dataset.stored.shape
    card = ModelCard(
        TASK,
        arch,
        task.labels,
        input={"kind": dataset.kind, "channels": channel_count, "steps": step_count}
        | {"window_s": window_s, "link": dataset.link},
        training={
            "data": dataset.name,
            "fingerprint": dataset.compute_fingerprint(),
            "samples": len(dataset),
            "validation_samples": len(task.validation),
            "seed": seed,
            "epochs": epochs,
            "best_epoch": history.best_epoch + 1,
        },
        simulated=dataset.simulated,
        accuracy={"validation": compute_accuracies(logits, targets)},
        settings=settings,
    )
    files = {GRAPH_FILE_NAME: graph, WEIGHTS_FILE_NAME: pack_weights(task.stored_modules)}
    return save_model(output, card, files, force=force)


def _select_labels(data: ActivityData) -> dict[str, list[str]]:
    heads = [head for head in HEADS if len(np.setdiff1d(data.labels.get(head, []), [UNKNOWN])) > 1]
    if not heads:
        raise InputError(f"{data.name} needs labels for at least two activities or two locations")
    return {head: data.get_class_names(head) for head in heads}


def _fit_min_confidence(logits: Float32Array, target: Int64Array) -> float:
    """Return a low percentile of the confidence of the correct predictions."""
    confidences = compute_confidence(logits)[logits.argmax(1) == target]
    threshold = np.percentile(confidences, STREAM.rejection_percentile) if len(confidences) else 0.0
    return round(float(np.clip(threshold, *STREAM.min_confidence_range)), 3)
