"""The monitor's public library interface."""

import logging
import math
import queue
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from wavesight.core.clock import Clock, ReplayClock
from wavesight.core.errors import InputError
from wavesight.core.text import FilePath
from wavesight.service.config.loader import load_settings
from wavesight.service.config.settings import Settings
from wavesight.service.engine import Engine
from wavesight.service.events import LiveEvent
from wavesight.service.snapshot import Snapshot
from wavesight.service.storage.state_directory import get_default_state_directory

logger = logging.getLogger(__name__)

MAX_UNREAD_EVENT_COUNT = 100_000
MIN_SPEED = 0.01


class Monitor:
    """A running monitor. It has its own threads, so a slow consumer of events never delays the alarm.

    Use it in a `with` block, and iterate over it for its events.

    Parameters
    ----------
    settings : Settings
        From `load_settings`.
    speed : float
        For replays: the speed relative to real time; `math.inf` for as fast as possible.
    loop : bool
        Restart each replay when it ends.
    duration_s : float, optional
        Stop after this many seconds, on the replay's clock if there is one.

    Attributes
    ----------
    url : str or None
        The dashboard's address, if one is served.
    state_dir : Path
        The directory of the alarm's state and the history.

    Examples
    --------
    ::

        with Monitor(load_settings("home.toml")) as live:
            live.command("arm_away")
            for event in live:
                print(event["type"])
    """

    def __init__(
        self, settings: Settings, *, speed: float = 1.0, loop: bool = False, duration_s: float | None = None
    ) -> None:
        if not speed >= MIN_SPEED:
            raise InputError(f"speed must be at least {MIN_SPEED} (inf is the fastest), got {speed}")
        if not (duration_s is None or duration_s > 0):
            raise InputError(f"duration_s must be above 0, got {duration_s}")
        if speed != 1 and not settings.replay_only:
            raise InputError(f"only replays can change speed, got {speed}; omit the live sources or --speed")
        self._events: queue.SimpleQueue[LiveEvent | BaseException | None] = queue.SimpleQueue()
        self._stop = threading.Event()
        self.url: str | None = None
        with ExitStack() as stack:
            # A replay must not modify the real alarm state and history unless `state_dir` is given.
            is_temporary = settings.replay_only and settings.state_dir is None
            self.state_dir = (
                Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wavesight-")))
                if is_temporary
                else settings.state_dir or get_default_state_directory(settings.name)
            )
            clock = ReplayClock(speed) if settings.replay_only else Clock()
            engine = Engine(settings, self.state_dir, clock, self._enqueue_event, loop=loop)
            self._engine = stack.enter_context(closing(engine))
            if settings.dashboard.enabled and (math.isfinite(speed) or settings.dashboard.port is not None):
                from wavesight.service.web.server import DashboardServer

                self.url = stack.enter_context(closing(DashboardServer(settings.dashboard, engine))).url
            self._resources = stack.pop_all()
        start_details = {"dashboard": self.url, "state_dir": None if is_temporary else str(self.state_dir)}
        self._thread = threading.Thread(
            target=self._run_engine, args=(duration_s, start_details), name="wavesight-monitor", daemon=True
        )
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._thread.join()

    def __iter__(self) -> Iterator[LiveEvent]:
        """Yield events as they occur, until the monitor ends. Each is stored before it is yielded."""
        while isinstance(event := self._events.get(), dict):
            yield event
        self._events.put(None)
        if event is not None:
            raise event

    def stop(self) -> None:
        """Request the monitor to end. The alarm's state is preserved for the next start."""
        self._stop.set()

    def command(self, action: str, pin: str | None = None) -> None:
        """Arm or disarm.

        Parameters
        ----------
        action : str
            `arm_away`, `arm_home` or `disarm`.
        pin : str, optional
            Needed to disarm or change mode, if `alarm.pin_hash` is set.

        Raises
        ------
        RefusedError
            The PIN is missing or wrong, or attempts are locked out.
        """
        self._engine.alarm.execute_command(action, pin)

    def label(self, event_id: int, label: str | None) -> None:
        """Label a motion, which makes it a sample for its link, and its clip an example for `teach`.

        Parameters
        ----------
        event_id : int
            The `id` of a `motion_end` event.
        label : str or None
            `human`, `pet`, `robot` or `fan`; None removes the label.
        """
        self._engine.set_label(event_id, label)

    def set_bypass(self, zone: str, is_bypassed: bool = True, pin: str | None = None) -> None:
        """Exclude a zone from the current or next arming, or include it again. Disarming ends every bypass.

        Parameters
        ----------
        zone : str
            The zone's name.
        is_bypassed : bool
            False ends the bypass.
        pin : str, optional
            Needed to start a bypass, if `alarm.pin_hash` is set.
        """
        self._engine.controls.set_bypass(zone, is_bypassed, pin, by="library")

    def set_context(self, zone: str, appliance: str, is_running: bool = True) -> None:
        """State that an appliance runs in a zone. A person who walks there still raises the alarm.

        Parameters
        ----------
        zone : str
            The zone's name.
        appliance : str
            `vacuum` or `fan`.
        is_running : bool
            False when it has stopped. A vacuum counts as stopped after 4 h.
        """
        self._engine.controls.set_context(zone, appliance, is_running, by="library")

    def reset_baseline(self, link: str, pin: str | None = None) -> None:
        """Discard what a link has learned about its empty room. A `baseline_reset` event confirms it.

        Parameters
        ----------
        link : str
            The link's name.
        pin : str, optional
            Needed unless the alarm is disarmed, if `alarm.pin_hash` is set.
        """
        self._engine.controls.reset_baseline(link, pin, by="library")

    def roll_back_model(self, link: str, pin: str | None = None) -> None:
        """Return a link to its previous model. A `model_rolled_back` event follows, or else a `notice`.

        Parameters
        ----------
        link, pin
            As for `reset_baseline`.
        """
        self._engine.controls.roll_back_model(link, pin, by="library")

    def reset_learning(self, link: str, pin: str | None = None) -> None:
        """Discard a link's samples and adapted models, as after moving a radio.

        Parameters
        ----------
        link, pin
            As for `reset_baseline`.
        """
        self._engine.controls.reset_learning(link, pin, by="library")

    def snapshot(self) -> Snapshot:
        """Return the current state.

        Returns
        -------
        Snapshot
            A dictionary of JSON values, with `alarm`, `zones`, `links` and `problems` among its keys.
        """
        return self._engine.get_snapshot()

    def _enqueue_event(self, event: LiveEvent) -> None:
        if self._events.qsize() < MAX_UNREAD_EVENT_COUNT:
            self._events.put(event.copy())

    def _run_engine(self, duration_s: float | None, start_details: dict[str, Any]) -> None:
        try:
            with self._resources:
                self._engine.run(self._stop, duration_s, **start_details)
        except BaseException as error:  # Raised again in the consumer, if there is one.
            logger.exception("the monitor has stopped on an error")
            self._events.put(error)
        else:
            self._events.put(None)


def monitor(
    *sources: str,
    config: FilePath | None = None,
    speed: float = 1.0,
    loop: bool = False,
    duration_s: float | None = None,
    **settings: Any,
) -> Iterator[LiveEvent]:
    """Run a monitor, and yield its events. `Monitor` can also arm and disarm.

    Parameters
    ----------
    *sources : str
        `serial:PORT`, `udp://HOST:PORT`, `feitcsi://HOST` or `replay:FILE`.
    config : str or path, optional
        A TOML settings file.
    speed, loop, duration_s
        As for `Monitor`.
    **settings
        Keys of the settings file, such as ``dashboard={"enabled": False}``.

    Yields
    ------
    LiveEvent
        A dictionary with `id`, `type`, `link`, `time` and the further keys of its type.

    Examples
    --------
    ::

        for event in monitor("replay:walk.npz", speed=math.inf):
            print(event["type"])
    """
    with Monitor(
        load_settings(config, sources, **settings), speed=speed, loop=loop, duration_s=duration_s
    ) as running_monitor:
        yield from running_monitor
