"""Runs one stream through the pipeline, and converts the results to live events."""

import math
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING

from wavesight.core.recording import Recording
from wavesight.detection.records import Event, Intrusion, Update, Window
from wavesight.intrusion.decider import POSSIBLE_PERSON_LABELS
from wavesight.service.config.settings import Settings
from wavesight.service.events import LinkEventEmitter
from wavesight.service.learning.learner import LinkLearner
from wavesight.service.learning.manager import LearningManager
from wavesight.service.learning.periods import Observation
from wavesight.service.links.voting import TransitRule, ZoneEvidence
from wavesight.service.storage.clips import ClipBuffer, ClipStore
from wavesight.source.adapted import Correction

if TYPE_CHECKING:
    from wavesight.service.links.activities import ActivityStream, SharedActivityModel

_RECENT_MOTION_S = 15.0  # Longer than intrusion evidence lasts without motion.
_MAX_CLOCK_ERROR_S = 0.75  # Within the time for which a zone's links count as concurrent.


class SensorContext:
    """What all sensors share. Models load once, so an invalid one fails at start-up."""

    def __init__(self, settings: Settings, clip_store: ClipStore, learning: LearningManager) -> None:
        self.learning, sensitivity = learning, learning.trainer.sensitivity
        self.evidence_by_zone = defaultdict[str, ZoneEvidence](
            partial(ZoneEvidence, sensitivity, TransitRule(sensitivity))
        )
        self.clip_store, self.stores_clips = clip_store, settings.history.clips_mb > 0
        self._activity_model: SharedActivityModel | None = None
        if settings.activity:
            # Imported only when configured, which saves memory and start-up time.
            from wavesight.service.links import activities

            self._activity_model = activities.SharedActivityModel(settings.activity)

    def create_activity_stream(
        self, link_name: str, zone: str, emit: LinkEventEmitter
    ) -> ActivityStream | None:
        """Return a link's activity recognition, if the settings enable it for that link."""
        return self._activity_model.create_stream(link_name, zone, emit) if self._activity_model else None


class Sensor:
    """One analyzer, fed with one stream whose first packet is `offset_s` after the link's first.

    Attributes
    ----------
    window
        The latest window; None if that one is unavailable, or there is none since the last `flush`.
    event
        The motion in progress.
    has_intruder
        Whether that motion has raised an intrusion.
    fault
        Why the packets that arrive carry no information, if that is so.
    last_packet_s
        The latest packet's time, on the stream's clock.
    """

    def __init__(
        self,
        context: SensorContext,
        learner: LinkLearner,
        emit: LinkEventEmitter,
        offset_s: float,
        activities: ActivityStream | None,
    ) -> None:
        self._context, self._emit, self._offset_s, self._activities = context, emit, offset_s, activities
        self._learner, self._zone = learner, context.evidence_by_zone[learner.zone]
        self._correction: Correction | None = None
        self.analyzer = context.learning.trainer.create_analyzer(learner.baseline)
        self.window: Window | None = None
        self.event: Event | None = None
        self.has_intruder = False
        self.fault: str | None = None
        self.last_packet_s = self._last_motion_s = -math.inf
        self._first_packet_s = self._clock_offset_s = math.nan
        self._clip_buffer = ClipBuffer()

    def feed(self, chunk: Recording, now_s: float) -> Update:
        """Analyze the stream's next packets, emit their events, and return the analyzer's update."""
        self._update_clock_offset(chunk, now_s)
        if self._context.stores_clips:
            self._clip_buffer.append_chunk(chunk, moving=self.event is not None)
        if self._activities:
            self._activities.feed(chunk, self._offset_s, self._last_motion_s)
        decider, links_with_person = self.analyzer.decider, self._zone.links_with_person
        if self._learner.correction is not self._correction:
            self._correction = self._learner.correction
            decider.set_model(self._context.learning.trainer.build_model(self._correction))
        # An adapted model has learned the appliances, and passed its adoption test without the prior.
        decider.prior_log_odds = 0.0 if self._correction else self._zone.prior_log_odds
        links_with_person.discard(self._learner.name)
        update = self.analyzer.feed(chunk, person_nearby=bool(links_with_person))
        self._emit_events(update)
        if update.windows:
            self.window = update.windows[-1] if update.windows[-1].available else None
            self.fault = self.analyzer.fault
        if self.window and self.window.source in POSSIBLE_PERSON_LABELS:
            links_with_person.add(self._learner.name)
        return update

    def flush(self) -> None:
        """Close any open motion. The sensor may be fed again, and retains its evidence."""
        self.window = None
        self._zone.links_with_person.discard(self._learner.name)
        if self._activities:
            self._activities.flush(self._offset_s, self._last_motion_s)
        self._emit_events(self.analyzer.finish())

    def to_link_time(self, time_s: float) -> float:
        """Convert the analyzer's time to seconds since the link's first packet."""
        return round(self._offset_s + time_s, 3)

    def _update_clock_offset(self, chunk: Recording, now_s: float) -> None:
        """Map the analyzer's time to the monitor's. Within a visit, only a large error is corrected."""
        if math.isnan(self._first_packet_s):
            self._first_packet_s = float(chunk.time_s[0])
        self.last_packet_s = float(chunk.time_s[-1])
        t = self.last_packet_s - self._first_packet_s
        if has_error := abs(now_s - t - self._clock_offset_s) > _MAX_CLOCK_ERROR_S:
            self._zone.report_timing_error(now_s)
        if has_error or t - self._last_motion_s > _RECENT_MOTION_S:
            self._clock_offset_s = now_s - t

    def _share_decisions(self, update: Update) -> list[Intrusion]:
        """Pass the decisions to the labeler and to the zone's vote, and return the zone's intrusions."""
        intrusions, name = [], self._learner.name
        for decision in update.decisions:
            time_s = self._clock_offset_s + decision.t
            self._context.learning.labeler.add_observation(
                name, Observation(time_s, decision, self._zone.context_label)
            )
            if self._zone.add_decision(name, decision, time_s):
                intrusions.append(Intrusion(decision.t))
        return intrusions

    def _emit_events(self, update: Update) -> None:
        intrusions = self._share_decisions(update)
        for index, event in enumerate(update.events):
            if self.event is None:
                moving_times_s = (float(t) for frames in update.frames for t in frames.time_s[frames.moving])
                decided_s = next((t for t in moving_times_s if t > event.start_s), event.end_s)
                self._emit(
                    "motion_start", t=self.to_link_time(event.start_s), decided_t=self.to_link_time(decided_s)
                )
            self.event, self._last_motion_s = event, event.end_s if event.closed else math.inf
            if event.closed:
                next_start_s = min((later.start_s for later in update.events[index + 1 :]), default=math.inf)
                while intrusions and intrusions[0].t < next_start_s:
                    self._emit_intrusion(intrusions.pop(0))
                self._emit_motion_end(event)
        for intrusion in intrusions:
            self._emit_intrusion(intrusion)

    def _emit_intrusion(self, intrusion: Intrusion) -> None:
        self.has_intruder = self.event is not None
        self._emit("intrusion", t=self.to_link_time(intrusion.t))

    def _emit_motion_end(self, event: Event) -> None:
        self.event, self.has_intruder = None, False
        self._emit(
            "motion_end",
            t=self.to_link_time(event.end_s),
            duration_s=round(event.end_s - event.start_s, 2),
            source=event.source,
            confidence=event.confidence,
            distance_m=event.distance_m,
            save_clip=partial(self._context.clip_store.save_clip, self._clip_buffer.take_clip()),
        )
