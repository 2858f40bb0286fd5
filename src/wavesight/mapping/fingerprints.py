"""WiFi fingerprints along the traces, and a graph of the most similar pairs."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.jit import compile_kernel
from wavesight.mapping.geometry import convert_to_xy
from wavesight.mapping.sampling import SPACING_M, SampledTraces
from wavesight.mapping.segments import find_turns

MIN_ACCESS_POINT_COUNT = 4
BLOCK_NODE_COUNT = 512


class FingerprintParameters(NamedTuple):
    """The fingerprint similarity score. Weights are relative to those of the two distance terms.

    Tuned manually on the Indoor Location Competition 2.0 sample floors and the IPIN 2023 training trials,
    which ``python -m benchmarks.mapping real`` scores.
    """

    node_spacing_m: float = 3.0
    smoothing_m: float = 3.0
    min_separation_m: float = 6.0  # Closer nodes of one trace have readings in common.
    max_intra_trace_margin: float = 1.0  # Of the median best score, over that of other traces.
    candidate_count: int = 80
    noise_floor_dbm: float = -95.0
    min_cosine: float = 0.05  # Below this, two nodes have only distant access points in common.
    min_reversal_rad: float = 2.4
    density_neighbor_count: int = 20
    density_weight: float = 0.33
    amplitude_weight: float = 0.17
    heading_weight: float = 0.4
    endpoint_bonus: float = 0.2


FINGERPRINT = FingerprintParameters()


@dataclass(frozen=True, eq=False)
class FingerprintGraph:
    """Nodes are fingerprints. Directed edges, sorted by `first`, lead to each node's most similar ones.

    Attributes
    ----------
    node_samples, node_traces : ndarray, shape (node,)
        Sample index and trace index.
    is_endpoint, is_turn : ndarray, shape (node,)
        Whether the trace starts, stops or reverses there, and whether it has any other turn there.
    access_point_count : ndarray, shape (node,)
    first, second : ndarray, shape (edge,)
        Node indices.
    score, field_score : ndarray, shape (edge,)
        Approximate log-odds that the nodes are within a few meters, from WiFi and from the magnetic field.
        `score` is zero for the median node's best match on another trace.
    """

    node_samples: Int64Array
    node_traces: Int64Array
    is_endpoint: NDArray[np.bool_]
    is_turn: NDArray[np.bool_]
    access_point_count: Int64Array
    first: Int64Array
    second: Int64Array
    score: Float64Array
    field_score: Float64Array

    def select_edges(self, selection: NDArray[Any]) -> FingerprintGraph:
        """Return the graph with all nodes and only these edges (a mask or indices)."""
        names = ("first", "second", "score", "field_score")
        return replace(self, **{name: getattr(self, name)[selection] for name in names})

    @property
    def edge_traces(self) -> tuple[Int64Array, Int64Array]:
        return self.node_traces[self.first], self.node_traces[self.second]

    @property
    def edge_samples(self) -> tuple[Int64Array, Int64Array]:
        return self.node_samples[self.first], self.node_samples[self.second]

    @property
    def is_inter_trace(self) -> NDArray[np.bool_]:
        """Whether each edge connects two different traces."""
        return np.asarray(np.not_equal(*self.edge_traces))

    @property
    def relative_visibility(self) -> Float64Array:
        """Each node's access point count over the median: low between walls, and high in an open hall."""
        count = self.access_point_count + 5
        return np.asarray((count / np.median(count)).clip(0.4, 1.4))

    def compute_node_max(self, edge_values: Float64Array) -> Float64Array:
        """Return the maximum over each node's outgoing edges; -inf if it has none."""
        maximum = np.full(len(self.node_samples), -np.inf)
        np.maximum.at(maximum, self.first, edge_values)
        return maximum


