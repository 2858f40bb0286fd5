"""Statistics of a capture, computed without holding its packets in memory."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Unpack

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.packet_rate import PacketRateMeter
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath
from wavesight.io.capture import ReadOptionValues, make_no_packets_error
from wavesight.io.reader import read_chunks


@dataclass(frozen=True)
class LinkSummary:
    """Statistics of one link. `rate_hz` excludes gaps; `shape` is (rx, tx, tone); `rssi_dbm` is a mean."""

    id: str
    packets: int
    rate_hz: float | None
    duration_s: float
    start_s: float
    longest_gap_s: float
    shape: tuple[int, ...]
    carrier_hz: float | None
    rssi_dbm: float | None
    amplitudes_only: bool
    simulated: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Summary:
    """Statistics of a file: the counts of `Capture`, and its links in descending packet count."""

    file: str
    format: str
    packets: int
    duration_s: float
    skipped: dict[str, int]
    repairs: dict[str, int]
    links: tuple[LinkSummary, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as the nested dictionary that `info --json` prints."""
        return asdict(self)

    def find_link(self, selector: str | int) -> LinkSummary:
        """Return the first link whose index, id or transmitter is `selector`, or raise `InputError`."""
        name = str(selector).lower()
        for index, link in enumerate(self.links):
            if name in (str(index), link.id.lower(), link.id.lower().partition("/")[0]):
                return link
        raise InputError(
            f"{self.file}: no link {selector}; link must be an index below {len(self.links)}, "
            "or an id from `wavesight info`"
        )


class _LinkStatistics:
    def __init__(self, first_chunk: Recording) -> None:
        self._empty_link = first_chunk[np.arange(0)]
        self._meter = PacketRateMeter()
        self._rssi_count, self._rssi_sum = 0, 0.0

    def add_chunk(self, chunk: Recording) -> None:
        self._meter.add(chunk.time_s)
        if chunk.rssi_dbm is not None:
            finite_rssi_dbm = chunk.rssi_dbm[np.isfinite(chunk.rssi_dbm)]
            self._rssi_count += len(finite_rssi_dbm)
            self._rssi_sum += float(finite_rssi_dbm.sum(dtype=np.float64))

    def summarize(self) -> LinkSummary:
        link, meter = self._empty_link, self._meter
        return LinkSummary(
            link.id,
            meter.packet_count,
            meter.rate_hz,
            meter.duration_s,
            meter.start_s,
            meter.max_interval_s,
            link.csi.shape[1:],
            link.carrier_hz,
            self._rssi_sum / self._rssi_count if self._rssi_count else None,
            link.csi.dtype.kind != "c",
            link.simulated,
            link.notes,
        )


def info(
    path: FilePath, *, on_progress: Callable[[float], None] | None = None, **options: Unpack[ReadOptionValues]
) -> Summary:
    """Summarize a capture of any size.

    Parameters
    ----------
    path : path-like
        The capture file, optionally compressed with gzip, xz, bzip2 or zstd.
    on_progress : callable, optional
        Called after each chunk with the fraction of the file that has been read.
    **options
        The options of `read`.

    Returns
    -------
    Summary
        The format, packet count, duration in seconds, skipped items and clock repairs, and a `LinkSummary`
        for each link.

    Raises
    ------
    InputError
        The file cannot be read, or has no readable packet.
    """
    statistics: dict[str, _LinkStatistics] = {}
    for chunk in read_chunks(path, **options):
        for link in chunk:
            if link.id not in statistics:
                statistics[link.id] = _LinkStatistics(link)
            statistics[link.id].add_chunk(link)
        if on_progress:
            on_progress(chunk.fraction_done)
    if not statistics:
        raise make_no_packets_error(path, chunk)
    links = sorted(
        (link_statistics.summarize() for link_statistics in statistics.values()),
        key=lambda link: (-link.packets, link.id),
    )
    counts = chunk.skipped, chunk.repairs
    return Summary(str(path), chunk.format, chunk.packets, chunk.duration_s, *counts, tuple(links))


def read_link_chunks(
    path: FilePath, link: LinkSummary, **options: Unpack[ReadOptionValues]
) -> Iterator[Recording]:
    """Yield the chunks of `link`, up to the packet count from `info`: the file may still be growing."""
    remaining_count = link.packets
    for chunk in read_chunks(path, **options):
        for recording in chunk:
            if recording.id == link.id:
                yield recording[:remaining_count]
                remaining_count -= len(recording)
        if remaining_count <= 0:
            return
    raise InputError(f"{path}: the file changed while it was read; save a pipe to a file first")
