"""Short labeled captures of three activities in two locations of one room."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np

from wavesight.core.ranges import check_range
from wavesight.core.text import FilePath
from wavesight.simulation.files import guard_dataset, write_scenes
from wavesight.simulation.scene import Kind, Mover, Scene

ACTIVITIES = {"wave": Kind.IN_PLACE, "walk": Kind.WALK, "run": Kind.RUN}
LOCATIONS_M = {"door": (0.6, 0.8, 2.0, 2.2), "sofa": (3.8, 1.0, 5.2, 2.4)}
DURATION_S = 3.0
MOTION_INTERVAL_S = (0.7, 2.3)
MAX_REPETITION_COUNT = 1000


def simulate_activities(
    output: FilePath,
    *,
    repetitions: int = 8,
    seed: int = 0,
    force: bool = False,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> list[Path]:
    """Write 3 s captures of waving, walking and running in two locations, for `train_activity`.

    Parameters
    ----------
    output : path-like
        The directory for ``ACTIVITY/LOCATION/NUMBER.npz``. An earlier simulated set in it is replaced.
    repetitions : int
        Number of captures per activity and location, 1 to 1000.
    seed : int
        Seed of the routes and the noise. The room is the same for every seed.
    force : bool
        Write into a directory that contains other files, and replace those with the same names.
    on_progress : callable
        Receives the completed fraction, from 0 to 1.

    Returns
    -------
    list of Path
        The captures.
    """
    check_range("repetitions", repetitions, 1, MAX_REPETITION_COUNT)
    rng, scenes = np.random.default_rng(seed), {}
    for activity, location, number in product(ACTIVITIES, LOCATIONS_M, range(1, repetitions + 1)):
        mover = Mover(ACTIVITIES[activity], *MOTION_INTERVAL_S, zone_m=LOCATIONS_M[location])
        path = Path(output, activity, location, f"{number:03d}.npz")
        scenes[path] = Scene((mover,), DURATION_S, seed=int(rng.integers(2**31)))
    with guard_dataset(Path(output), "*/*/[0-9]*.npz", list(scenes), force):
        write_scenes(scenes, on_progress)
    return list(scenes)
