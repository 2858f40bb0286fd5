"""UDP traffic saved as pcap or pcapng: Nexmon's own files, and recorded streams of any format."""

import socket
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.jit import compile_kernel
from wavesight.core.text import FilePath
from wavesight.io import binary
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_fields, read_u8, read_u16_be, read_u32, read_u32_be, scan_chain
from wavesight.io.datagram_router import DatagramRouter
from wavesight.io.input_file import InputFile
from wavesight.io.packets import Datagrams, Format, Packets, ReadContext, format_ip_address

# The byte order and the timestamp resolution in seconds, by magic number.
_CLASSIC_MAGICS = {
    b"\xd4\xc3\xb2\xa1": ("<", 1e-6),
    b"\x4d\x3c\xb2\xa1": ("<", 1e-9),
    b"\xa1\xb2\xc3\xd4": (">", 1e-6),
    b"\xa1\xb2\x3c\x4d": (">", 1e-9),
}
_SECTION_BLOCK, _INTERFACE_BLOCK, _PACKET_BLOCK = 0x0A0D0D0A, 1, 6
_SECTION_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_MAX_RECORD_BYTES = 1 << 18
_MAX_INTERFACE_COUNT = 256
# Bytes before the IP header, by link type: loopback, Ethernet, raw IP, and the two Linux "any" forms.
_LINK_HEADER_BYTES = {0: 4, 1: 14, 101: 0, 113: 16, 228: 0, 276: 20}
_WIFI_LINK_TYPES = (105, 127)
_NOT_UDP, _FRAGMENT, _TRUNCATED = -1, -2, -3
_BIG_ENDIAN_FLAG, _PCAPNG_FLAG = 1 << 8, 1 << 9
type _DatagramHandler = Callable[[Datagrams], list[Packets]]


def encode_file_header() -> bytes:
    """Encode a pcap file header, to which results of `encode_record` can be appended."""
    return struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, _MAX_RECORD_BYTES, 1)


def encode_record(payload: bytes, sender: str, time_s: float, port: int = 5500) -> bytes:
    """Encode one datagram from an IPv4 sender as a pcap record."""
    ip = struct.pack(">BxH4xBB2x4s4s", 0x45, 28 + len(payload), 64, 17, socket.inet_aton(sender), b"\xff" * 4)
    udp = struct.pack(">HHH2x", port, port, 8 + len(payload))
    frame = b"\xff" * 6 + bytes(6) + b"\x08\x00" + ip + udp + payload
    return struct.pack("<4I", *divmod(round(time_s * 1e6), 1_000_000), len(frame), len(frame)) + frame


@compile_kernel()
def _read_word(data: Bytes, offset: int, mode: int) -> Any:
    return read_u32_be(data, offset) if mode & _BIG_ENDIAN_FLAG else read_u32(data, offset)


@compile_kernel()
def _read_record_size(data: Bytes, offset: int, mode: int) -> Any:
    if mode & _PCAPNG_FLAG:
        kind, size = _read_word(data, offset, mode), _read_word(data, offset + 4, mode)
        if size < 12 or size % 4 or size > _MAX_RECORD_BYTES:
            return 0
        if kind == _PACKET_BLOCK:
            return size if 0 < _read_word(data, offset + 20, mode) <= size - 32 else 0
        return size if kind == _SECTION_BLOCK else -size
    captured_bytes, original_bytes = _read_word(data, offset + 8, mode), _read_word(data, offset + 12, mode)
    has_valid_sizes = 0 < captured_bytes <= _MAX_RECORD_BYTES and 0 < original_bytes <= _MAX_RECORD_BYTES
    if not has_valid_sizes or _read_word(data, offset + 4, mode) >= 1_000_000_000:
        return 0
    ip_offset = offset + 16 + (mode & 0xFF)
    is_udp = read_u8(data, ip_offset) == 0x45 and read_u8(data, ip_offset + 9) == 17
    return captured_bytes + 16 if is_udp else -captured_bytes - 16


