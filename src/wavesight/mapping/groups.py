"""Connected components, and traces that are merged into rigid groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from wavesight.core.arrays import Int64Array, PointArray


def renumber_labels(labels: NDArray[Any]) -> Int64Array:
    """Return the labels as consecutive integers from 0, in sorted order."""
    return np.unique(labels, return_inverse=True)[1]


def label_components(
    node_count: int, edges: tuple[Int64Array, Int64Array], labels: Int64Array | None = None
) -> Int64Array:
    """Return each node's connected component. Nodes with equal initial `labels` are already connected."""
    labels = np.arange(node_count) if labels is None else labels
    cells = labels[edges[0]], labels[edges[1]]
    adjacency = sparse.coo_array((np.ones(len(edges[0])), cells), (node_count, node_count))
    return renumber_labels(connected_components(adjacency, directed=False)[1][labels])


class RigidGroups:
    """A group label and a rigid transform for each trace. Initially each trace is its own group."""

    def __init__(self, trace_count: int) -> None:
        self.group = np.arange(trace_count)
        self.rotation: PointArray = np.ones(trace_count, np.complex128)
        self.translation: PointArray = np.zeros(trace_count, np.complex128)

    def transform_points(self, trace: int | Int64Array, odometry_m: PointArray) -> PointArray:
        """Map points from the frame of `trace` (one index, or one per point) to the frame of its group."""
        return np.asarray(self.rotation[trace] * odometry_m + self.translation[trace])

    def merge_groups(self, source: int, target: int, rotation: complex, translation: complex) -> None:
        """Transform the group of trace `source`, and merge it into the group of trace `target`."""
        members = self.group == self.group[source]
        self.rotation[members] *= rotation
        self.translation[members] = rotation * self.translation[members] + translation
        self.group[members] = self.group[target]
