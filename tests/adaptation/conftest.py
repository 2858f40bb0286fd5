import pytest

from tests.support.adaptation_data import SimulatedHome
from wavesight.adaptation.adoption import adapt_link


@pytest.fixture(scope="package")
def home():
    return SimulatedHome(seed=2, chip="esp32")


@pytest.fixture(scope="package")
def samples(home):
    return home.make_samples("pet", range(50), day_count=5) + home.make_samples(
        "resident", range(15), day_count=5
    )


@pytest.fixture(scope="package")
def adaptation(samples):
    return adapt_link(samples)
