import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavesight.core.packet_rate import PacketRateMeter
from wavesight.core.recording import Recording

# Two bursts of 5 s at 100 Hz, 8 s apart.
TIME_S = np.concatenate([np.arange(501), 1300 + np.arange(501)]) / 100


@given(st.lists(st.integers(0, len(TIME_S)), max_size=5))
def test_rate_excludes_gaps_for_any_chunking(split_indices):
    meter = PacketRateMeter()
    for chunk in np.split(TIME_S, sorted(split_indices)):
        meter.add(chunk)
    assert meter.rate_hz == pytest.approx(100)
    assert (meter.packet_count, meter.gap_count, meter.max_interval_s, meter.duration_s) == (1002, 1, 8, 18)


@pytest.mark.parametrize(
    ("time_s", "expected_hz"), [(TIME_S, 100), ([], None), ([3, 3], None), ([0, 5], None)]
)
def test_recording_uses_same_rate_definition(time_s, expected_hz):
    assert Recording(np.ones((len(time_s), 52)), time_s).rate_hz == pytest.approx(expected_hz)
