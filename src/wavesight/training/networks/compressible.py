"""The interface between a task's networks and `compress`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import nn

from wavesight.core.model_directory import GRAPH_FILE_NAME
from wavesight.training.examples import Examples
from wavesight.training.networks.loop import Augment, Schedule


@dataclass(frozen=True)
class Predictions:
    """One output's (sample, class) logits, the true classes (-1 where unknown), and the validation mask."""

    logits: NDArray[Any]
    targets: NDArray[Any]
    held_out: NDArray[Any]


@dataclass(frozen=True)
class Compressible:
    """A trained network, and the callbacks that retrain, export and score smaller copies of it.

    Parameters
    ----------
    network
        The module that `fit_network` trains. Channels are pruned from all layers but the output layers.
    train, validation
        The network must not have been fitted to `validation`.
    schedule, augment
        For retraining one copy.
    export
        Serializes the network, or a pruned copy, as the file `graph_name`.
    score
        Computes such a graph's validation accuracies, 0 to 1. The budget applies to every one.
    samples
        Training samples for each graph input, on axis 0. They calibrate int8, and the first is timed.
    predict
        Computes a graph's logits by the card's output names, for the report's confusion and t-SNE plots.
    """

    network: nn.Module
    train: Examples
    validation: Examples
    schedule: Schedule
    export: Callable[[nn.Module], bytes]
    score: Callable[[bytes], dict[str, float]]
    samples: list[NDArray[Any]]
    augment: Augment | None = None
    graph_name: str = GRAPH_FILE_NAME
    predict: Callable[[bytes], dict[str, Predictions]] | None = None
