"""Wi-MoID's SVM as a `SegmentModel`, stored as plain arrays."""

import os
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any, cast

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.errors import ModelError
from wavesight.core.jit import compile_kernel
from wavesight.core.labels import SOURCE_LABELS
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, ModelCard, ModelDirectory, load_model
from wavesight.source.features import FEATURE_VECTOR, FEATURES, RATE_FEATURE, make_vector_extractor
from wavesight.source.parameters import HUMAN, SourceParameters
from wavesight.source.segments import FeatureExtractor, Segment

SOURCE_TASK, SVM_ARCH, ADAPTED_ARCH = "source", "svm", "adapted"
FEATURE_VERSION = 1
MIN_PROBABILITY = 1e-6
# Stored keys, and the attributes of `SourceModel` and `SourceParameters` that they map to.
ARRAY_KEYS = {
    "knots": "knots", "scales": "scales", "centres": "support_vectors", "weights": "weights", "bias": "bias"
}  # fmt: skip
SETTING_KEYS = {
    "caution": "human_bias",
    "stay": "self_transition_probability",
    "novelty": "overlap_weight",
    "doubt": "unknown_threshold",
    "longest_s": "max_segment_s",
    "familiar": "min_kernel_similarity",
}


@dataclass(frozen=True, eq=False)
class SourceModel:
    """An RBF-kernel SVM with fixed support vectors, and its calibration folded into the weights.

    The logits are ``exp(-|point - support_vectors|²) @ weights + bias``, where the point comes from
    `compute_ranks`. `labels` starts with ``human``.
    """

    labels: tuple[str, ...]
    knots: Float64Array
    scales: Float64Array
    support_vectors: Float64Array
    weights: Float64Array
    bias: Float64Array
    parameters: SourceParameters = field(default_factory=SourceParameters)

    @property
    def extractors(self) -> tuple[FeatureExtractor, ...]:
        """The feature vector's extractor."""
        return (make_vector_extractor(self.parameters.max_segment_s),)

    def get_packet_rate_hz(self, segment: Segment) -> float:
        """Return the segment's ``packet_rate_hz`` feature."""
        return float(segment.features[FEATURE_VECTOR][RATE_FEATURE])

    def predict_segment(self, segment: Segment, state: None = None) -> tuple[list[float], None]:
        """Return the segment's probabilities, with a floor so that the SVM cannot veto in an `Ensemble`."""
        probabilities = self.predict_probabilities(segment.features[FEATURE_VECTOR][np.newaxis])[0]
        return [max(probability, MIN_PROBABILITY) for probability in probabilities.tolist()], None

    def predict_probabilities(self, features: Float64Array) -> Float64Array:
        """Map features (segment, feature) to calibrated probabilities (segment, label)."""
        min_similarity = self.parameters.min_kernel_similarity
        return _compute_probabilities(self._compute_kernel(features), self.weights, self.bias, min_similarity)

    def predict_logits(self, features: Float64Array) -> Float64Array:
        """Map features (segment, feature) to logits (segment, label), without the outlier rule."""
        return self._compute_kernel(features) @ self.weights + self.bias

    def rank_features(self, features: Float64Array) -> Float64Array:
        """Map features (segment, feature) to the points that the kernel compares."""
        return compute_ranks(features, self.knots, self.scales)

    def _compute_kernel(self, features: Float64Array) -> Float64Array:
        return compute_rbf_kernel(self.rank_features(features), self.support_vectors)

    def export_arrays(self) -> dict[str, Float32Array]:
        """Return the arrays under their stored keys."""
        return {key: getattr(self, name).astype(np.float32) for key, name in ARRAY_KEYS.items()}

    def build_card(self, **fields: Any) -> ModelCard:
        """Return the card that `load_source_model` needs, with further `ModelCard` `fields`."""
        return ModelCard(
            SOURCE_TASK,
            SVM_ARCH,
            labels={SOURCE_TASK: list(self.labels)},
            input={"feature_version": FEATURE_VERSION, "features": list(FEATURES)},
            settings={key: getattr(self.parameters, name) for key, name in SETTING_KEYS.items()},
            **fields,
        )


@compile_kernel(error_model="numpy")
def compute_ranks(features: Float64Array, knots: Float64Array, scales: Float64Array) -> Float64Array:
    """Replace each feature by its rank in [-1, 1] among `knots` (feature, quantile), times its scale.

    `features` and the result are (segment, feature). NaN has rank 0.
    """
    points = np.zeros(features.shape)
    bin_count = knots.shape[1] - 1
    for row in range(len(features)):
        for column in range(len(knots)):
            value, edges, rank = features[row, column], knots[column], 0.0
            for index in range(bin_count):
                width, offset = edges[index + 1] - edges[index], value - edges[index]
                fraction = offset / width if width > 0 else 0.5 + 1e9 * offset
                rank += min(max(fraction, 0.0), 1.0)
            if not np.isnan(value):
                points[row, column] = (2 * rank / bin_count - 1) * scales[column]
    return points


