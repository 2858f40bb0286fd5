"""A `SegmentModel` adapted to one link: a base model, and a correction that `wavesight.adaptation` fits."""

import io
import math
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError, ModelError
from wavesight.core.labels import SOURCE_LABELS
from wavesight.core.model_directory import (
    ARRAYS_FILE_NAME,
    GRAPH_FILE_NAME,
    ModelCard,
    ModelDirectory,
    pack_arrays,
)
from wavesight.core.npz import read_npz
from wavesight.source.confidence import replace_human_log_odds
from wavesight.source.features import FEATURE_VECTOR, FEATURES, make_vector_extractor
from wavesight.source.protocol import SegmentModel
from wavesight.source.segments import Segment
from wavesight.source.svm import MIN_PROBABILITY

BASE_FILE_PREFIX = "base-"  # In a taught model's directory, the files of a base other than the default.
MAX_CORRECTION_BYTES = 1 << 24

# The constants below define this version.
CORRECTION_VERSION = 1
# These three identify the link and not the mover, and would separate it from every stored stranger.
INPUT_INDICES = np.flatnonzero(~np.isin(FEATURES, ("packet_rate_hz", "band", "noise_db")))
INPUT_COUNT = len(INPUT_INDICES) + 1
MAX_INPUT_LOG_ODDS = 7.0
MAX_Z_SCORE = 4.0
MAX_LOG_ODDS = 6.0


