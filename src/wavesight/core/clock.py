"""The monitor's clocks: real time, and the simulated time of a replay."""

import time
from functools import cache
from pathlib import Path
from typing import TypedDict

TICK_S = 0.03
_MAX_REPLAY_STEP_S = 0.5
_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


class Timestamp(TypedDict):
    """A moment that a later process can compare with its own. `boot_id` is None except on Linux."""

    wall_s: float
    uptime_s: float
    boot_id: str | None


def compute_elapsed_s(earlier: Timestamp, later: Timestamp) -> float | None:
    """Return the time between two timestamps; None if the system clock is provably wrong.

    Within one boot the result does not depend on the system clock.
    """
    if later["boot_id"] and later["boot_id"] == earlier["boot_id"]:
        return max(later["uptime_s"] - earlier["uptime_s"], 0.0)
    elapsed_s = later["wall_s"] - earlier["wall_s"]
    return elapsed_s if elapsed_s >= (later["uptime_s"] if later["boot_id"] else 0.0) else None


@cache
def _read_boot_id() -> str | None:
    return _BOOT_ID_PATH.read_text().strip() if _BOOT_ID_PATH.exists() else None


class Clock:
    """Real time."""

    is_accelerated = False

    def __init__(self) -> None:
        self._origin_s = time.time() - time.monotonic()
        self._next_tick_s = 0.0

    def get_time_s(self) -> float:
        """Return a time for timing delays: it starts from Unix time, and never steps."""
        return self._origin_s + time.monotonic()

    def get_wall_time_s(self) -> float:
        """Return Unix time, for dating events."""
        return time.time()

    def get_timestamp(self) -> Timestamp:
        """Return the current moment, for storing. Its uptime includes time in suspend on Linux."""
        boot_id = _read_boot_id()
        uptime_s = time.clock_gettime(time.CLOCK_BOOTTIME) if boot_id else time.monotonic()
        return {"wall_s": time.time(), "uptime_s": uptime_s, "boot_id": boot_id}

    def wait(self) -> None:
        """Sleep until the next tick."""
        self._sleep_until_next_tick(TICK_S)

    def _sleep_until_next_tick(self, period_s: float) -> None:
        self._next_tick_s = max(self._next_tick_s + period_s, time.monotonic())
        time.sleep(max(0.0, self._next_tick_s - time.monotonic()))


class ReplayClock(Clock):
    """Advances in fixed steps, so that a slow machine replays more slowly and gets the same events."""

    def __init__(self, speed: float) -> None:
        super().__init__()
        self.is_accelerated = speed > 1
        self._step_s = min(TICK_S * speed, _MAX_REPLAY_STEP_S)
        self._period_s = self._step_s / speed
        self._time_s = time.time()

    def get_time_s(self) -> float:
        return self._time_s

    def get_wall_time_s(self) -> float:
        return self._time_s

    def wait(self) -> None:
        self._sleep_until_next_tick(self._period_s)
        self._time_s += self._step_s
