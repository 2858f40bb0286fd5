"""In-order, at-least-once delivery of events to a receiver that may be unavailable."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from wavesight.service.events import LiveEvent, is_alert

logger = logging.getLogger(__name__)

MAX_QUEUE_LENGTH = 10_000
_MIN_RETRY_DELAY_S = 0.5
_MAX_RETRY_DELAY_S = 15.0
_CLOSE_TIMEOUT_S = 2.0


class DeliveryQueue:
    """A queue of events, and the thread that sends them with exponential backoff.

    Parameters
    ----------
    channel
        The queue's key in the stored outbox.
    send
        Sends one event, and returns whether it may be dequeued. It may block.
    accepts
        Returns whether an event belongs in this queue.
    """

    def __init__(
        self, channel: str, send: Callable[[LiveEvent], bool], accepts: Callable[[LiveEvent], bool] = is_alert
    ) -> None:
        self.channel, self.accepts, self._send = channel, accepts, send
        self.on_dequeue: Callable[[LiveEvent], None] = lambda event: None
        self.is_restored = False
        self._events: deque[LiveEvent] = deque()
        self._condition = threading.Condition()
        self._retry_requested = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._send_events, name=f"wavesight-{channel}", daemon=True)

    def __len__(self) -> int:
        return len(self._events)

    def start(self) -> None:
        """Start the sending thread."""
        self._thread.start()

    def restore_events(self, events: list[LiveEvent]) -> None:
        """Prepend the undelivered events of an earlier run."""
        with self._condition:
            self.is_restored = True
            self._events.extendleft(reversed(events))
            self._condition.notify()

    def enqueue_event(self, event: LiveEvent) -> None:
        """Append `event`. A full queue drops its oldest event, preferring one that is not an `alarm`."""
        dropped_event = None
        with self._condition:
            if len(self._events) >= MAX_QUEUE_LENGTH:
                candidates = (queued for queued in self._events if queued["type"] != "alarm")
                dropped_event = next(candidates, self._events[0])
                self._events.remove(dropped_event)
            self._events.append(event)
            self._condition.notify()
        if dropped_event:
            self.on_dequeue(dropped_event)

    def request_retry(self) -> None:
        """End the current retry delay."""
        self._retry_requested.set()

    def close(self) -> None:
        """Send until the first failure; the remaining events stay in the outbox for the next run."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self.request_retry()
        if self._thread.is_alive():
            self._thread.join(_CLOSE_TIMEOUT_S)

    def _send_events(self) -> None:
        retry_delay_s = _MIN_RETRY_DELAY_S
        while True:
            self._retry_requested.clear()
            with self._condition:
                self._condition.wait_for(lambda: self._events or self._is_closing)
                if not self._events:
                    return
                event = self._events[0]
            try:
                is_delivered = self._send(event)
            except Exception:
                logger.exception("Sending event %s on channel %s failed", event["id"], self.channel)
                is_delivered = False
            if is_delivered:
                with self._condition:
                    if event in self._events:
                        self._events.remove(event)
                self.on_dequeue(event)
                retry_delay_s = _MIN_RETRY_DELAY_S
            elif self._is_closing:
                return
            else:
                self._retry_requested.wait(retry_delay_s)
                retry_delay_s = min(2 * retry_delay_s, _MAX_RETRY_DELAY_S)
