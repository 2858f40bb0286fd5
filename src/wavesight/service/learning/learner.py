"""One link's learned state: its baseline and its model versions, and when they are stored."""

import logging
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from wavesight.adaptation.assessment import Assessment, assess_zone
from wavesight.core.errors import InputError, WavesightError
from wavesight.detection.baseline import LinkBaseline
from wavesight.service.events import LinkEventEmitter
from wavesight.service.learning import files
from wavesight.service.learning.files import AdaptationReport, LearningRecord, ModelVersion
from wavesight.service.learning.requests import LinkAction, LinkRequest
from wavesight.service.learning.worker import BackgroundWorker
from wavesight.service.snapshot import BaselineState, LearningState
from wavesight.source.adapted import Correction

logger = logging.getLogger(__name__)

SAVE_INTERVAL_S = 3600.0  # About 3 kB each time. A crash loses only a refinement of the baseline.
MAX_MODEL_COUNT = 5
ROLLBACK_PAUSE_ABSENCE_COUNT = 7  # Otherwise the same samples would bring the model back within a day.
_MIN_SAVE_INTERVAL_S = 60.0
NO_ASSESSMENT: Assessment = {
    "status": "insufficient_data",
    "false_alarms_per_week": None,
    "people_found": None,
    "advice": "It needs several days with the alarm armed away.",
}


