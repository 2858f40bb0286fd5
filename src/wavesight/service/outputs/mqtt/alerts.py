"""Delivery of alerts and triggers over MQTT, including those raised while Home Assistant is disconnected.

Home Assistant connects with a clean session, so the broker queues nothing for it.
"""

import json
import math
import threading
import time
from collections.abc import Sequence

from wavesight.service.alarm import Alarm
from wavesight.service.events import LiveEvent, describe_event
from wavesight.service.outputs.delivery import DeliveryQueue
from wavesight.service.outputs.mqtt.connection import BrokerConnection
from wavesight.service.outputs.mqtt.state_file import MqttStateFile

MAX_MISSED_ALERT_COUNT = 100
# Home Assistant retries its connection every 10 s, and sends its birth message about 5 s after that.
BIRTH_TIMEOUT_S = 20.0
# After a power cut, Home Assistant may start this much later than the monitor without a will in between.
_MAX_STARTUP_TIME_S = 900.0
RESEND_INTERVAL_S = 5.0
TRIGGER_EXPIRY_S = 86400.0


def format_alert(event: LiveEvent) -> str:
    """Return an alert as JSON, with the `event_type` that an event entity requires and a `text`."""
    event_type = event["state"] if event["type"] == "alarm" else event["type"]
    return json.dumps({**event, "event_type": event_type, "text": describe_event(event, with_zone=True)})


class TriggerPublisher:
    """Repeats each trigger on `trigger` until its id arrives on `trigger/ack`.

    The acknowledgment is sent by the documented automation, so it holds across a restart of any party.
    """

    def __init__(self, connection: BrokerConnection, state_file: MqttStateFile) -> None:
        self._connection, self._state_file = connection, state_file
        self._acknowledged_id = ""
        self.is_enabled = False  # Only while connected, and once the retained acknowledgment is known.
        self._start_time_s, self._send_time_s = time.monotonic(), -math.inf
        self.queue = DeliveryQueue("mqtt-trigger", self._send_trigger, lambda event: event["type"] == "alarm")

    def handle_acknowledgment(self, event_id: str) -> None:
        """Record the payload of `trigger/ack`."""
        self._acknowledged_id = event_id.strip()
        self.queue.request_retry()

    def request_resend(self) -> None:
        """Repeat the oldest unacknowledged trigger now."""
        self._send_time_s = -math.inf
        self.queue.request_retry()

    def _send_trigger(self, event: LiveEvent) -> bool:
        state, now_s = self._state_file.state, time.monotonic()
        # A restored state is a new trigger only if the previous run crashed before it emitted the event.
        is_repeat = event.get("restored") and state.last_alarm_state == "triggered"
        if event["state"] == "triggered" and not is_repeat and str(event["id"]) != self._acknowledged_id:
            if not self.is_enabled or now_s < self._send_time_s + RESEND_INTERVAL_S:
                return False
            self._connection.publish_message(f"{self._connection.base_topic}/trigger", format_alert(event))
            self._send_time_s = now_s
            # The uptime bounds the age, so that a step of the system clock expires nothing.
            age_s = min(time.time() - event["time"], now_s - self._start_time_s)
            if age_s < TRIGGER_EXPIRY_S or self._acknowledged_id or state.home_assistant_offline:
                return False
        self._state_file.update_state(last_alarm_state=event["state"])
        self._send_time_s = -math.inf
        return True


