"""The interface between the engine and an output."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from wavesight.service.alarm import Alarm
from wavesight.service.config.settings import Settings
from wavesight.service.controls import Controls
from wavesight.service.events import EventEmitter, LiveEvent
from wavesight.service.outputs.delivery import DeliveryQueue
from wavesight.service.snapshot import PositionState, ZoneState


@dataclass(frozen=True)
class OutputContext:
    """The only argument of an output's constructor.

    Attributes
    ----------
    settings
        The monitor's settings; the output reads its own section.
    alarm
        The alarm, for outputs that accept commands.
    emit
        Emits an event, such as a `notice`. Thread-safe.
    state_directory
        The monitor's state directory, which exists and is locked.
    areas
        Names of the site file's zones, if positioning is configured.
    controls
        Bypass, context and the commands on what was learned.
    """

    settings: Settings
    alarm: Alarm
    emit: EventEmitter
    state_directory: Path
    areas: Sequence[str]
    controls: Controls


class Output(Protocol):
    """A destination of events and states. Subclasses inherit defaults for every method.

    The `publish_*` methods run on the engine's thread or under the journal's lock, so they must not block.
    Blocking I/O belongs in the `send` callback of a queue, which has its own thread.

    Attributes
    ----------
    name
        The display name in status messages.
    problem
        The current fault, or None. It must contain no secret.
    queues
        They deliver the events that must survive an outage. Status messages count the first one's backlog.
    """

    name: str
    problem: str | None
    queues: Sequence[DeliveryQueue]

    def start(self) -> None:
        """Start delivery, without waiting for the receiver."""
        for queue in self.queues:
            queue.start()

    def close(self) -> None:
        """Stop delivery and release resources. It may be called without `start`."""
        for queue in self.queues:
            queue.close()

    def publish_event(self, event: LiveEvent) -> None:
        """Handle any event as it is emitted, at most once."""
        return

    def publish_zone(self, zone: ZoneState) -> None:
        """Handle the current state of one zone."""
        return

    def publish_status(self, *, tampered: bool, has_problem: bool, position: PositionState | None) -> None:
        """Handle the monitor's periodic status; `position` is None without positioning."""
        return
