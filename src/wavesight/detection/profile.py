"""Comparison of a link's amplitude profile, and of its slow changes, with those of the empty room."""

from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.detection.base import WINDOW_S
from wavesight.detection.baseline import PROFILE_LENGTH, LinkBaseline

WINDOWS_PER_SECOND = round(1 / WINDOW_S)
COARSE_LENGTH = 3  # Level, tilt and bow: the components in which a receiver drifts with temperature.


class ProfileParameters(NamedTuple):
    """Chosen on all placements of `homes/rooms`; `python -m benchmarks.homes` scores them.

    Triples are for the coarse deviation, the fine deviation and the slow change.
    """

    profile_s: int = 6
    change_s: int = 10
    change_lag_s: int = 2
    min_thresholds_db: tuple[float, float, float] = (-35.5, -38.5, -55.0)
    margins_db: tuple[float, float, float] = (7.0, 6.0, 8.0)  # Above the link's quiet level.
    profile_memory_s: int = 30
    level_memory_s: int = 120
    max_level_step_db: float = 3.0


_PARAMETERS = ProfileParameters()
HISTORY_S = _PARAMETERS.change_s + _PARAMETERS.change_lag_s


class ProfileTracker:
    """Once per second, measures how far a link is from its baseline.

    Attributes
    ----------
    deviation_db, change_db
        The profile's deviation and the slow change, relative to their thresholds. None while the history
        fills, or without a baseline.
    """

    def __init__(self, group_count: int, baseline: LinkBaseline) -> None:
        self._baseline = baseline
        orders = np.arange(PROFILE_LENGTH)
        basis = (
            np.cos(np.pi / group_count * np.outer(orders, np.arange(group_count) + 0.5))
            * (orders < group_count)[:, None]
        )
        self._basis = basis * np.sqrt(np.where(orders, 2, 1))[:, None] / group_count
        self._sum = np.zeros(group_count)
        self._history = np.zeros((HISTORY_S, PROFILE_LENGTH))
        self._profile = np.zeros(PROFILE_LENGTH)
        self._levels_db = np.zeros(3)
        self._window_count = self._nearest_index = 0
        self.deviation_db: float | None = None
        self.change_db: float | None = None

    def add(self, amplitudes: Float32Array) -> bool:
        """Append one window's amplitudes, and return whether that gave a new measurement."""
        self._sum += amplitudes
        self._window_count += 1
        second_count, remainder = divmod(self._window_count, WINDOWS_PER_SECOND)
        if remainder:
            return False
        self._history[:-1] = self._history[1:]
        self._history[-1] = self._basis @ self._sum / WINDOWS_PER_SECOND
        self._sum[:] = 0
        if second_count < HISTORY_S:
            return False
        baseline = self._baseline
        references = np.array(baseline.profiles or self._history[:1])
        self._nearest_index, deviation_db, change_db = _compare_profiles(
            self._history, references, baseline.quiet_levels_db, self._profile, self._levels_db
        )
        self.deviation_db, self.change_db = (
            (deviation_db, change_db) if baseline.has_profile else (None, None)
        )
        return True

    def learn(self) -> None:
        """Take the latest measurement as one of the empty room."""
        baseline = self._baseline
        if not baseline.profiles or (self.deviation_db or 0) > 0:
            baseline.add_profile(self._profile)
            if baseline.quiet_s:
                return
        else:
            baseline.add_profile(baseline.profiles.pop(self._nearest_index))
        baseline.quiet_s += 1
        baseline.profiles[0] += (self._profile - baseline.profiles[0]) / min(
            baseline.quiet_s, _PARAMETERS.profile_memory_s
        )
        steps_db = self._levels_db - baseline.quiet_levels_db
        if baseline.has_profile:  # Upward steps are limited, so that a passer-by does not raise the levels.
            steps_db = np.minimum(steps_db, _PARAMETERS.max_level_step_db)
        baseline.quiet_levels_db += steps_db / min(baseline.quiet_s, _PARAMETERS.level_memory_s)


@compile_kernel()
def _compare_profiles(
    history: Float64Array,
    references: Float64Array,
    quiet_levels_db: Float64Array,
    profile: Float64Array,
    levels_db: Float64Array,
) -> tuple[int, float, float]:
    """Fill `profile` and `levels_db`; return the nearest reference, and the deviation and change."""
    thresholds_db = [
        max(_PARAMETERS.min_thresholds_db[k], quiet_levels_db[k] + _PARAMETERS.margins_db[k])
        for k in range(3)
    ]
    change = 0.0
    for k in range(PROFILE_LENGTH):
        profile[k] = 0
        for second in range(HISTORY_S - _PARAMETERS.profile_s, HISTORY_S):
            profile[k] += history[second, k] / _PARAMETERS.profile_s
    for k in range(1, COARSE_LENGTH + 1):
        for second in range(_PARAMETERS.change_s):
            change += (history[second + _PARAMETERS.change_lag_s, k] - history[second, k]) ** 2
    levels_db[2] = 10 * np.log10(change / _PARAMETERS.change_s + 1e-9)

    nearest_index, min_deviation_db = 0, np.inf
    for index in range(len(references)):
        coarse = fine = 1e-9
        for k in range(PROFILE_LENGTH):
            square = (profile[k] - references[index, k]) ** 2
            coarse, fine = (coarse + square, fine) if k < COARSE_LENGTH else (coarse, fine + square)
        coarse_db, fine_db = 10 * np.log10(coarse), 10 * np.log10(fine)
        deviation_db = max(coarse_db - thresholds_db[0], fine_db - thresholds_db[1])
        if deviation_db < min_deviation_db:
            nearest_index, min_deviation_db, levels_db[0], levels_db[1] = (
                index,
                deviation_db,
                coarse_db,
                fine_db,
            )
    return nearest_index, min_deviation_db, levels_db[2] - thresholds_db[2]
