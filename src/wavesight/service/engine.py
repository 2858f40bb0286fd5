"""Connects the monitor's parts, and runs its main loop."""

import math
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavesight.core.clock import Clock
from wavesight.service.alarm import Alarm
from wavesight.service.config.names import make_slug
from wavesight.service.config.settings import Settings
from wavesight.service.controls import Controls
from wavesight.service.events import LiveEvent
from wavesight.service.learning.manager import LearningManager
from wavesight.service.links.link import Link
from wavesight.service.links.registry import LinkRegistry
from wavesight.service.links.sensor import SensorContext
from wavesight.service.links.store import LinkStore
from wavesight.service.links.supervision import LinkSupervisor, OverloadDetector
from wavesight.service.links.transports import open_transport
from wavesight.service.links.zones import ZoneRegistry
from wavesight.service.outage import OutageDetector
from wavesight.service.outputs.protocol import OutputContext
from wavesight.service.outputs.registry import create_outputs
from wavesight.service.snapshot import AlarmStatus, Snapshot
from wavesight.service.storage.clips import ClipStore
from wavesight.service.storage.journal import Journal
from wavesight.service.storage.state_directory import ALARM_NAME, SlotFile, StateDirectory
from wavesight.service.warm_up import warm_up_decoders, warm_up_pipeline

if TYPE_CHECKING:
    from wavesight.service.links.position import LiveTracker

PUBLISH_INTERVAL_S = 0.5
_SUPERVISION_INTERVAL_S = 0.19
_DRAIN_INTERVAL_S = 0.005


