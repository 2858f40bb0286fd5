import pytest

from wavesight.simulation.site import simulate_site
from wavesight.training.position import LabeledSite


@pytest.fixture(scope="session")
def mesh():
    """A short simulated walk in a full mesh of eight radios."""
    simulated = simulate_site((6, 7), duration_s=40, receivers=7, mesh=True, channels=2, rate_hz=3, seed=5)
    return LabeledSite.from_simulation("mesh", simulated)
