"""Sample weights for training a source model."""

import numpy as np

from wavesight.core.arrays import Float64Array, Int64Array

DEPTH_BIN_COUNT = 8


def compute_segment_weights(
    classes: Int64Array, clip_indices: Int64Array, depth_db: Float64Array | None = None
) -> Float64Array:
    """Return weights (segment,) with mean 1: half on class 0, ``human``, and sublinear in a clip's length.

    With `depth_db`, ``human`` also gets at least half of the weight in each quantile bin of it. A weak
    signal is then no evidence of a pet, since it may be a person behind a wall.
    """
    weights, is_human = np.bincount(clip_indices)[clip_indices] ** -0.5, classes == 0
    for mask in (is_human, ~is_human):
        weights[mask] /= weights[mask].sum() or 1.0
    if depth_db is not None:
        edges_db = np.nanquantile(depth_db, np.arange(1, DEPTH_BIN_COUNT) / DEPTH_BIN_COUNT)
        bins = np.searchsorted(edges_db, depth_db)
        for in_bin in (bins == index for index in range(DEPTH_BIN_COUNT)):
            human_weight, other_weight = weights[in_bin & is_human].sum(), weights[in_bin & ~is_human].sum()
            if human_weight < other_weight:
                total = human_weight + other_weight
                weights[in_bin & is_human] *= total / (2 * human_weight) if human_weight else 1.0
                weights[in_bin & ~is_human] *= total / (2 * other_weight)
    return np.asarray(weights / weights.mean())
