"""Ohara et al.'s transferred model: nearest source sub-segments, an SVM crossing detector, two Gaussians."""

from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.errors import InputError
from wavesight.positioning.grid import Grid
from wavesight.positioning.library import Library, SegmentDescriptors
from wavesight.positioning.segments import Segments, build_crossing_features, evaluate_gaussians

CRITERION_FIELDS = {"L": "length_m", "S": "empty_dbm", "V": "outliers"}


class TransferParameters(NamedTuple):
    """Tuned on simulated sites with ``python -m benchmarks.positioning_transfer``."""

    neighbor_count: int = 5
    half_response_m: float = 1.0  # Distance from a sub-segment at which the rise in log variance halves.
    idle_quantile: float = 0.25
    # Of the log variance around the model, far from the link and on it.
    idle_std: float = 0.5
    crossing_std: float = 1.1
    # Likelihood floors for unmodeled effects, such as a wall reflection or a person standing on the link.
    false_detection_floor: float = 1e-4
    missed_detection_floor: float = 1e-2
    # For `wavesight train position`.
    min_crossing_count: int = 3
    min_idle_distance_m: float = 0.8
    prior_width: float = 0.4
    regularization_weights: tuple[float, ...] = (0.7, 1.5, 0.7, 1.5)


TRANSFER = TransferParameters()


def find_nearest_sources(
    target: SegmentDescriptors, library: Library, criteria: str = "LSV"
) -> list[Int64Array]:
    """Return the indices of the most similar library rows for each target sub-segment.

    `criteria` has any of L (length), S (empty-room signal strength) and V (outlying variances).
    """
    if not criteria or set(criteria) - set(CRITERION_FIELDS):
        raise InputError(f"criteria must consist of the letters L, S and V, got {criteria!r}")
    distances = np.zeros((len(target), len(library)))
    for letter in sorted(set(criteria)):
        field = CRITERION_FIELDS[letter]
        queries, sources = (getattr(rows, field).reshape(len(rows), -1) for rows in (target, library))
        # For moments or quantiles this is the squared Wasserstein distance, over the library's variance.
        distances += ((queries[:, None] - sources) ** 2).sum(axis=-1) / (sources.var(axis=0).sum() + 1e-9)
    # Candidates are the rows with the closest endpoint types, and then the closest wall count.
    differences = target.kind[:, None] - library.kind
    mismatches = 100 * (differences[..., :2] != 0).sum(axis=-1) + np.abs(differences[..., 2])
    neighbors = []
    for mismatch, distance in zip(mismatches, distances, strict=True):
        candidates = np.flatnonzero(mismatch == mismatch.min())
        neighbors.append(candidates[distance[candidates].argsort(kind="stable")[: TRANSFER.neighbor_count]])
    return neighbors


def detect_crossings(
    positives: Float64Array, negatives: Float64Array, features: Float64Array
) -> Float64Array:
    """Fit a linear SVM and classify (frame, 3) features: 1 for a crossing, else 0; NaN without samples."""
    from sklearn.svm import LinearSVC

    examples = np.vstack([positives.reshape(-1, 3), negatives.reshape(-1, 3)])
    svm = LinearSVC(dual=False).fit(examples, np.arange(len(examples)) < positives.size // 3)
    return np.asarray(np.heaviside(features @ svm.coef_[0] + svm.intercept_[0], 0))


class TransferredModel:
    """The likelihood of each cell for each frame of a recording, from the variances alone.

    A link's expected log variance decays from the two Gaussians on its line to its idle level far from it. A
    detected crossing has the density of the observed variance; any other frame is censored at the SVM's
    threshold. A weak detection thus implies a position beside the link, and an idle link a distant one.
    """

    def __init__(
        self,
        grid: Grid,
        segments: Segments,
        log_variance: Float64Array,
        library: Library,
        sources: list[Int64Array],
    ) -> None:
        from scipy.special import ndtr

        fraction, offset_m = segments.project_points(grid.cells_m)
        distance_m = np.hypot(offset_m, (fraction - fraction.clip(0, 1)) * segments.length_m[:, None])
        gaussians = np.array([library.gaussians[rows].mean(axis=0) for rows in sources])
        peak = evaluate_gaussians(gaussians, fraction.clip(0, 1))
        links = np.intersect1d(segments.link, np.flatnonzero(np.isfinite(log_variance).any(axis=0)))
        self._log_variance = log_variance[:, links].astype(np.float32)
        self._crossings = np.empty_like(self._log_variance)
        self._mean, self._std, self._idle_log_likelihood = np.empty((3, len(links), len(grid)), np.float32)
        for index, features in enumerate(build_crossing_features(log_variance[:, links]).transpose(1, 0, 2)):
            link_segments = np.flatnonzero(segments.link == links[index])
            rows = np.concatenate([sources[segment] for segment in link_segments])
            crossings = detect_crossings(library.passing[rows], library.idle[rows], features)
            quantiles = [TRANSFER.idle_quantile, 1 - np.nanmean(crossings)]
            idle, threshold = np.nanquantile(features[:, 1], quantiles)
            # Each cell uses the link's nearest sub-segment.
            nearest = link_segments[distance_m[link_segments].argmin(axis=0)], np.arange(len(grid))
            proximity = 1 / (1 + (distance_m[nearest] / TRANSFER.half_response_m) ** 2)
            mean = idle + proximity * (peak[nearest] - idle)
            std = TRANSFER.idle_std + proximity * (TRANSFER.crossing_std - TRANSFER.idle_std)
            self._crossings[:, index], self._mean[index], self._std[index] = crossings, mean, std
            idle_probability = ndtr((threshold - mean) / std)
            self._idle_log_likelihood[index] = np.log(TRANSFER.missed_detection_floor + idle_probability)

    def compute_log_likelihood(self, frame: int) -> Float32Array:
        """Compute the log likelihood per cell for the frame with this index."""
        crossed, idle = self._crossings[frame] == 1, self._crossings[frame] == 0
        std = self._std[crossed]
        z_scores = (self._log_variance[frame, crossed, None] - self._mean[crossed]) / std
        log_density = np.log(TRANSFER.false_detection_floor + np.exp(-0.5 * z_scores**2) / std).sum(axis=0)
        return np.asarray(log_density + idle @ self._idle_log_likelihood, dtype=np.float32)
