"""The state of the MQTT output that survives a restart: `mqtt.json` in the state directory."""

import logging
import secrets
import threading
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from wavesight.core.errors import InputError
from wavesight.service.storage.state_directory import write_durably

logger = logging.getLogger(__name__)

VERSION = 1


class MqttState(BaseModel, frozen=True):
    """The content of the file.

    Attributes
    ----------
    token
        Distinguishes this monitor from others that have the same name.
    was_owner
        Whether this monitor has ever owned its topics.
    platforms
        The platform of each component that Home Assistant may hold, by discovery key.
    home_assistant_offline
        Whether Home Assistant's latest status message was its will.
    missed_alerts
        The alerts to repeat when Home Assistant connects.
    last_alarm_state
        The state of the last `alarm` event that left the trigger queue.
    """

    version: int = VERSION
    token: str = Field(default_factory=secrets.token_hex)
    was_owner: bool = False
    platforms: dict[str, str] = {}
    home_assistant_offline: bool = False
    missed_alerts: list[Any] = []
    last_alarm_state: str | None = None


class MqttStateFile:
    """Holds the current `state` and stores each change. Storage errors are logged and not raised."""

    def __init__(self, state_directory: Path) -> None:
        self.path, self._lock = state_directory / "mqtt.json", threading.Lock()
        self.state = MqttState()
        try:
            self.state = MqttState.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            pass
        except OSError, ValidationError:
            logger.exception("Cannot read %s; it will be replaced", self.path)
        if (version := self.state.version) > VERSION:
            raise InputError(f"{self.path}: version must be {VERSION}, got {version}; upgrade wavesight")

    def update_state(self, **changes: Any) -> None:
        """Replace fields of `state`, and write the file if any differs."""
        with self._lock:
            previous, self.state = self.state, self.state.model_copy(update=changes)
            try:
                if self.state != previous:
                    write_durably(self.path, self.state.model_dump_json().encode())
            except OSError:
                logger.exception("Cannot write %s", self.path)
