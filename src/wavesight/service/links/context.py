"""Which appliances the home's automation says are running in a zone."""

import math
import threading

from wavesight.service.events import Appliance

# A missed "off" message must not last: no robot vacuum runs this long on one charge.
TIMEOUTS_S: dict[Appliance, float] = {"vacuum": 4 * 3600.0, "fan": math.inf}


class ZoneContext:
    """One zone's running appliances. Thread-safe, and not stored: a restart assumes that none runs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadlines_s: dict[Appliance, float] = {}

    @property
    def appliances(self) -> list[Appliance]:
        """The running appliances, in alphabetical order."""
        with self._lock:
            return sorted(self._deadlines_s)

    def set_running(self, appliance: Appliance, is_running: bool, now_s: float) -> bool:
        """Record an appliance's state, and return whether that changed it."""
        with self._lock:
            was_running = self._deadlines_s.pop(appliance, None) is not None
            if is_running:
                self._deadlines_s[appliance] = now_s + TIMEOUTS_S[appliance]
            return is_running != was_running

    def remove_expired(self, now_s: float) -> list[Appliance]:
        """Remove and return the appliances whose timeout has passed."""
        with self._lock:
            expired = [name for name, deadline_s in self._deadlines_s.items() if now_s >= deadline_s]
            for name in expired:
                del self._deadlines_s[name]
            return expired
