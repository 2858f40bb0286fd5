"""Fitting Wi-MoID's SVM and calibrating its probabilities."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.errors import InputError
from wavesight.core.labels import SOURCE_LABELS
from wavesight.source.classifier import MIN_CLASSIFICATION_RATE_HZ
from wavesight.source.features import BAND_FEATURE, FEATURES
from wavesight.source.parameters import HUMAN, SourceParameters
from wavesight.source.svm import SourceModel, compute_ranks, compute_rbf_kernel
from wavesight.training.segmented_clips import SegmentedClip, assign_folds, stack_features
from wavesight.training.weights import compute_segment_weights

DEPTH_FEATURE = FEATURES.index("depth_median_db")


class SvmHyperparameters(NamedTuple):
    """Hyperparameters of the SVM, chosen on simulated rooms: ``python -m benchmarks.source_studies``.

    Attributes
    ----------
    knot_count, support_vector_count
        Quantiles per feature in the rank transform, and k-means centers.
    gamma
        The kernel's exponent when every feature's rank differs by 1.
    penalty
        The SVM's C.
    calibration_fold_count
        Folds that give the out-of-sample margins for the calibration.
    max_segment_count
        Size of the training subsample. Segments overlap, so more add little.
    band_dropout
        Fraction of segments whose carrier is hidden, since many files state none.
    outlier_fraction, min_outlier_segment_count
        The training quantile that sets `min_kernel_similarity`, and the segments that this needs: with
        fewer, training segments are nearer to the support vectors than new ones are.
    """

    knot_count: int = 17
    support_vector_count: int = 400
    gamma: float = 0.9
    penalty: float = 2.0
    calibration_fold_count: int = 3
    max_segment_count: int = 50_000
    band_dropout: float = 0.5
    outlier_fraction: float = 0.002
    min_outlier_segment_count: int = 8000


HYPERPARAMETERS = SvmHyperparameters()


def fit_svm(
    clips: Sequence[SegmentedClip],
    *,
    feature_names: Collection[str] = FEATURES,
    parameters: SourceParameters | None = None,
    balance_by_depth: bool = True,
    seed: int = 0,
) -> SourceModel:
    """Fit and calibrate an SVM on `feature_names`. For `balance_by_depth`, see `compute_segment_weights`."""
    present_labels = {item.clip.label for item in clips if len(item.features)}
    labels = tuple(label for label in SOURCE_LABELS if label in present_labels)
    if len(labels) < 2 or HUMAN not in labels:
        raise InputError(
            "training needs detected motion of people and of a pet, robot or fan, at "
            f"{MIN_CLASSIFICATION_RATE_HZ:g} packets/s or more; found {' and '.join(labels) or 'none'}"
        )
    rng = np.random.default_rng(seed)
    features, classes, clip_indices = stack_features(clips, labels)
    first_of_class = np.unique(classes, return_index=True)[1]
    sample = np.union1d(rng.permutation(len(features))[: HYPERPARAMETERS.max_segment_count], first_of_class)
    features, classes, clip_indices = features[sample], classes[sample], clip_indices[sample]
    features[rng.random(len(features)) < HYPERPARAMETERS.band_dropout, BAND_FEATURE] = 0

    imputed = np.where(np.isnan(features).all(axis=0), 0.0, features)
    quantiles = np.linspace(0, 1, HYPERPARAMETERS.knot_count)
    knots = np.ascontiguousarray(np.nanquantile(imputed, quantiles, axis=0).T)
    scales = np.isin(FEATURES, list(feature_names)) * np.sqrt(HYPERPARAMETERS.gamma / len(feature_names))
    points = compute_ranks(features, knots, scales)
    vectors = select_support_vectors(points, HYPERPARAMETERS.support_vector_count, seed)
    basis, kernel = compute_nystroem_basis(vectors), compute_rbf_kernel(points, vectors)
    embedded = kernel @ basis
    depth_db = features[:, DEPTH_FEATURE] if balance_by_depth else None
    weights = compute_segment_weights(classes, clip_indices, depth_db)

    slopes, intercepts = _fit_linear_svm(embedded, classes, weights)
    margins = embedded @ slopes + intercepts
    sites, fold_count = [item.clip.site for item in clips], HYPERPARAMETERS.calibration_fold_count
    groups = sites if len(set(sites)) >= fold_count else list(map(str, range(len(clips))))
    folds = assign_folds(groups, clips, fold_count)[clip_indices]
    for train in (folds != fold for fold in np.unique(folds)):
        if len(np.unique(classes[train])) == len(labels):
            fold_slopes, fold_intercepts = _fit_linear_svm(embedded[train], classes[train], weights[train])
            margins[~train] = embedded[~train] @ fold_slopes + fold_intercepts
    gain, shift = _get_coefficients(LogisticRegression(max_iter=300).fit(margins, classes, weights))
    min_similarity = 0.0
    if len(points) >= HYPERPARAMETERS.min_outlier_segment_count:
        min_similarity = float(np.quantile(kernel.max(axis=1), HYPERPARAMETERS.outlier_fraction))
    parameters = replace(parameters or SourceParameters(), min_kernel_similarity=min_similarity)
    bias = intercepts @ gain + shift
    return SourceModel(labels, knots, scales, vectors, basis @ slopes @ gain, bias, parameters)


def select_support_vectors(points: Float64Array, max_count: int, seed: int) -> Float64Array:
    """Return at most `max_count` k-means centers of `points`, rounded to float32 as they are stored."""
    centers = np.unique(points, axis=0)
    if len(centers) > max_count:
        centers = MiniBatchKMeans(max_count, n_init=1, random_state=seed).fit(points).cluster_centers_
    return np.ascontiguousarray(centers.astype(np.float32), np.float64)


def compute_nystroem_basis(support_vectors: Float64Array) -> Float64Array:
    """Return the map from kernel values to coordinates in which the kernel SVM is linear."""
    eigenvalues, eigenvectors = np.linalg.eigh(compute_rbf_kernel(support_vectors, support_vectors))
    return np.asarray(eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-4)))


def _fit_linear_svm(
    inputs: Float64Array, classes: Int64Array, weights: Float64Array
) -> tuple[Float64Array, Float64Array]:
    svm = LinearSVC(C=HYPERPARAMETERS.penalty, dual=False, tol=1e-2)
    return _get_coefficients(svm.fit(inputs, classes, weights))


def _get_coefficients(estimator: Any) -> tuple[Float64Array, Float64Array]:
    """Return slopes (input, class) and intercepts (class,); scikit-learn has one column for two classes."""
    slopes, intercepts = estimator.coef_.T, estimator.intercept_
    if len(intercepts) == 1:
        return slopes * [-0.5, 0.5], intercepts * [-0.5, 0.5]
    return slopes, intercepts
