"""The streaming analyzer, through which files and live links both pass."""

from typing import Any, TypedDict

from wavesight.analysis.health import FAULT_MESSAGES, HealthMeter
from wavesight.analysis.results import Health
from wavesight.core.recording import Recording, validate_carrier_hz
from wavesight.detection.base import WINDOW_HOPS, WINDOW_S, DetectorContext, FrameBatch
from wavesight.detection.baseline import LinkBaseline
from wavesight.detection.movers import MoverDetector
from wavesight.detection.records import Update, Window
from wavesight.detection.registry import DETECTORS
from wavesight.intrusion.alarm import DEFAULT_SENSITIVITY
from wavesight.intrusion.model import ModelSpec
from wavesight.signal.frames import HOP_S, Frames, FrontEnd
from wavesight.signal.motion import Fault, MotionSettings

MAX_GAP_WINDOW_RATIO = 10  # Gap windows per decided window, so that a wrong clock cannot fill the memory.
_FAULTS: dict[float, Fault] = {fault.value: fault for fault in Fault}


class AnalyzerOptions(TypedDict, total=False):
    """The keyword arguments of `Analyzer`."""

    carrier_hz: float | None
    motion: MotionSettings | None
    model: ModelSpec
    sensitivity: float


class Analyzer:
    """Windows, events and intrusions of one link, from chunks of its packets in time order.

    The analysis is causal, and any chunking gives the same result.

    Parameters
    ----------
    carrier_hz
        Carrier frequency, for chunks that state none.
    motion
        Thresholds of the motion detector, in place of the defaults.
    model
        A model directory, in place of the bundled model.
    sensitivity
        From 0 (fewest false alarms) to 1 (fewest missed people). It applies to motion and to intrusions.
    baseline
        What an earlier analyzer learned about this link. It is updated in place.

    Attributes
    ----------
    baseline
        The link's quiet state, as learned so far.
    decider
        The link's `Decider`, whose model and prior may change between feeds.

    Examples
    --------
    >>> import numpy as np
    >>> noise = 1 + 0.05 * np.random.default_rng(0).standard_normal((500, 52))
    >>> link = Recording(csi=noise, time_s=np.arange(500) / 100)
    >>> analyzer = Analyzer()
    >>> [len(analyzer.feed(link[start : start + 250]).windows) for start in (0, 250)]
    [6, 10]
    """

    def __init__(
        self,
        *,
        carrier_hz: float | None = None,
        motion: MotionSettings | None = None,
        model: ModelSpec = None,
        sensitivity: float = DEFAULT_SENSITIVITY,
        baseline: LinkBaseline | None = None,
    ) -> None:
        self._default_carrier_hz = self._carrier_hz = validate_carrier_hz(carrier_hz)
        self.baseline = baseline or LinkBaseline()
        context = DetectorContext(motion or MotionSettings(), model, sensitivity, self.baseline)
        self._detectors = [create_detector(context) for create_detector in DETECTORS]
        self.decider = next(item.decider for item in self._detectors if isinstance(item, MoverDetector))
        self._front_end = FrontEnd(motion, sensitivity, self.baseline.noise_floor)
        self._health = HealthMeter()
        self._fault = Fault.NONE
        self._last_window_s = 0.0
        self._gap_window_budget = 0

    @property
    def health(self) -> Health:
        """Statistics of the packets so far, and what the link cannot measure."""
        return self._health.build_health(self._carrier_hz, self._front_end.counts)

    @property
    def fault(self) -> str | None:
        """Why the latest packets allow no decision, such as a constant buffer or only noise."""
        return FAULT_MESSAGES.get(self._fault)

    def feed(self, chunk: Recording, *, person_nearby: bool = False) -> Update:
        """Analyze the link's next packets.

        Parameters
        ----------
        chunk
            Any number of packets, none earlier than those already fed.
        person_nearby
            Whether another link of the same room sees a person moving. That starts presence on this link.

        Returns
        -------
        Update
            The windows, events and intrusions that these packets complete.
        """
        packet_count, rx, tx, tone_count = chunk.csi.shape
        if not packet_count:
            return Update()
        layout = rx, tx, tone_count, chunk.carrier_hz
        update = Update() if layout == self.baseline.layout else self.finish()
        if layout != self.baseline.layout:
            self.baseline.reset()
            self.baseline.layout = layout
        parts = self._front_end.feed(chunk)
        self._carrier_hz = chunk.carrier_hz or self._default_carrier_hz
        self._health.add(chunk)
        for frames in parts:
            self._run_detectors(frames, update, person_nearby)
        return update

    def finish(self) -> Update:
        """Close the open event, because the link has ended or stopped. It may be fed again later.

        Returns
        -------
        Update
            The remaining windows, and the closed event.
        """
        update = Update()
        for frames in self._front_end.finish():
            self._run_detectors(frames, update)
        for detector in self._detectors:
            detector.finish(update)
        return update

    def _run_detectors(self, frames: Frames, update: Update, person_nearby: bool = False) -> None:
        update.frames.append(frames)
        first_row = -round(frames.time_s.item(0) / HOP_S) % WINDOW_HOPS
        windows: dict[int, dict[str, Any]] = {
            row: {
                "t": frames.time_s.item(row),
                "motion_score": round(frames.score.item(row), 3),
                "motion": frames.moving.item(row),
            }
            for row in range(first_row, len(frames), WINDOW_HOPS)
        }
        batch = FrameBatch(frames, self._carrier_hz, windows, update, person_nearby)
        for detector in self._detectors:
            detector.feed(batch)
        for row, fields in batch.windows.items():
            self._fault = _FAULTS[frames.fault.item(row)]
            self._health.add_window(frames.interval_s.item(row), self._fault)
            if self._fault or fields["motion_score"] >= 0:
                update.windows += self._fill_gap(fields["t"])
                update.windows.append(
                    Window(fields["t"], available=False) if self._fault else Window(**fields)
                )

    def _fill_gap(self, t: float) -> list[Window]:
        """Return unavailable windows for the time between the previous window and `t`."""
        last_s, self._last_window_s = self._last_window_s or t, t
        indices = range(round(last_s / WINDOW_S) + 1, round(t / WINDOW_S))[: self._gap_window_budget]
        self._gap_window_budget += MAX_GAP_WINDOW_RATIO - len(indices)
        return [Window(index * WINDOW_S, available=False) for index in indices]
