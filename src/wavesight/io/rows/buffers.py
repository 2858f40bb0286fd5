"""Detection of the cells that hold a row's CSI, and of their encoding and layout."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from wavesight.core.errors import InputError
from wavesight.io import tones
from wavesight.io.array_types import Array
from wavesight.io.esp32_buffer import BIN_COUNTS, measure_null_mismatch
from wavesight.io.links import group_rows
from wavesight.io.rows import scanner
from wavesight.io.rows.cells import MIN_VALUE_COUNT, Rows
from wavesight.io.rows.scanner import BASE64, FILLED_COUNT, HEX, LIST, MIN_BUFFER_BYTES, SCALAR


class DetectionParameters(NamedTuple):
    """Thresholds of the detection, chosen by hand and checked on real files by `tests/io/test_cases.py`."""

    max_null_mismatch: float = 0.6  # Of `measure_null_mismatch`; data without nulls scores 1.
    min_size_fraction: float = 0.2  # An unknown buffer size is valid if this fraction of the rows has it.
    min_invalid_ratio: float = 4.0  # Nexmon's invalid bins exceed this multiple of the upper quartile.
    max_leading_count: int = 40  # The metadata cells before and after a buffer in a row without a header.
    max_trailing_count: int = 8


_PARAMETERS = DetectionParameters()

_AMPLITUDE_PATTERN = re.compile(r"(?:\b|_)(?:amp|mag|abs)(?:s|l|litudes?|nitudes?)?(?:\b|_)")
_PHASE_PATTERN = re.compile(r"phase|angle|(?:\b|_)ph[ai]?(?:\b|_)")
_CSI_PATTERN = re.compile(r"csi|carrier|ltf|(?:\b|_)(?:iq|sc|sub|tone)(?:\b|_)")
_REAL_PATTERN = re.compile(r"(?<![a-z])(?:real|re|r)(?![a-z])")
_IN_PHASE_PATTERN = re.compile(r"(?<![a-z])i(?![a-z])")
_TRAINING_FIELD_PATTERNS = (r"(?<![a-z])l_?ltf", r"(?<!stbc_)ht_?ltf", r"stbc_ht_?ltf")
_NUMBERED_PATTERN = re.compile(r"(.*?)(-?\d{1,5})(\D*)")
_EXPORT_PATTERN = re.compile(r"(amp|re|im)_rx(\d{1,2})_tx(\d{1,2})_k(-?\d{1,9})")
_TONE_COUNTS = (30, 52, 56, 90, 114, 234, 242)  # Of amplitudes whose nulls were removed.
_NEXMON_PLANS = {64: tones.HT20, 128: tones.HT40, 256: tones.VHT80}


class FixedLayout(NamedTuple):
    """A layout that the header or the sample determines, where the ESP32's buffer types do not apply."""

    positions: Array
    subcarriers: Array
    antennas: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class BufferSpec:
    """Where a row's CSI is, and how it is stored.

    Attributes
    ----------
    name, columns, encoding
        The buffer's name in messages, its cells in order, and their encoding from `scanner`.
    trailing_count
        If set, the buffer takes every cell from `columns[0]` on, except this many at the end of the row.
    values_per_bin
        1 for amplitudes, 2 for complex values, 0 if not yet known.
    order
        How complex values are stored: as the ESP32's driver does, real part first, or in two halves.
    is_named, is_documented
        Whether the name indicates CSI, and whether it defines the values so that nothing is assumed.
    is_16_bit, is_unsigned
        Whether encoded bytes are little-endian int16, and whether signed bytes were printed as 0 to 255.
    first_word_invalid
        Whether the first two bins are constant.
    sizes
        The value counts that are frequent in the sample.
    """

    name: str
    columns: list[int]
    encoding: int = SCALAR
    trailing_count: int | None = None
    values_per_bin: int = 0
    order: Literal["driver", "real first", "halves"] = "driver"
    is_named: bool = False
    is_documented: bool = False
    is_16_bit: bool = False
    is_unsigned: bool = False
    first_word_invalid: bool = False
    sizes: list[int] = field(default_factory=list)
    layout: FixedLayout | None = None
    notes: tuple[str, ...] = ()

    def decode(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Return the float32 values of all rows, and each row's start and count (-1 if it is malformed)."""
        if self.trailing_count is None:
            spans = rows.get_spans(self.columns)
        else:
            stop = rows.table[:, FILLED_COUNT] - self.trailing_count
            columns = np.arange(self.columns[0], min(stop.max(initial=0), max(2048, *self.sizes, 0) + 64))
            spans = rows.get_spans(columns, stop)
        if self.encoding == SCALAR:
            with np.errstate(over="ignore"):
                matrix = rows.parse_spans(spans).astype(np.float32)
            numbers, starts = matrix.reshape(-1), np.arange(len(rows)) * matrix.shape[1]
            counts = np.full(len(rows), matrix.shape[1])
            if not np.isfinite(matrix).all():  # Blank cells may pad a short buffer.
                counts -= np.logical_and.accumulate(np.isnan(matrix[:, ::-1]), axis=1).sum(axis=1)
                counts[np.count_nonzero(np.isfinite(matrix), axis=1) < counts] = -1
                np.nan_to_num(matrix, copy=False, posinf=0, neginf=0)
        else:
            numbers, counts = np.empty(len(rows.data) + 2, np.float32), np.empty(len(rows), np.int64)
            numbers = numbers[: scanner.decode_cells(rows.data, spans, self.encoding, numbers, counts)]
            starts = np.cumsum(counts.clip(0)) - counts.clip(0)
            if self.is_16_bit:
                is_valid = (counts >= 0) & (counts % 2 == 0)
                numbers = (
                    numbers[np.repeat(is_valid, counts.clip(0))]
                    .astype(np.int8)
                    .view("<i2")
                    .astype(np.float32)
                )
                counts = np.where(is_valid, counts // 2, -1)
                starts = np.cumsum(counts.clip(0)) - counts.clip(0)
        if self.is_unsigned:
            numbers[numbers > 127] -= 256
        if self.order != "driver":
            for (count,), indices in group_rows([counts], len(rows)):
                pairs = np.arange(count // 2 * 2).reshape(-1, 2, order="F" if self.order == "halves" else "C")
                offsets = starts[indices, None]
                numbers[offsets + np.arange(pairs.size)] = numbers[offsets + pairs[:, ::-1].ravel()]
        return numbers, starts, counts


def _make_named_spec(name: str, columns: list[int], encoding: int = SCALAR) -> BufferSpec:
    is_amplitude = bool(_AMPLITUDE_PATTERN.search(name))
    is_named = is_amplitude or bool(_CSI_PATTERN.search(name))
    return BufferSpec(name, columns, encoding, values_per_bin=int(is_amplitude), is_named=is_named)


def _find_partner(name: str, names: list[str]) -> tuple[str, bool] | None:
    """Return the name of the imaginary or Q part that goes with `name`, and whether `name` says "real"."""
    for pattern, words in (
        (_REAL_PATTERN, ("imaginary", "imag", "img", "im", "i")),
        (_IN_PHASE_PATTERN, "q"),
    ):
        for word in words:
            if (partner := pattern.sub(word, name)) != name and partner in names:
                return partner, pattern is _REAL_PATTERN
    return None


def _propose_export(names: list[str]) -> Iterator[BufferSpec]:
    """Propose the columns that `convert` writes."""
    columns = {}
    for index, name in enumerate(names):
        if match := _EXPORT_PATTERN.fullmatch(name):
            columns[int(match[2]), int(match[3]), int(match[4]), match[1] != "im"] = index
    if not columns:
        return
    for name in names:
        if "_rx" in name and "_tx" in name and not _EXPORT_PATTERN.fullmatch(name):
            raise InputError(f"column `{name}` is not named like re_rx0_tx0_k-28; export the table again")
    rx, tx, subcarriers, parts = (sorted(set(axis)) for axis in zip(*columns, strict=True))
    bin_count = len(rx) * len(tx) * len(subcarriers)
    if len(columns) != bin_count * len(parts):
        raise InputError(
            f"the header has {len(columns)} of {bin_count * len(parts)} CSI columns; export it again"
        )
    layout = FixedLayout(np.arange(bin_count), np.array(subcarriers), (len(rx), len(tx)))
    spec = BufferSpec("csi", [columns[key] for key in sorted(columns)], is_named=True, is_documented=True)
    yield replace(spec, values_per_bin=len(parts), layout=layout)


def _propose_numbered(names: list[str], rows: Rows) -> Iterator[BufferSpec]:
    """Propose each family of numbered columns, such as `amp_0`, `amp_1`, ... or `i0`, `q0`, `i1`, ..."""
    families: dict[str, dict[int, int]] = defaultdict(dict)
    for index, name in enumerate(names):
        if match := _NUMBERED_PATTERN.fullmatch(name):
            families[f"{match[1]}#{match[3]}"][int(match[2])] = index
    for stem, family in families.items():
        is_documented = stem in ("amp_#", "amp#")
        if len(family) < (2 if is_documented else MIN_VALUE_COUNT):
            continue
        numbers = sorted(family, reverse=max(family) <= 0)  # `sc-1` has a hyphen if no number is positive.
        spec = _make_named_spec(stem, [family[number] for number in numbers])
        partner = _find_partner(stem, list(families))
        if partner and families[partner[0]].keys() == family.keys():
            pairs = [(families[partner[0]][number], family[number]) for number in numbers]
            # Scripts call the driver's first byte I, although it is the imaginary part.
            columns = [column for pair in pairs for column in (pair if partner[1] else pair[::-1])]
            spec = BufferSpec(f"{stem}, {partner[0]}", columns, values_per_bin=2, is_named=True)
        elif np.strings.endswith(np.strings.strip(rows.get_bytes(spec.columns[-1]), b")"), b"j").any():
            spec = replace(spec, encoding=LIST, values_per_bin=2, order="real first")
        positions = np.arange(len(numbers))
        if numbers[0] < 0 < numbers[-1] and 0 not in family:
            spec = replace(spec, layout=FixedLayout(positions, np.array(numbers)))
        elif abs(numbers[-1] - numbers[0]) >= len(numbers):
            spec = replace(spec, layout=FixedLayout(positions, positions), notes=(tones.UNKNOWN_TONES_NOTE,))
        yield replace(spec, is_documented=is_documented)


def _merge_antennas(specs: Iterable[BufferSpec]) -> Iterator[BufferSpec]:
    """Merge the families whose names differ only in a number, such as `ant1_sc#` and `ant2_sc#`."""
    groups: dict[tuple[str, int], list[BufferSpec]] = defaultdict(list)
    for spec in specs:
        groups[re.sub(r"\d+", "*", spec.name), len(spec.columns)].append(spec)
    for (name, column_count), (first, *others) in groups.items():
        if not others:
            yield first
            continue
        bin_count = column_count // (2 if first.values_per_bin == 2 and first.encoding == SCALAR else 1)
        subcarriers = first.layout.subcarriers if first.layout else np.arange(bin_count)
        layout = FixedLayout(np.arange(bin_count * (1 + len(others))), subcarriers, (1 + len(others), 1))
        columns = [column for spec in (first, *others) for column in spec.columns]
        notes = first.notes if first.layout else (tones.UNKNOWN_TONES_NOTE,)
        yield replace(first, name=name, columns=columns, layout=layout, notes=notes)


def _propose_cells(names: list[str], rows: Rows) -> Iterator[BufferSpec]:
    """Propose each column of lists or encoded bytes, and the columns that form one buffer together."""
    spans = rows.get_spans(range(len(names)))
    lengths = spans[..., 1] - spans[..., 0]
    specs: dict[str, BufferSpec] = {}
    long_counts = np.count_nonzero(lengths >= MIN_BUFFER_BYTES, axis=0)
    for column in np.flatnonzero(long_counts)[:64].tolist():
        if 2 * long_counts[column] < long_counts.max() and not _CSI_PATTERN.search(names[column]):
            continue  # A damaged row shifted its buffer into this column.
        cells = rows[lengths[:, column] >= MIN_BUFFER_BYTES].get_bytes(column, 512)
        text = cells[len(cells) // 2]
        is_hex = re.fullmatch(rb"(0x)?[\da-f]+|([\da-f]{2}[ :])+[\da-f]{0,2}", text, re.IGNORECASE)
        encoding = HEX if is_hex else BASE64 if re.fullmatch(rb"(b')?[\w+/\\=-]+'?", text) else LIST
        spec = specs[names[column]] = _make_named_spec(names[column], [column], encoding)
        if encoding != LIST:
            specs[spec.name] = replace(spec, values_per_bin=spec.values_per_bin or 2)
        elif re.search(rb"\d\.?[ij]", text):
            specs[spec.name] = replace(spec, values_per_bin=2, order="real first")
    fields = [
        spec
        for pattern in _TRAINING_FIELD_PATTERNS
        for spec in specs.values()
        if re.search(pattern, spec.name)
    ]
    if len(columns := list(dict.fromkeys(spec.columns[0] for spec in fields))) > 1:
        yield replace(fields[0], name=", ".join(names[column] for column in columns), columns=columns)
    for name, spec in specs.items():
        if partner := _find_partner(name, list(specs)):
            columns = spec.columns + specs[partner[0]].columns
            columns = columns if partner[1] else columns[::-1]
            yield BufferSpec(
                f"{name}, {partner[0]}", columns, spec.encoding, None, 2, "halves", is_named=True
            )
    yield from specs.values()


def _propose_cell_run(names: list[str], rows: Rows, cell_count: int) -> Iterator[BufferSpec]:
    """Propose a buffer that has one cell per value, but not one name per value."""
    if names:
        for index, name in reversed(list(enumerate(names))):
            spec = _make_named_spec(name, [index])
            if (spec.is_named or name in ("data", "values", "buf")) and not re.search("len|count|num", name):
                yield replace(spec, trailing_count=len(names) - index - 1)
        return
    rows = rows[rows.table[:, FILLED_COUNT] == cell_count][:16]
    matrix, windows = rows.parse_spans(rows.get_spans(range(cell_count))), []
    for size, values_per_bin in ((count * step, step) for count in BIN_COUNTS for step in (1, 2)):
        last_start = min(cell_count - size, _PARAMETERS.max_leading_count)
        for start in range(max(cell_count - size - _PARAMETERS.max_trailing_count, 0), last_start + 1):
            if np.isfinite(window := matrix[:, start : start + size]).all(axis=1).mean() > 0.5:
                mismatch = float(np.median(measure_null_mismatch(window, values_per_bin)))
                # A buffer contains shorter ones, so the longest close match is preferred.
                windows.append((mismatch > _PARAMETERS.max_null_mismatch / 2, -size, mismatch, start))
    candidates = [(start, -size) for is_distant, size, _, start in sorted(windows)[:1] if not is_distant]
    candidates += [(cell_count - size, size) for size in _NEXMON_PLANS if 0 <= cell_count - size < 8]
    for start, size in candidates:
        name = f"columns {start + 1} to {start + size}"
        yield BufferSpec(name, [start], trailing_count=cell_count - start - size)


def _detect_nexmon_layout(magnitudes: Array) -> FixedLayout | None:
    """Return the valid tones of spectra, shaped (packet, bin), if they have Nexmon's invalid bins."""
    bin_count, levels = magnitudes.shape[1], np.median(magnitudes, axis=0)
    is_invalid = levels > _PARAMETERS.min_invalid_ratio * np.quantile(levels, 0.75)
    if bin_count not in _NEXMON_PLANS or np.count_nonzero(is_invalid) < 2 or (levels == 0).mean() > 0.1:
        return None
    plan_tones, status_tone = _NEXMON_PLANS[bin_count].tones, 28 if bin_count == 64 else 2
    for shift in (0, bin_count // 2):  # FFT order, then centered order.
        positions = (plan_tones + shift) % bin_count
        if not is_invalid[positions[plan_tones != status_tone]].any():
            # Newer firmware overwrites one tone with status bytes.
            mask = plan_tones != status_tone
            if (
                bin_count == 64
                and levels[positions[[0, 1, -2]]].sum() < 0.25 * levels[positions[[2, 3, -3]]].sum()
            ):
                mask = np.isin(plan_tones, tones.LEGACY.tones)
            return FixedLayout(positions[mask], plan_tones[mask])
    return None


def _complete_spec(spec: BufferSpec, rows: Rows, has_radio_columns: bool) -> BufferSpec | None:
    """Determine the rest of `spec` from the sample's values; return None if they are not CSI."""
    numbers, starts, counts = spec.decode(rows)
    is_usable = counts >= (1 if spec.is_documented else MIN_VALUE_COUNT)
    sizes, frequencies = np.unique(counts[is_usable], return_counts=True)
    if not len(sizes):
        return replace(spec, sizes=[len(spec.columns)]) if spec.is_documented else None
    size = int(sizes[frequencies.argmax()])
    matrix = numbers[starts[counts == size, None] + np.arange(size)].clip(-1e18, 1e18)
    sizes = sizes[frequencies >= min(_PARAMETERS.min_size_fraction * frequencies.sum(), frequencies.max())]
    spec = replace(
        spec,
        sizes=[len(spec.columns)]
        if spec.encoding == SCALAR and (spec.layout or spec.is_documented)
        else sizes.tolist(),
    )
    if spec.is_documented:
        return spec
    if spec.encoding in (HEX, BASE64) and not spec.is_16_bit:
        low, high = matrix[:, :-1:2], matrix[:, 1::2]
        # The 106 bytes of a C5 may hold 12-bit words, which `esp32_buffer` decodes.
        if size != 106 and np.ptp(low) > max(16, 10 * np.ptp(high)):
            return _complete_spec(replace(spec, is_16_bit=True), rows, has_radio_columns)
        if not has_radio_columns and size / 2 not in BIN_COUNTS:
            return None
    real_mismatch, pair_mismatch = (float(np.median(measure_null_mismatch(matrix, step))) for step in (1, 2))
    has_nulls = min(real_mismatch, pair_mismatch) <= _PARAMETERS.max_null_mismatch
    is_signed, is_integer = bool(matrix.min() < 0), bool((matrix == matrix.round()).all())
    values_per_bin = spec.values_per_bin
    if not values_per_bin:
        is_real = real_mismatch < pair_mismatch if has_nulls else not is_signed or size % 2 == 1
        values_per_bin = 1 if is_real or (spec.layout and spec.encoding == SCALAR) else 2
    magnitudes = np.abs(matrix) if values_per_bin == 1 else np.hypot(matrix[:, :-1:2], matrix[:, 1::2])
    layout = spec.layout or (None if has_nulls else _detect_nexmon_layout(magnitudes))
    if values_per_bin == 2:
        is_plausible = (
            has_radio_columns and is_integer and matrix.min() < 0 < matrix.max() and size / 2 in BIN_COUNTS
        )
    else:
        is_plausible = (
            has_radio_columns and not is_signed and "rssi" not in spec.name and size in _TONE_COUNTS
        )
    is_nexmon = layout is not spec.layout
    if not (spec.is_named or has_nulls or is_nexmon or is_plausible):
        return None
    if values_per_bin == 1 and is_signed and not spec.values_per_bin:
        raise InputError(
            f"`{spec.name}` has one signed value per subcarrier, such as phases or decibels; "
            "log the raw values or the amplitudes, or name it `amplitude` to read it as it is"
        )
    values = "amplitudes" if values_per_bin == 1 else "complex values"
    origin = "an ESP32's, from length and nulls" if layout is None else "Nexmon's, from its invalid bins"
    note = f"read `{spec.name}` as {values}" + (
        "" if spec.layout else f"; assumed that the layout is {origin}"
    )
    first_word = matrix[:, : 2 * values_per_bin]
    return replace(
        spec,
        values_per_bin=values_per_bin,
        layout=layout,
        sizes=[size] if is_nexmon else spec.sizes,
        notes=(*spec.notes, note),
        is_unsigned=values_per_bin == 2 and is_integer and not is_signed and 127 < matrix.max() <= 255,
        # The first word is invalid if its second bin is constant while the following one is not.
        first_word_invalid=bool(
            np.ptp(first_word[:, values_per_bin:], axis=0).max() == 0 < np.ptp(magnitudes[:, 2])
        ),
    )


def detect_buffer(
    names: list[str], rows: Rows, cell_count: int, has_radio_columns: bool
) -> BufferSpec | None:
    """Return the CSI buffer of a sample of `rows`, or None if they hold no CSI.

    `names` is the header, or empty; `cell_count` is the most frequent number of cells in a row.
    `has_radio_columns` says that a transmitter address or an RSSI is present.
    """
    labels = names or [f"column {index + 1}" for index in range(cell_count)]
    specs = [
        *_propose_export(names),
        *_merge_antennas(_propose_numbered(names, rows)),
        *_propose_cells(labels, rows),
    ]
    if MIN_VALUE_COUNT <= cell_count - len(names) + 1 <= 4096:
        specs += _propose_cell_run(names, rows, cell_count)
    # Raw values are preferred to the amplitudes that a script derived from them.
    specs.sort(key=lambda spec: (not spec.is_documented, spec.values_per_bin == 1, not spec.is_named))
    for spec in specs:
        if not _PHASE_PATTERN.search(spec.name) and (result := _complete_spec(spec, rows, has_radio_columns)):
            return result
    return None