def build_fingerprint_graph(samples: SampledTraces) -> FingerprintGraph | None:
    """Return the graph, or None if there are too few access points or no edge between two traces."""
    sample_index, access_point, rssi_dbm = samples.readings
    if len(samples.traces) < 2 or len(np.unique(access_point)) < MIN_ACCESS_POINT_COUNT:
        return None
    nodes, is_endpoint, is_turn = _select_nodes(samples)
    node_traces = samples.trace_index[nodes]
    cells = samples.find_nearest_index(nodes)[sample_index], access_point
    shape = len(nodes), access_point.max() + 1
    presence = sparse.csr_array((np.ones(len(sample_index)), cells), shape=shape)
    level = sparse.csr_array(((rssi_dbm - FINGERPRINT.noise_floor_dbm).clip(1), cells), shape=shape)
    level.data /= presence.data
    presence.data[:] = 1
    # Fading adds several dB to each reading, so levels are first averaged along the trace.
    smoothing = _build_smoothing_matrix(nodes, node_traces)
    count, vectors = (smoothing @ presence).sorted_indices(), (smoothing @ level).sorted_indices()
    level_db, confidence = vectors.data / count.data, count.data / (count.data + 0.7)
    vectors.data = confidence * level_db**1.5
    first, second, cosine = _find_candidates(vectors, nodes, node_traces)
    inter_trace = node_traces[first] != node_traces[second]
    if not inter_trace.any():
        return None
    amplitude = confidence * 10 ** ((level_db - 60) / 20)
    variance_db2, amplitude_product = _compare_fingerprints(
        first, second, count.indptr, count.indices, level_db, confidence, amplitude
    )
    distance = np.log(variance_db2.clip(1) * (1.003 - cosine))
    # In an open hall all fingerprints are similar, so a distance is scaled by those around the target node.
    local_distance = _compute_nearest_mean(first[inter_trace], distance[inter_trace], len(nodes))
    score = FINGERPRINT.density_weight * local_distance[second] - distance
    # Two nodes that both receive an access point strongly are near it, and so near each other.
    score += FINGERPRINT.amplitude_weight * np.log(amplitude_product + 1e-3)
    # Body shadowing inflates the similarity of nodes that were passed in the same direction.
    direction = samples.smooth_values(convert_to_xy(np.exp(1j * samples.heading_rad)), 2.0)[nodes]
    alignment = (direction[first] * direction[second]).sum(axis=1)
    score -= FINGERPRINT.heading_weight * samples.has_compass * alignment
    # Walks tend to start and stop at junctions and doors, which other walks pass.
    score += FINGERPRINT.endpoint_bonus * (is_endpoint[first].astype(int) + is_endpoint[second])
    field_ut = samples.smooth_values(samples.field_ut, 0.7)[nodes]
    delta_ut = np.nan_to_num(field_ut[first] - field_ut[second], nan=4.0)
    vertical_ut, horizontal_ut = np.abs(delta_ut[:, -1]), np.linalg.norm(delta_ut[:, :-1], axis=1)
    field_score = -np.log((vertical_ut + 1.5) * (horizontal_ut + 2)) / 2
    # If no traces meet, even the best matches are distant; intra-trace matches then calibrate the zero.
    score -= max(
        _compute_median_best(first[inter_trace], score[inter_trace]),
        _compute_median_best(first, score) - FINGERPRINT.max_intra_trace_margin,
    )
    counts = np.diff(count.indptr)
    return FingerprintGraph(
        nodes, node_traces, is_endpoint, is_turn, counts, first, second, score, field_score
    )


def _compute_median_best(node: Int64Array, score: Float64Array) -> float:
    return float(np.median(np.maximum.reduceat(score, np.flatnonzero(np.diff(node, prepend=-1)))))


def _select_nodes(samples: SampledTraces) -> tuple[Int64Array, NDArray[np.bool_], NDArray[np.bool_]]:
    """Return evenly spaced samples snapped to nearby turns, and the masks of endpoints and other turns."""
    nodes = samples.select_indices(FINGERPRINT.node_spacing_m)
    turns, angles_rad = find_turns(samples)
    reversals = turns[np.abs(angles_rad) > FINGERPRINT.min_reversal_rad]
    endpoints = np.concatenate([samples.offsets[:-1], samples.offsets[1:] - 1, reversals])
    nearest = samples.find_nearest_index(nodes)
    for landmarks in (endpoints, turns):
        targets = landmarks[~np.isin(nodes[nearest[landmarks]], endpoints)]
        nodes[nearest[targets]] = targets
    is_endpoint = np.isin(nodes, endpoints)
    return nodes, is_endpoint, np.isin(nodes, turns) & ~is_endpoint


