"""Analysis of an archive into tables, in a run that can be stopped and resumed."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Unpack

from wavesight.analysis.analyzer import AnalyzerOptions
from wavesight.analysis.results import RESULT_VERSION
from wavesight.batch.files import Outcome, analyze_source, validate_options
from wavesight.batch.parts import SerializedResult, encode_part, read_part
from wavesight.batch.sources import compute_fingerprint, expand_sources, is_url, redact_url
from wavesight.batch.tables import TableFormat, get_table_paths, write_tables
from wavesight.batch.workers import map_in_parallel
from wavesight.core.capture_files import ARCHIVE_MARKER
from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.outputs import guard_outputs
from wavesight.core.text import FilePath
from wavesight.io.capture import ReadOptionValues

logger = logging.getLogger(__name__)

# An empty marker is from a release that recorded no provenance, and vouches for the tables beside it.
MARKER_CONTENT = "Results of `wavesight analyze`, from which a later run resumes.\n"


@dataclass(frozen=True)
class Archive:
    """The output of `analyze_archive`.

    Attributes
    ----------
    folder
        The output directory.
    parts
        The part file of each capture that was analyzed successfully.
    resumed
        How many of the parts an earlier run wrote.
    errors
        The error message of each capture that failed.
    """

    folder: Path
    parts: list[Path]
    resumed: int
    errors: dict[str, str]

    def read_results(self) -> Iterator[SerializedResult]:
        """Yield every link's stored result, as `read_part` does."""
        return chain.from_iterable(map(read_part, self.parts))


def analyze_archive(
    sources: Iterable[FilePath],
    output: FilePath,
    *,
    table_format: TableFormat = "csv",
    jobs: int | None = None,
    scheduler: str | None = None,
    reading: ReadOptionValues | None = None,
    on_progress: Callable[[float], None] | None = None,
    force: bool = False,
    **options: Unpack[AnalyzerOptions],
) -> Archive:
    """Analyze many captures into the tables ``events``, ``windows``, ``links`` and ``errors``.

    Each file's result is stored as it completes. A later run with the same options and model skips
    unchanged files and retries failed ones.

    Parameters
    ----------
    sources
        Files, directories, globs and fsspec URLs.
    output
        The output directory.
    table_format
        ``"csv"``, or ``"parquet"``, which needs the ``parquet`` extra.
    jobs, scheduler, reading, on_progress, **options
        As for `analyze_many`; `model` must be a path.
    force
        Replace existing tables even if this function did not write them.

    Returns
    -------
    Archive
        The part files, the number of them that were reused, and the errors.

    Examples
    --------
    >>> analyze_archive(["captures/"], "results").errors  # doctest: +SKIP
    {}
    """
    validate_options(reading, options)
    directory = Path(output)
    if directory.suffix.lower() in (".csv", ".parquet", ".json", ".html"):
        raise InputError(f"{directory}: output is a directory of tables; name it without {directory.suffix}")
    table_paths = get_table_paths(directory, table_format)
    run_key = _compute_run_key(reading, options)
    parts = {name: _get_part_path(directory, name, run_key) for name in expand_sources(sources)}
    pending_names = [name for name, part in parts.items() if not part.exists()]
    marker = directory / ARCHIVE_MARKER
    force = force or (marker.exists() and not marker.stat().st_size)
    errors = {}
    local_names = (name for name in parts if not is_url(name))
    with guard_outputs("analyze", table_paths.values(), inputs=local_names, force=force):
        if not marker.exists():
            with write_atomically(marker) as temporary_path:
                temporary_path.write_text(MARKER_CONTENT, encoding="ascii")
        task = partial(_analyze_to_part, reading=reading, options=options)
        outcomes = map_in_parallel(task, pending_names, jobs=jobs, scheduler=scheduler)
        for completed_count, (name, outcome) in enumerate(zip(pending_names, outcomes, strict=True), 1):
            if isinstance(outcome, bytes):
                with write_atomically(parts[name]) as temporary_path:
                    temporary_path.write_bytes(outcome)
            else:
                failure = outcome or Outcome.from_killed_worker(name)
                errors[failure.file] = str(failure.error)
            if on_progress:
                on_progress(completed_count / len(pending_names))
        existing_parts = [part for part in parts.values() if part.exists()]
        archive = Archive(directory, existing_parts, len(parts) - len(pending_names), errors)
        write_tables(table_paths, archive.read_results(), errors)
    return archive


def _compute_run_key(reading: ReadOptionValues | None, options: AnalyzerOptions) -> str:
    """Return a string that changes with everything, except the capture, that affects a result."""
    run_key = json.dumps(
        [version("wavesight"), RESULT_VERSION, reading, options], sort_keys=True, default=str
    )
    if model := options.get("model"):
        if not isinstance(model, str | os.PathLike):
            raise InputError("model must be a directory path, so that a resumed run can detect a change")
        run_key += "".join(compute_fingerprint(str(file)) for file in sorted(Path(model).iterdir()))
    return run_key


def _get_part_path(directory: Path, name: str, run_key: str) -> Path:
    try:
        fingerprint = compute_fingerprint(name)
    except Exception as error:  # The file is missing or its store is unreachable; the analysis reports which.
        logger.debug("cannot fingerprint %s: %s", redact_url(name), type(error).__name__)
        fingerprint = name
    digest = hashlib.sha256(f"{fingerprint} {run_key}".encode(errors="replace")).hexdigest()
    return directory / ARCHIVE_MARKER.with_name(f"{digest[:32]}.jsonl.gz")


def _analyze_to_part(
    name: str, *, reading: ReadOptionValues | None, options: AnalyzerOptions
) -> bytes | Outcome:
    """Serialize in the worker, so that the collecting process is not the bottleneck."""
    outcome = analyze_source(name, reading=reading, options=options)
    return outcome if outcome.error else encode_part(outcome.results)