def compute_log_odds(probability: ArrayLike) -> Float64Array:
    """Return the log odds of probabilities, which are limited to `MIN_PROBABILITY` from 0 and 1."""
    clipped = np.clip(np.asarray(probability, np.float64), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.asarray(np.log(clipped / (1 - clipped)))


def make_inputs(features: NDArray[np.floating], base_log_odds: Float64Array) -> Float64Array:
    """Map features (segment, feature) and the base's log odds (segment,) to (segment, `INPUT_COUNT`)."""
    return np.column_stack(
        [features[:, INPUT_INDICES], base_log_odds.clip(-MAX_INPUT_LOG_ODDS, MAX_INPUT_LOG_ODDS)]
    )


def standardize_inputs(inputs: Float64Array, means: Float64Array, scales: Float64Array) -> Float64Array:
    """Return clipped z-scores, with 0 for NaN, scaled so that a squared distance is a mean over inputs."""
    scores = ((inputs - means) / scales).clip(-MAX_Z_SCORE, MAX_Z_SCORE) / math.sqrt(INPUT_COUNT)
    return np.where(np.isnan(scores), 0.0, scores)


def compute_squared_distances(points: Float64Array, centers: Float64Array) -> Float64Array:
    """Map points (..., point, input) and centers (..., center, input) to (..., point, center)."""
    norms = np.vecdot(points, points)[..., :, np.newaxis] + np.vecdot(centers, centers)[..., np.newaxis, :]
    return np.asarray(norms - 2 * points @ centers.mT)


@dataclass(frozen=True, eq=False)
class Correction:
    """Kernel logistic regressions of a person against one link's other movers. The highest log odds count.

    Each member was fitted without some days, and every day is absent from one member. Motion is therefore
    ignored only if it recurs on several days.

    Attributes
    ----------
    means, scales : ndarray, shape (member, 1, input)
        The arguments of `standardize_inputs`.
    centers : ndarray, shape (member, center, input)
        The centers of the RBF kernel.
    weights : ndarray, shape (member, input + center + 1)
        The coefficients of the standardized inputs and of the kernel values, and the bias.
    squared_radii : ndarray, shape (member, center)
        Beyond this distance from every center, a member does not lower the base's log odds. It is negative
        for a center that is a person's.
    center_labels : ndarray, shape (member, center)
        Index in `SOURCE_LABELS` of a center's non-human label; 0 if it has none.
    groups : ndarray of str, shape (group,)
        The days or recordings that were fitted to.
    """

    means: Float64Array
    scales: Float64Array
    centers: Float64Array
    weights: Float64Array
    squared_radii: Float64Array
    center_labels: NDArray[np.int64]
    groups: NDArray[np.str_]

    def predict_log_odds(
        self, features: NDArray[np.floating], base_log_odds: Float64Array
    ) -> tuple[Float64Array, NDArray[np.int64]]:
        """Return each segment's log odds of ``human``, and the label of the nearest non-human center."""
        points = standardize_inputs(make_inputs(features, base_log_odds), self.means, self.scales)
        distances = compute_squared_distances(points, self.centers)
        basis = np.concatenate([points, np.exp(-distances)], axis=2)
        log_odds = np.matvec(basis, self.weights[:, :-1]) + self.weights[:, -1:]
        excess = distances - self.squared_radii[:, np.newaxis]
        log_odds = np.where(excess.min(axis=2) <= 0, log_odds, np.maximum(log_odds, base_log_odds))
        labels = self.center_labels[0, excess[0].argmin(axis=1)]
        return log_odds.max(axis=0).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS), labels

    def to_bytes(self) -> bytes:
        """Serialize the arrays as an ``.npz`` file, with the format version."""
        return pack_arrays({"version": CORRECTION_VERSION, **vars(self)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Parse the output of `to_bytes`. Raise `ModelError` if it is damaged or of a later version."""
        try:
            arrays = read_npz(io.BytesIO(data), max_bytes=MAX_CORRECTION_BYTES)
            if not np.array_equal(version := arrays["version"], CORRECTION_VERSION):
                raise ValueError(f"version must be {CORRECTION_VERSION}, got {version}; upgrade wavesight")
            correction = cls(*(arrays[field.name] for field in fields(cls)))
            correction._validate_arrays()
        except (InputError, KeyError, TypeError, ValueError) as error:
            raise ModelError(f"the adapted model is not valid ({error})") from error
        return correction

    def _validate_arrays(self) -> None:
        member_count, center_count = self.squared_radii.shape
        for name, shape in {
            "means": (member_count, 1, INPUT_COUNT),
            "scales": (member_count, 1, INPUT_COUNT),
            "centers": (member_count, center_count, INPUT_COUNT),
            "weights": (member_count, INPUT_COUNT + center_count + 1),
            "squared_radii": (member_count, center_count),
            "center_labels": (member_count, center_count),
        }.items():
            array = getattr(self, name)
            if array.shape != shape or not array.size or not np.isfinite(array).all():
                raise ValueError(f"{name} must be finite with shape {shape}, got shape {array.shape}")
        labels = self.center_labels
        if labels.dtype.kind != "i" or not np.isin(labels, range(len(SOURCE_LABELS))).all():
            raise ValueError(f"center_labels must be integers from 0 to {len(SOURCE_LABELS) - 1}")


class _AdaptedProbabilities(list[float]):
    """Probabilities that carry the base model's, so that later samples do not depend on the correction."""

    base: list[float]


def get_base_probabilities(probabilities: list[float]) -> list[float]:
    """Return the base model's output behind the output of any `SegmentModel`."""
    return probabilities.base if isinstance(probabilities, _AdaptedProbabilities) else probabilities


class AdaptedModel:
    """A base `SegmentModel` whose odds of ``human`` are replaced by those of a `Correction`.

    Without a correction it gives the base's probabilities, and adds the feature vector that samples need.
    """

    def __init__(self, base: SegmentModel, correction: Correction | None = None) -> None:
        self.base, self.correction = base, correction
        self.labels, self.parameters = base.labels, base.parameters
        self.extractors = (*base.extractors, make_vector_extractor())

    def get_packet_rate_hz(self, segment: Segment) -> float:
        """Return the base model's packet rate."""
        return self.base.get_packet_rate_hz(segment)

    def predict_segment(self, segment: Segment, state: Any) -> tuple[list[float], Any]:
        """Return the corrected probabilities and the base model's state. It abstains if the base does."""
        base_probabilities, state = self.base.predict_segment(segment, state)
        if not base_probabilities:
            return [], state
        probabilities = _AdaptedProbabilities(base_probabilities)
        probabilities.base = base_probabilities
        if self.correction is not None:
            (log_odds,), (label_index,) = self.correction.predict_log_odds(
                segment.features[FEATURE_VECTOR][np.newaxis], compute_log_odds(base_probabilities[:1])
            )
            if SOURCE_LABELS[label_index] in self.labels[1:]:  # The owner's label outweighs the base's.
                probabilities[self.labels.index(SOURCE_LABELS[label_index])] += 9 * sum(probabilities[1:])
            probabilities[:] = replace_human_log_odds(probabilities, log_odds)
        return probabilities, state


@dataclass(frozen=True)
class _BaseDirectory(ModelDirectory):
    """A view of the base model's files within a taught model's directory."""

    parent: ModelDirectory

    def read(self, name: str = GRAPH_FILE_NAME) -> bytes:
        return self.parent.read(BASE_FILE_PREFIX + name)


def get_base_directory(directory: ModelDirectory) -> ModelDirectory | None:
    """Return the base model that a taught model's directory contains; None if the base is the default."""
    if "base" not in directory.card.settings:
        return None
    try:
        card = ModelCard(**directory.card.settings["base"])
    except TypeError as error:
        raise ModelError(
            f"{directory.path}: the base's card is not valid ({error}); teach it again"
        ) from error
    files = {
        name.removeprefix(BASE_FILE_PREFIX): checksum
        for name, checksum in directory.files.items()
        if name.startswith(BASE_FILE_PREFIX)
    }
    return _BaseDirectory(directory.path, card, files, directory)


def read_correction(directory: ModelDirectory) -> Correction | None:
    """Return a taught model's correction; None if `teach` learned nothing."""
    return (
        Correction.from_bytes(directory.read(ARRAYS_FILE_NAME))
        if ARRAYS_FILE_NAME in directory.files
        else None
    )
