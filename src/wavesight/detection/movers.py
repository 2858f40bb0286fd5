"""The class of the mover, and intrusions."""

from wavesight.detection.base import Detector, DetectorContext, FrameBatch
from wavesight.detection.records import Intrusion
from wavesight.intrusion.decider import Decider


class MoverDetector(Detector):
    """Runs the `Decider`, and passes its decisions to later detectors."""

    def __init__(self, context: DetectorContext) -> None:
        self.decider = Decider(context.model, context.sensitivity)

    def feed(self, batch: FrameBatch) -> None:
        batch.decisions = self.decider.feed(batch.frames, batch.carrier_hz)
        batch.update.decisions += batch.decisions
        batch.update.intrusions += [
            Intrusion(decision.t) for decision in batch.decisions if decision.intrusion
        ]
