"""The analysis of a simulated home."""

from wavesight.analysis.api import analyze
from wavesight.analysis.results import Result
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Mover
from wavesight.simulation.scenes import make_home_scene


def demo(seed: int = 0) -> tuple[Result, tuple[Mover, ...]]:
    """Simulate a home in which a fan, a robot, a dog and an intruder move in turn, and analyze it.

    Parameters
    ----------
    seed
        Selects the room and the movers.

    Returns
    -------
    result : Result
        The analysis.
    movers : tuple of Mover
        The ground truth.
    """
    scene = make_home_scene(seed=seed)
    return analyze(render_scene(scene).recording), scene.movers