def are_trace_neighbors(
    node_samples: Int64Array, node_traces: Int64Array, first: Int64Array, second: Int64Array
) -> NDArray[np.bool_]:
    """Return whether nodes `first` and `second` are within `min_separation_m` along one trace."""
    is_close = np.abs(node_samples[first] - node_samples[second]) * SPACING_M < FINGERPRINT.min_separation_m
    return np.asarray((node_traces[first] == node_traces[second]) & is_close)


def _build_smoothing_matrix(nodes: Int64Array, node_traces: Int64Array) -> Any:
    row = np.repeat(np.arange(len(nodes)), 7)
    column = row + np.tile(np.arange(-3, 4), len(nodes))
    mask = (column >= 0) & (column < len(nodes))
    mask[mask] = node_traces[row[mask]] == node_traces[column[mask]]
    row, column = row[mask], column[mask]
    distance_m = (nodes[row] - nodes[column]) * SPACING_M
    return sparse.csr_array((np.exp(-0.5 * (distance_m / FINGERPRINT.smoothing_m) ** 2), (row, column)))


def _find_candidates(
    vectors: Any, nodes: Int64Array, node_traces: Int64Array
) -> tuple[Int64Array, Int64Array, Float64Array]:
    """Return edges to each node's nearest neighbors by cosine similarity, and those similarities."""
    norms = np.sqrt(vectors.power(2).sum(axis=1)) + 1e-9
    vectors = (sparse.diags_array(1 / norms) @ vectors).astype(np.float32)
    count = min(FINGERPRINT.candidate_count, len(nodes) - 1)
    parts = []
    for start in range(0, len(nodes), BLOCK_NODE_COUNT):
        block = vectors[start : start + BLOCK_NODE_COUNT]
        columns = np.unique(block.indices)
        cosine = (vectors[:, columns] @ block[:, columns].toarray().T).T
        rows = np.arange(len(cosine))[:, None]
        adjacent = (start + rows + np.arange(-4, 5)).clip(0, len(nodes) - 1)
        cosine[rows, adjacent] *= ~are_trace_neighbors(nodes, node_traces, start + rows, adjacent)
        nearest = np.argpartition(-cosine, count, axis=1)[:, :count]
        row, rank = np.nonzero(np.take_along_axis(cosine, nearest, axis=1) > FINGERPRINT.min_cosine)
        parts.append((start + row, nearest[row, rank], cosine[row, nearest[row, rank]]))
    first, second, cosines = map(np.concatenate, zip(*parts, strict=True))
    return first, second, cosines.astype(np.float64)


@compile_kernel()
def _compare_fingerprints(
    first: Int64Array,
    second: Int64Array,
    indptr: Int64Array,
    access_points: Int64Array,
    level_db: Float64Array,
    confidence: Float64Array,
    amplitude: Float64Array,
) -> tuple[Float64Array, Float64Array]:
    """Return the variance of the level difference, and the summed amplitude products, of each edge.

    Both use the access points common to two CSR rows. The variance is invariant to a phone's gain.
    """
    variance, product = np.empty(len(first)), np.zeros(len(first))
    for edge in range(len(first)):
        a, b = indptr[first[edge]], indptr[second[edge]]
        count, total, squares = 1.0, 0.0, 100.0  # A 10 dB pseudo-observation regularizes small overlaps.
        while a < indptr[first[edge] + 1] and b < indptr[second[edge] + 1]:
            advance_a, advance_b = access_points[a] <= access_points[b], access_points[a] >= access_points[b]
            if advance_a and advance_b:
                weight, delta_db = confidence[a] * confidence[b], level_db[a] - level_db[b]
                count, total = count + weight, total + weight * delta_db
                squares += weight * delta_db**2
                product[edge] += amplitude[a] * amplitude[b]
            a, b = a + advance_a, b + advance_b
        variance[edge] = squares / count - (total / count) ** 2
    return variance, product


def _compute_nearest_mean(node: Int64Array, distance: Float64Array, node_count: int) -> Float64Array:
    """Return the mean of each node's smallest distances; the overall mean for a node without any."""
    rank = np.arange(len(node)) - np.searchsorted(node, node)
    nearest = np.lexsort((distance, node))[rank < FINGERPRINT.density_neighbor_count]
    count, total = (np.bincount(node[nearest], weights, node_count) for weights in (None, distance[nearest]))
    return np.asarray(np.where(count > 0, total / np.maximum(count, 1), distance[nearest].mean()))