class Engine:
    """One monitor. `run` belongs to one thread; any thread may use the other members.

    Parameters
    ----------
    settings
        The monitor's settings.
    state_directory
        Created and locked until `close`.
    clock
        Paces the loop and dates the events.
    listener
        Receives each event once it is stored.
    loop
        Whether replays restart when they end.
    """

    def __init__(
        self,
        settings: Settings,
        state_directory: Path,
        clock: Clock,
        listener: Callable[[LiveEvent], None],
        *,
        loop: bool = False,
    ) -> None:
        self.settings, self._clock = settings, clock
        self._packet_count = 0
        self._next_supervision_s = self._next_publish_s = -math.inf
        with ExitStack() as stack:
            directory = stack.enter_context(closing(StateDirectory(state_directory)))
            alarm_file = SlotFile(state_directory / ALARM_NAME)
            self.journal = stack.enter_context(
                closing(Journal(directory, settings.history, clock.get_wall_time_s))
            )
            self.journal.listeners.append(listener)
            emit = self.journal.emit
            self.alarm = Alarm(settings.alarm, alarm_file, clock, emit)
            self._was_armed = self.alarm.mode is not None
            self._alarm_state, self._bypassed_zones = self.alarm.state, self.alarm.bypassed_zones
            self.clips = stack.enter_context(
                closing(ClipStore(directory, make_slug(settings.name), settings.history.clips_mb))
            )
            self._learning = stack.enter_context(
                closing(LearningManager(settings, state_directory, self.alarm, clock))
            )
            self.journal.listeners.append(self._learning.submit_event)
            context = SensorContext(settings, self.clips, self._learning)
            self._sources = [
                stack.enter_context(closing(open_transport(address, settings, clock, loop=loop)))
                for address in settings.addresses
            ]
            self._tracker = self._create_tracker()
            self._zones = ZoneRegistry(settings, self.alarm, context.evidence_by_zone)
            self.controls = Controls(self.alarm, self._zones, self._learning, clock, emit)
            areas = self._tracker.areas if self._tracker else ()
            outputs = create_outputs(
                OutputContext(settings, self.alarm, emit, state_directory, areas, self.controls)
            )
            self.outputs = [stack.enter_context(closing(output)) for output in outputs]
            for output in self.outputs:
                self.journal.listeners.append(output.publish_event)
                for queue in output.queues:
                    self.journal.add_outbox(queue)
            if not clock.is_accelerated:
                warm_up_decoders(settings)
                warm_up_pipeline(self._learning.trainer.create_analyzer())
            self._store = LinkStore(state_directory / "links.json")
            self._registry = LinkRegistry(
                settings, self._sources, self._store, context, emit, self._handle_link_event
            )
            self._supervisor = LinkSupervisor(self._sources, settings.get_zone_name(None), self.alarm, emit)
            self._overload = OverloadDetector(self._sources, emit)
            self._outage = OutageDetector(
                state_directory / "heartbeat", clock, emit, detect_suspension=not settings.replay_only
            )
            if self._registry.restore_links(is_armed=self._was_armed):
                self._zones.get_or_create_zone(settings.get_zone_name(None))
            self.close = stack.pop_all().close

    def run(self, stop: threading.Event, duration_s: float | None = None, **start_details: Any) -> None:
        """Loop until `stop` is set, `duration_s` has elapsed, or every source has ended."""
        end_s = self._clock.get_time_s() + (duration_s or math.inf)
        self.journal.emit("started", sources=[source.name for source in self._sources], **start_details)
        if self._was_armed:
            self.alarm.emit_restored_state()
        self._outage.report_downtime(is_armed=self._was_armed)
        self._learning.run_periodic_tasks(self._clock.get_time_s())
        self._publish_zones(every_zone=True)
        for output in self.outputs:
            output.start()
        while True:
            now_s = self._clock.get_time_s()
            self._poll_sources(now_s)
            self._run_periodic_tasks(now_s)
            if stop.is_set() or now_s >= end_s or all(source.ended for source in self._sources):
                break
            self._clock.wait()
        for link in self._registry.links:
            link.reset_sensor()
        self._publish_zones(every_zone=True)
        self._registry.save_links()
        self._learning.save_state()
        self._outage.update_heartbeat(is_armed=self.alarm.mode is not None, is_stopping=True)
        self.journal.emit("stopped", packets=self._packet_count, dropped=self._overload.dropped_count)

    def execute_command(self, action: str, pin: str | None, *, by: str) -> AlarmStatus:
        """Arm or disarm, and return the alarm's status."""
        self.alarm.execute_command(action, pin, by=by)
        return self.alarm.get_status()

    def set_label(self, event_id: int, label: str | None) -> None:
        """Label a motion event, as a sample for its link and for `teach`; None removes the label."""
        clip = self.clips.set_label(event_id, label)
        self.journal.set_label(event_id, label)
        for event in self.journal.read_latest(1, before_id=event_id + 1):
            if event["id"] == event_id:
                self._learning.submit_mark(event, label, clip)

    def get_snapshot(self) -> Snapshot:
        """Return the current state of every part."""
        links = self._registry.links
        return {
            "name": self.settings.name,
            "simulated": any(link.simulated for link in links),
            "alarm": self.alarm.get_status(),
            "zones": [zone.get_snapshot() for zone in self._zones],
            "links": [link.get_state() for link in links],
            "strangers": self._registry.list_ignored_transmitters(self._clock.get_time_s()),
            "position": self._tracker.get_state() if self._tracker else None,
            "problems": self._list_problems(),
            "packets": self._packet_count,
            "dropped": self._overload.dropped_count,
            "revision": self.journal.revision,
        }

    def _create_tracker(self) -> LiveTracker | None:
        if self.settings.position is None:
            return None
        # Imported only when configured, which saves memory and start-up time.
        from wavesight.service.links.position import LiveTracker

        tracker = LiveTracker(self.settings.position, self.settings.links, self.journal.emit)
        if not self._clock.is_accelerated:
            tracker.warm_up_kernels()
        return tracker

    def _poll_sources(self, now_s: float) -> None:
        next_drain_s = time.monotonic() + _DRAIN_INTERVAL_S
        for source in self._sources:
            if source.ended:
                continue
            for chunk in source.poll():
                self._packet_count += len(chunk)
                link = self._registry.route_chunk(source, chunk, now_s)
                if link and self._tracker:
                    self._tracker.add_chunk(link.name, chunk, now_s)
                self._publish_zones()
                if time.monotonic() > next_drain_s:
                    for transport in self._sources:
                        transport.drain_buffer()
                    next_drain_s = time.monotonic() + _DRAIN_INTERVAL_S
            if source.ended:
                for link in self._registry.links:
                    if link.source is source and link.is_up:
                        link.mark_down("replay_end", "the replay has ended")

    def _run_periodic_tasks(self, now_s: float) -> None:
        self.alarm.update_timers()
        self._handle_alarm_transition()
        self._learning.run_periodic_tasks(now_s)
        self._outage.update_heartbeat(is_armed=self.alarm.mode is not None)
        if now_s >= self._next_supervision_s:
            self._next_supervision_s = now_s + _SUPERVISION_INTERVAL_S
            self._registry.update_links(now_s)
            self._supervisor.check_links(self._registry.links, now_s)
            self._overload.check_sources(now_s)
            self.journal.run_periodic_tasks(
                self.alarm.save_error or self._outage.save_error or self._store.save_error
            )
            self.clips.delete_expired(self.journal.expired_id)
            for zone in self._zones:
                for appliance in zone.evidence.context.remove_expired(now_s):
                    self.journal.emit(
                        "context", zone=zone.name, appliance=appliance, running=False, by="timeout"
                    )
        if self._tracker:
            self._tracker.update_position(now_s)
        if now_s >= self._next_publish_s:
            self._next_publish_s = max(
                self._next_publish_s + PUBLISH_INTERVAL_S, now_s + PUBLISH_INTERVAL_S / 2
            )
            self._publish_status()
        self._publish_zones()

    def _handle_alarm_transition(self) -> None:
        previous_zones, self._bypassed_zones = self._bypassed_zones, self.alarm.bypassed_zones
        if previous_zones and self.alarm.is_armed:
            self._reset_evidence(previous_zones - self._bypassed_zones)
        previous_state, self._alarm_state = self._alarm_state, self.alarm.state
        if self._alarm_state == previous_state:
            return
        if previous_state == "disarmed":
            self._supervisor.select_links_at_arming(self._registry.links)
            self._registry.save_links()
        if self._alarm_state.startswith("armed"):
            self._reset_evidence({zone.name for zone in self._zones})

    def _reset_evidence(self, zone_names: Collection[str]) -> None:
        """Let a visit in progress raise another intrusion, and only on motion from now on.

        The resident's walk to the door then does not count. Presence and open motions continue.
        """
        for zone in self._zones:
            if zone.name in zone_names:
                zone.evidence.reset()
        for link in self._registry.links:
            if link.sensor and link.zone in zone_names:
                link.sensor.analyzer.decider.reset_evidence()

    def _handle_link_event(self, link: Link, event_type: str, details: dict[str, Any]) -> None:
        zone = self._zones.get_or_create_zone(link.zone)
        self._zones.stale_names.add(zone.name)
        if event_type == "intrusion":
            details["armed"] = self.alarm.covers_zone(zone.name, zone.settings)
        self.journal.emit(event_type, link.name, zone=zone.name, **details, simulated=link.simulated)
        if event_type == "intrusion" and self._alarm_state not in ("disarmed", "arming"):
            self.alarm.report_intrusion(link.name, zone.name, zone.settings, simulated=link.simulated)

    def _publish_zones(self, *, every_zone: bool = False) -> None:
        if every_zone or self._zones.stale_names:
            links, faults = self._registry.links, self._supervisor.faults.values()
            for zone in self._zones.update_zones(links, faults, every_zone=every_zone):
                for output in self.outputs:
                    output.publish_zone(zone.state)

    def _publish_status(self) -> None:
        self._publish_zones(every_zone=True)
        for zone in self._zones:
            zone.append_trace_sample()
        for output in self.outputs:
            output.publish_status(
                tampered=self._supervisor.is_tampered,
                has_problem=bool(self._list_problems()),
                position=self._tracker.get_state() if self._tracker else None,
            )

    def _list_problems(self) -> list[str]:
        problems = [self.journal.problem and f"Storage: {self.journal.problem}", self._overload.problem]
        for output in self.outputs:
            problems.append(
                output.problem and f"{output.name}: {output.problem}; {len(output.queues[0])} waiting"
            )
        return [problem for problem in problems if problem]
