"""Labeled examples for the training loop, and a validation split that keeps groups intact."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Int64Array
from wavesight.core.errors import InputError

UNKNOWN = -1


@dataclass(frozen=True)
class Examples:
    """Inputs with their class indices.

    Parameters
    ----------
    inputs : (sample, ...)
        Any real dtype; batches are cast to float32, so float16 halves the memory.
    targets : {output: (sample,) or (sample, step)}
        Class indices in the order of the network's outputs; -1 where unknown or padded.
    groups : (sample,)
        Samples of one site, person or recording have the same value and are never split.
    weights : shaped like a target, optional
        Loss weights, with a mean near 1.
    """

    inputs: NDArray[Any]
    targets: dict[str, Int64Array]
    groups: NDArray[Any]
    weights: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Examples:
        targets = {name: target[rows] for name, target in self.targets.items()}
        weights = None if self.weights is None else self.weights[rows]
        return Examples(self.inputs[rows], targets, self.groups[rows], weights)


def select_validation_mask(examples: Examples, *, fraction: float = 0.15, seed: int = 0) -> NDArray[np.bool_]:
    """Select random groups until they hold `fraction` of the samples, never the last group of a class."""
    mask = np.zeros(len(examples), bool)
    class_count = _count_classes(examples, ~mask)
    for group in np.random.default_rng(seed).permutation(np.unique(examples.groups)):
        candidate_mask = mask | (examples.groups == group)
        if not candidate_mask.all() and _count_classes(examples, ~candidate_mask) == class_count:
            mask = candidate_mask
        if mask.mean() >= fraction:
            break
    if not mask.any():
        raise InputError(
            "nothing can be held out for validation; give each class at least two trials, people or sites"
        )
    return mask


def compute_accuracies(
    logits: Mapping[str, NDArray[Any]], targets: Mapping[str, Int64Array]
) -> dict[str, float]:
    """Compute the top-1 accuracy of each output that has known targets; classes are on the last axis."""
    return {
        name: float((logits[name].argmax(-1) == target)[target != UNKNOWN].mean())
        for name, target in targets.items()
        if (target != UNKNOWN).any()
    }


def _count_classes(examples: Examples, mask: NDArray[np.bool_]) -> int:
    return sum(len(np.setdiff1d(target[mask], [UNKNOWN])) for target in examples.targets.values())
