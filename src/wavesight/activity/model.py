"""A trained activity model, run by ONNX Runtime."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.activity.data import ActivityData
from wavesight.core.arrays import Float32Array
from wavesight.core.errors import InputError, ModelError
from wavesight.core.model_directory import ModelDirectory, load_model
from wavesight.core.onnx_session import OnnxSession
from wavesight.core.text import FilePath

TASK = "activity"
INPUT_KEYS = ("kind", "channels", "steps")


class ActivityModel:
    """A loaded activity model, which any number of `Recogniser` objects and `predict` calls can use.

    Parameters
    ----------
    model : path or ModelDirectory
        A directory from `train_activity` or `compress`.

    Attributes
    ----------
    card : ModelCard
        The model's metadata.
    labels : dict of list of str
        Class names per head, in logit order.
    step_count : int
        Time steps per window.
    window_s : float or None
        Duration of one window in seconds, if known.
    """

    def __init__(self, model: FilePath | ModelDirectory) -> None:
        self.directory = model if isinstance(model, ModelDirectory) else load_model(model, TASK)
        self.card = self.directory.card
        self.labels = self.card.labels
        self.session = OnnxSession(self.directory.read())
        if self.session.outputs != list(self.labels) or not set(INPUT_KEYS) <= set(self.card.input):
            raise ModelError(f"the card in {self.directory.path} does not match its network; train it again")
        self.step_count: int = self.card.input["steps"]
        self.window_s: float | None = self.card.input.get("window_s")

    def check_input(self, kind: str, channel_count: int, step_count: int, name: str) -> None:
        """Raise `InputError` if the windows of `name` differ in kind or shape from the training windows."""
        expected = tuple(self.card.input[key] for key in INPUT_KEYS)
        if (kind, channel_count, step_count) != expected:
            raise InputError(
                "the model requires {} windows of {} channels x {} steps, ".format(*expected)
                + f"but {name} has {kind} of {channel_count} x {step_count}; train on the same type of link"
            )

    def compute_logits(self, data: ActivityData) -> dict[str, Float32Array]:
        """Return (sample, class) logits for each head of the model."""
        self.check_input(data.kind, data.stored.shape[1], data.stored.shape[2], data.name)
        return run_graph(self.session, data)


def run_graph(session: OnnxSession, data: ActivityData) -> dict[str, Float32Array]:
    """Compute a graph's outputs for every window, in bounded memory."""
    results = [session.run(batch) for batch in data.iterate_batches()]
    return {name: np.concatenate([result[name] for result in results]) for name in session.outputs}


def compute_confidence(logits: NDArray[Any]) -> NDArray[Any]:
    """Compute the maximum softmax probability over the last axis."""
    probability: NDArray[Any] = 1 / np.exp(logits - logits.max(-1, keepdims=True)).sum(-1)
    return probability
