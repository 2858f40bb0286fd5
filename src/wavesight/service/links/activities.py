"""Activity and fall events, on the links that an activity model applies to."""

import logging

from wavesight.activity.recogniser import ActivityEvent, Recogniser
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.service.config.links import ActivitySettings
from wavesight.service.config.names import make_slug
from wavesight.service.events import LinkEventEmitter
from wavesight.service.links.ids import get_transmitter_id

logger = logging.getLogger(__name__)


class SharedActivityModel:
    """The activity model, loaded once. `transmitter_id` is the only transmitter that it accepts, if any."""

    def __init__(self, settings: ActivitySettings) -> None:
        self.model = Recogniser(settings.model).model
        self.fall_labels = set(map(make_slug, settings.falls))
        self._link_names = settings.links
        training_id = self.model.card.input.get("link")
        self.transmitter_id = (
            get_transmitter_id(training_id) if training_id and settings.links is None else None
        )

    def create_stream(self, link_name: str, zone: str, emit: LinkEventEmitter) -> ActivityStream | None:
        """Return the recognition state for a link, unless `activity.links` excludes that link."""
        is_included = self._link_names is None or link_name in self._link_names
        return ActivityStream(self, zone, emit) if is_included else None


class ActivityStream:
    """Recognizes activities on one link. An incompatible stream gives one notice, and is then skipped."""

    def __init__(self, shared: SharedActivityModel, zone: str, emit: LinkEventEmitter) -> None:
        self._shared, self._zone, self._emit = shared, zone, emit
        self._recognizer: Recogniser | None = None
        self._incompatible_stream_id: str | None = None

    def feed(self, chunk: Recording, offset_s: float, last_motion_s: float) -> None:
        """Process the next packets. `last_motion_s` is on the stream's clock, which starts at `offset_s`."""
        if chunk.id == self._incompatible_stream_id:
            return
        try:
            if self._shared.transmitter_id not in (None, get_transmitter_id(chunk.id)):
                raise InputError(
                    f"the model was trained on {self._shared.transmitter_id}; see activity.links"
                )
            self._recognizer = self._recognizer or Recogniser(self._shared.model)
            self._emit_events(self._recognizer.feed(chunk), offset_s, last_motion_s)
        except InputError as error:
            logger.info("no activity recognition on stream %s", chunk.id, exc_info=True)
            self._recognizer, self._incompatible_stream_id = None, chunk.id
            self._emit("notice", reason=f"No activities here: {error}")

    def flush(self, offset_s: float, last_motion_s: float) -> None:
        """Emit any pending activity, and start anew with the next chunk."""
        recognizer, self._recognizer = self._recognizer, None
        if recognizer:
            self._emit_events(recognizer.finish(), offset_s, last_motion_s)

    def _emit_events(self, events: list[ActivityEvent], offset_s: float, last_motion_s: float) -> None:
        for event in events:
            is_unrecognized = event.activity is None and "activity" in self._shared.model.labels
            if is_unrecognized and event.start_s > last_motion_s:
                continue  # Noise in a still room, which would fill the history.
            t = round(offset_s + event.end_s, 3)
            details = {"t": t, "location": event.location, "confidence": event.confidence}
            self._emit("activity", activity=event.activity, **details)
            if event.activity and make_slug(event.activity) in self._shared.fall_labels:
                self._emit("fall", place=event.location or self._zone, **details)