@compile_kernel()
def _scan_records(data: Bytes, mode: int, is_final: bool, state: Array, starts: Array) -> Any:
    return scan_chain(_read_record_size, 64, data, mode, is_final, state, starts)


@compile_kernel()
def _find_payloads(data: Bytes, starts: Array, sizes: Array, link_bytes: Array, out: Array) -> None:
    """Fill `out`, shaped (3, frame): payload offset, payload size (or a negative reason) and sender."""
    for i in range(len(starts)):
        ip_offset, end = starts[i] + link_bytes[i], min(starts[i] + sizes[i], len(data))
        if link_bytes[i] == 14 and read_u16_be(data, ip_offset - 2) == 0x8100:
            ip_offset += 4
        udp_offset = ip_offset + 4 * (read_u8(data, ip_offset) & 15)
        size = read_u16_be(data, udp_offset + 4) - 8
        is_udp = read_u8(data, ip_offset) >> 4 == 4 and read_u8(data, ip_offset + 9) == 17
        if link_bytes[i] < 0 or ip_offset + 20 > end or not is_udp:
            size = _NOT_UDP
        elif read_u16_be(data, ip_offset + 6) & 0x3FFF:
            size = _FRAGMENT
        elif size < 0 or udp_offset + 8 + size > end:
            size = _TRUNCATED
        out[0, i], out[1, i], out[2, i] = udp_offset + 8, size, read_u32_be(data, ip_offset + 12)


def _extract_datagrams(
    context: ReadContext, data: Bytes, starts: Array, sizes: Array, link_bytes: Array, time_s: Array
) -> Datagrams:
    table = np.empty((3, len(starts)), np.int64)
    _find_payloads(data, starts, sizes.astype(np.int64), link_bytes.astype(np.int64), table)
    datagrams = Datagrams(data, table[0], table[1], table[2], time_s)
    if (table[1] >= 0).all():
        return datagrams
    context.count_rejected(table[1] != _NOT_UDP, "other traffic")
    context.count_rejected(table[1] != _FRAGMENT, "IP fragments")
    context.count_rejected(table[1] != _TRUNCATED, "packets cut by the capture length")
    return datagrams[table[1] >= 0]


def _make_link_type_error(link_type: int) -> InputError:
    if link_type in _WIFI_LINK_TYPES:
        return InputError("the pcap has 802.11 frames or beamforming reports, not CSI; capture UDP port 5500")
    return InputError(
        f"pcap link type {link_type} is not supported; capture on an Ethernet or WiFi interface"
    )


def _read_classic(source: InputFile, context: ReadContext, decode: _DatagramHandler) -> Iterator[Packets]:
    byte_order, tick_s = _CLASSIC_MAGICS[source.head[:4]]
    if len(source.head) < 24:
        raise InputError("the pcap header is truncated; copy the file again")
    link_type = struct.unpack_from(f"{byte_order}I", source.head, 20)[0] & 0xFFFF
    if link_type not in _LINK_HEADER_BYTES:
        raise _make_link_type_error(link_type)

    def parse_records(data: Bytes, starts: Array) -> list[Packets]:
        seconds, ticks, sizes = read_fields(data, starts, f"(3,){byte_order}u4").T
        link_bytes, time_s = np.full(len(starts), _LINK_HEADER_BYTES[link_type]), seconds + ticks * tick_s
        return decode(_extract_datagrams(context, data, starts + 16, sizes, link_bytes, time_s))

    mode = _LINK_HEADER_BYTES[link_type] | _BIG_ENDIAN_FLAG * (byte_order == ">")
    return binary.read_chain(source, context, _scan_records, parse_records, mode=mode, skip_bytes=24)