class LinkLearner:
    """What one link has learned. For one thread, except that any may call the `get_` methods.

    `new_record` is used if `directory` has no record, or a damaged one.

    Attributes
    ----------
    baseline
        Each of the link's analyzers updates it in place.
    generation
        Changes when models are withdrawn, which invalidates an adaptation in progress.
    adaptation_due_s
        When the next adaptation should start, on the monitor's clock.
    """

    def __init__(
        self, directory: Path, new_record: LearningRecord, writer: BackgroundWorker, emit: LinkEventEmitter
    ) -> None:
        self.directory, self._writer, self._emit = directory, writer, emit
        self.name, self.zone, self.is_replay = new_record.name, new_record.zone, new_record.is_replay
        self._record, self.baseline = new_record, LinkBaseline()
        self._corrections: dict[int, Correction] = {}
        self._is_damaged = False
        try:
            self._load_record()
        except ValueError, OSError, WavesightError:
            logger.exception("ignoring unreadable files in %s", directory)
            self._is_damaged = True
            self._record.models, self._record.report = [], AdaptationReport()
            self._record.is_adaptation_due = True
        self.generation = 0
        self.adaptation_due_s = -math.inf if self._record.is_adaptation_due else math.inf
        self._was_learned = self.baseline.is_learned
        self._saved_s = math.nan

    @property
    def correction(self) -> Correction | None:
        """The adapted part of the model in use; None for the base model."""
        return self._corrections[self._record.models[-1].version] if self._record.models else None

    @property
    def assessment(self) -> Assessment | None:
        """The expected errors of the model in use, if they have been measured."""
        return self._record.report.assessment

    def get_baseline_state(self) -> BaselineState:
        """Return the baseline's entry in the snapshot."""
        baseline = self.baseline
        return {
            "learned": baseline.is_learned,
            "noise_floor": baseline.noise_floor.level,
            "quiet_s": baseline.quiet_s,
        }

    def get_learning_state(self) -> LearningState:
        """Return the adaptation's entry in the snapshot."""
        models, report = self._record.models, self._record.report
        return {
            "model_version": models[-1].version if models else 0,
            "adopted_at": models[-1].adopted_at if models else None,
            "person_samples": report.person_samples,
            "other_samples": report.other_samples,
            "days": report.days,
            "summary": report.summary,
        }

    def set_transmitter(self, transmitter_id: str) -> None:
        """Discard what was learned if it was learned on another transmitter."""
        previous_id, self._record.transmitter_id = self._record.transmitter_id, transmitter_id
        if previous_id not in (None, transmitter_id):
            self.apply_action("reset_baseline", by="a change of transmitter")
            self.apply_action("reset_learning", by="a change of transmitter")

    def set_pipeline(self, base_id: str, sensitivity: float) -> None:
        """Withdraw the models if they were tested with another base model or sensitivity."""
        record = self._record
        has_changed = record.base_id and (record.base_id, record.sensitivity) != (base_id, sensitivity)
        record.base_id, record.sensitivity = base_id, sensitivity
        if has_changed:
            self.withdraw_models(by="a change of model or sensitivity")

    def apply_action(self, action: LinkAction, *, by: str) -> None:
        """Carry out an owner's command, store the result, and emit its event."""
        record = self._record
        if action == "reset_baseline":
            self.baseline.reset()
            self._emit("baseline_reset", by=by)
        elif action == "reset_learning":
            self._writer.submit(files.delete_samples, self.directory)
            self._replace_models([], AdaptationReport())
            record.paused_absence_count, record.is_adaptation_due = 0, False
            self.adaptation_due_s = math.inf
            self._emit("learning_reset", by=by)
        elif record.models:
            summary = f"Rolled back. Learning resumes after {ROLLBACK_PAUSE_ABSENCE_COUNT} absences."
            self._replace_models(record.models[:-1], self._copy_counts(summary))
            record.paused_absence_count, record.is_adaptation_due = ROLLBACK_PAUSE_ABSENCE_COUNT, False
            self.adaptation_due_s = math.inf
            self._emit("model_rolled_back", version=self.get_learning_state()["model_version"], by=by)
        else:
            self._emit("notice", reason="This link uses the default model, so there is nothing to roll back")
        self.save_record(is_required=True)

    def withdraw_models(self, *, by: str) -> None:
        """Return to the base model at once, and fit again, because the models can no longer be trusted."""
        had_models = bool(self._record.models)
        self._replace_models([], self._copy_counts("The samples are being evaluated again."))
        self.schedule_adaptation(-math.inf)
        if had_models:
            self._emit("model_rolled_back", version=0, by=by)

    def schedule_adaptation(self, due_s: float, *, after_absence: bool = False) -> None:
        """Request an adaptation to changed samples, unless a rollback has paused it."""
        record = self._record
        record.paused_absence_count = max(record.paused_absence_count - after_absence, 0)
        if not record.paused_absence_count:
            record.is_adaptation_due, self.adaptation_due_s = True, min(due_s, self.adaptation_due_s)
        self.save_record(is_required=True)

    def apply_adaptation(self, correction: Correction | None, report: AdaptationReport, now: float) -> None:
        """Use `correction` from now on, which is Unix time `now`."""
        record = self._record
        if correction is None and record.models:
            self._replace_models([], report)
            self._emit("model_rolled_back", version=0, by="the adoption test")
        elif correction is not None and correction is not self.correction:
            record.last_version = version = record.last_version + 1
            self._corrections[version] = correction
            self._replace_models([*record.models, ModelVersion(version=version, adopted_at=now)], report)
            self._emit("model_adopted", version=version, reason=report.summary)
        record.report, record.is_adaptation_due = report, self.adaptation_due_s < math.inf
        self.save_record(is_required=True)

    def run_periodic_tasks(self, now_s: float) -> None:
        """Store the baseline when it is first learned, and then every `SAVE_INTERVAL_S`."""
        if self._is_damaged:
            self._is_damaged = False
            self._emit("notice", reason="Part of what was learned about this link cannot be read")
        if math.isnan(self._saved_s):
            self._saved_s = now_s - _MIN_SAVE_INTERVAL_S
        interval_s = SAVE_INTERVAL_S if self._was_learned else _MIN_SAVE_INTERVAL_S
        if now_s - self._saved_s >= interval_s and self.baseline.is_learned:
            self._saved_s = now_s
            self.save_record()

    def save_record(self, *, is_required: bool = False) -> None:
        """Queue the record for writing, if that is required or a learned baseline has changed."""
        baseline = self.baseline.to_dict()
        if is_required or (self.baseline.is_learned and baseline != self._record.baseline):
            self._record.baseline, self._was_learned = baseline, self.baseline.is_learned
            record = self._record.model_copy(deep=True)
            corrections = {model.version: self._corrections[model.version] for model in record.models}
            self._writer.submit(files.write_record, self.directory, record, corrections)

    def _load_record(self) -> None:
        if record := files.read_record(self.directory):
            self._record = record.model_copy(update={"name": self.name, "zone": self.zone})
            if record.baseline:
                self.baseline = LinkBaseline.from_dict(record.baseline)
            for model in record.models:
                self._corrections[model.version] = files.read_correction(self.directory, model.version)

    def _replace_models(self, models: list[ModelVersion], report: AdaptationReport) -> None:
        self._record.models, self._record.report = models[-MAX_MODEL_COUNT:], report
        self._corrections = {model.version: self._corrections[model.version] for model in self._record.models}
        self.generation += 1

    def _copy_counts(self, summary: str) -> AdaptationReport:
        return self._record.report.model_copy(update={"summary": summary, "assessment": None})


def validate_request(request: LinkRequest, learners: Mapping[str, LinkLearner]) -> None:
    """Raise `InputError` unless `request` names one of `learners`."""
    if request.link not in learners:
        raise InputError(f"link must be one of [{', '.join(learners):.500}], got {request.link!r:.80}")


def assess_learners(learners: Iterable[LinkLearner]) -> Assessment:
    """Return the assessment of the zone that these links form."""
    return assess_zone({learner.name: learner.assessment or NO_ASSESSMENT for learner in learners})
