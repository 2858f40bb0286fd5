"""The detectors of every link."""

from collections.abc import Callable

from wavesight.detection.amplitudes import AmplitudeSampler
from wavesight.detection.base import Detector, DetectorContext
from wavesight.detection.breathing import BreathingDetector
from wavesight.detection.events import EventDetector
from wavesight.detection.movers import MoverDetector
from wavesight.detection.presence import PresenceDetector

# In execution order: a detector may read the output of those before it.
DETECTORS: tuple[Callable[[DetectorContext], Detector], ...] = (
    MoverDetector,
    EventDetector,
    AmplitudeSampler,
    BreathingDetector,
    PresenceDetector,
)
