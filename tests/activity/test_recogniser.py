from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.activity_data import synthesize_link
from wavesight.activity.model import ActivityModel
from wavesight.activity.prediction import predict
from wavesight.activity.recogniser import Recogniser
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording

MOVEMENTS = [(3, 1.5), (7, 9.0), (11, 0), (14, 9.0)]


@pytest.fixture(scope="module")
def loaded_model(model):
    return ActivityModel(model)


def collect_events(model, link, boundaries=(), **options):
    recognizer = Recogniser(model, **options)
    chunks = [link[start:end] for start, end in pairwise([0, *sorted(boundaries), len(link)])]
    return [event for chunk in chunks for event in recognizer.feed(chunk)] + recognizer.finish()


@pytest.mark.parametrize("location", ["kitchen", "hall"])
def test_gesture_emits_one_event_with_location(loaded_model, location):
    events = collect_events(loaded_model, synthesize_link(MOVEMENTS, 17, location, 1000), min_confidence=0.5)
    assert [event.activity for event in events] == ["sweep", "flick", None, "flick"]
    assert {event.location for event in events} == {location}
    np.testing.assert_allclose([event.start_s + 1 for event in events], [3, 7, 11, 14], atol=0.25)


def test_finish_emits_event_of_single_window_stream(loaded_model):
    (event,) = collect_events(
        loaded_model, synthesize_link([(1, 1.5)], 2, "hall", 1006)[:-2], min_confidence=0.5
    )
    assert (event.start_s, event.activity) == (0, "sweep")


def test_static_channel_emits_no_events(loaded_model):
    assert collect_events(loaded_model, synthesize_link([], 60, "hall", 1001)) == []


def test_confidence_below_threshold_gives_none(loaded_model):
    events = collect_events(loaded_model, synthesize_link(MOVEMENTS, 17, "hall", 1000), min_confidence=1.01)
    assert [(event.activity, event.location) for event in events] == [(None, None)] * 4


@given(boundaries=st.lists(st.integers(0, 850), max_size=40))
def test_events_are_independent_of_chunking(loaded_model, boundaries):
    link = synthesize_link(MOVEMENTS, 17, "hall", 1002)
    assert collect_events(loaded_model, link, boundaries) == collect_events(loaded_model, link)


def test_long_packet_gap_is_skipped_without_event(loaded_model):
    link = synthesize_link([(3, 9.0), (9, 9.0)], 12, "hall", 1003)
    link_with_gap = Recording(link.csi, link.time_s + 3e7 * (np.arange(len(link)) >= 300))
    assert [round(event.start_s + 1) for event in collect_events(loaded_model, link_with_gap)] == [
        3,
        30_000_009,
    ]


def test_channel_count_mismatch_raises(loaded_model):
    with pytest.raises(InputError, match=r"16 channels.*52"):
        Recogniser(loaded_model).feed(Recording(np.ones((5, 52)), np.arange(5)))


def test_predict_classifies_short_capture_and_segments_long_capture(loaded_model):
    short = predict(loaded_model, synthesize_link([(1, 1.5)], 2, "kitchen", 1004))
    assert (short.activity, short.location, short.start_s) == ([2], [1], None)
    long = predict(loaded_model, synthesize_link(MOVEMENTS[1:3], 14, "hall", 1005))
    assert (long.activity, long.location, len(long.start_s)) == ([0, -1], [0, 0], 2)


def test_directory_prediction_lists_file_paths(loaded_model, captures):
    result = predict(loaded_model, captures)
    class_by_file = dict(zip(result.files, result.activity, strict=True))
    assert result.labels["activity"][class_by_file["flick/hall/3.npz"]] == "flick"
