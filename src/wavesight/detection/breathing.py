"""The breathing rate of a still person."""

from wavesight.detection.base import Detector, DetectorContext, FrameBatch
from wavesight.detection.records import round_or_none
from wavesight.signal.breathing import BreathingMeter


class BreathingDetector(Detector):
    """Sets `breaths_per_min` and `breathing_score` of windows."""

    def __init__(self, context: DetectorContext) -> None:
        self._meter = BreathingMeter(1)

    def feed(self, batch: FrameBatch) -> None:
        if batch.frames.is_restart[0]:
            self._meter = BreathingMeter(batch.frames.amplitudes.shape[1])
        for row, amplitudes in batch.amplitudes.items():
            window = batch.windows[row]
            self._meter.add(amplitudes, window["motion"])
            window["breaths_per_min"] = (
                None if window["motion"] else round_or_none(self._meter.rate_per_min, 1)
            )
            window["breathing_score"] = round_or_none(self._meter.score, 2)