@compile_kernel(fastmath=True)
def compute_rbf_kernel(points: Float64Array, centers: Float64Array) -> Float64Array:
    """Return ``exp(-|point - center|²)``, with shape (point, center)."""
    kernel = np.empty((len(points), len(centers)))
    for row in range(len(points)):
        for center in range(len(centers)):
            squared_distance = 0.0
            for column in range(points.shape[1]):
                squared_distance += (points[row, column] - centers[center, column]) ** 2
            kernel[row, center] = np.exp(-squared_distance)
    return kernel


@compile_kernel()
def _compute_probabilities(
    kernel: Float64Array, weights: Float64Array, bias: Float64Array, min_similarity: float
) -> Float64Array:
    """Apply the weights, the outlier rule and the softmax. Compiled, since calls have a single row."""
    probabilities = np.empty((len(kernel), len(bias)))
    for row in range(len(kernel)):
        logits = bias.copy()
        for vector in range(len(weights)):
            for label in range(len(bias)):
                logits[label] += kernel[row, vector] * weights[vector, label]
        odds = np.exp(logits - logits.max())
        if kernel[row].max() < min_similarity:
            odds[0] = 1
        probabilities[row] = odds / odds.sum()
    return probabilities


def load_source_model(model: str | os.PathLike[str] | ModelDirectory | None = None) -> SourceModel:
    """Load an SVM. Any number of links can share it.

    Parameters
    ----------
    model : path or ModelDirectory, optional
        A directory written by `train_source` or `teach`. The default is the bundled SVM.

    Returns
    -------
    SourceModel
        For `SourceClassifier` or `Decider`. A taught model has only the interface of `SegmentModel`.

    Raises
    ------
    ModelError
        If the directory holds no valid SVM for this release's features.

    Examples
    --------
    >>> load_source_model().labels
    ('human', 'pet', 'robot', 'fan')
    """
    if model is None:
        return _load_bundled_svm()
    directory = model if isinstance(model, ModelDirectory) else load_model(model, SOURCE_TASK)
    if directory.card.arch == ADAPTED_ARCH:  # Its base may include a network, which is a layer above.
        return cast("SourceModel", resolve_name("wavesight.intrusion.model:load_segment_model")(directory))
    card, stored_arrays = directory.card, directory.read_arrays()
    if (version := card.input.get("feature_version")) != FEATURE_VERSION:
        raise ModelError(
            f"{directory.path}: an SVM's feature_version must be {FEATURE_VERSION}, got {version}; "
            "upgrade or train it again"
        )
    try:
        arrays = {name: np.ascontiguousarray(stored_arrays[key], float) for key, name in ARRAY_KEYS.items()}
        settings: dict[str, Any] = {SETTING_KEYS[key]: float(value) for key, value in card.settings.items()}
        svm = SourceModel(tuple(card.labels[SOURCE_TASK]), **arrays, parameters=SourceParameters(**settings))
        _validate_svm(svm)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{directory.path} is not a valid source model ({error}); train it again") from error
    return svm


@cache
def _load_bundled_svm() -> SourceModel:
    return load_source_model(BUNDLED_MODELS_DIRECTORY / SOURCE_TASK)


def _validate_svm(svm: SourceModel) -> None:
    """Raise ValueError for invalid labels, settings or shapes; the kernels do not check bounds."""
    feature_count, label_count, parameters = len(FEATURES), len(svm.labels), svm.parameters
    knot_count, vector_count = (
        max(svm.knots.size // feature_count, 2),
        svm.support_vectors.size // feature_count,
    )
    expected_shapes = (
        (feature_count, knot_count), (feature_count,), (vector_count, feature_count),
        (vector_count, label_count), (label_count,),
    )  # fmt: skip
    for (key, name), shape in zip(ARRAY_KEYS.items(), expected_shapes, strict=True):
        array = getattr(svm, name)
        if array.shape != shape or not np.isfinite(array).all():
            raise ValueError(f"{key} must be finite with shape {shape}, got shape {array.shape}")
    if label_count < 2 or svm.labels[0] != HUMAN or not set(svm.labels) <= set(SOURCE_LABELS):
        raise ValueError(
            f"labels must be human, then any of {', '.join(SOURCE_LABELS[1:])}, got {svm.labels}"
        )
    for key, interval, is_valid in (
        ("caution", "[-50, 50]", abs(parameters.human_bias) <= 50),
        ("stay", "(0, 1)", 0 < parameters.self_transition_probability < 1),
        ("novelty", "(0, 1]", 0 < parameters.overlap_weight <= 1),
        ("doubt", "(0, 0.5]", 0 < parameters.unknown_threshold <= 0.5),
        ("longest_s", "[1, 60]", 1 <= parameters.max_segment_s <= 60),
        ("familiar", "[0, 1)", 0 <= parameters.min_kernel_similarity < 1),
    ):
        if not is_valid:
            raise ValueError(f"{key} must be in {interval}, got {getattr(parameters, SETTING_KEYS[key]):g}")
