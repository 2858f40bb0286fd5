"""The floor as a grid of rectangular cells."""

import numpy as np
import shapely
from numpy.typing import NDArray

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.positioning.site import Site

MIN_CELL_M = 0.2
MAX_CELL_COUNT = 4000
MARGIN_M = 0.3  # Walkable area beyond the outermost radios.


class Grid:
    """The bounding box of the radios and walls. Cell indices are row-major, with y varying fastest."""

    def __init__(self, site: Site) -> None:
        self.site = site
        wall_ends_m = site.walls_m.reshape(-1, 2)
        points_m = np.vstack([site.radios_m - MARGIN_M, site.radios_m + MARGIN_M, wall_ends_m])
        min_m, max_m = points_m.min(axis=0), points_m.max(axis=0)
        # No margin is added beyond an outer wall.
        for axis, coordinates_m in enumerate(np.vstack([wall_ends_m, site.radios_m]).T):
            aligned_m = site.walls_m[site.walls_m[:, axis] == site.walls_m[:, axis + 2], axis]
            min_m[axis] = coordinates_m.min() if coordinates_m.min() in aligned_m else min_m[axis]
            max_m[axis] = coordinates_m.max() if coordinates_m.max() in aligned_m else max_m[axis]
        size_m = np.maximum(max_m - min_m, 2 * MARGIN_M)
        target_cell_m = max(MIN_CELL_M, np.sqrt(size_m.prod() / MAX_CELL_COUNT))
        self.shape = np.ceil(size_m / target_cell_m - 1e-9).astype(np.int64)
        self.min_m: Float64Array = min_m
        self.max_m: Float64Array = min_m + size_m
        self.cell_m: Float64Array = size_m / self.shape
        self.cells_m: Float64Array = min_m + (np.indices(self.shape).reshape(2, -1).T + 0.5) * self.cell_m
        corners_m = min_m + size_m * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        self.barriers_m = np.vstack([site.walls_m, np.c_[corners_m, np.roll(corners_m, -1, axis=0)]])
        barriers = shapely.multilinestrings(self.barriers_m.reshape(-1, 2, 2))
        # A lower bound on the distance from any point in a cell to a barrier.
        center_distances_m = shapely.distance(shapely.points(self.cells_m), barriers)
        self.clearance_m = center_distances_m - np.hypot(*self.cell_m) / 2

    def __len__(self) -> int:
        return len(self.cells_m)

    def find_cells(self, points_m: NDArray[np.floating]) -> Int64Array:
        """Return the index of the cell that contains, or is nearest to, each of (..., 2) points."""
        index = np.clip((points_m - self.min_m) / self.cell_m, 0, self.shape - 1).astype(np.int64)
        return np.asarray(index[..., 0] * self.shape[1] + index[..., 1])
