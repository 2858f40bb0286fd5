"""Shows and changes what a monitor has learned, from another process. The monitor may be running."""

import logging
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import TypedDict

import filelock

from wavesight.adaptation.assessment import Assessment
from wavesight.core.errors import InputError
from wavesight.service.learning.files import LEARNING_NAME, RECORD_NAME, read_record
from wavesight.service.learning.learner import LinkLearner, assess_learners, validate_request
from wavesight.service.learning.requests import LinkRequest, write_request
from wavesight.service.learning.worker import BackgroundWorker
from wavesight.service.snapshot import BaselineState, LearningState
from wavesight.service.storage.state_directory import ALARM_NAME, LOCK_NAME

logger = logging.getLogger(__name__)

REQUEST_TIMEOUT_S = 15.0
_POLL_INTERVAL_S = 0.05


class LinkOverview(TypedDict):
    """A link's entry in `Overview`."""

    name: str
    zone: str
    replay: bool
    baseline: BaselineState
    learning: LearningState


class Overview(TypedDict):
    """The stored state of each link, and the assessment of each zone by its name."""

    links: list[LinkOverview]
    zones: dict[str, Assessment]


def read_overview(state_directory: Path) -> Overview:
    """Read what the monitor last stored."""
    with closing(BackgroundWorker("wavesight-learning-files")) as writer:
        learners = _load_learners(state_directory, writer)
    learners_by_zone: defaultdict[str, list[LinkLearner]] = defaultdict(list)
    for learner in learners.values():
        learners_by_zone[learner.zone].append(learner)
    return {
        "links": [
            {
                "name": learner.name,
                "zone": learner.zone,
                "replay": learner.is_replay,
                "baseline": learner.get_baseline_state(),
                "learning": learner.get_learning_state(),
            }
            for learner in learners.values()
        ],
        "zones": {zone: assess_learners(members) for zone, members in learners_by_zone.items()},
    }


def execute_request(state_directory: Path, request: LinkRequest) -> None:
    """Apply `request` to the stored state, or have the running monitor apply it."""
    lock = filelock.FileLock(state_directory / LOCK_NAME, mode=0o600, blocking=False)
    with closing(BackgroundWorker("wavesight-learning-files")) as writer:
        validate_request(request, learners := _load_learners(state_directory, writer))
        if request.action == "roll_back_model" and learners[request.link].correction is None:
            raise InputError(f"link {request.link!r} uses the default model; there is nothing to roll back")
        record_path = learners[request.link].directory / RECORD_NAME
        modified_ns = record_path.stat().st_mtime_ns
        try:
            with lock:
                # Loaded again, since a monitor may have stopped meanwhile.
                _load_learners(state_directory, writer)[request.link].apply_action(
                    request.action, by=request.by
                )
                writer.wait_until_idle()
        except filelock.Timeout:
            request_path = write_request(state_directory, request)
            deadline_s = time.monotonic() + REQUEST_TIMEOUT_S
            while record_path.stat().st_mtime_ns == modified_ns and time.monotonic() < deadline_s:
                time.sleep(_POLL_INTERVAL_S)
            if record_path.stat().st_mtime_ns == modified_ns:
                request_path.unlink(missing_ok=True)
    if record_path.stat().st_mtime_ns == modified_ns:
        raise InputError(
            f"link {request.link!r} was not changed: the running monitor does not follow it, "
            f"or {record_path} cannot be written"
        )


def _load_learners(state_directory: Path, writer: BackgroundWorker) -> dict[str, LinkLearner]:
    """Return the learners by name. A live link hides a replay of the same name."""
    if not (state_directory / ALARM_NAME).exists():
        raise InputError(
            f"{state_directory}: no monitor state here; give the directory that `monitor` prints"
        )
    learners: dict[str, LinkLearner] = {}
    for directory in sorted((state_directory / LEARNING_NAME).glob("*-*")):
        try:
            if (record := read_record(directory)) and record.name not in learners:
                learners[record.name] = LinkLearner(directory, record, writer, lambda *_, **__: None)
        except ValueError:
            logger.warning("ignoring the unreadable record in %s", directory)
    return dict(sorted(learners.items()))
