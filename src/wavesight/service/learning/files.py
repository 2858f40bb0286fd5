"""The `learning` directory, which has one subdirectory for each link."""

import hashlib
import json
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from pydantic import BaseModel

from wavesight.adaptation.assessment import Assessment
from wavesight.detection.baseline import StoredBaseline
from wavesight.service.learning.batches import SAMPLES_NAME
from wavesight.service.storage.state_directory import create_private_directory, write_durably
from wavesight.source.adapted import Correction

VERSION = 1
LEARNING_NAME, RECORD_NAME = "learning", "link.json"
MAX_UNUSED_LINK_COUNT = 256


class ModelVersion(BaseModel, frozen=True):
    """An adopted model, whose `Correction` is in `model-<version>.npz`."""

    version: int
    adopted_at: float


class AdaptationReport(BaseModel, frozen=True):
    """The result of the latest adaptation, for the owner."""

    person_samples: int = 0
    other_samples: int = 0
    days: int = 0
    summary: str = "Nothing has been learned yet."
    assessment: Assessment | None = None


class LearningRecord(BaseModel):
    """The file `link.json`.

    Attributes
    ----------
    transmitter_id, base_id, sensitivity
        What the link learned with.
    models
        The model in use is last, after those that a rollback returns to.
    last_version
        The highest version so far.
    paused_absence_count
        The absences that must pass before the next adaptation, after a rollback.
    is_adaptation_due
        Whether the samples have changed since `report`.
    """

    version: int = VERSION
    name: str
    zone: str
    is_replay: bool
    transmitter_id: str | None = None
    baseline: StoredBaseline | None = None
    base_id: str | None = None
    sensitivity: float | None = None
    models: list[ModelVersion] = []
    last_version: int = 0
    paused_absence_count: int = 0
    is_adaptation_due: bool = False
    report: AdaptationReport = AdaptationReport()


def get_link_directory(state_directory: Path, name: str, *, is_replay: bool) -> Path:
    """Return a link's directory. A replay has its own, even under the name of a live link."""
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16]
    return state_directory / LEARNING_NAME / f"{'replay' if is_replay else 'live'}-{digest}"


def read_record(directory: Path) -> LearningRecord | None:
    """Read a link's record; None if it is missing. One that cannot be used raises `ValueError`."""
    try:
        record = LearningRecord.model_validate(json.loads((directory / RECORD_NAME).read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if record.version != VERSION:
        raise ValueError(f"version must be {VERSION}, got {record.version}")
    return record


def read_correction(directory: Path, version: int) -> Correction:
    """Read an adopted model. Raise `OSError` or `WavesightError` if it is missing or damaged."""
    return Correction.from_bytes((directory / f"model-{version}.npz").read_bytes())


def write_record(directory: Path, record: LearningRecord, corrections: Mapping[int, Correction]) -> None:
    """Replace a link's record, so that every model that it lists exists at every moment."""
    create_private_directory(directory)
    paths = {directory / f"model-{version}.npz": correction for version, correction in corrections.items()}
    for path, correction in paths.items():
        if not (path.exists() and path.read_bytes() == correction.to_bytes()):
            write_durably(path, correction.to_bytes())
    write_durably(directory / RECORD_NAME, json.dumps(record.model_dump()).encode())
    for path in set(directory.glob("model-*.npz")).difference(paths):
        path.unlink()


def delete_samples(directory: Path) -> None:
    """Delete all of a link's samples."""
    if (directory / SAMPLES_NAME).exists():
        shutil.rmtree(directory / SAMPLES_NAME)


def delete_unused_directories(state_directory: Path, used: Collection[Path]) -> None:
    """Delete the directories of former links, past the latest `MAX_UNUSED_LINK_COUNT` of each kind."""
    for pattern in ("live-*", "replay-*"):
        unused = [path for path in (state_directory / LEARNING_NAME).glob(pattern) if path not in used]
        for path in sorted(unused, key=lambda path: path.stat().st_mtime)[:-MAX_UNUSED_LINK_COUNT]:
            shutil.rmtree(path)
