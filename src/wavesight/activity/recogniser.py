"""Activity events from a stream of packets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wavesight.activity.data import BACKGROUND_LABEL
from wavesight.activity.model import ActivityModel, compute_confidence
from wavesight.activity.trigger import STREAM, Trigger
from wavesight.activity.windows import MIN_STEP_COUNT, compute_amplitudes, resample_window
from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.errors import InputError, ModelError
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath

MAX_BUFFERED_PACKET_COUNT = 100_000


@dataclass(frozen=True)
class ActivityEvent:
    """One classified burst of motion.

    Attributes
    ----------
    start_s, end_s : float
        The window, in seconds from the link's first packet.
    activity, location : str or None
        None for the class ``none``, a confidence below the threshold, or a head that the model lacks.
    confidence : float
        Softmax probability of the predicted activity, or of the location if that is the only head.
    """

    start_s: float
    end_s: float
    activity: str | None
    location: str | None
    confidence: float


class _Peak(NamedTuple):
    hop_index: int
    score: float
    window: Float32Array


class Recogniser:
    """Slides a window along one link, and classifies it once per burst of motion.

    Any chunking gives the same events. An event is returned a third of a window after its window ends.

    Parameters
    ----------
    model : path or ActivityModel
        A model directory, or a loaded model that several links use.
    min_confidence : float, optional
        Softmax probability below which a head gives None. By default, each head's value from training.
    """

    def __init__(self, model: FilePath | ActivityModel, *, min_confidence: float | None = None) -> None:
        self.model = model if isinstance(model, ActivityModel) else ActivityModel(model)
        settings = self.model.card.settings
        if self.model.window_s is None or "trigger" not in settings:
            raise ModelError(
                f"the model {self.model.directory.path} cannot process a stream; train it on captures, "
                "or on amplitude windows with --window-s"
            )
        self._trigger = Trigger(**settings["trigger"])
        self._min_confidence: dict[str, float] = settings["min_confidence"]
        if min_confidence is not None:
            self._min_confidence = dict.fromkeys(self._min_confidence, min_confidence)
        self._window_s = self.model.window_s
        self._hop_s = self._window_s / STREAM.hops_per_window
        self._origin_s: float | None = None
        self._time_s = np.empty(0)
        self._amplitudes = np.empty((0, self.model.card.input["channels"]), np.float32)
        self._hop_index = self._refractory_end_hop = STREAM.hops_per_window
        self._previous_score = 0.0
        self._peak: _Peak | None = None

    def feed(self, chunk: Recording) -> list[ActivityEvent]:
        """Process the link's next packets.

        Parameters
        ----------
        chunk : Recording
            Any number of packets, not earlier than those already fed.

        Returns
        -------
        list of ActivityEvent
            The events that became final.
        """
        if not len(chunk):
            return []
        amplitudes = compute_amplitudes(chunk)
        self.model.check_input("amplitude", amplitudes.shape[1], self.model.step_count, f"link {chunk.id}")
        if self._origin_s is None:
            self._origin_s = float(chunk.time_s[0])
        time_s = chunk.time_s - self._origin_s
        if len(self._time_s) and time_s[0] < self._time_s[-1]:
            raise InputError(
                f"time_s of link {chunk.id} decreased by {self._time_s[-1] - time_s[0]:g} s; "
                "create a new Recogniser for a new stream"
            )
        self._time_s = np.concatenate([self._time_s, time_s])
        self._amplitudes = np.concatenate([self._amplitudes, amplitudes])
        events = []
        while (end_s := self._hop_index * self._hop_s) < self._time_s[-1]:
            start, stop = np.searchsorted(self._time_s, [end_s - self._window_s, end_s])
            events += self._process_window(slice(start, stop))
            # Skips a gap of any length in one iteration.
            self._hop_index = max(self._hop_index + 1, int(self._time_s[start] / self._hop_s))
        start = np.searchsorted(self._time_s, end_s - self._window_s)
        start = max(start, len(self._time_s) - MAX_BUFFERED_PACKET_COUNT)
        self._time_s, self._amplitudes = self._time_s[start:], self._amplitudes[start:]
        return events

    def finish(self) -> list[ActivityEvent]:
        """End the stream, and return the pending event, if any."""
        events = self._process_window(slice(None))
        self._time_s, self._amplitudes = self._time_s[:0], self._amplitudes[:0]
        return events + self._classify_peak()

    def _classify_peak(self) -> list[ActivityEvent]:
        peak, self._peak = self._peak, None
        if peak is None:
            return []
        self._refractory_end_hop = peak.hop_index + STREAM.refractory_hop_count
        names, confidences = {}, []
        for head, logits in self.model.session.run(peak.window[None]).items():
            name = self.model.labels[head][int(logits.argmax())]
            confidences.append(float(compute_confidence(logits[0])))
            if name != BACKGROUND_LABEL and confidences[-1] >= self._min_confidence[head]:
                names[head] = name
        end_s = peak.hop_index * self._hop_s
        span_s = round(max(0.0, end_s - self._window_s), 3), round(end_s, 3)
        return [
            ActivityEvent(*span_s, names.get("activity"), names.get("location"), round(confidences[0], 3))
        ]

    def _process_window(self, packets: slice) -> list[ActivityEvent]:
        score, time_s = 0.0, self._time_s[packets]
        if self._covers_window(time_s):
            window = resample_window(self._amplitudes[packets], time_s, self.model.step_count)
            score = self._trigger.score_window(window)
            # Only a rising score starts an event: a falling one is the previous event leaving the window.
            threshold = max(self._trigger.threshold, self._peak.score if self._peak else self._previous_score)
            if score > threshold and self._hop_index >= self._refractory_end_hop:
                self._peak = _Peak(self._hop_index, score, window)
        self._previous_score = score
        is_final = self._peak and self._hop_index - self._peak.hop_index >= STREAM.peak_delay_hop_count
        return self._classify_peak() if is_final else []

    def _covers_window(self, time_s: Float64Array) -> bool:
        if len(time_s) < MIN_STEP_COUNT:
            return False
        covered_s = time_s[-1] - time_s[0] - np.diff(time_s).max()
        return bool(covered_s >= STREAM.min_coverage_fraction * self._window_s)
