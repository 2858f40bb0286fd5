"""Fitting of a `Correction` to samples, with the weight of each group bounded."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavesight.adaptation.parameters import PARAMETERS
from wavesight.adaptation.samples import BASE_PROBABILITY, FEATURE_COLUMNS, OTHER, MotionSample
from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.labels import SOURCE_LABELS
from wavesight.source.adapted import (
    Correction,
    compute_log_odds,
    compute_squared_distances,
    make_inputs,
    standardize_inputs,
)

MAX_NEWTON_STEP_COUNT = 20
NEWTON_TOLERANCE = 0.01
MIN_EIGENVALUE = 1e-4
MIN_SCALE = 1e-3
UNREACHABLE_SQUARED_RADIUS = -1e6


class TrainingSet(NamedTuple):
    """Segments to fit to. Every array's first axis is the segment; `labels` are a center's labels."""

    inputs: Float64Array
    is_human: NDArray[np.bool_]
    labels: Int64Array
    weights: Float64Array
    folds: Int64Array


def make_training_set(
    populations: Sequence[Sequence[MotionSample]], folds: dict[str, int], rng: np.random.Generator
) -> TrainingSet:
    """Subsample and weight the segments of the other movers, the link's people and the stored strangers.

    Other movers and people have equal total weights, and no group outweighs its population's median group.
    """
    others, people, _ = populations
    class_weight, blocks = math.sqrt(len(others) * len(people)), []
    for samples, ratio in zip(populations, (1, 1, PARAMETERS.stranger_weight), strict=True):
        counts = Counter(sample.group for sample in samples)
        median_count = float(np.median(list(counts.values())))
        weights = np.array([min(1, median_count / counts[sample.group]) for sample in samples])
        row_count = math.ceil(PARAMETERS.max_row_count / len(populations) / len(samples))
        for sample, weight in zip(samples, weights * ratio * class_weight / weights.sum(), strict=True):
            rows = rng.permutation(sample.classified_rows)[:row_count]
            label = 0 if sample.label == OTHER else SOURCE_LABELS.index(sample.label)
            values = sample.is_human, label, weight / len(rows), folds[sample.group]
            inputs = make_inputs(rows[:, FEATURE_COLUMNS], compute_log_odds(rows[:, BASE_PROBABILITY]))
            blocks.append([inputs, *(np.full(len(rows), value) for value in values)])
    return TrainingSet._make(map(np.concatenate, zip(*blocks, strict=True)))


def fit_member(data: TrainingSet, excluded_folds: Sequence[int], rng: np.random.Generator) -> Correction:
    """Fit a correction of one member. It reads no segment of `excluded_folds`, not even for scaling."""
    mask = ~np.isin(data.folds, excluded_folds)
    inputs, is_human, weights = data.inputs[mask], data.is_human[mask], data.weights[mask]
    is_finite = np.isfinite(inputs)
    totals = np.maximum(weights @ is_finite, np.finfo(float).tiny)
    means = weights @ np.where(is_finite, inputs, 0) / totals
    scales = np.maximum(np.sqrt(weights @ np.where(is_finite, inputs - means, 0) ** 2 / totals), MIN_SCALE)
    points = standardize_inputs(inputs, means, scales)

    indices = np.concatenate([_sample_centers(weights * flags, rng) for flags in (~is_human, is_human)])
    distances = compute_squared_distances(points, points[indices])
    # The Nystroem basis, in which the L2 penalty is the kernel's own norm.
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-distances[indices]))
    whitening = eigenvectors / np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE))
    basis = np.column_stack([points, np.exp(-distances) @ whitening, np.ones(len(points))])
    coefficients = _fit_logistic_regression(basis, is_human.astype(float), weights)
    kernel_columns = slice(points.shape[1], -1)
    coefficients[kernel_columns] = whitening @ coefficients[kernel_columns]

    nearest = distances[np.ix_(~is_human, ~is_human[indices])].min(axis=1)
    squared_radius = max(
        PARAMETERS.radius_ratio * np.quantile(nearest, PARAMETERS.radius_quantile),
        PARAMETERS.min_squared_radius,
    )
    squared_radii = np.where(is_human[indices], UNREACHABLE_SQUARED_RADIUS, squared_radius)
    arrays = [means], [scales], points[indices], coefficients, squared_radii, data.labels[mask][indices]
    return Correction(*(*(np.array([array]) for array in arrays), np.array([], str)))


def combine_members(members: Sequence[Correction], bias: float, groups: Sequence[str] = ()) -> Correction:
    """Join corrections into one, and add `bias` to the log odds of ``human``."""
    arrays = (
        np.concatenate([getattr(member, field.name) for member in members]) for field in fields(Correction)
    )
    correction = Correction(*arrays)
    correction.weights[:, -1] += bias
    return replace(correction, groups=np.array(groups, str))


def _sample_centers(weights: Float64Array, rng: np.random.Generator) -> Int64Array:
    """Draw the indices of half of a member's centers."""
    count = PARAMETERS.center_count // 2
    return rng.choice(
        len(weights), count, replace=bool(np.count_nonzero(weights) < count), p=weights / weights.sum()
    )


def _fit_logistic_regression(
    basis: Float64Array, targets: Float64Array, weights: Float64Array
) -> Float64Array:
    """Minimize the weighted, L2-regularized log loss by Newton's method."""
    coefficients, penalty = np.zeros(basis.shape[1]), PARAMETERS.l2_penalty
    for _ in range(MAX_NEWTON_STEP_COUNT):
        probabilities = (1 + np.tanh(basis @ coefficients / 2)) / 2
        scaled_basis = basis * np.sqrt(weights * probabilities * (1 - probabilities))[:, np.newaxis]
        hessian = scaled_basis.T @ scaled_basis + penalty * np.eye(len(coefficients))
        step = np.linalg.solve(
            hessian, (weights * (probabilities - targets)) @ basis + penalty * coefficients
        )
        coefficients -= step
        if np.abs(step).max() < NEWTON_TOLERANCE:
            break
    return coefficients