class AlertPublisher:
    """Publishes `alert` and the panel's state, and repeats the alerts that Home Assistant missed.

    Entities send no acknowledgment, so what was missed is inferred from the birth and will messages.
    """

    def __init__(self, connection: BrokerConnection, state_file: MqttStateFile, alarm: Alarm) -> None:
        self._connection, self._state_file, self._alarm = connection, state_file, alarm
        self._base_topic = connection.base_topic
        # The engine takes only `_panel_lock`, which is never held during blocking I/O.
        self._panel_lock, self._alert_lock = threading.RLock(), threading.Lock()
        self._panel_state: str = alarm.state
        self._panel_event_id = 0
        self._displayed_trigger_ids: set[int] = set()
        self._is_connected = False
        self._connect_time_s = -math.inf  # Reset when Home Assistant's status becomes known.
        self.queue = DeliveryQueue("mqtt", self._send_alert)

    def handle_alarm_event(self, event: LiveEvent) -> None:
        """Show a new alarm state on the panel."""
        with self._panel_lock:
            has_changed = self._panel_state != event["state"]
            self._panel_state, self._panel_event_id = event["state"], event["id"]
            if has_changed:
                self.publish_panel_state()

    def publish_panel_state(self) -> None:
        """Publish the alarm's current state."""
        with self._panel_lock:
            is_triggered = self._panel_state == "triggered"
            # A starting Home Assistant may read retained states before its automations are attached.
            retain = not (is_triggered and self._state_file.state.home_assistant_offline)
            if self._publish_message("alarm/state", self._panel_state, retain=retain) and is_triggered:
                self._displayed_trigger_ids.add(self._panel_event_id)

    def handle_connect(self) -> None:
        """Resume delivery. Home Assistant's birth message may have been sent during the outage."""
        with self._alert_lock:
            if self._state_file.state.home_assistant_offline:
                self._repeat_missed_alerts()
            else:
                self._state_file.update_state(missed_alerts=[])
            self._is_connected, self._connect_time_s = True, time.monotonic()
        self.queue.request_retry()

    def handle_disconnect(self) -> None:
        """Suspend delivery. A state that was published just before may not have reached the broker."""
        self._is_connected = False
        self._displayed_trigger_ids.clear()

    def handle_status(self, *, is_online: bool) -> None:
        """Handle Home Assistant's birth or will. A will shows that it was connected until now."""
        with self._alert_lock:
            if is_online:
                self._repeat_missed_alerts()
            self._state_file.update_state(home_assistant_offline=not is_online, missed_alerts=[])
            self._connect_time_s = -math.inf
            if is_online:
                self.publish_panel_state()
        self.queue.request_retry()

    def _send_alert(self, event: LiveEvent) -> bool:
        with self._alert_lock:
            state, unknown_status_s = self._state_file.state, time.monotonic() - self._connect_time_s
            is_undisplayed = (
                _is_new_trigger(event)
                and self._alarm.state != "triggered"
                and event["id"] not in self._displayed_trigger_ids
            )
            # A trigger that ended during an outage waits for the birth message, or it would be shown twice.
            if not self._is_connected or (is_undisplayed and unknown_status_s < BIRTH_TIMEOUT_S):
                return False
            if not self._connection.publish_confirmed(f"{self._base_topic}/alert", format_alert(event)):
                return False
            self._displayed_trigger_ids.discard(event["id"])
            if event["type"] == "fall":
                self._publish_message("fall", "ON")
            if is_undisplayed:
                self._display_triggers([event])
            if state.home_assistant_offline or unknown_status_s < _MAX_STARTUP_TIME_S:
                missed_alerts = [alert for alert in state.missed_alerts if alert["id"] != event["id"]]
                self._state_file.update_state(missed_alerts=[*missed_alerts, event][-MAX_MISSED_ALERT_COUNT:])
            return True

    def _repeat_missed_alerts(self) -> None:
        missed_alerts = self._state_file.state.missed_alerts
        for event in missed_alerts:
            self._publish_message("alert", format_alert(event), retain=True)
            if event["type"] == "fall":
                self._publish_message("fall", "ON")
        self._display_triggers([event for event in missed_alerts if _is_new_trigger(event)])

    def _display_triggers(self, triggers: Sequence[LiveEvent]) -> None:
        """Make the panel enter `triggered` once for each trigger, and end in the current state."""
        with self._panel_lock:
            for event in triggers:
                self._publish_message("alarm/state", "triggered")
                if self._panel_state != "triggered":
                    self.publish_panel_state()
                elif event is not triggers[-1]:
                    self._publish_message("alarm/state", str(event["mode"]))

    def _publish_message(self, subtopic: str, payload: str, *, retain: bool = False) -> bool:
        return self._connection.publish_message(f"{self._base_topic}/{subtopic}", payload, retain=retain)


def _is_new_trigger(event: LiveEvent) -> bool:
    return event.get("state") == "triggered" and not event.get("restored")
