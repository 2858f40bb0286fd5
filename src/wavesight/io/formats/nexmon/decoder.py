"""The decoder of Nexmon datagrams, with the stock, "plus" or UbiLocate header."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io import tones, values
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_i8, read_i16, read_u16, read_u32
from wavesight.io.formats.nexmon import spectrum
from wavesight.io.formats.nexmon.spectrum import FLOAT_4358, FLOAT_4366, INTEGER
from wavesight.io.links import group_rows
from wavesight.io.packets import Datagrams, Layout, Packets, PayloadDecoder, ReadContext

FORMAT_NAME = "nexmon"
_ENCODINGS_BY_CHIP = {"4339": INTEGER, "43455c0": INTEGER, "4358": FLOAT_4358, "4366c0": FLOAT_4366}
# Firmware sends from this address on every device.
_FIRMWARE_SENDER = 0x0A0A0A0A
_SLOT_COUNT = 16
_MAX_PENDING_FRAME_COUNT = 4096
_FIRST, _LAST, _ADDRESS, _SEQUENCE, _MASK, _BINS, _ENCODING, _STATUS, _RSSI, _CHANSPEC, _COLUMN_COUNT = range(
    11
)


@compile_kernel()
def _detect_encoding(data: Bytes, start: int, bin_count: int, chip: int) -> Any:
    if chip == 0x0001 or chip == 0x0065:
        return INTEGER
    if chip == 0x0003 or chip == 0x006A:
        return FLOAT_4358 if chip == 0x0003 else FLOAT_4366
    # Old firmware has no chip id. Each packed float leaves its top bits clear; negative integers do not.
    bits = 0
    for position in range(bin_count):
        bits |= read_u32(data, start + 4 * position)
    return INTEGER if bits >> 30 else FLOAT_4366 if bits >> 23 else FLOAT_4358


@compile_kernel()
def _group_frames(
    data: Bytes, starts: Array, sizes: Array, senders: Array, table: Array, record_table: Array
) -> Any:
    """Group records, sorted by sender, into the frames of `table`; return the frame count.

    `record_table` receives each record's frame (-1 if invalid), its slot, and the offset of its values.
    """
    frame = -1
    for i in range(len(starts)):
        offset, size, record_table[0, i] = starts[i], sizes[i], -1
        is_plus, is_ubilocate = size & 255 == 44, size & 255 == 146
        bin_count = size >> 8 << 6
        if not (is_plus or is_ubilocate or size & 255 == 18) or bin_count not in (64, 128, 256):
            continue
        trailer_offset, address_offset = offset + (38 if is_plus else 12), offset + (10 if is_plus else 4)
        address = read_u32(data, address_offset) | read_u16(data, address_offset + 4) << 32
        sequence, bits = read_u16(data, offset + (24 if is_plus else 10)), read_u16(data, trailer_offset)
        bits = bits >> 8 if bits > 63 and not is_ubilocate else bits
        core, stream = (bits >> 2 & 3, bits & 3) if is_ubilocate else (bits & 7, bits >> 3 & 7)
        if core > 3 or stream > 3:
            continue
        slot = 4 * core + stream
        if (
            frame < 0
            or table[_MASK, frame] >> slot & 1
            or table[_ADDRESS, frame] != address
            or table[_SEQUENCE, frame] != sequence
            or table[_BINS, frame] != bin_count
            or senders[table[_FIRST, frame]] != senders[i]
        ):
            frame += 1
            has_status = not (is_plus or is_ubilocate) and read_u16(data, offset + 2) != 0x1111
            table[_FIRST, frame], table[_ADDRESS, frame], table[_SEQUENCE, frame] = i, address, sequence
            table[_MASK, frame], table[_BINS, frame], table[_STATUS, frame] = 0, bin_count, has_status
            chip = 0x6A if is_ubilocate else read_u16(data, trailer_offset + 4)
            table[_ENCODING, frame] = _detect_encoding(data, trailer_offset + 6, bin_count, chip)
            rssi = read_i16(data, offset + 26) if is_plus else read_i8(data, offset + 2) if has_status else 0
            table[_RSSI, frame], table[_CHANSPEC, frame] = rssi, read_u16(data, trailer_offset + 2)
        table[_MASK, frame] |= 1 << slot
        table[_LAST, frame] = i
        record_table[0, i], record_table[1, i], record_table[2, i] = frame, slot, trailer_offset + 6
    return frame + 1


def _get_cores_and_streams(mask: int) -> tuple[list[int], list[int]]:
    """Return the cores and the streams in a frame's slot bit mask."""
    slots = [slot for slot in range(_SLOT_COUNT) if mask >> slot & 1]
    return sorted({slot // 4 for slot in slots}), sorted({slot % 4 for slot in slots})


def _make_layout(
    mask: int, bin_count: int, encoding: int, has_status: int, signal: int, channel: int, *, raw: bool
) -> Layout:
    cores, streams = _get_cores_and_streams(mask)
    slots = [4 * core + stream for core in cores for stream in streams]
    # VHT pilots carry one stream only, and the packed-float chips leave them weak or empty.
    subcarriers = spectrum.get_valid_tones(
        signal, channel, bin_count, pilots=encoding == INTEGER and len(streams) == 1
    )
    if has_status:
        subcarriers = subcarriers[subcarriers != (28 if bin_count == 64 else 2)]
    label = f"{len(cores)}x{len(streams)}-{len(subcarriers)}tones" + (f"-at{channel}" if channel else "")
    if len(slots) > mask.bit_count() or cores[-1] >= len(cores) or streams[-1] >= len(streams):
        label += f"-slots{mask:x}"
    subcarriers = np.arange(bin_count) if raw else subcarriers
    unpack_records = values.make_pair_unpacker(spectrum.ENCODINGS[encoding], subcarriers % bin_count)

    def unpack(data: Array, offsets: Array, out: Array) -> None:
        unpack_records(data, offsets.take(slots, axis=1).ravel(), out)

    notes = ("records missing from these frames are zeros",) if mask.bit_count() < len(slots) else ()
    return Layout(label, subcarriers, unpack, (len(cores), len(streams)), notes=notes)


def _copy_datagrams(datagrams: Datagrams) -> Datagrams:
    sizes = datagrams.sizes
    data = np.concatenate(
        [datagrams.data[offset:][:size] for offset, size in zip(datagrams.starts, sizes, strict=True)]
    )
    return replace(datagrams, data=data, starts=np.cumsum(sizes) - sizes)


class NexmonDecoder(PayloadDecoder):
    """Defers each sender's last frame, because more of its cores and streams may follow."""

    def __init__(self, context: ReadContext, live: bool) -> None:
        super().__init__(context, live)
        self._pending: Datagrams | None = None
        self._join_buffer = np.empty(0, np.uint8)
        # A live stream defers frames only once it has had a frame of several records.
        self._defers_last_frame = not live

    def match_datagrams(self, first_word: Array, sizes: Array) -> Array:
        result: Array = (first_word & 0xFFFF == 0x1111) & (sizes >= 18)
        return result

    def decode(self, datagrams: Datagrams) -> list[Packets]:
        datagrams = replace(datagrams, senders=datagrams.senders * (datagrams.senders != _FIRMWARE_SENDER))
        if (pending := self._pending) is not None:
            size = len(pending.data) + len(datagrams.data)
            if size > len(self._join_buffer):
                self._join_buffer = np.empty(2 * size, np.uint8)
            datagrams = Datagrams(
                np.concatenate([pending.data, datagrams.data], out=self._join_buffer[:size]),
                np.concatenate([pending.starts, datagrams.starts + len(pending.data)]),
                np.concatenate([pending.sizes, datagrams.sizes]),
                np.concatenate([pending.senders, datagrams.senders]),
                np.concatenate([pending.time_s, datagrams.time_s]),
            )
        return self._decode_frames(datagrams, is_final=False)

    def finish(self) -> list[Packets]:
        return [] if self._pending is None else self._decode_frames(self._pending, is_final=True)

    def _decode_frames(self, datagrams: Datagrams, *, is_final: bool) -> list[Packets]:
        has_one_sender = (datagrams.senders == datagrams.senders[0]).all()
        if not has_one_sender:
            datagrams = datagrams[np.argsort(datagrams.senders, kind="stable")]
        table = np.empty((_COLUMN_COUNT, len(datagrams)), np.int64)
        record_table = np.empty((3, len(datagrams)), np.int64)
        count = _group_frames(
            datagrams.data, datagrams.starts, datagrams.sizes, datagrams.senders, table, record_table
        )
        table, self._pending = table[:, :count], None
        is_known = record_table[0] >= 0
        self.context.count_rejected(is_known, "Nexmon records of an unknown size or core")
        if not count:
            return []
        frame, slot, start = record_table if is_known.all() else record_table[:, is_known]
        width = (slot.max() & 12) + (slot & 3).max() + 1
        offsets, record_count = np.full((count, width), -1), len(frame)
        offsets.reshape(-1)[frame * width + slot] = start
        self._defers_last_frame = self._defers_last_frame or bool(width > 1)
        senders = datagrams.senders[table[_FIRST]]
        is_last = np.append(senders[1:] != senders[:-1], True)
        if self._defers_last_frame and not is_final and np.count_nonzero(is_last) <= _MAX_PENDING_FRAME_COUNT:
            self._pending = _copy_datagrams(datagrams[np.flatnonzero(is_known & is_last[record_table[0]])])
            complete_frames = slice(-1) if has_one_sender else ~is_last
            table, offsets = table[:, complete_frames], offsets[complete_frames]
            record_count -= len(self._pending)
        return [self._make_packets(datagrams, table, offsets, record_count)] if len(offsets) else []

    def _make_packets(self, datagrams: Datagrams, table: Array, offsets: Array, record_count: int) -> Packets:
        options, count = self.context.options, len(offsets)
        if options.chip:
            table[_ENCODING] = _ENCODINGS_BY_CHIP[options.chip]
        signal_and_channel, is_complete = np.empty((2, count), np.int64), np.empty(count, bool)
        columns = table[_MASK], table[_BINS], table[_ENCODING]
        for (mask, bin_count, encoding), rows in group_rows(columns, count):
            cores, streams = _get_cores_and_streams(mask)
            is_complete[rows] = mask.bit_count() == len(cores) * len(streams)
            # The first stream of each core determines the frame's bandwidth.
            slots = [4 * core + _get_cores_and_streams(mask >> 4 * core & 15)[1][0] for core in cores]
            first_stream_offsets = offsets[rows].take(slots, axis=1)
            primary = table[_CHANSPEC, rows] >> 8 & 7
            signal_and_channel[:, rows] = spectrum.classify_frames(
                datagrams.data, first_stream_offsets, encoding, bin_count, primary
            )
        packets = Packets(
            FORMAT_NAME,
            datagrams.data,
            offsets,
            datagrams.time_s[table[_FIRST]],
            (*columns, table[_STATUS], *signal_and_channel),
            partial(_make_layout, raw=options.raw),
            transmitter=table[_ADDRESS],
            receiver=datagrams.senders[table[_FIRST]],
            carrier_hz=tones.get_channel_frequency_hz(table[_CHANSPEC] & 0xFF),
            rssi_dbm=np.where(table[_RSSI] < 0, table[_RSSI], np.nan),
            record_count=record_count,
            end_s=float(datagrams.time_s[table[_LAST]].max()),
        )
        if options.raw:
            return packets
        return packets[self.context.count_rejected(is_complete, "incomplete frames")]
