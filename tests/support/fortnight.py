"""A simulated home with a dog and a vacuum, day by day through the real engine.

Only the minutes around motion are played. The system clock then steps to the next day, and the monitor
restarts. Scenes are joined by a short packet gap, so that a change of scene is not motion.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tests.support.simulated_host import SimulatedHost
from wavesight.analysis.analyzer import Analyzer
from wavesight.service.learning.labeling import AFTER_DISARM_S, ENTRY_MARGIN_S, EXIT_MARGIN_S
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Room, Scene

DAY_S = 86_400
DELAY_S = 20  # The exit delay and the entry delay.
GAP_S = 2.5
VISIT_S = 20
OWNER, INTRUDER, FIRST_STRANGER = 1, 2, 100  # Subject seeds.
SETTINGS = {
    "links": {"hall": {}},
    "alarm": {"exit_delay_s": DELAY_S, "entry_delay_s": DELAY_S},
    "history": {"clips_mb": 0},
}


@dataclass
class Timeline:
    """One run's packets and commands. `periods` has the `(name, start_s, end_s)` of each named scene."""

    time_s: float
    parts: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    periods: list = field(default_factory=list)

    def add_scene(self, recording, name=None):
        self.parts.append(replace(recording, time_s=recording.time_s - recording.time_s[0] + self.time_s))
        start_s, self.time_s = self.time_s, self.parts[-1].time_s[-1] + GAP_S
        if name:
            self.periods.append((name, start_s, self.time_s))

    def add_command(self, action):
        self.actions.append((self.time_s, lambda engine: engine.alarm.execute_command(action)))

    def add_context(self, is_running):
        self.actions.append(
            (self.time_s, lambda engine: engine.controls.set_context("hall", "vacuum", is_running, by="test"))
        )

    def count_intrusions(self, times_s):
        """Return `(name, intrusion count)` for each period."""
        return [(name, sum(1 for t in times_s if start <= t < end)) for name, start, end in self.periods]


@dataclass
class SimulatedHome:
    """One link in `room`. Every scene has a new route and new noise."""

    directory: Path
    room: Room
    dog: Kind = Kind.DOG
    radio: Radio = field(default_factory=Radio)
    settings: dict = field(default_factory=dict)
    scene_count: int = 0

    @cached_property
    def host(self):
        return SimulatedHost(self.directory, step_s=2.0)

    def render_mover(self, kind, duration_s, subject=None):
        self.scene_count += 1
        mover = Mover(kind, 1, duration_s + 1, self.room.seed if subject is None else subject)
        seed = self.room.seed * 10_000 + self.scene_count
        return render_scene(Scene((mover,), duration_s + 2, self.room, self.radio, seed)).recording

    def get_empty_room(self, duration_s):
        return self._empty_room[self._empty_room.time_s < self._empty_room.time_s[0] + duration_s]

    def plan_day(self, dog_s, vacuum_s, *, has_intruder=False):
        """The owner arms and leaves, the dog and the vacuum move, and the owner returns and disarms."""
        timeline = Timeline(self.host.clock.time_s)
        timeline.add_scene(self.render_mover(Kind.WALK, VISIT_S, OWNER))
        timeline.add_command("arm_away")
        timeline.add_scene(self.get_empty_room(DELAY_S + EXIT_MARGIN_S))
        timeline.add_scene(self.render_mover(self.dog, dog_s), "dog")
        if has_intruder:
            timeline.add_scene(self.get_empty_room(VISIT_S))
            timeline.add_scene(self.render_mover(Kind.WALK, dog_s / 2, INTRUDER), "intruder")
        if vacuum_s:
            timeline.add_scene(self.get_empty_room(VISIT_S))
            timeline.add_context(True)
            timeline.add_scene(self.render_mover(Kind.ROBOT, vacuum_s), "vacuum")
            timeline.add_context(False)
        timeline.add_scene(self.get_empty_room(DELAY_S + ENTRY_MARGIN_S))
        timeline.add_scene(self.render_mover(Kind.WALK, DELAY_S / 2, OWNER))
        timeline.add_command("disarm")
        timeline.add_scene(self.render_mover(Kind.WALK, VISIT_S, OWNER))
        timeline.add_scene(self.get_empty_room(AFTER_DISARM_S - VISIT_S + 5))
        return timeline

    def plan_visits(self, visitors):
        """Each `(kind, subject)` moves in the armed home; for every second one, the vacuum's switch is on."""
        timeline = Timeline(self.host.clock.time_s)
        timeline.add_command("arm_away")
        for index, (kind, subject) in enumerate(visitors):
            timeline.add_context(index % 2 == 1)
            timeline.add_scene(self.get_empty_room(DELAY_S + 5))
            timeline.add_scene(self.render_mover(kind, VISIT_S, subject), kind)
        return timeline

    def play_timeline(self, timeline):
        """Run the monitor, and return `(name, intrusions while armed)` for each period."""
        host = self.host
        host.recordings, host.events, host.snapshots = timeline.parts, [], []
        start_s = host.clock.time_s
        host.run_until(timeline.time_s, actions=timeline.actions, **SETTINGS | self.settings)
        host.clock.wall_error_s += DAY_S - (host.clock.time_s - start_s)
        return timeline.count_intrusions(
            [event["true_s"] for event in host.select_events("intrusion", armed=True)]
        )

    @cached_property
    def _empty_room(self):
        duration_s = DELAY_S + ENTRY_MARGIN_S + 5
        return render_scene(Scene((), duration_s, self.room, self.radio, self.room.seed)).recording


def analyze_timeline(timeline):
    """Return `(name, intrusions)` for each period, with the default model and no context."""
    analyzer, origin_s = Analyzer(), timeline.parts[0].time_s[0]
    times_s = [item.t for part in timeline.parts for item in analyzer.feed(part).intrusions]
    return timeline.count_intrusions(np.add(times_s, origin_s))
