"""Intersections of line segments with walls."""

import numpy as np
from numpy.typing import NDArray


def compute_wall_crossings(
    starts_m: NDArray[np.float64], ends_m: NDArray[np.float64], walls_m: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the fraction of each path, in (0, 1), at which it crosses each wall; NaN if it does not.

    `starts_m` and `ends_m` are (..., 2) and `walls_m` is (wall, 4); the result is (..., wall).
    A path that only starts or ends on a wall does not cross it.
    """
    start = (starts_m[..., 0] + 1j * starts_m[..., 1])[..., None]
    path = (ends_m[..., 0] + 1j * ends_m[..., 1])[..., None] - start
    wall_start = walls_m[:, 0] + 1j * walls_m[:, 1]
    wall = walls_m[:, 2] + 1j * walls_m[:, 3] - wall_start
    with np.errstate(divide="ignore", invalid="ignore"):
        cross_product = (path.conj() * wall).imag
        path_fraction = ((wall_start - start).conj() * wall).imag / cross_product
        wall_fraction = ((wall_start - start).conj() * path).imag / cross_product
    is_crossing = (np.abs(path_fraction - 0.5) < 0.5 - 1e-6) & (np.abs(wall_fraction - 0.5) <= 0.5)
    return np.where(is_crossing, path_fraction, np.nan)
