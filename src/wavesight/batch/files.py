"""Analysis of many captures, each with its own outcome."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, Unpack

from wavesight.analysis.analyzer import Analyzer, AnalyzerOptions
from wavesight.analysis.api import analyze_file
from wavesight.analysis.overview import Overview
from wavesight.analysis.results import Result
from wavesight.batch.sources import expand_sources, fetch_local_path, is_url, redact_url
from wavesight.batch.workers import map_in_parallel
from wavesight.core.errors import WavesightError
from wavesight.core.text import FilePath
from wavesight.io.capture import ReadOptions, ReadOptionValues

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """The outcome of analyzing one file.

    Attributes
    ----------
    file
        The path, or the URL without credentials.
    results
        One per link, by descending packet count; empty after an error.
    error
        A one-line message, or None on success.
    """

    file: str
    results: list[Result] = field(default_factory=list)
    error: str | None = None

    @classmethod
    def from_killed_worker(cls, name: str) -> Self:
        """Return the outcome of a file whose worker process died repeatedly."""
        file = redact_url(name)
        return cls(file, error=f"{file}: its worker was killed repeatedly; give it more memory")


def analyze_many(
    sources: Iterable[FilePath],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    overviews: bool = False,
    reading: ReadOptionValues | None = None,
    on_progress: Callable[[float], None] | None = None,
    **options: Unpack[AnalyzerOptions],
) -> Iterator[Outcome]:
    """Analyze many captures in parallel. An error in one file does not affect the others.

    Parameters
    ----------
    sources
        Files, directories, globs and fsspec URLs.
    jobs
        Number of worker processes; by default one per CPU core.
    scheduler
        Address of a Dask scheduler to use instead of local processes.
    overviews
        Retain the downsampled signals that `write_report` plots.
    reading
        Options of `read`, such as ``{"rate_hz": 100}``.
    on_progress
        Called with the completed fraction, in [0, 1].
    **options
        Options of `Analyzer`, such as `carrier_hz`, `model` and `sensitivity`.

    Yields
    ------
    Outcome
        One per file, in the order of `sources`, with `file`, `results` and `error`.

    Examples
    --------
    >>> for outcome in analyze_many(["captures/"]):  # doctest: +SKIP
    ...     print(outcome.file, outcome.error or len(outcome.results[0].events))
    """
    validate_options(reading, options)
    names = expand_sources(sources)
    # Only a single file is certain to run in this process, where it can report its own progress.
    on_file_progress = on_progress if len(names) == 1 and not scheduler else None
    task = partial(
        analyze_source, reading=reading, options=options, overviews=overviews, on_progress=on_file_progress
    )
    outcomes = map_in_parallel(task, names, jobs=jobs, scheduler=scheduler)
    for completed_count, (name, outcome) in enumerate(zip(names, outcomes, strict=True), 1):
        if on_progress:
            on_progress(completed_count / len(names))
        yield outcome or Outcome.from_killed_worker(name)


def validate_options(reading: ReadOptionValues | None, options: AnalyzerOptions) -> None:
    """Raise for an invalid option once, instead of once per file."""
    ReadOptions(**(reading or {}))
    Analyzer(**options)


def analyze_source(
    name: str,
    *,
    reading: ReadOptionValues | None,
    options: AnalyzerOptions,
    overviews: bool = False,
    on_progress: Callable[[float], None] | None = None,
) -> Outcome:
    """Analyze one path or URL; any exception becomes the outcome's `error`."""
    file, path = redact_url(name), name
    try:
        with fetch_local_path(name) as path:
            results = analyze_file(path, reading=reading, on_progress=on_progress, **options)
    except Exception as error:
        # A store's exception may quote the URL's credentials.
        logger.debug("cannot analyze %s", file, exc_info=not is_url(name))
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        if isinstance(error, WavesightError):
            cause = str(error)
        return Outcome(file, error=f"{file}: {cause.removeprefix(f'{path}: ').replace(name, file)}")
    if not overviews:
        results = [replace(result, overview=Overview()) for result in results]
    return Outcome(file, [replace(result, file=file) for result in results])
