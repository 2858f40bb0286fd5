"""The real engine on simulated time, with packets from memory, over crashes, reboots and clock steps."""

import math
import threading
from contextlib import closing, suppress
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from wavesight.core.clock import Clock
from wavesight.io.transports.base import Transport
from wavesight.service.config.loader import load_settings
from wavesight.service.engine import Engine

EPOCH_S = 1_800_000_000.0
SOURCE = "udp://127.0.0.1:5005"  # Never opened.


class SimulatedClock(Clock):
    """A machine's clocks. `time_s` is the true time; the system clock is off by `wall_error_s`."""

    is_accelerated = True

    def __init__(self, step_s=0.25):
        self.time_s, self.wall_error_s, self.step_s = 0.0, 0.0, step_s
        self.on_tick = lambda: None
        self._booted_s, self._boot_count = -1000.0, 0
        self.start_process()

    def start_process(self):
        self._origin_s = self.get_wall_time_s() - self.time_s

    def reboot(self, uptime_s):
        """Make the machine one that has been up for `uptime_s`."""
        self._booted_s, self._boot_count = self.time_s - uptime_s, self._boot_count + 1

    def get_time_s(self):
        return self._origin_s + self.time_s

    def get_wall_time_s(self):
        return EPOCH_S + self.time_s + self.wall_error_s

    def get_timestamp(self):
        uptime_s = self.time_s - self._booted_s
        return {"wall_s": self.get_wall_time_s(), "uptime_s": uptime_s, "boot_id": f"boot-{self._boot_count}"}

    def wait(self):
        self.time_s += self.step_s
        self.on_tick()


class MemoryTransport(Transport):
    """Delivers each packet of `recordings` at its `time_s`, which is on the clock's true time."""

    def __init__(self, address, clock, recordings):
        super().__init__(address)
        self._clock, self._recordings, self._polled_s = clock, recordings, clock.time_s

    def poll(self):
        bounds_s, self._polled_s = (self._polled_s, self._clock.time_s), self._clock.time_s
        chunks = (link[slice(*np.searchsorted(link.time_s, bounds_s))] for link in self._recordings)
        return [chunk for chunk in chunks if len(chunk)]

    def close(self):
        pass


class Crash(Exception):
    """Ends the engine's loop without its shutdown steps."""


class SimulatedHost:
    """A machine with a state directory. Each event and snapshot has its true time in `true_s`."""

    def __init__(self, directory, *recordings, step_s=0.25):
        self.directory, self.recordings, self.clock = directory, recordings, SimulatedClock(step_s)
        self.events, self.snapshots = [], []
        (directory / "reserve").touch()  # Saves writing 8 MiB.

    def run_until(self, end_s, *, command=None, crash=False, actions=(), **overrides):
        """Start the monitor, give it `command`, and stop it at `end_s`.

        Each `(time_s, function)` of `actions` is called with the engine at that time.
        """
        clock, stop, actions = self.clock, threading.Event(), sorted(actions, key=lambda action: action[0])
        settings = load_settings(None, [SOURCE], **{"alarm": {"exit_delay_s": 0}} | overrides)

        def handle_tick():
            self.snapshots.append(engine.get_snapshot() | {"true_s": clock.time_s - clock.step_s})
            while actions and actions[0][0] <= clock.time_s:
                actions.pop(0)[1](engine)
            if clock.time_s >= end_s:
                if crash:
                    raise Crash
                stop.set()

        def open_transport(address, *_, **__):
            return MemoryTransport(address, clock, self.recordings)

        clock.start_process()
        clock.on_tick = handle_tick
        with patch("wavesight.service.engine.open_transport", open_transport):
            engine = Engine(
                settings,
                self.directory,
                clock,
                lambda event: self.events.append(event | {"true_s": clock.time_s}),
            )
        with closing(engine), suppress(Crash):
            if command:
                engine.alarm.execute_command(command)
            engine.run(stop)
        return self

    def select_events(self, event_type, **fields):
        return [
            event for event in self.events if event["type"] == event_type and fields.items() <= event.items()
        ]

    def get_zone_values(self, key, start_s=0.0, end_s=math.inf):
        """Return the set of values that the first zone had for `key` in a period."""
        return {state["zones"][0][key] for state in self.snapshots if start_s <= state["true_s"] <= end_s}


def shift_recording(recording, start_s=0.0, **fields):
    """Return `recording` with its first packet at `start_s`, and with `fields` replaced."""
    return replace(recording, time_s=recording.time_s - recording.time_s[0] + start_s, **fields)


def repeat_recording(recording, duration_s, **fields):
    """Play `recording` forward and backward in turn, so that its channel has no discontinuity."""
    time_s, indices = shift_recording(recording).time_s, np.arange(len(recording))
    intervals_s = np.diff(time_s)
    pair_count = math.ceil(duration_s / time_s[-1] / 2)
    indices = np.tile(np.concatenate([indices[:-1], indices[:0:-1]]), pair_count)
    time_s = np.cumsum([0.0, *np.tile(np.concatenate([intervals_s, intervals_s[::-1]]), pair_count)[:-1]])
    mask = time_s < duration_s
    return replace(recording, csi=recording.csi[indices[mask]], time_s=time_s[mask], rssi_dbm=None, **fields)
