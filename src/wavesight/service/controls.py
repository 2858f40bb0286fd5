"""The owner's commands other than arming, as the library, the dashboard and MQTT give them."""

from typing import get_args

from wavesight.core.clock import Clock
from wavesight.core.errors import InputError
from wavesight.service.alarm import Alarm
from wavesight.service.events import Appliance, EventEmitter
from wavesight.service.learning.learner import validate_request
from wavesight.service.learning.manager import LearningManager
from wavesight.service.learning.requests import LinkAction, LinkRequest
from wavesight.service.links.zones import Zone, ZoneRegistry

APPLIANCES: tuple[Appliance, ...] = get_args(Appliance)


class Controls:
    """Validates and authorizes commands. Thread-safe; `by` names the caller in the event.

    An unknown name raises `InputError`, and a missing or wrong PIN `RefusedError`.
    """

    def __init__(
        self,
        alarm: Alarm,
        zones: ZoneRegistry,
        learning: LearningManager,
        clock: Clock,
        emit: EventEmitter,
    ) -> None:
        self._alarm, self._zones, self._learning = alarm, zones, learning
        self._clock, self._emit = clock, emit

    def set_bypass(
        self, zone: str, is_bypassed: bool, pin: str | None = None, *, by: str, trusted: bool = True
    ) -> None:
        """Exclude a zone from the alarm until the next disarm, or include it again."""
        self._alarm.set_bypass(self._get_zone(zone).name, is_bypassed, pin, by=by, trusted=trusted)

    def set_context(self, zone: str, appliance: str, is_running: bool, *, by: str) -> None:
        """State that an appliance runs in a zone. That needs no PIN, since its effect is bounded."""
        if appliance not in APPLIANCES:
            raise InputError(f"appliance must be one of {', '.join(APPLIANCES)}, got {appliance!r:.40}")
        target = self._get_zone(zone)
        if target.evidence.context.set_running(appliance, is_running, self._clock.get_time_s()):
            self._emit("context", zone=target.name, appliance=appliance, running=is_running, by=by)

    def reset_baseline(self, link: str, pin: str | None = None, *, by: str) -> None:
        """Discard a link's noise floor and profile."""
        self._submit_request("reset_baseline", link, pin, by)

    def roll_back_model(self, link: str, pin: str | None = None, *, by: str) -> None:
        """Return a link to the model that it had before the last adoption."""
        self._submit_request("roll_back_model", link, pin, by)

    def reset_learning(self, link: str, pin: str | None = None, *, by: str) -> None:
        """Discard a link's samples and adapted models."""
        self._submit_request("reset_learning", link, pin, by)

    def _submit_request(self, action: LinkAction, link: str, pin: str | None, by: str) -> None:
        if self._alarm.mode is not None:
            self._alarm.authorize_caller(pin, by)
        request = LinkRequest(action=action, link=link, by=by)
        validate_request(request, self._learning.learners)
        self._learning.submit_request(request)

    def _get_zone(self, name: str) -> Zone:
        if zone := self._zones.find_zone(name):
            return zone
        names = ", ".join(zone.name for zone in self._zones)
        raise InputError(f"zone must be one of {names:.500}, got {name!r:.80}")
