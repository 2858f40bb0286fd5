"""Grouping of packets into links, unpacked directly into each link's array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.recording import CARRIER_RANGE_HZ, Recording
from wavesight.io.array_types import Array, Column
from wavesight.io.capture import Capture
from wavesight.io.gain import correct_gain
from wavesight.io.packets import NO_ADDRESS, Layout, Packets, ReadContext, format_ip_address
from wavesight.io.timestamps import TimestampRepairer

MAX_LINK_COUNT = 4096
_HASH_MULTIPLIERS = np.cumprod(np.full(16, -0x61C8864680B583EB))


@dataclass(eq=False)
class _Link:
    id: str
    layout: Layout
    carrier_hz: float | None
    notes: tuple[str, ...]


class _PacketBuffer:
    """The packets of one link. Capacity that is never written uses no physical memory."""

    def __init__(self, layout: Layout, capacity: int) -> None:
        dtype = np.float32 if layout.amplitudes_only else np.complex64
        self.csi = np.empty((capacity, *layout.antennas, len(layout.subcarriers)), dtype)
        self.count = 0
        self.time_s: list[Array] = []
        self.rssi_dbm: list[Array] = []

    def reserve_rows(self, count: int, growth_factor: float) -> Array:
        start, self.count = self.count, self.count + count
        if self.count > len(self.csi):
            old_csi = self.csi
            capacity = int(self.count * max(growth_factor, 1.5))
            self.csi = np.empty((capacity, *old_csi.shape[1:]), old_csi.dtype)
            self.csi[:start] = old_csi[:start]
        return self.csi[start : self.count]


class LinkCollector:
    """Accumulates `Packets`, and returns them as one recording per link.

    At `max_links`, a live stream clears its link table and recreates links under the same ids, so spoofed
    senders neither grow its memory nor displace real ones. A file skips the links beyond the limit.
    """

    def __init__(
        self, context: ReadContext, format_name: str, *, live: bool = False, max_links: int = MAX_LINK_COUNT
    ) -> None:
        self.clock = TimestampRepairer(context.repairs)
        self._context, self._format_name = context, format_name
        self._is_live, self._max_link_count = live, max_links
        self._links: dict[tuple[object, ...], _Link] = {}
        self._ids: set[str] = set()
        self._buffers: dict[_Link, _PacketBuffer] = {}
        self._deferred_packet: Packets | None = None
        self._span_s: tuple[float, float] | None = None
        self._next_packet_index: int | None = None
        self._notes: tuple[str, ...] = ()

    def add_packets(self, packets: Packets, growth_factor: float = 1.0) -> None:
        """Add a batch. A full buffer is reallocated at `growth_factor` times its packet count."""
        self._context.packet_count += len(packets) if packets.record_count is None else packets.record_count
        if not len(packets):
            return
        if self._span_s is None and self._deferred_packet is None:
            self._format_name = packets.format
            self._check_clock(packets.time_s)
        if self._next_packet_index is not None and (rate_hz := self._context.options.rate_hz):
            indices = self._next_packet_index + np.arange(len(packets))
            self._next_packet_index += len(packets)
            packets = replace(packets, time_s=indices / rate_hz, is_repaired=True, end_s=None)
        self.flush_deferred(packets.time_s[0])
        if not packets.is_repaired and self.clock.ends_in_jump(packets.time_s):
            self._deferred_packet = replace(packets[-1:], data=packets.data.copy())
            self._distribute_packets(packets[:-1], packets.time_s[-1], growth_factor)
        else:
            self._distribute_packets(packets, np.nan, growth_factor)

    def flush_deferred(self, next_stored_s: float = np.nan) -> None:
        """Add the packet that was deferred until the next timestamp could confirm its own."""
        if self._deferred_packet is not None:
            deferred_packet, self._deferred_packet = self._deferred_packet, None
            self._distribute_packets(deferred_packet, next_stored_s, 1.0)

    def take_capture(self, progress: float = 1.0) -> Capture:
        """Return and remove the packets added since the last call."""
        context, buffers, self._buffers = self._context, self._buffers, {}
        links = [self._make_recording(link, buffer) for link, buffer in buffers.items()]
        if context.options.rssi_gain:
            original_count = sum(map(len, links))
            corrected = (correct_gain(link) for link in links if link.rssi_dbm is not None)
            links = [link for link in corrected if len(link)]
            skipped_count = original_count - sum(map(len, links))
            context.count_skipped("packets with no RSSI to correct their gain", skipped_count)
        links.sort(key=lambda link: (-len(link), link.id))
        start_s, end_s = self._span_s or (0.0, 0.0)
        counts = context.packet_count, dict(context.skipped), dict(+context.repairs)
        return Capture(tuple(links), self._format_name, *counts, end_s - start_s, progress)

    def _check_clock(self, stored_s: Array) -> None:
        if self._is_live or len(stored_s) < 2:
            return
        steps_s, rate_hz = np.diff(stored_s), self._context.options.rate_hz
        if len(steps_s) > 2 and np.count_nonzero(steps_s < 0) > 0.75 * len(steps_s):
            raise InputError("the packets run backward in time; sort them oldest first")
        if steps_s.any():
            return
        if rate_hz is None:
            self._notes = ("the clock never advances; give the packet rate with --rate-hz",)
        else:
            self._next_packet_index = 0
            self._notes = (f"no usable clock; took the given {rate_hz:g} packets a second",)

    def _distribute_packets(self, packets: Packets, next_stored_s: float, growth_factor: float) -> None:
        if not len(packets):
            return
        if not packets.is_repaired:
            time_s = self.clock.repair(packets.time_s, packets.wrap_s, next_stored_s)
            packets = replace(packets, time_s=time_s)
        first_s, last_s = float(packets.time_s.min()), float(packets.end_s or packets.time_s.max())
        start_s, end_s = self._span_s or (first_s, last_s)
        self._span_s = min(start_s, first_s), max(end_s, last_s)
        columns = [packets.transmitter, packets.receiver, packets.carrier_hz, *packets.kind]
        order, runs = _sort_rows(columns, len(packets))
        offsets = packets.offsets if isinstance(order, slice) else packets.offsets.take(order, axis=0)
        time_s = packets.time_s[order]
        rssi_dbm = np.full(len(packets), np.nan) if packets.rssi_dbm is None else packets.rssi_dbm[order]
        rssi_dbm = rssi_dbm.astype(np.float32)
        for key, rows in runs:
            count = rows.stop - rows.start
            link = self._links.get((packets.format, *key)) or self._create_link(packets, key)
            if link is None:
                self._context.count_skipped(f"packets of links past the first {self._max_link_count}", count)
                continue
            buffer = self._buffers.get(link)
            if buffer is None:
                # A link with few packets is usually transient, so it gets no spare capacity.
                capacity = int(count * growth_factor) if count > 8 else count
                buffer = self._buffers[link] = _PacketBuffer(link.layout, capacity)
            link.layout.unpack(packets.data, offsets[rows], buffer.reserve_rows(count, growth_factor))
            buffer.time_s.append(time_s[rows])
            buffer.rssi_dbm.append(rssi_dbm[rows])

    def _create_link(self, packets: Packets, key: list[int]) -> _Link | None:
        if len(self._links) >= self._max_link_count:
            if not self._is_live:
                return None
            self._links.clear()
            self._ids.clear()
        transmitter, receiver, stored_carrier_hz, *kind = key
        layout, carrier_hz = packets.make_layout(*kind), self._context.options.carrier_hz
        notes = layout.notes + self._notes
        name = packets.format if transmitter == NO_ADDRESS else packets.format_transmitter(transmitter)
        name += f"@{format_ip_address(receiver)}" if receiver else ""
        details = [layout.label] if layout.label else []
        if CARRIER_RANGE_HZ[0] <= stored_carrier_hz <= CARRIER_RANGE_HZ[1]:
            details += [f"{stored_carrier_hz / 1e6:g}MHz"] if details else []
            if carrier_hz and abs(carrier_hz / stored_carrier_hz - 1) > 0.01:
                notes += (f"kept the file's own carrier of {stored_carrier_hz / 1e9:g} GHz",)
            carrier_hz = float(stored_carrier_hz)
        base_name = name = f"{name}/{'-'.join(details)}" if details else name
        suffix = 1
        while name in self._ids:
            suffix += 1
            name = f"{base_name}-{suffix}"
        self._ids.add(name)
        link = self._links[packets.format, *key] = _Link(name, layout, carrier_hz, notes)
        return link

    def _make_recording(self, link: _Link, buffer: _PacketBuffer) -> Recording:
        csi, layout, options = buffer.csi, link.layout, self._context.options
        if buffer.count < len(csi):
            csi.resize((buffer.count, *csi.shape[1:]), refcheck=False)
        if options.swap_iq and not layout.amplitudes_only:
            csi = np.conj(csi) * np.complex64(1j)
        time_s, rssi_dbm = _concatenate_parts(buffer.time_s), _concatenate_parts(buffer.rssi_dbm)
        is_rssi_unknown = rssi_dbm[0] != rssi_dbm[0] and np.isnan(rssi_dbm).all()
        metadata = None if is_rssi_unknown else rssi_dbm, link.id, layout.simulated, link.notes
        return Recording(csi, time_s, link.carrier_hz, layout.subcarriers, *metadata)


def _concatenate_parts(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _sort_rows(
    columns: Sequence[Column], count: int
) -> tuple[Array | slice, Iterator[tuple[list[int], slice]]]:
    """Return a stable order that groups equal rows, and each run's values and slice of that order."""
    if not count:
        return slice(None), iter(())
    varying = [
        column for column in columns if isinstance(column, np.ndarray) and (column != column[:1]).any()
    ]
    order: Array | slice = slice(None)
    edges, first_rows = [0, count], np.zeros(1, np.intp)
    if varying:
        table = np.array(varying, np.int64)
        # A 16-bit hash sorts in linear time (radix sort). On a collision, fall back to lexsort.
        hashes = (_HASH_MULTIPLIERS[: len(table), None] * table).sum(axis=0).view(np.uint16)[3::4]
        order = np.argsort(hashes, kind="stable")
        starts = _find_run_starts(table, order)
        if len(starts) > np.count_nonzero(np.diff(hashes[order])):
            order = np.lexsort(table)
            starts = _find_run_starts(table, order)
        edges = [0, *starts.tolist(), count]
        first_rows = order[edges[:-1]]
    keys = np.empty((len(first_rows), len(columns)), np.int64)
    for index, column in enumerate(columns):
        keys[:, index] = column[first_rows] if isinstance(column, np.ndarray) else column
    return order, zip(keys.tolist(), map(slice, edges, edges[1:], strict=False), strict=True)


def _find_run_starts(table: Array, order: Array) -> Array:
    ordered = table.take(order, axis=1)
    return np.flatnonzero((ordered[:, 1:] != ordered[:, :-1]).any(axis=0)) + 1


def group_rows(columns: Sequence[Column], count: int) -> Iterator[tuple[list[int], Array | slice]]:
    """Yield each distinct row of `columns` (`count` rows long), and the indices where it occurs."""
    order, runs = _sort_rows(columns, count)
    return ((key, rows if isinstance(order, slice) else order[rows]) for key, rows in runs)
