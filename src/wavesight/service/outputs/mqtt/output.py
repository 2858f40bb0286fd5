"""The MQTT output: discovery, retained states and commands."""

import json
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping

from wavesight.core.errors import InputError
from wavesight.service.config.credentials import RefusedError
from wavesight.service.controls import APPLIANCES
from wavesight.service.events import LiveEvent
from wavesight.service.outputs.mqtt.alerts import AlertPublisher, TriggerPublisher
from wavesight.service.outputs.mqtt.connection import BrokerConnection
from wavesight.service.outputs.mqtt.discovery import (
    ELSEWHERE,
    NOBODY,
    STATES_BY_SOURCE,
    Device,
    parse_platforms,
)
from wavesight.service.outputs.mqtt.state_file import MqttStateFile
from wavesight.service.outputs.protocol import Output, OutputContext
from wavesight.service.snapshot import PositionState, ZoneState

logger = logging.getLogger(__name__)

MAX_COMMAND_LENGTH = 1024
# Bounds the events that clients without the PIN can add to the history, for each topic.
MAX_CLIENT_EVENTS_PER_MINUTE = 5
_BYPASS_STATES_BY_ACTION = {"bypass": True, "end_bypass": False}


class MqttOutput(Output):
    """Mirrors the monitor to a broker. States are retained, and sent on each change and each connection."""

    name = "MQTT"

    def __init__(self, context: OutputContext) -> None:
        settings = context.settings
        assert settings.mqtt
        self._context, self._device = context, Device(settings, context.areas)
        self._base_topic = self._device.base_topic
        self._command_topic = f"{self._base_topic}/alarm/set"
        self._ack_topic = f"{self._base_topic}/trigger/ack"
        self._birth_topic = f"{settings.mqtt.discovery_prefix}/status"
        self._switches_by_topic = {
            f"{self._base_topic}/zone/{slug}/{appliance}/set": (zone_name, appliance)
            for zone_name, slug in settings.zone_slugs.items()
            for appliance in APPLIANCES
        }
        self._trusts_clients = settings.mqtt.allow_disarm_without_pin and settings.alarm.pin_hash is None
        self._state_file = MqttStateFile(context.state_directory)
        self._connection = BrokerConnection(
            settings.mqtt,
            self._base_topic,
            self._state_file,
            self,
            retained_topics=[self._device.config_topic],
            subscriptions=[self._command_topic, self._ack_topic, self._birth_topic, *self._switches_by_topic],
            is_replay=settings.replay_only,
        )
        self._alerts = AlertPublisher(self._connection, self._state_file, context.alarm)
        self._triggers = TriggerPublisher(self._connection, self._state_file)
        self._lock = threading.RLock()
        self._payloads: dict[str, str] = {}
        self._zone_names = dict.fromkeys(settings.zone_names)
        self._is_armed = context.alarm.mode is not None
        self._event_times_s = defaultdict[str, deque[float]](
            lambda: deque(maxlen=MAX_CLIENT_EVENTS_PER_MINUTE)
        )
        self._has_reported_problem = False
        self.problem: str | None = "not connected yet"
        self.queues = [self._alerts.queue, self._triggers.queue]

    def start(self) -> None:
        """Start connecting and delivering."""
        self._connection.start()
        super().start()

    def close(self) -> None:
        """Finish delivering, and disconnect."""
        super().close()
        self._connection.close()

    def publish_event(self, event: LiveEvent) -> None:
        """Publish any event on `events`, and update the entities that it concerns."""
        if event["type"] == "alarm":
            self._alerts.handle_alarm_event(event)
            was_armed, self._is_armed = self._is_armed, event["mode"] is not None
            if self._is_armed != was_armed and self._context.settings.alarm.pin_hash:
                self._publish_config()
        elif event["type"] == "activity" and event["activity"] is not None:
            self._publish_message("activity", json.dumps({**event, "event_type": "activity"}))
        self._publish_message("events", json.dumps(event))

    def publish_zone(self, zone: ZoneState) -> None:
        """Publish a zone's changed states. None becomes `None`, which Home Assistant shows as unknown."""
        if zone["name"] not in self._zone_names:
            with self._lock:
                self._zone_names[zone["name"]] = None
                self._publish_config()
        speed_mps, breaths_per_min, rate_hz = zone["speed_mps"], zone["breaths_per_min"], zone["rate_hz"]
        states: dict[str, object] = {
            "motion": zone["motion"],
            "person": zone["person"],
            "occupancy": zone["occupancy"],
            "source": STATES_BY_SOURCE.get(zone["source"]),
            "speed": None if speed_mps is None else round(speed_mps, 1),
            "breathing": None if breaths_per_min is None else round(breaths_per_min),
            "link": zone["available"],
            "problem": zone["problem"] is not None,
            # Quantized, so that jitter does not fill Home Assistant's recorder.
            "packet_rate": round(rate_hz) if rate_hz < 30 else 5 * round(rate_hz / 5),
            "bypassed": zone["bypassed"],
            "assessment": json.dumps(zone["assessment"]),
            **{appliance: appliance in zone["context"] for appliance in APPLIANCES},
        }
        slug = self._context.settings.zone_slugs[zone["name"]]
        self._set_group_states(f"zone/{slug}", states, is_available=zone["available"])

    def publish_status(self, *, tampered: bool, has_problem: bool, position: PositionState | None) -> None:
        """Publish the changed states that belong to no zone."""
        self._set_state("tamper", tampered)
        self._set_state("problem", has_problem)
        if position:
            area = NOBODY if position["x_m"] is None else position["zone"] or ELSEWHERE
            states = {"zone": area, "restricted": position["restricted"]}
            self._set_group_states("position", states, is_available=position["available"])

    def handle_connect(self, retained: dict[str, str]) -> None:
        """Remove what is obsolete from the broker, publish the current state, and resume delivery."""
        settings = self._context.settings
        # A temporary replay cannot know whether the entities that it finds are obsolete.
        if self._device.config_topic in retained and (settings.state_dir or not settings.replay_only):
            platforms = self._state_file.state.platforms | parse_platforms(
                retained[self._device.config_topic]
            )
            self._state_file.update_state(platforms=platforms)
        self._publish_device(is_birth=False)
        with self._lock:
            for topic in retained:
                subtopic = topic.removeprefix(f"{self._base_topic}/")
                if subtopic.startswith(("zone/", "position/")) and subtopic not in self._payloads:
                    self._publish_message(
                        subtopic, "offline" if topic.endswith("/available") else "", retain=True
                    )
        self._alerts.publish_panel_state()
        # The acknowledgment also shows that the earlier subscriptions are in effect.
        self._connection.publish_confirmed(f"{self._base_topic}/status", "online")
        self._alerts.handle_connect()
        if self._ack_topic in retained:
            self._triggers.handle_acknowledgment(retained[self._ack_topic])
        self._triggers.is_enabled = True
        self._triggers.request_resend()
        self.problem = None
        if self._has_reported_problem:
            self._has_reported_problem = False
            self._context.emit("notice", reason="MQTT is connected")

    def handle_message(self, topic: str, payload: str, *, is_retained: bool) -> None:
        """Handle a command, an acknowledgment, or Home Assistant's birth or will."""
        if topic == self._ack_topic:
            self._triggers.handle_acknowledgment(payload)
        elif is_retained:
            return  # A retained command or status is stale.
        elif topic == self._command_topic:
            self._execute_command(payload)
        elif topic in self._switches_by_topic:
            self._set_switch(topic, payload.strip().upper())
        elif payload == "offline":
            self._alerts.handle_status(is_online=False)
        elif payload == "online":
            self._publish_device(is_birth=True)
            self._publish_message("status", "online", retain=True)
            self._alerts.handle_status(is_online=True)
            self._triggers.request_resend()

    def handle_problem(self, problem: str) -> None:
        """Suspend delivery, and report the first problem of an outage."""
        self._alerts.handle_disconnect()
        self._triggers.is_enabled = False
        if problem != self.problem:
            logger.warning("MQTT is not connected: %s", problem)
        self.problem = problem
        if not self._has_reported_problem:
            self._has_reported_problem = True
            self._context.emit("notice", reason=f"MQTT is down ({problem}); alerts are queued")

    def _publish_message(self, subtopic: str, payload: str, *, retain: bool = False) -> None:
        self._connection.publish_message(f"{self._base_topic}/{subtopic}", payload, retain=retain)

    def _set_state(self, subtopic: str, value: object) -> None:
        payload = "ON" if value is True else "OFF" if value is False else str(value)
        with self._lock:
            if self._payloads.get(subtopic) != payload:
                self._payloads[subtopic] = payload
                self._publish_message(subtopic, payload, retain=True)

    def _set_group_states(self, group: str, states: Mapping[str, object], *, is_available: bool) -> None:
        # In this order, the states of an unavailable link are never marked as available.
        if not is_available:
            self._set_state(f"{group}/available", "offline")
        for key, value in states.items():
            self._set_state(f"{group}/{key}", value)
        if is_available:
            self._set_state(f"{group}/available", "online")

    def _publish_config(self) -> None:
        with self._lock:
            components = self._device.build_components(self._zone_names, is_armed=self._is_armed)
            config = self._device.format_config(components)
            self._connection.publish_message(self._device.config_topic, config, retain=True)

    def _publish_device(self, *, is_birth: bool) -> None:
        """Remove obsolete entities, then publish the discovery payload and the retained states."""
        device, known_platforms = self._device, self._state_file.state.platforms
        with self._lock:
            components = device.build_components(self._zone_names, is_armed=self._is_armed)
            obsolete = {key: platform for key, platform in known_platforms.items() if key not in components}
            if obsolete and is_birth:
                # Home Assistant removes only loaded entities, and after a restart these are not loaded.
                placeholders = {key: device.build_placeholder(key, obsolete[key]) for key in obsolete}
                self._connection.publish_message(
                    device.config_topic, device.format_config(components | placeholders)
                )
            if obsolete:
                tombstones = {key: {"platform": platform} for key, platform in obsolete.items()}
                self._connection.publish_message(
                    device.config_topic, device.format_config(components | tombstones)
                )
            self._publish_config()
            for subtopic, payload in self._payloads.items():
                self._publish_message(subtopic, payload, retain=True)
        # Only a birth message shows that Home Assistant has received the removal.
        platforms = {key: fields["platform"] for key, fields in components.items()}
        self._state_file.update_state(platforms=platforms if is_birth else platforms | obsolete)

    def _execute_command(self, payload: str) -> None:
        if len(payload) > MAX_COMMAND_LENGTH:
            return
        try:
            fields = json.loads(payload)
            action, code, zone = fields["action"], fields.get("code"), fields.get("zone")
        except ValueError, TypeError, KeyError, RecursionError:
            action, code, zone = payload, None, None
        action, pin = str(action).strip().lower(), None if code is None else str(code)
        try:
            if action in _BYPASS_STATES_BY_ACTION:
                self._context.controls.set_bypass(
                    self._resolve_zone_name(zone),
                    _BYPASS_STATES_BY_ACTION[action],
                    pin,
                    by="mqtt",
                    trusted=self._trusts_clients,
                )
            else:
                self._context.alarm.execute_command(action, pin, by="mqtt", trusted=self._trusts_clients)
        except RefusedError as error:
            if self._acquire_event_quota(self._command_topic):
                self._context.emit("command_refused", action=action, by="mqtt", reason=str(error))
        except InputError:
            logger.debug("Ignored an unknown command")  # Not the payload, which may contain a PIN.

    def _resolve_zone_name(self, zone: object) -> str:
        """Return the name of the zone whose name or slug is `zone`."""
        slugs = self._context.settings.zone_slugs
        for name in list(self._zone_names):
            if zone in (name, slugs[name]):
                return name
        raise RefusedError(f"zone must be one of {', '.join(slugs[name] for name in list(self._zone_names))}")

    def _set_switch(self, topic: str, payload: str) -> None:
        zone_name, appliance = self._switches_by_topic[topic]
        if payload not in ("ON", "OFF") or zone_name not in self._zone_names:
            logger.debug("Ignored a message on %s", topic)
        elif payload == "OFF" or self._acquire_event_quota(topic):
            self._context.controls.set_context(zone_name, appliance, payload == "ON", by="mqtt")

    def _acquire_event_quota(self, topic: str) -> bool:
        """Count one event against `topic`'s rate limit, unless it is exhausted. Return whether it counted."""
        now_s, times_s = time.monotonic(), self._event_times_s[topic]
        if len(times_s) == MAX_CLIENT_EVENTS_PER_MINUTE and now_s - times_s[0] < 60:
            return False
        times_s.append(now_s)
        return True