def _parse_interface_block(block: bytes, byte_order: str) -> tuple[int, float]:
    """Return the link type and the timestamp resolution in seconds."""
    offset, tick_s = 16, 1e-6
    while offset + 8 <= len(block):
        code, size, value = struct.unpack_from(f"{byte_order}HHB", block, offset)
        if code == 9:
            tick_s = 2.0 ** -(value & 127) if value & 128 else 10.0**-value
        offset += 4 + (size + 3) // 4 * 4
    return struct.unpack_from(f"{byte_order}H", block, 8)[0], tick_s


def _read_pcapng(source: InputFile, context: ReadContext, decode: _DatagramHandler) -> Iterator[Packets]:
    byte_order = _SECTION_BYTE_ORDERS[source.head[8:12]]
    interfaces: list[tuple[int, float]] = []
    section_start = 0

    def parse_records(data: Bytes, starts: Array) -> list[Packets]:
        nonlocal section_start
        block_type = read_fields(data, starts, f"{byte_order}u4")
        first_interface = np.full(len(starts), section_start)
        for row in np.flatnonzero((block_type == _SECTION_BLOCK) | (block_type == _INTERFACE_BLOCK)):
            if block_type[row] == _SECTION_BLOCK:
                first_interface[row:] = section_start = len(interfaces)
            elif len(interfaces) < _MAX_INTERFACE_COUNT:
                size = struct.unpack_from(f"{byte_order}I", data.data, starts[row] + 4)[0]
                interfaces.append(_parse_interface_block(data[starts[row] :][:size].tobytes(), byte_order))
        if interfaces and all(link_type in _WIFI_LINK_TYPES for link_type, _ in interfaces):
            raise _make_link_type_error(interfaces[0][0])
        context.count_rejected(~np.isin(block_type, (2, 3)), "pcapng packets of an old or untimed kind")
        is_packet = block_type == _PACKET_BLOCK
        starts = starts[is_packet]
        index, high, low, sizes = read_fields(data, starts + 8, f"(4,){byte_order}u4").T
        index = np.minimum(first_interface[is_packet] + index, len(interfaces))
        link_bytes = np.array([*(_LINK_HEADER_BYTES.get(link_type, -1) for link_type, _ in interfaces), -1])
        time_s = (high * 2.0**32 + low) * np.array([*(tick_s for _, tick_s in interfaces), 0.0])[index]
        return decode(_extract_datagrams(context, data, starts + 28, sizes, link_bytes[index], time_s))

    mode = _PCAPNG_FLAG | _BIG_ENDIAN_FLAG * (byte_order == ">")
    return binary.read_chain(source, context, _scan_records, parse_records, mode=mode)


def _matches_format(source: InputFile) -> bool:
    head = source.head
    return head[:4] in _CLASSIC_MAGICS or (head[:4] == b"\n\r\r\n" and head[8:12] in _SECTION_BYTE_ORDERS)


def _read_container(source: InputFile, context: ReadContext, decode: _DatagramHandler) -> Iterator[Packets]:
    return (_read_classic if source.head[:4] in _CLASSIC_MAGICS else _read_pcapng)(source, context, decode)


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    router = DatagramRouter(context, live=False)
    yield from _read_container(source, context, router.decode)
    yield from router.finish()


def read_datagrams(path: FilePath) -> list[tuple[bytes, str, float]]:
    """Return the payload, sender and time in seconds of each UDP datagram in a pcap or pcapng file."""
    datagrams = []

    def collect_batch(batch: Datagrams) -> list[Packets]:
        columns = (column.tolist() for column in (batch.starts, batch.sizes, batch.senders, batch.time_s))
        for start, size, sender, time_s in zip(*columns, strict=True):
            datagrams.append((batch.data[start : start + size].tobytes(), format_ip_address(sender), time_s))
        return []

    with InputFile(path) as source:
        if not _matches_format(source):
            raise InputError(f"{path}: not a pcap file")
        list(_read_container(source, ReadContext(), collect_batch))
    return datagrams


FORMAT = Format("pcap", _matches_format, _read_packets, has_magic=True)
