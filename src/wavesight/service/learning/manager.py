"""Connects the links' learners to the labels, and schedules their background work."""

import math
import queue
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from wavesight.core.clock import Clock
from wavesight.core.recording import Recording
from wavesight.detection.baseline import LinkBaseline
from wavesight.service.alarm import Alarm
from wavesight.service.config.settings import Settings
from wavesight.service.events import LinkEventEmitter, LiveEvent
from wavesight.service.learning import batches
from wavesight.service.learning.batches import BatchKind, SampleBatch
from wavesight.service.learning.files import LearningRecord, delete_unused_directories, get_link_directory
from wavesight.service.learning.labeling import AFTER_DISARM_S, LABELING_EVENT_TYPES, SampleLabeler
from wavesight.service.learning.learner import SAVE_INTERVAL_S, LinkLearner
from wavesight.service.learning.periods import LinkSamples
from wavesight.service.learning.requests import LinkRequest, pop_requests
from wavesight.service.learning.training import Trainer, TrainingResult
from wavesight.service.learning.worker import BackgroundWorker
from wavesight.source.parameters import HUMAN

_TASK_INTERVAL_S = 1.0
_MARK_DELAY_S = 10.0  # Marks come in series.


class LearningManager:
    """All learners; each lasts as long as its link. The `submit_` methods are for any thread.

    One thread writes files and another fits one link at a time. Their results are applied on the engine's
    thread. An accelerated replay waits for both, so that its events do not depend on the machine's speed.
    """

    def __init__(self, settings: Settings, state_directory: Path, alarm: Alarm, clock: Clock) -> None:
        self._state_directory, self._clock = state_directory, clock
        self.trainer = Trainer(settings)
        self.labeler = SampleLabeler(settings.alarm, alarm, clock, self._store_batch)
        self._writer = BackgroundWorker("wavesight-learning-files")
        self._fitter = BackgroundWorker("wavesight-learning")
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._learners: WeakValueDictionary[str, LinkLearner] = WeakValueDictionary()
        self._training: tuple[LinkLearner, int, Future[TrainingResult | None]] | None = None
        self._next_task_s = self._next_cleanup_s = -math.inf

    @property
    def learners(self) -> dict[str, LinkLearner]:
        """The current links' learners by name, for any thread."""
        return dict(self._learners.items())

    def create_learner(self, name: str, zone: str, emit: LinkEventEmitter, *, is_replay: bool) -> LinkLearner:
        """Return the learner of the link `name`, with what earlier runs stored."""
        directory = get_link_directory(self._state_directory, name, is_replay=is_replay)
        record = LearningRecord(name=name, zone=zone, is_replay=is_replay)
        self._learners[name] = learner = LinkLearner(directory, record, self._writer, emit)
        # Deferred, because it may emit an event, and the link is still being constructed.
        self._calls.put(partial(learner.set_pipeline, self.trainer.base_id, self.trainer.sensitivity))
        return learner

    def submit_event(self, event: LiveEvent) -> None:
        """Receive every event of the journal."""
        if event["type"] in LABELING_EVENT_TYPES:
            self._calls.put(partial(self.labeler.handle_event, event))

    def submit_request(self, request: LinkRequest) -> None:
        """Queue an owner's command."""
        self._calls.put(partial(self._apply_request, request))

    def submit_mark(self, event: LiveEvent, label: str | None, clip: Recording) -> None:
        """Queue the owner's label of a `motion_end` event; None removes it."""
        self._calls.put(partial(self._apply_mark, event, label, clip))

    def run_periodic_tasks(self, now_s: float) -> None:
        """Apply commands and results, and start the work that is due."""
        self._run_queued_calls()
        if now_s < self._next_task_s:
            return
        self._next_task_s = now_s + _TASK_INTERVAL_S
        for request in pop_requests(self._state_directory):
            self._apply_request(request)
        self.labeler.close_expired_window(now_s)
        learners = list(self._learners.values())
        for learner in learners:
            learner.run_periodic_tasks(now_s)
        self._update_training(learners, now_s)
        if now_s >= self._next_cleanup_s:
            self._next_cleanup_s = now_s + SAVE_INTERVAL_S
            directories = {learner.directory for learner in learners}
            self._writer.submit(delete_unused_directories, self._state_directory, directories)

    def save_state(self) -> None:
        """Store everything that is pending, as the monitor stops."""
        self._run_queued_calls()
        self.labeler.close_window()
        self._writer.wait_until_idle()
        self._run_queued_calls()
        for learner in list(self._learners.values()):
            learner.save_record()

    def close(self) -> None:
        self._fitter.close()
        self._writer.close()

    def _run_queued_calls(self) -> None:
        while not self._calls.empty():
            self._calls.get()()

    def _apply_request(self, request: LinkRequest) -> None:
        if learner := self._learners.get(request.link):
            learner.apply_action(request.action, by=request.by)

    def _store_batch(
        self, batch: SampleBatch, samples_by_link: dict[str, LinkSamples], excluded_zones: set[str]
    ) -> None:
        if batch.kind == "absence":  # One without motion is evidence too, for the assessment.
            names = (name for name, learner in self._learners.items() if learner.baseline.is_learned)
            samples_by_link = dict.fromkeys(names, LinkSamples([], 0)) | samples_by_link
        for name, (samples, observed_count) in samples_by_link.items():
            if (learner := self._learners.get(name)) and learner.zone not in excluded_zones:
                fields = {"base_id": self.trainer.base_id, "observed_count": observed_count}
                self._writer.submit(
                    batches.write_batch, learner.directory, batch.model_copy(update=fields), samples
                )
                if batch.kind == "absence":  # After the window with people that follows it.
                    due_s = self._clock.get_time_s() + AFTER_DISARM_S + 2 * _TASK_INTERVAL_S
                    learner.schedule_adaptation(due_s, after_absence=True)

    def _apply_mark(self, event: LiveEvent, label: str | None, clip: Recording) -> None:
        end_time = event["time"]
        start_time = end_time - (event.get("duration_s") or 0.0)
        batch = SampleBatch(
            kind="mark",
            id=event["id"],
            start_time=start_time,
            end_time=end_time,
            base_id=self.trainer.base_id,
        )
        if label == HUMAN:
            self.labeler.report_person(end_time)
        if label:
            for other in list(self._learners.values()):
                self._writer.submit(
                    self._delete_contradicted, other, "absence" if label == HUMAN else "people", batch
                )
        if learner := self._learners.get(event["link"] or ""):
            baseline = LinkBaseline.from_dict(learner.baseline.to_dict())
            self._writer.submit(self._store_mark, learner.directory, batch, label, clip, baseline)
            learner.schedule_adaptation(self._clock.get_time_s() + _MARK_DELAY_S)
        if self._clock.is_accelerated:
            self._writer.wait_until_idle()

    def _delete_contradicted(self, learner: LinkLearner, kind: BatchKind, mark: SampleBatch) -> None:
        """On the writer's thread. A model that was fitted to an absence with a person in it must go too."""
        is_deleted = batches.delete_overlapping_batches(
            learner.directory, kind, mark.start_time, mark.end_time
        )
        if is_deleted and kind == "absence":
            self._calls.put(partial(learner.withdraw_models, by="a person marked during an absence"))

    def _store_mark(
        self, directory: Path, batch: SampleBatch, label: str | None, clip: Recording, baseline: LinkBaseline
    ) -> None:
        """On the writer's thread."""
        batches.delete_mark(directory, batch.id)
        if label and (sample := self.trainer.analyze_clip(clip, baseline, label)):
            batches.write_batch(directory, batch, [sample])

    def _update_training(self, learners: list[LinkLearner], now_s: float) -> None:
        if self._training:
            learner, generation, future = self._training
            if not (future.done() or self._clock.is_accelerated):
                return
            self._training = None
            if (result := future.result()) and generation == learner.generation:
                learner.apply_adaptation(*result, self._clock.get_wall_time_s())
        if due := next((learner for learner in learners if now_s >= learner.adaptation_due_s), None):
            due.adaptation_due_s, correction = math.inf, due.correction

            def train_link() -> TrainingResult:
                self._writer.wait_until_idle()
                return self.trainer.train_link(due.directory, correction)

            self._training = due, due.generation, self._fitter.submit(train_link)
