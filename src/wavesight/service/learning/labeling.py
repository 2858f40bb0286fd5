"""Infers who moved from the alarm's transitions.

An absence counts if the owner ends it and nothing but motion suggests an intruder. Its alarms cannot
disqualify it: until the pet is learned every absence has some, and those are the samples that matter.
"""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable

from wavesight.adaptation.samples import MAX_DECISION_COUNT
from wavesight.core.clock import Clock
from wavesight.service.alarm import Alarm
from wavesight.service.config.alarm import AlarmSettings
from wavesight.service.events import AlarmMode, LiveEvent
from wavesight.service.learning.batches import SampleBatch
from wavesight.service.learning.periods import Absence, LinkSamples, Observation, PeopleWindow

logger = logging.getLogger(__name__)

EXIT_MARGIN_S = 60.0  # After the exit delay, for an owner who is slow to leave.
ENTRY_MARGIN_S = 120.0  # Before the entry delay, for an owner who is slow to disarm.
BEFORE_ARMING_S, AFTER_ARMING_S, AFTER_DISARM_S = 60.0, 30.0, 120.0
_SUSPICIOUS_EVENT_TYPES = ("tamper", "outage", "pin_locked")
LABELING_EVENT_TYPES = ("alarm", "bypass", *_SUSPICIOUS_EVENT_TYPES)

type BatchHandler = Callable[[SampleBatch, dict[str, LinkSamples], set[str]], None]


class SampleLabeler:
    """Passes each finished period to `handle_batch`, with the zones to omit. For the engine's thread."""

    def __init__(
        self, settings: AlarmSettings, alarm: Alarm, clock: Clock, handle_batch: BatchHandler
    ) -> None:
        self._settings, self._alarm, self._clock, self._handle_batch = settings, alarm, clock, handle_batch
        self._recent: defaultdict[str, deque[Observation]] = defaultdict(
            lambda: deque(maxlen=MAX_DECISION_COUNT)
        )
        self._mode: AlarmMode | None = alarm.mode
        self._was_armed = alarm.is_armed
        # An absence that a restart interrupts had an outage, so it is not resumed.
        self._absence: Absence | None = None
        self._window: PeopleWindow | None = None
        self._absence_end_s = -math.inf

    def add_observation(self, link: str, observation: Observation) -> None:
        """Pass a link's decision to the periods in progress."""
        self._recent[link].append(observation)
        for period in (self._absence, self._window):
            if period:
                period.add_observation(link, observation)

    def handle_event(self, event: LiveEvent) -> None:
        """Follow an event of `LABELING_EVENT_TYPES`."""
        if event["type"] == "alarm":
            if event["mode"] != self._mode:
                self._handle_mode_change(event)
            self._mode, self._was_armed = event["mode"], event["state"] not in ("disarmed", "arming")
        elif self._absence and event["type"] == "bypass":
            self._absence.excluded_zones.add(event["zone"])
        elif self._absence and event.get("zone") not in self._absence.excluded_zones:
            logger.info("nothing is learned from this absence, because of the event %s", event["type"])
            self._absence = None

    def report_person(self, end_time: float) -> None:
        """Discard the absence in progress, if a person moved in it until `end_time`."""
        if self._absence and end_time >= self._absence.start_time:
            self._absence = None

    def close_expired_window(self, now_s: float) -> None:
        """Finish the window with people once it has passed, and release decisions too old for one."""
        if self._window and now_s > self._window.end_s:
            self.close_window()
        for link in [
            link for link, items in self._recent.items() if now_s - items[-1].time_s > BEFORE_ARMING_S
        ]:
            del self._recent[link]

    def close_window(self) -> None:
        """Finish the window with people, if there is one."""
        if window := self._window:
            self._window = None
            start_time, end_time = self._to_wall_time(window.start_s), self._to_wall_time(window.end_s)
            batch = SampleBatch(kind="people", id=window.event_id, start_time=start_time, end_time=end_time)
            self._handle_batch(batch, window.build_samples(), set())

    def _handle_mode_change(self, event: LiveEvent) -> None:
        now_s, absence, self._absence = self._clock.get_time_s(), self._absence, None
        end_s = now_s - self._settings.entry_delay_s - ENTRY_MARGIN_S
        if absence and end_s > absence.start_s:
            # The system clock may have stepped meanwhile, and a later mark must find the absence either way.
            times = absence.start_time, self._to_wall_time(absence.start_s), self._to_wall_time(end_s)
            end_time = max(times[2], times[0] + end_s - absence.start_s)
            batch = SampleBatch(kind="absence", id=event["id"], start_time=min(times), end_time=end_time)
            self._handle_batch(batch, absence.build_samples(end_s), absence.excluded_zones)
        # Disarming and arming again at once is how an owner silences a false alarm from afar.
        is_rearming = event["mode"] == "armed_away" and now_s - self._absence_end_s <= AFTER_DISARM_S
        if is_rearming:
            self._window = None
        self.close_window()
        if self._mode == "armed_away":
            self._absence_end_s = now_s
        if event["mode"] == "armed_away":
            start_s = now_s + self._settings.exit_delay_s + EXIT_MARGIN_S
            self._absence = Absence(start_s, self._to_wall_time(start_s))
            self._absence.excluded_zones |= self._alarm.bypassed_zones
            self._window = None if is_rearming else self._create_arming_window(event["id"], now_s)
        elif self._was_armed and (event["mode"] is None or self._mode == "armed_away"):
            self._window = PeopleWindow(event["id"], now_s, now_s + AFTER_DISARM_S)

    def _create_arming_window(self, event_id: int, now_s: float) -> PeopleWindow:
        window = PeopleWindow(event_id, now_s - BEFORE_ARMING_S, now_s + AFTER_ARMING_S)
        for link, observations in self._recent.items():
            for observation in observations:
                window.add_observation(link, observation)
        return window

    def _to_wall_time(self, time_s: float) -> float:
        return self._clock.get_wall_time_s() + time_s - self._clock.get_time_s()
