import pytest

from tests.support.activity_data import GESTURE_FREQUENCIES_HZ, LOCATION_PROFILES, synthesize_link
from wavesight.io.export import write


@pytest.fixture(scope="session")
def captures(tmp_path_factory):
    """Two gestures in two locations, and other movements under `none`."""
    directory, seeds = tmp_path_factory.mktemp("captures"), iter(range(999))
    for index in range(7):
        for location in LOCATION_PROFILES:
            for name, frequency_hz in GESTURE_FREQUENCIES_HZ.items():
                write(
                    synthesize_link([(1, frequency_hz)], 2, location, next(seeds)),
                    directory / name / location / f"{index}.npz",
                )
            write(
                synthesize_link([(1, 0)], 2, location, next(seeds)),
                directory / "none" / f"{location}{index}.npz",
            )
    return directory


@pytest.fixture(scope="session")
def model(captures, tmp_path_factory):
    from wavesight.training.activity import train_activity

    return train_activity(captures, tmp_path_factory.mktemp("model"), epochs=60).path
