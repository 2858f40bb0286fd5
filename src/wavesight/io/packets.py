"""The interface between a format module and the code that groups its packets into links."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from wavesight.io.array_types import Array, Bytes, Column
from wavesight.io.capture import ReadOptions
from wavesight.io.input_file import InputFile

NO_ADDRESS = -1
STATUS_MESSAGES = "status messages"  # A reason in `skipped` that indicates no fault.
U32_MICROSECOND_WRAP_S = 2**32 / 1e6


def format_mac_address(address: int) -> str:
    """Format a little-endian integer as a MAC address."""
    return address.to_bytes(6, "little").hex(":")


def format_ip_address(address: int) -> str:
    """Format an integer as an IPv4 address."""
    return ".".join(map(str, address.to_bytes(4, "big")))


@dataclass
class ReadContext:
    """The options of one read, and the counts that its decoders accumulate."""

    options: ReadOptions = field(default_factory=ReadOptions)
    packet_count: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    repairs: Counter[str] = field(default_factory=Counter)

    def count_skipped(self, reason: str, count: int | np.integer[Any] = 1) -> None:
        """Add `count` to the skipped items under `reason`."""
        if count:
            self.skipped[reason] += int(count)

    def count_rejected(self, is_valid: Array, reason: str) -> Array:
        """Count the False entries of `is_valid` as skipped under `reason`, and return the mask."""
        self.count_skipped(reason, len(is_valid) - np.count_nonzero(is_valid))
        return is_valid


@dataclass(frozen=True)
class Layout:
    """The shape and encoding of one kind of packet.

    Attributes
    ----------
    label
        The part of a link's id that names the frame type; may be empty.
    subcarriers : (subcarrier,)
        Signed tone numbers.
    unpack
        `unpack(data, offsets, out)` fills `out`, shaped (packet, rx, tx, subcarrier).
    antennas
        The lengths of the rx and tx axes.
    amplitudes_only
        True if `out` is float32, False if it is complex64.
    notes, simulated
        Copied to each `Recording` with this layout.
    """

    label: str
    subcarriers: Array
    unpack: Callable[[Array, Array, Array], None]
    antennas: tuple[int, int] = (1, 1)
    amplitudes_only: bool = False
    notes: tuple[str, ...] = ()
    simulated: bool = False


@dataclass
class Packets:
    """A batch of packets located in `data` and not yet unpacked.

    Each column has one entry per packet, or is one integer for all. Packets with equal `transmitter`,
    `receiver`, `carrier_hz` and `kind` form a link.

    Attributes
    ----------
    format
        The format's name.
    data : (byte,)
        The buffer that holds the packets.
    offsets : (packet, ...)
        The argument by which the layout's `unpack` locates each packet; usually its byte offset in `data`.
    time_s : (packet,)
        The timestamps as stored. They wrap at `wrap_s`, unless that is 0.
    kind, make_layout
        The columns that determine shape and frame type, and the function from one row of them to a `Layout`.
    transmitter, format_transmitter
        An integer id, and the function that converts it to text. The default formats a MAC address.
    receiver
        The IPv4 address that forwarded the packet, or 0.
    carrier_hz
        The carrier frequency; 0 if unknown.
    rssi_dbm : (packet,)
        The received power; NaN or None if unknown.
    is_repaired
        True if `time_s` is already known to be non-decreasing.
    record_count, end_s
        The number of records and the timestamp of the last, if several records form one packet.
    """

    format: str
    data: Array
    offsets: Array
    time_s: Array
    kind: Sequence[Column]
    make_layout: Callable[..., Layout]
    transmitter: Column = NO_ADDRESS
    format_transmitter: Callable[[int], str] = format_mac_address
    receiver: Column = 0
    carrier_hz: Column = 0
    rssi_dbm: Array | None = None
    wrap_s: float = 0.0
    is_repaired: bool = False
    record_count: int | None = None
    end_s: float | None = None

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: slice | Array) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self

        def select_rows(column: Any) -> Any:
            return column[rows] if isinstance(column, np.ndarray) else column

        names = ("offsets", "time_s", "transmitter", "receiver", "carrier_hz", "rssi_dbm")
        columns = {attribute: select_rows(getattr(self, attribute)) for attribute in names}
        return replace(self, kind=[select_rows(column) for column in self.kind], **columns)


@dataclass
class Datagrams:
    """UDP payloads at `starts` in `data`, with their senders (IPv4, as integers) and arrival times."""

    data: Bytes
    starts: Array
    sizes: Array
    senders: Array
    time_s: Array

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> Datagrams:
        return Datagrams(
            self.data, self.starts[rows], self.sizes[rows], self.senders[rows], self.time_s[rows]
        )


class PayloadDecoder(ABC):
    """The decoder of one format's UDP payloads. With `live`, it must minimize buffering."""

    def __init__(self, context: ReadContext, live: bool) -> None:
        self.context = context
        self.live = live

    @abstractmethod
    def match_datagrams(self, first_word: Array, sizes: Array) -> Array:
        """Return the mask of datagrams in this format, from their first four bytes and their sizes."""

    @abstractmethod
    def decode(self, datagrams: Datagrams) -> list[Packets]:
        """Decode the datagrams that `match_datagrams` selected."""

    def finish(self) -> list[Packets]:
        """Return the packets that are still buffered."""
        return []


@dataclass(frozen=True)
class Format:
    """A capture format. Each module in `wavesight.io.formats` defines one, named `FORMAT`.

    Attributes
    ----------
    name
        The value of `Capture.format`.
    recognises
        Returns whether a file is in this format, from its `head`, `text` or `members`.
    read
        Yields the file's packets, block by block.
    has_magic
        True if a magic number identifies the format. Such formats are tried before those matched by pattern.
    payload_decoder
        The decoder of the format's UDP stream, if it has one.
    """

    name: str
    recognises: Callable[[InputFile], bool] = lambda source: False
    read: Callable[[InputFile, ReadContext], Iterator[Packets]] = lambda source, context: iter(())
    has_magic: bool = False
    payload_decoder: type[PayloadDecoder] | None = None
