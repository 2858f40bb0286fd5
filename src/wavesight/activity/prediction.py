"""`predict`: activity and location for a data set or a capture, without torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from wavesight.activity.data import HEADS, UNKNOWN, ActivityData
from wavesight.activity.layouts import ActivitySource, find_windows
from wavesight.activity.model import ActivityModel, compute_confidence
from wavesight.activity.recogniser import Recogniser
from wavesight.activity.windows import check_packet_count, compute_amplitudes, resample_window
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath

MAX_SINGLE_WINDOW_RATIO = 1.5
CHUNK_PACKET_COUNT = 4096


@dataclass(frozen=True)
class Prediction:
    """One entry per window of a data set, or per event in a long capture.

    Attributes
    ----------
    activity, location : list of int
        Indices into `labels`; -1 for a head that the model lacks and, in events, for "none of these".
    confidence : list of float
        Softmax probability of the first head's predicted class.
    labels : dict of list of str
        Class names per head.
    simulated : bool
        Whether the data or the model's training data is simulated.
    start_s, end_s : list of float or None
        For events only: seconds from the first packet.
    files : list of str or None
        For a directory of captures only: relative paths.
    """

    activity: list[int]
    location: list[int]
    confidence: list[float]
    labels: dict[str, list[str]]
    simulated: bool
    start_s: list[float] | None = None
    end_s: list[float] | None = None
    files: list[str] | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the object that ``predict --json`` prints."""
        return {key: value for key, value in asdict(self).items() if value is not None}


def predict(model: FilePath | ActivityModel, data: ActivitySource | Recording) -> Prediction:
    """Classify each window of a data set, or the events in a capture.

    Parameters
    ----------
    model : path or ActivityModel
        A directory from `train_activity` or `compress`.
    data : path, ActivityData or Recording
        Any layout that `load_activity` reads, with or without labels, or one capture. A capture up to 1.5
        windows long is one window; a longer one is searched for events.

    Returns
    -------
    Prediction
        Class indices and confidences, one per window or event.
    """
    model = model if isinstance(model, ActivityModel) else ActivityModel(model)
    if isinstance(data, Recording):
        return _predict_recording(model, data)
    if (windows := find_windows(data, "test", model.step_count)) is not None:
        return _predict_windows(model, windows)
    from wavesight.activity.captures import read_link  # Deferred: the capture readers import slowly.

    assert not isinstance(data, ActivityData)
    return _predict_recording(model, read_link(Path(data), model.card.input.get("link")))


def _predict_windows(model: ActivityModel, data: ActivityData) -> Prediction:
    logits = model.compute_logits(data)
    activity, location = (
        logits[head].argmax(1).tolist() if head in logits else [UNKNOWN] * len(data) for head in HEADS
    )
    confidence = compute_confidence(next(iter(logits.values()))).astype(float).round(3).tolist()
    simulated = data.simulated or model.card.simulated
    files = None if data.files is None else data.files.tolist()
    return Prediction(activity, location, confidence, model.labels, simulated, files=files)


def _predict_recording(model: ActivityModel, link: Recording) -> Prediction:
    name = f"link {link.id}"
    check_packet_count(link, name)
    if model.window_s is None or link.duration_s <= MAX_SINGLE_WINDOW_RATIO * model.window_s:
        window = resample_window(compute_amplitudes(link), link.time_s, model.step_count)
        return _predict_windows(model, ActivityData(window[None], simulated=link.simulated, name=name))
    recognizer = Recogniser(model)
    chunks = (link[start : start + CHUNK_PACKET_COUNT] for start in range(0, len(link), CHUNK_PACKET_COUNT))
    events = [event for chunk in chunks for event in recognizer.feed(chunk)] + recognizer.finish()

    def get_class_index(head: str, class_name: str | None) -> int:
        return UNKNOWN if class_name is None else model.labels[head].index(class_name)

    return Prediction(
        [get_class_index("activity", event.activity) for event in events],
        [get_class_index("location", event.location) for event in events],
        [event.confidence for event in events],
        model.labels,
        link.simulated or model.card.simulated,
        [event.start_s for event in events],
        [event.end_s for event in events],
    )
