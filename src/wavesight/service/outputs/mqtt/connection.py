"""The connection to the broker, which only the owner of the base topic may hold.

A connection's will marks the monitor offline, so a monitor must know that it is the owner before it
connects. It therefore first reads the retained `owner` and `status` topics on a connection without a will.
"""

import hashlib
import logging
import queue
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from wavesight.service.config.outputs import MqttSettings
from wavesight.service.config.tls import create_tls_context
from wavesight.service.outputs.mqtt.state_file import MqttStateFile

logger = logging.getLogger(__name__)

# Longer than a restart of the owner, so that another monitor does not replace it meanwhile.
TAKEOVER_DELAY_S = 30.0
_KEEPALIVE_S = 15
_ACK_TIMEOUT_S = 5.0
_CLOSE_TIMEOUT_S = 2.0
# Shorter than the 5 s that Home Assistant waits between connecting and sending its birth message.
_RECONNECT_DELAY_S = 2.0

# A CONNACK's reason, a message, or None for the end of a session.
type _Inbox = queue.SimpleQueue[ReasonCode | MQTTMessage | None]


class ConnectionListener(Protocol):
    """The callbacks of a `BrokerConnection`. They run in sequence on its thread, and may block."""

    def handle_connect(self, retained: dict[str, str]) -> None:
        """Handle a new connection; `retained` holds the payloads that the broker had, by topic."""

    def handle_message(self, topic: str, payload: str, *, is_retained: bool) -> None:
        """Handle a message; `is_retained` means that it was published before the subscription."""

    def handle_problem(self, problem: str) -> None:
        """Handle a lost connection or a failed attempt."""


class _SessionError(Exception):
    """A session failed or ended. The message is shown to the user."""


