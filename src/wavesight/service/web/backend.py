"""What the dashboard needs from a monitor."""

from collections.abc import Mapping
from typing import Protocol

from wavesight.service.alarm import Alarm
from wavesight.service.controls import Controls
from wavesight.service.storage.clips import ClipStore
from wavesight.service.storage.journal import Journal


class DashboardBackend(Protocol):
    """A running monitor. The web server calls every member from its own threads."""

    alarm: Alarm
    controls: Controls
    journal: Journal
    clips: ClipStore

    def get_snapshot(self) -> Mapping[str, object]:
        """Return the state of the alarm, zones and links as JSON values."""

    def execute_command(self, action: str, pin: str | None, *, by: str) -> Mapping[str, object]:
        """Arm or disarm, and return the alarm's status."""

    def set_label(self, event_id: int, label: str | None) -> None:
        """Label a motion event and its clip; None removes the label."""
