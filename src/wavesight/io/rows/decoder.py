"""Conversion of the rows of a table or of JSON records to packets, block by block."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.recording import validate_carrier_hz
from wavesight.io import esp32_buffer, matrices, values
from wavesight.io.array_types import Array, Bytes
from wavesight.io.gain import mask_invalid_rssi
from wavesight.io.input_file import MAX_LINE_BYTES, InputFile
from wavesight.io.links import MAX_LINK_COUNT, group_rows
from wavesight.io.packets import NO_ADDRESS, Layout, Packets, ReadContext
from wavesight.io.rows import clocks
from wavesight.io.rows.buffers import FixedLayout
from wavesight.io.rows.cells import JsonSplitter, Rows
from wavesight.io.rows.scanner import CELL_COUNT, FILLED_COUNT, SCALAR
from wavesight.io.rows.schema import MAC_PATTERN, Dialect, Schema, infer_schema
from wavesight.io.timestamps import RepairParameters, TimestampRepairer

_SAMPLE_BYTES = 1 << 18
_MALFORMED_ROWS = "rows that are cut or hold text in place of a number"
_MALFORMED_JSON = "lines that are not whole JSON records with a time in seconds"


def _format_identifier(cell: bytes, role: str) -> str:
    text = cell.decode("utf-8", "replace").strip().replace("/", "-")
    if MAC_PATTERN.fullmatch(cell):
        return text.lower().replace("-", ":")
    if number := re.fullmatch(r"(\d+)(?:[.,]0+)?", text):
        return f"{'node' if role == 'node' else 'tx'}-{number[1]}"
    return "" if text in ("null", "None") else text


class _RowDecoder:
    def __init__(self, context: ReadContext, dialect: Dialect, schema: Schema) -> None:
        self._context, self._dialect, self._schema = context, dialect, schema
        self._is_json = isinstance(schema.splitter, JsonSplitter)
        self._link_ids: dict[str, int] = {}
        self._link_names: list[str] = []
        self._last_buffers: dict[int, bytes] = {}
        self._node_clocks: dict[int, tuple[TimestampRepairer, float]] = {}
        self._row_count, self._last_time_s = 0, np.nan
        sample, rate_hz = schema.sample, context.options.rate_hz
        self.clock, self._notes, self._has_node_clocks = None, schema.buffer.notes, False
        self._node_roles: tuple[str, ...] = ("node",) if "node" in schema.roles else ()
        if len(sample):
            # A MAC address is usually the transmitter's, but some scripts log each node's own.
            if not self._node_roles and clocks.has_separate_clocks(
                schema.columns, sample, self._identify_links(sample, ("mac",))
            ):
                self._node_roles = ("mac",)
            groups = self._identify_links(sample, self._node_roles)
            self.clock = clocks.select_clock(schema.columns, sample, groups, dialect.clocks, rate_hz)
        if self.clock:
            self._notes += self.clock.notes
            is_shared = (
                self.clock.is_host_clock
                or self.clock.resolution_s
                or self.clock.name in ("time_s", "timestamp_s")
                or dialect.is_documented
            )
            self._has_node_clocks = bool(self._node_roles) and not is_shared
        elif rate_hz:
            self._notes += matrices.get_fallback_rate(context)[1]
        else:
            self._notes += ("no clock in the file",)

    def decode_block(self, data: Bytes, is_final: bool) -> tuple[list[Packets], int]:
        """Return the packets of the complete rows in `data`, and the number of bytes consumed."""
        batches, offset, splitter = [], 0, self._schema.splitter
        while True:
            rows, consumed_bytes, other_count = splitter.split(data[offset:], is_final)
            self._context.count_skipped(
                _MALFORMED_JSON if self._is_json else "lines of other text", other_count
            )
            # Slices bound the memory of a matrix of cells, whatever the lengths of the rows.
            step = max(2**20 // max(self._schema.cell_count, len(self._schema.buffer.columns)), 1)
            batches += [self._decode_rows(rows[start : start + step]) for start in range(0, len(rows), step)]
            offset += consumed_bytes
            if not (self._is_json and consumed_bytes and len(rows)):
                break
        if len(data) - offset > MAX_LINE_BYTES:
            raise InputError("a line or JSON record exceeds the limit of 4 MiB; write one packet per line")
        return batches, offset

    def _parse_role(self, rows: Rows, role: str) -> Array:
        column = self._schema.roles.get(role)
        return np.full(len(rows), np.nan) if column is None else rows.parse_numbers(column)

    def _parse_flag(self, rows: Rows, role: str, *words: bytes) -> Array:
        """Return the mask of cells that are 1, `true` or one of `words`."""
        if role not in self._schema.roles:
            return np.zeros(len(rows), bool)
        cells = rows.get_bytes(self._schema.roles[role])
        result: Array = (self._parse_role(rows, role) == 1) | np.isin(
            cells, [b"true", b"True", b"TRUE", *words]
        )
        return result

    def _identify_links(self, rows: Rows, roles: tuple[str, ...]) -> Array:
        """Return an index into `_link_names` for each row, from its cells in `roles`."""
        roles = tuple(role for role in roles if role in self._schema.roles)
        ids = np.full(len(rows), NO_ADDRESS)
        columns = [rows.get_bytes(self._schema.roles[role]) for role in roles]
        codes = [
            0 if (cells == cells[:1]).all() else np.unique(cells, return_inverse=True)[1] for cells in columns
        ]
        for _, indices in group_rows(codes, len(rows)):
            parts = (
                _format_identifier(cells[indices][0], role)
                for cells, role in zip(columns, roles, strict=True)
            )
            if name := "@".join(filter(None, parts)):
                if name not in self._link_ids and len(self._link_names) <= 2 * MAX_LINK_COUNT:
                    self._link_ids[name] = len(self._link_names)
                    self._link_names.append(name)
                ids[indices] = self._link_ids.get(name, 2 * MAX_LINK_COUNT)
        return ids

    def _validate_sizes(self, rows: Rows, counts: Array) -> Array:
        """Return the mask of rows whose number of values is consistent; a serial line loses some."""
        buffer = self._schema.buffer
        is_valid: Array = np.isin(counts, buffer.sizes)
        if self._dialect.is_documented:
            is_valid = counts <= 2048
        elif buffer.layout is None:
            bin_counts = counts / buffer.values_per_bin
            is_valid |= np.isin(
                bin_counts, esp32_buffer.BIN_COUNTS if buffer.encoding != SCALAR else (64, 128, 192)
            )
            if "length" in self._schema.roles:
                # A buffer may be limited to the legacy field. Otherwise, a known length must match.
                length = self._parse_role(rows, "length")
                is_valid &= np.isin(counts, buffer.sizes) | ~(length > 2 * bin_counts) | (bin_counts == 64)
                is_valid |= (length == counts) & (counts <= 2048)
        is_valid &= counts % buffer.values_per_bin == 0
        return is_valid

    def _select_rows(self, rows: Rows, numbers: Array, starts: Array, counts: Array, time_s: Array) -> Array:
        """Return the mask of rows that are packets, and count the others by reason."""
        context, schema = self._context, self._schema
        is_intact = (counts >= 0) & np.isfinite(time_s)
        if self._is_json:
            mask = context.count_rejected(counts != 0, "records without CSI")
        else:
            name_count, mask = len(schema.splitter.names), np.ones(len(rows), bool)
            is_intact &= counts > 0
            if schema.buffer.trailing_count is None:
                is_intact &= rows.table[:, FILLED_COUNT] <= max(name_count, schema.cell_count)
                if max(schema.buffer.columns) < schema.cell_count - 1:
                    is_intact &= rows.table[:, CELL_COUNT] >= schema.cell_count
        mask &= context.count_rejected(
            ~mask | is_intact, _MALFORMED_JSON if self._is_json else _MALFORMED_ROWS
        )
        mask &= context.count_rejected(
            ~mask | self._validate_sizes(rows, counts), "records with missing or extra values"
        )
        if len(numbers) and not -1e18 < numbers.min() <= numbers.max() < 1e18:
            is_finite = np.ones(len(rows), bool)
            is_finite[np.searchsorted(starts, np.flatnonzero(np.abs(numbers) >= 1e18), "right") - 1] = False
            mask &= context.count_rejected(~mask | is_finite, "packets with missing or infinite numbers")
        if "settling" in schema.roles and not context.options.raw:
            is_settled = ~mask | ~self._parse_flag(rows, "settling")
            context.packet_count += int(np.count_nonzero(~is_settled))
            mask &= context.count_rejected(is_settled, "rows marked as settling")
        return mask

    def _find_new_buffers(self, rows: Rows, links: Array) -> Array:
        """Return the mask of rows that differ from their link's last: an update repeats old frames."""
        is_new = np.empty(len(rows), bool)
        spans = rows.get_spans(self._schema.buffer.columns[:1])[:, 0].tolist()
        for index, (link, (start, end)) in enumerate(zip(links.tolist(), spans, strict=True)):
            text = rows.data.data[start:end].tobytes()
            is_new[index] = self._last_buffers.get(link) != text or len(self._last_buffers) == 1
            self._last_buffers[link] = text
        return is_new

    def _align_node_clocks(self, rows: Rows, packets: Packets) -> None:
        """Repair each node's own clock, and shift it to the time of the row before the node's first."""
        time_s = np.empty(len(rows))
        groups = [
            (key[0], np.arange(len(rows))[indices])
            for key, indices in group_rows([self._identify_links(rows, self._node_roles)], len(rows))
        ]
        for node, indices in sorted(groups, key=lambda group: group[1][0]):
            if node not in self._node_clocks:
                first = indices[0]
                offset_s = (time_s[first - 1] if first else self._last_time_s) - packets.time_s[first]
                is_separate = abs(offset_s) > RepairParameters().jump_s
                self._node_clocks[node] = (
                    TimestampRepairer(self._context.repairs),
                    offset_s if is_separate else 0.0,
                )
            repairer, offset_s = self._node_clocks[node]
            time_s[indices] = repairer.repair(packets.time_s[indices], packets.wrap_s) + offset_s
        self._last_time_s = time_s[-1] if len(rows) else self._last_time_s
        packets.time_s, packets.is_repaired = time_s, True

    def _parse_times(self, rows: Rows, counts: Array) -> Array:
        if clock := self.clock:
            if clock.is_rounded(rows):
                cell = rows.get_bytes(clock.column)[-1].decode("latin-1")
                raise InputError(
                    f"{clock.name} was rounded to {cell}; "
                    "save that column as integers, or give the packet rate with --rate-hz"
                )
            return clock.parse_ticks(rows) / clock.ticks_per_s
        indices = self._row_count + np.cumsum(counts > 0) - 1
        self._row_count = indices[-1] + 1
        return indices / (self._context.options.rate_hz or np.inf)

    def _decode_rows(self, rows: Rows) -> Packets:
        schema, buffer = self._schema, self._schema.buffer
        numbers, starts, counts = buffer.decode(rows)
        rssi_dbm, carrier_mhz = self._parse_role(rows, "rssi"), self._parse_role(rows, "carrier_mhz")
        if self._dialect.strip_prefix and buffer.values_per_bin == 2:
            prefix_rssi_dbm, prefix_mhz = self._dialect.strip_prefix(numbers, starts, counts)
            rssi_dbm = np.where(np.isnan(prefix_mhz), rssi_dbm, prefix_rssi_dbm)
            carrier_mhz = np.fmax(carrier_mhz, prefix_mhz)
        time_s = self._parse_times(rows, counts)
        mask = self._select_rows(rows, numbers, starts, counts, time_s)
        links = self._identify_links(rows[mask], ("mac", "node"))
        if isinstance(schema.splitter, JsonSplitter) and schema.splitter.has_nested_records:
            is_new = self._context.count_rejected(
                self._find_new_buffers(rows[mask], links), "repeated frames"
            )
            links, mask[mask] = links[is_new], is_new
        rows = rows[mask]
        packets = self._make_packets(rows, numbers, starts[mask], counts[mask], time_s[mask])
        packets.transmitter, packets.format_transmitter = links, self._link_names.__getitem__
        packets.rssi_dbm = (
            rssi_dbm[mask]
            if "rssi_dbm" in schema.columns and buffer.layout
            else mask_invalid_rssi(rssi_dbm[mask])
        )
        carrier_hz = np.fmax(self._parse_role(rows, "carrier_hz"), carrier_mhz[mask] * 1e6)
        stated_hz = np.nan_to_num(carrier_hz).clip(0, 1e15).astype(np.int64)
        packets.carrier_hz = np.where(stated_hz, stated_hz, packets.carrier_hz)
        if "carrier_hz" in schema.roles:
            for (value_hz,), _ in group_rows([stated_hz], len(rows)):
                validate_carrier_hz(value_hz or None)
        packets.wrap_s = self.clock.wrap_s if self.clock else 0.0
        if self._has_node_clocks:
            self._align_node_clocks(rows, packets)
        return packets

    def _make_packets(
        self, rows: Rows, numbers: Array, starts: Array, counts: Array, time_s: Array
    ) -> Packets:
        buffer, name, options = self._schema.buffer, self._dialect.format, self._context.options
        if buffer.layout:
            layout = self._make_fixed_layout(buffer.layout)
            packets = Packets(name, numbers.view(np.uint8), 4 * starts, time_s, (), lambda: layout)
        else:
            roles = ("sig_mode", "bandwidth", "stbc", "secondary", "channel")
            fields = [
                np.nan_to_num(self._parse_role(rows, role), nan=-1).clip(-1, 255).astype(np.int64)
                for role in roles
            ]
            first_word_invalid = self._parse_flag(rows, "first_word") | buffer.first_word_invalid
            frame = esp32_buffer.make_frame_metadata(fields, -1, first_word_invalid)
            buffers = numbers, starts, counts // buffer.values_per_bin, buffer.values_per_bin
            packets = esp32_buffer.make_packets(name, options, *buffers, time_s, frame, self._notes)
        is_simulated = self._parse_flag(rows, "simulated")
        if "source" in self._schema.roles:
            is_simulated |= np.strings.startswith(rows.get_bytes(self._schema.roles["source"]), b"simulat")
        make_layout = packets.make_layout
        packets.make_layout = lambda simulated, *kind: replace(make_layout(*kind), simulated=bool(simulated))
        return replace(packets, kind=(is_simulated, *packets.kind))

    def _make_fixed_layout(self, layout: FixedLayout) -> Layout:
        buffer, (positions, subcarriers, antennas) = self._schema.buffer, layout
        if self._context.options.raw and not buffer.is_documented and antennas == (1, 1):
            positions = subcarriers = np.arange(min(buffer.sizes) // buffer.values_per_bin)
        if is_amplitude := buffer.values_per_bin == 1:
            unpack = values.make_element_unpacker(positions, np.float32)
        else:
            unpack = values.make_pair_unpacker(values.gather_float32, positions, imaginary_first=True)
        return Layout("", subcarriers, unpack, antennas, is_amplitude, self._notes)


def read_rows(source: InputFile, context: ReadContext, dialect: Dialect) -> Iterator[Packets] | None:
    """Return the packets of a table or of JSON records, block by block; None if no rows hold CSI."""
    if len(source.head) < _SAMPLE_BYTES:
        source.extend_head()
    while not ((schema := infer_schema(source, dialect)) and len(schema.sample)) and source.extend_head():
        pass
    if schema is None:
        return None
    decoder = _RowDecoder(context, dialect, schema)
    batches = source.decode_blocks(decoder.decode_block, text=True)
    resolution_s = decoder.clock.resolution_s if decoder.clock else 0.0
    return clocks.spread_timestamps(batches, resolution_s) if resolution_s else batches