class BrokerConnection:
    """Claims `base_topic`, and stays connected on its own thread.

    Parameters
    ----------
    retained_topics
        Topics outside `base_topic` whose retained payloads `listener.handle_connect` needs.
    subscriptions
        The topics that `listener.handle_message` receives.
    is_replay
        A replay never replaces a live monitor, and a live monitor replaces a replay at once.
    """

    def __init__(
        self,
        settings: MqttSettings,
        base_topic: str,
        state_file: MqttStateFile,
        listener: ConnectionListener,
        *,
        retained_topics: Sequence[str],
        subscriptions: Sequence[str],
        is_replay: bool,
    ) -> None:
        self.base_topic, self._settings, self._state_file = base_topic, settings, state_file
        self._listener, self._is_replay = listener, is_replay
        self._retained_topics = [f"{base_topic}/#", *retained_topics]
        self._status_topic = f"{base_topic}/status"
        self._subscriptions = [self._status_topic, *subscriptions]
        # The host and the path distinguish a copy of the state directory from its original.
        self._instance_id = _create_client_id(
            f"{state_file.state.token} {socket.gethostname()} {state_file.path.resolve()}"
        )
        files = (settings.ca_file, settings.cert_file, settings.key_file)
        self._tls_context = create_tls_context("mqtt", *files) if settings.uses_tls else None
        self._client: Client | None = None
        self._inbox: _Inbox = queue.SimpleQueue()
        self._takeover_time_s: float | None = None
        self._is_excluded = False
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_sessions, name="wavesight-broker", daemon=True)

    def start(self) -> None:
        """Start connecting in the background."""
        self._thread.start()

    def close(self) -> None:
        """Publish `offline`, if this monitor is the owner, and disconnect."""
        self._stop_requested.set()
        self._inbox.put(None)
        if self._thread.is_alive():
            self._thread.join(_CLOSE_TIMEOUT_S)

    def publish_message(self, topic: str, payload: str, *, retain: bool = False) -> bool:
        """Publish with QoS 0, without blocking. Return whether there is a connection."""
        if client := self._client:
            client.publish(topic, payload, retain=retain)
        return client is not None

    def publish_confirmed(self, topic: str, payload: str) -> bool:
        """Publish a retained message with QoS 1. Return whether the broker acknowledged it in time."""
        if (client := self._client) is None:
            return False
        try:
            receipt = client.publish(topic, payload, qos=1, retain=True)
            receipt.wait_for_publish(_ACK_TIMEOUT_S)
            return receipt.is_published()
        except (RuntimeError, ValueError) as error:
            logger.info("Cannot publish to %s: %s", topic, error)
            return False

    def _run_sessions(self) -> None:
        while not (self._stop_requested.is_set() or self._is_excluded):
            try:
                retained = self._read_retained()
                self._check_ownership(retained)
                self._run_owner_session(retained)
            except Exception as error:
                if not isinstance(error, _SessionError):
                    logger.exception("The MQTT session failed")
                if not self._stop_requested.is_set():
                    self._listener.handle_problem(str(error))
            self._stop_requested.wait(_RECONNECT_DELAY_S)

    @contextmanager
    def _open_session(self, client_id: str, *, has_will: bool) -> Iterator[Client]:
        """Connect a new client, so that no unacknowledged message of an earlier session is resent."""
        settings, inbox = self._settings, queue.SimpleQueue[ReasonCode | MQTTMessage | None]()
        self._inbox = inbox
        if self._stop_requested.is_set():
            raise _SessionError("the monitor is stopping")
        client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        client.on_connect = lambda _client, _data, _flags, reason, _properties: inbox.put(reason)
        client.on_message = lambda _client, _data, message: inbox.put(message)
        client.on_disconnect = lambda *_: inbox.put(None)
        if settings.username:
            password = settings.password.get_secret_value() if settings.password else None
            client.username_pw_set(settings.username, password)
        if self._tls_context:
            client.tls_set_context(self._tls_context)
        if has_will:
            client.will_set(self._status_topic, "offline", qos=1, retain=True)
        try:
            client.connect(
                settings.host, settings.port or (8883 if self._tls_context else 1883), _KEEPALIVE_S
            )
        except OSError as error:
            logger.debug("Cannot connect to the broker", exc_info=True)
            keys = "host, port and the certificate" if self._tls_context else "host and port"
            raise _SessionError(f"cannot connect: {error.strerror or error}; check {keys}") from error
        client.loop_start()
        try:
            if not isinstance(reason := inbox.get(), ReasonCode):
                raise _SessionError("the broker closed the connection")
            if reason.is_failure:
                raise _SessionError(
                    f"the broker refused the connection: {reason}; check username and password"
                )
            yield client
        finally:
            self._client = None
            client.disconnect()
            client.loop_stop()

    def _receive_messages(self) -> Iterator[tuple[str, str, bool]]:
        """Yield the topic, payload and retain flag of each message, until the session ends."""
        while isinstance(message := self._inbox.get(), MQTTMessage):
            yield message.topic, message.payload.decode(errors="replace"), message.retain

    def _read_retained(self) -> dict[str, str]:
        with self._open_session(self._instance_id, has_will=False) as client:
            # Retained messages follow the SUBACK without an end marker; one more round trip provides it.
            is_complete, inbox = threading.Event(), self._inbox

            def request_end_marker(*_: object) -> None:
                client.unsubscribe(self._retained_topics)

            def finish_reading(*_: object) -> None:
                is_complete.set()
                inbox.put(None)

            client.on_subscribe, client.on_unsubscribe = request_end_marker, finish_reading
            client.subscribe([(topic, 0) for topic in self._retained_topics])
            retained = {topic: payload for topic, payload, retain in self._receive_messages() if retain}
            if not is_complete.is_set():
                raise _SessionError("the broker closed the connection")
            return retained

    def _check_ownership(self, retained: dict[str, str]) -> None:
        """Raise `_SessionError` unless this monitor may claim the base topic."""
        owner_kind, _, owner_id = retained.get(f"{self.base_topic}/owner", "").partition(" ")
        is_online, now_s = retained.get(self._status_topic) == "online", time.monotonic()
        if owner_id == self._instance_id or (owner_kind != "live" and not (self._is_replay and is_online)):
            return
        if self._is_replay or is_online:
            # Only a former live owner retries; any other could win the topics after a broker restart.
            self._is_excluded = self._is_replay or not self._state_file.state.was_owner
            self._takeover_time_s = None
            raise _SessionError(
                f"another monitor owns {self.base_topic}; set a different name, "
                f"or clear the retained topics under {self.base_topic} and restart"
            )
        self._takeover_time_s = self._takeover_time_s or now_s + TAKEOVER_DELAY_S
        if now_s < self._takeover_time_s:
            raise _SessionError(
                f"another monitor owns {self.base_topic} and is offline; "
                f"this one replaces it after {TAKEOVER_DELAY_S:.0f} s"
            )

    def _run_owner_session(self, retained: dict[str, str]) -> None:
        # The client id depends on the base topic alone, so the broker ends any previous owner's connection,
        # and publishes its will, before it accepts this one.
        with self._open_session(_create_client_id(self.base_topic), has_will=True) as client:
            self._takeover_time_s = None
            self._state_file.update_state(was_owner=True)
            owner = f"{'replay' if self._is_replay else 'live'} {self._instance_id}"
            client.publish(f"{self.base_topic}/owner", owner, retain=True)
            client.subscribe([(topic, 1) for topic in self._subscriptions])
            self._client = client
            self._listener.handle_connect(retained)
            for topic, payload, retain in self._receive_messages():
                if topic != self._status_topic:
                    self._listener.handle_message(topic, payload, is_retained=retain)
                elif payload != "online" and not retain:  # The delayed will of another client id.
                    client.publish(topic, "online", retain=True)
            if not self._stop_requested.is_set():
                raise _SessionError("the connection was closed")
            self.publish_confirmed(self._status_topic, "offline")  # A clean disconnect discards the will.


def _create_client_id(text: str) -> str:
    """Return 23 letters and digits, the longest client id that every broker must accept."""
    return f"wavesight{hashlib.sha256(text.encode()).hexdigest()[:14]}"
