"""Dynamic time warping: global, and local (Smith-Waterman)."""

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.jit import compile_kernel


@compile_kernel()
def compute_dtw_distance(first: Float64Array, second: Float64Array, band: int) -> float:
    """Return the mean absolute difference along the optimal path within `band` samples of the diagonal.

    Both series are (sample, column). NaN values cost nothing.
    """
    row_count, column_count = len(first), len(second)
    band = max(band, column_count // row_count + 1)
    previous, current = np.full(column_count + 1, np.inf), np.full(column_count + 1, np.inf)
    previous[0] = 0.0
    for i in range(row_count):
        center = (2 * i + 1) * column_count // (2 * row_count)
        low, high = max(0, center - band), min(column_count, center + band + 1)
        current[low] = np.inf
        for j in range(low, high):
            cost = 0.0
            for k in range(first.shape[1]):
                difference = abs(first[i, k] - second[j, k])
                if difference == difference:
                    cost += difference
            current[j + 1] = min(previous[j] + 2 * cost, previous[j + 1] + cost, current[j] + cost)
        previous, current = current, previous
    return float(previous[column_count] / (row_count + column_count))


@compile_kernel()
def find_local_alignment(gain: Float32Array, skip_cost: float) -> tuple[float, Int64Array, Int64Array]:
    """Find the path of maximum total `gain`, with a slope from 1/2 to 2.

    Return the total, and the path's row and column indices in ascending order.
    """
    row_count, column_count = gain.shape
    total = np.zeros((row_count + 2, column_count + 2), np.float32)
    best, row, column = 0.0, 0, 0
    for i in range(row_count):
        for j in range(column_count):
            skip = max(total[i, j + 1], total[i + 1, j]) - np.float32(skip_cost)
            total[i + 2, j + 2] = gain[i, j] + max(total[i + 1, j + 1], skip, np.float32(0))
            if total[i + 2, j + 2] > best:
                best, row, column = total[i + 2, j + 2], i, j
    path = np.empty((2, min(row_count, column_count) + 1), np.int64)
    length = 0
    while True:
        path[0, length], path[1, length] = row, column
        length += 1
        diagonal = total[row + 1, column + 1]
        down, right = total[row, column + 1] - skip_cost, total[row + 1, column] - skip_cost
        if max(diagonal, down, right) <= 0:
            return best, path[0, :length][::-1].copy(), path[1, :length][::-1].copy()
        row -= 2 if down > diagonal and down >= right else 1
        column -= 2 if right > diagonal and right > down else 1
