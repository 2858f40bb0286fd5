"""Labeling motion, adopting models and rolling them back, through the real engine. All of it is simulated."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest

from tests.support.fortnight import (
    DELAY_S,
    FIRST_STRANGER,
    INTRUDER,
    SETTINGS,
    SimulatedHome,
    Timeline,
)
from wavesight.adaptation.samples import MotionSample
from wavesight.service.learning.batches import MAX_BATCH_COUNTS, SampleBatch, read_training_set, write_batch
from wavesight.service.learning.overview import read_overview
from wavesight.service.storage.backup import backup
from wavesight.service.storage.restore import restore
from wavesight.simulation.scene import Kind, Radio, Room

ROOM = Room(critical_m=1.0, seed=1)
LEARNING_DAY_COUNT = 5
WITH_CLIPS = {"history": {}}


def read_batches(directory, kind):
    paths = sorted(directory.glob(f"learning/*/samples/{kind}-*.json"))
    return [SampleBatch.model_validate_json(path.read_bytes()) for path in paths]


def count_labels(directory, kind):
    return Counter(sample.label for batch in read_batches(directory, kind) for sample in batch.samples)


def get_learning(home):
    return home.host.snapshots[-1]["links"][0]["learning"]


def run_action(home, action, duration_s=20, **settings):
    home.host.events.clear()
    end_s = home.host.clock.time_s + duration_s
    home.host.run_until(end_s, actions=[(0, action)], **SETTINGS | WITH_CLIPS | settings)


@pytest.fixture
def home(tmp_path):
    return SimulatedHome(tmp_path, ROOM, radio=Radio(rate_hz=50))


@pytest.fixture(scope="module")
def learned_home(tmp_path_factory):
    """A home after its first days, with an unreported intruder on the second; and that intruder's event."""
    home = SimulatedHome(tmp_path_factory.mktemp("home"), ROOM, settings=WITH_CLIPS)
    for day in range(LEARNING_DAY_COUNT):
        timeline = home.plan_day(240, 0, has_intruder=day == 1)
        home.play_timeline(timeline)
        if day == 1:
            _, start_s, _ = timeline.periods[1]
            event = next(item for item in home.host.select_events("motion_end") if item["true_s"] > start_s)
    return home, event


@pytest.fixture
def learned_copy(learned_home, tmp_path):
    original, _ = learned_home
    home = replace(original, directory=shutil.copytree(original.directory, tmp_path / "state"), settings={})
    home.host.clock.wall_error_s = original.host.clock.time_s + original.host.clock.wall_error_s
    return home


def test_normal_day_labels_the_absence_and_the_owner_apart(home):
    timeline = home.plan_day(30, 30)
    home.play_timeline(timeline)
    assert count_labels(home.directory, "people") == {"human": 2}
    assert set(count_labels(home.directory, "absence")) == {"other", "robot"}
    [absence] = read_batches(home.directory, "absence")
    decision_count = sum(len(MotionSample.from_bytes(sample.data).rows) for sample in absence.samples)
    assert decision_count / 2 <= 2 * 32  # Two a second; the dog's and the vacuum's scenes are 32 s each.
    assert all(path.stat().st_mode & 0o077 == 0 for path in (home.directory / "learning").rglob("*"))


def test_owner_who_is_slow_to_leave_and_to_disarm_is_not_another_mover(home):
    timeline = Timeline(0.0)
    timeline.add_command("arm_away")
    timeline.add_scene(home.render_mover(Kind.WALK, DELAY_S + 30))
    timeline.add_scene(home.get_empty_room(120))
    timeline.add_scene(home.render_mover(Kind.WALK, DELAY_S + 30))
    timeline.add_command("disarm")
    timeline.add_scene(home.get_empty_room(5))
    home.play_timeline(timeline)
    assert home.host.select_events("alarm", state="triggered")
    assert [batch.samples for batch in read_batches(home.directory, "absence")] == [[]]


@pytest.mark.parametrize(
    "action",
    [
        lambda engine: engine.alarm.report_tamper("hall", "hall", "unplugged"),
        lambda engine: engine.journal.emit("outage", duration_s=60),
        lambda engine: engine.journal.emit("pin_locked", lock_s=60),
        lambda engine: engine.controls.set_bypass("hall", True, by="test"),
    ],
)
def test_absence_with_a_suspicious_event_or_a_bypass_gives_no_samples(home, action):
    timeline = home.plan_day(30, 0)
    timeline.actions.append((timeline.periods[0][2], action))
    home.play_timeline(timeline)
    assert not read_batches(home.directory, "absence")


