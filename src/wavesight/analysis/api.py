"""Whole recordings and files: streams that end."""

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

from wavesight.analysis.analyzer import Analyzer, AnalyzerOptions
from wavesight.analysis.overview import Overview
from wavesight.analysis.results import Result
from wavesight.analysis.windows import Windows
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath
from wavesight.detection.baseline import LinkBaseline
from wavesight.detection.records import Event, Intrusion, Update
from wavesight.io.capture import ReadOptionValues, make_no_packets_error
from wavesight.io.reader import read_chunks

MAX_CHUNK_PACKETS = 1 << 15  # Bounds the memory for the frames of a long recording.
MAX_DEFERRED_PACKETS = 50  # Thousands of links with a few packets each must not allocate buffers.
NO_DECISION_NOTE = "too few packets to judge motion: that takes 1.3 s of them, at 10 a second or more"


class _ResultCollector:
    """Collects one link's updates into a result."""

    def __init__(
        self, first: Recording, options: AnalyzerOptions, baseline: LinkBaseline | None = None
    ) -> None:
        self._id, self._simulated = first.id, first.simulated
        self._analyzer = Analyzer(**options, baseline=baseline)
        self._overview = Overview()
        self._deferred_chunks: list[Recording] = []
        self._packet_count = 0
        self._windows = Windows()
        self._events: list[Event] = []
        self._intrusions: list[Intrusion] = []

    def add(self, chunk: Recording) -> None:
        self._deferred_chunks.append(chunk)
        self._packet_count += len(chunk)
        if self._packet_count > MAX_DEFERRED_PACKETS:
            self._feed_deferred()

    def _feed_deferred(self) -> None:
        for chunk in self._deferred_chunks:
            for start in range(0, len(chunk), MAX_CHUNK_PACKETS):
                part = chunk[start : start + MAX_CHUNK_PACKETS]
                self._store_update(self._analyzer.feed(part))
                self._overview.add_packets(part)
        self._deferred_chunks.clear()

    def _store_update(self, update: Update) -> None:
        self._windows.extend(update.windows)
        self._events += [event for event in update.events if event.closed]
        self._intrusions += update.intrusions
        self._overview.add_decisions(update.decisions)
        for frames in update.frames:
            self._overview.add_frames(frames)

    def build_result(self, file: str | None, skipped: dict[str, int]) -> Result:
        self._feed_deferred()
        self._store_update(self._analyzer.finish())
        health = self._analyzer.health
        if not self._windows:
            health = replace(health, notes=(*health.notes, NO_DECISION_NOTE))
        return Result(
            file, self._id, self._simulated, self._windows, self._events, self._intrusions, health,
            self._overview, skipped,
        )  # fmt: skip


def analyze(
    link: Recording, *, baseline: LinkBaseline | None = None, **options: Unpack[AnalyzerOptions]
) -> Result:
    """Find the motion, speed, presence, breathing, events and intrusions of one link.

    Parameters
    ----------
    link
        The packets of one link, such as ``read(path)[0]``.
    baseline
        What earlier recordings of this link taught. It is updated in place.
    **options
        The keyword arguments of `Analyzer`.

    Returns
    -------
    Result
        Windows, events, intrusions and the link's health.

    Examples
    --------
    >>> import numpy as np
    >>> noise = 1 + 0.05 * np.random.default_rng(0).standard_normal((500, 52))
    >>> analyze(Recording(csi=noise, time_s=np.arange(500) / 100)).events
    []
    """
    if not isinstance(link, Recording):
        raise InputError(
            f"analyze takes one Recording, got {type(link).__name__}; use read(path)[0] or analyze_file(path)"
        )
    if not len(link):
        raise InputError("the recording has no packets")
    collector = _ResultCollector(link, options, baseline)
    collector.add(link)
    return collector.build_result(None, {})


def analyze_file(
    path: FilePath,
    *,
    reading: ReadOptionValues | None = None,
    on_progress: Callable[[float], None] | None = None,
    **options: Unpack[AnalyzerOptions],
) -> list[Result]:
    """Analyze every link of a capture. The file is read in chunks, so it may be of any size.

    Parameters
    ----------
    path
        A capture in any supported format.
    reading
        Keyword arguments of `read`.
    on_progress
        Called with the fraction of the file that is done.
    **options
        The keyword arguments of `Analyzer`.

    Returns
    -------
    list of Result
        One result per link, in descending order of packet count.
    """
    links: dict[str, _ResultCollector] = {}
    for capture in read_chunks(path, **(reading or {})):
        for chunk in capture:
            if chunk.id not in links:
                links[chunk.id] = _ResultCollector(chunk, options)
            links[chunk.id].add(chunk)
        if on_progress:
            on_progress(capture.fraction_done)
    if not links:
        raise make_no_packets_error(path, capture)
    results = [link.build_result(str(path), capture.skipped) for link in links.values()]
    return sorted(results, key=lambda result: -result.health.packets)