def test_silencing_a_false_alarm_from_afar_gives_no_sample_of_people(home):
    timeline = Timeline(0.0)
    timeline.add_command("arm_away")
    timeline.add_scene(home.get_empty_room(40))
    for action in ("disarm", "arm_away"):
        timeline.add_command(action)
        timeline.add_scene(home.render_mover(Kind.DOG, 20))
    home.play_timeline(timeline)
    assert home.host.select_events("motion_end")
    assert not read_batches(home.directory, "people")


def test_mark_becomes_a_sample_until_it_is_removed(home):
    home.settings, timeline = WITH_CLIPS, Timeline(0.0)
    timeline.add_scene(home.get_empty_room(5))
    timeline.add_scene(home.render_mover(Kind.DOG, 20))
    home.play_timeline(timeline)
    event_id = max(home.host.select_events("motion_end"), key=lambda event: event["duration_s"])["id"]
    for label, expected in [("human", {"human": 1}), ("pet", {"pet": 1}), (None, {})]:
        run_action(home, lambda engine, label=label: engine.set_label(event_id, label))
        assert count_labels(home.directory, "mark") == expected
        assert get_learning(home)["other_samples"] == (label == "pet")


def test_days_with_an_intruder_lower_false_alarms_and_lose_no_stranger(learned_copy, tmp_path_factory):
    home = learned_copy
    day = home.plan_day(400, 0)
    new_home = SimulatedHome(tmp_path_factory.mktemp("new"), ROOM)
    assert dict(home.play_timeline(day))["dog"] < dict(new_home.play_timeline(day))["dog"]
    visits = home.plan_visits([(Kind.WALK, subject) for subject in [INTRUDER, *range(FIRST_STRANGER, 109)]])
    assert all(count for _, count in home.play_timeline(visits))


def test_rollback_persists_and_pauses_adoption(learned_copy):
    home = learned_copy
    version = read_overview(home.directory)["links"][0]["learning"]["model_version"]
    run_action(home, lambda engine: engine.controls.roll_back_model("hall", by="test"))
    assert [event["version"] for event in home.host.select_events("model_rolled_back")] == [version - 1]
    home.play_timeline(home.plan_day(30, 0))
    assert get_learning(home)["model_version"] == version - 1


def test_reset_deletes_samples_and_models(learned_copy):
    run_action(learned_copy, lambda engine: engine.controls.reset_learning("hall", by="test"))
    assert [path.name for path in learned_copy.directory.glob("learning/*/*")] == ["link.json"]
    assert get_learning(learned_copy)["model_version"] == 0


def test_person_marked_in_an_absence_deletes_it_and_withdraws_the_models(learned_home, learned_copy):
    home, (_, event) = learned_copy, learned_home
    run_action(home, lambda engine: engine.set_label(event["id"], "human"))
    assert len(read_batches(home.directory, "absence")) == LEARNING_DAY_COUNT - 1
    assert home.host.select_events("model_rolled_back", version=0)


def test_changed_sensitivity_withdraws_the_models(learned_copy):
    run_action(learned_copy, lambda _: None, 1, sensitivity=0.25)
    assert learned_copy.host.select_events("model_rolled_back", version=0)


@pytest.mark.parametrize("pattern", ["model-*.npz", "samples/*.json"])
def test_damaged_models_or_samples_do_not_stop_the_alarm(learned_copy, pattern):
    home = learned_copy
    for path in home.directory.glob(f"learning/*/{pattern}"):
        path.write_bytes(path.read_bytes()[:-100])
    home.play_timeline(home.plan_day(30, 0))
    assert all(count for _, count in home.play_timeline(home.plan_visits([(Kind.WALK, FIRST_STRANGER)])))


def test_backup_restores_what_was_learned(learned_home, tmp_path):
    directory = learned_home[0].directory
    backup(tmp_path / "home.zip", state_dir=directory)
    restore(tmp_path / "home.zip", state_dir=tmp_path / "state")
    assert read_overview(tmp_path / "state") == read_overview(directory)
    assert read_overview(directory)["links"][0]["learning"]["model_version"] > 0


def test_stored_absences_are_bounded_and_give_the_weekly_rate(learned_home, tmp_path):
    sample = MotionSample.from_bytes(read_batches(learned_home[0].directory, "absence")[0].samples[0].data)
    for day in range(40):
        time_s = 1.8e9 + day * 86_400
        batch = SampleBatch(kind="absence", id=day, start_time=time_s, end_time=time_s, observed_count=100)
        write_batch(tmp_path, batch, [sample])
    samples, samples_per_week, _ = read_training_set(tmp_path, base_id="")
    assert len({sample.group for sample in samples}) == MAX_BATCH_COUNTS["absence"]
    assert samples_per_week == 700
    assert not read_training_set(tmp_path, base_id="another model").samples
