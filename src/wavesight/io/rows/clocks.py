"""Selection of the column that times the rows, inference of its unit, and spreading of coarse timestamps."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from wavesight.core.errors import InputError
from wavesight.io.array_types import Array
from wavesight.io.packets import U32_MICROSECOND_WRAP_S, Packets
from wavesight.io.rows.cells import Rows


class ClockParameters(NamedTuple):
    """Limits of the inference, from the packet rates that CSI tools reach; they are not fitted."""

    rate_range_hz: tuple[float, float] = (0.7, 2500.0)  # A unit is plausible if it gives such a rate.
    max_rate_ratio: float = 10.0  # The same, relative to a given `rate_hz`.
    unix_range_s: tuple[float, float] = (1.2e9, 2.5e9)  # The years 2008 to 2049.
    max_tick_packet_count: int = 10_000  # More packets with one timestamp mean that the clock has stopped.


_PARAMETERS = ClockParameters()

# Ticks per second of the documented clocks, in order of preference: the device's, then the host's.
DOCUMENTED_CLOCKS = {
    "time_s": 1,
    "timestamp_us": 1e6,
    "timestamp_ms": 1e3,
    "timestamp_s": 1,
    "host_unix_us": 1e6,
}
_UNIT_NAMES = {1.0: "seconds", 1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}
_UNIT_PATTERNS = {
    1e9: r"ns|nsecs?|nanos?|nanoseconds?",
    1e6: r"us|usecs?|micros?|microseconds?|local_timestamp|timestamp_low|tsf",
    1e3: r"ms|msecs?|millis?|milliseconds?",
    1.0: r"s|secs?|seconds?",
}
_NAME_PATTERN = re.compile(
    r"time|stamp|clock|epoch|elapsed|date|unix|second|millis|micros|(?:\b|_)(?:t|ts|tsf|ticks?|[mun]s|[mun]?sec)(?:\b|_)"
)
_EXCLUDED_NAME_PATTERN = re.compile(r"delta|diff|interval|duration|latency|secondary|_set$|timeout")
_TIME_OF_DAY_PATTERN = re.compile(
    rb"(?<![\w:])(\d\d?):(\d\d)(?::(\d\d)(?:[.,:](\d+))?|[.,](\d+))(?![\w:](?<![apz])) ?([ap]m)?",
    re.IGNORECASE,
)
_YEAR_FIRST_PATTERN = re.compile(rb"(\d{4})" + rb"\D?(\d\d)" * 5 + rb"(?:\D(\d+))?")
_NAIVE_EPOCH, _UTC_EPOCH = datetime.fromisoformat("1970-01-01"), datetime.fromtimestamp(0, UTC)


def _parse_date(cell: bytes) -> float:
    """Parse ISO 8601, or year to second in that order with any separators, as Unix time; otherwise NaN."""
    try:
        if cell[10:11] not in (b" ", b"T") or cell[4:5] != b"-" or len(cell) <= 16:
            match = _YEAR_FIRST_PATTERN.fullmatch(cell)
            cell = b"%s-%s-%sT%s:%s:%s.%s" % match.groups(b"0") if match else b""
        moment = datetime.fromisoformat(cell.decode())
    except ValueError:
        return np.nan  # The row is counted as skipped.
    return (moment - (_UTC_EPOCH if moment.tzinfo else _NAIVE_EPOCH)).total_seconds()


def _parse_time_of_day(cell: bytes) -> float:
    """Parse `13:05:09.25` or `1:05:09 PM` after any date, or the `05:09.2` that a spreadsheet leaves."""
    if not (match := _TIME_OF_DAY_PATTERN.search(cell)):
        return np.nan
    first, second, third, fraction, short_fraction, half = match.groups(b"")
    fraction_s = float(b"0." + (fraction or short_fraction))
    if not third:
        return 60 * int(first) + int(second) + fraction_s
    hour = int(first) % 12 + 12 * (half.lower() == b"pm") if half else int(first)
    return 3600 * hour + 60 * int(second) + int(third) + fraction_s


@dataclass(frozen=True)
class Clock:
    """A column of timestamps.

    Attributes
    ----------
    name, column, notation
        The column, and how its cells are written.
    ticks_per_s
        The unit; 0 if it is unknown.
    fraction_column
        The column of microseconds that completes whole seconds, if there is one.
    is_host_clock
        True for Unix time and dates, which all nodes share.
    resolution_s
        The resolution if it is coarser than the packet interval, otherwise 0.
    """

    name: str
    column: int
    notation: Literal["number", "date", "time of day"] = "number"
    ticks_per_s: float = 1.0
    fraction_column: int | None = None
    is_host_clock: bool = False
    resolution_s: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def wrap_s(self) -> float:
        """The period at which the timestamps wrap; 0 if they do not."""
        if self.notation == "time of day":
            return 86_400.0
        return U32_MICROSECOND_WRAP_S if self.ticks_per_s == 1e6 and not self.is_host_clock else 0.0

    def parse_ticks(self, rows: Rows) -> Array:
        """Return the timestamps in their own unit, shaped (row,); NaN for a cell that is not one."""
        if self.notation != "number":
            parse_cell = _parse_date if self.notation == "date" else _parse_time_of_day
            return np.fromiter(map(parse_cell, rows.get_bytes(self.column).tolist()), float, len(rows))
        ticks = rows.parse_numbers(self.column)
        if self.fraction_column is not None:
            ticks += rows.parse_numbers(self.fraction_column) / 1e6
        # esp-csi prints its unsigned clock as signed.
        return ticks % 2**32 if self.name == "local_timestamp" else ticks

    def is_rounded(self, rows: Rows) -> bool:
        """Return whether a spreadsheet's exponent notation has made most timestamps equal to the previous."""
        cells = rows[-64:].get_bytes(self.column)
        has_exponent = np.maximum(np.strings.find(cells, b"e+"), np.strings.find(cells, b"E+")) > 0
        return bool(np.count_nonzero(has_exponent[1:] & (cells[1:] == cells[:-1])) > 0.5 * len(cells))


def _measure_steps(ticks: Array, groups: Array) -> Array:
    """Return the differences of consecutive timestamps within each group of rows."""
    order = np.argsort(groups, kind="stable")
    steps = np.diff(ticks[order])[np.diff(groups[order]) == 0]
    result: Array = steps[np.isfinite(steps)]
    return result


def has_separate_clocks(columns: dict[str, int], rows: Rows, groups: Array) -> bool:
    """Return whether a time column often steps back between groups of rows, but hardly ever within one."""
    for name in filter(_NAME_PATTERN.search, columns):
        ticks = rows.parse_numbers(columns[name])
        between_count, within_count = (
            (steps < 0).sum() for steps in (np.diff(ticks), _measure_steps(ticks, groups))
        )
        if between_count > 2 + 10 * within_count:
            return True
    return False


def _infer_units(steps: Array, rate_hz: float | None) -> list[float]:
    """Return the ticks per second that give a plausible packet rate."""
    sizes = np.abs(steps)
    if not sizes.any():
        return []
    # Clipping excludes gaps and resets. The mean, unlike the median, allows for bursts.
    mean_step = sizes.clip(0, np.quantile(sizes[sizes > 0], 0.95, method="lower")).mean()
    ratio = _PARAMETERS.max_rate_ratio
    min_hz, max_hz = (rate_hz / ratio, rate_hz * ratio) if rate_hz else _PARAMETERS.rate_range_hz
    return [unit for unit in _UNIT_NAMES if min_hz <= unit / mean_step <= max_hz]


def _describe_column(
    clock: Clock, rows: Rows, groups: Array, rate_hz: float | None
) -> tuple[Clock, Array] | None:
    """Complete `clock` from the sample, and return it with its steps; None if the cells are not times."""
    for notation in ("number", "date", "time of day"):
        clock = replace(clock, notation=notation)
        if np.isfinite(clock.parse_ticks(rows[:: max(len(rows) // 8, 1)])).mean() > 0.5:
            break
    else:
        return None
    ticks = clock.parse_ticks(rows)
    steps, (min_s, max_s) = _measure_steps(ticks, groups), _PARAMETERS.unix_range_s
    if notation != "number":
        return replace(clock, ticks_per_s=1.0, is_host_clock=True), steps
    named_units = [
        unit
        for unit, pattern in _UNIT_PATTERNS.items()
        if re.search(rf"(?:\b|_)(?:{pattern})(?:\b|_)", clock.name)
    ]
    unix_units = [unit for unit in _UNIT_NAMES if min_s < np.nanmedian(ticks) / unit < max_s]
    rate_units = _infer_units(steps, rate_hz)
    # A 32-bit microsecond counter passes through the range of Unix seconds; its steps tell them apart.
    if unix_units == [1.0] and len(steps) and np.median(np.abs(steps)) >= 100 and not clock.ticks_per_s:
        unix_units = []
    units = named_units[:1] or unix_units or ([clock.ticks_per_s] if clock.ticks_per_s else rate_units)
    origin = "its name" if named_units else "its magnitude" if unix_units else "the packet rate"
    unit = units[0] if len(units) == 1 else 0.0
    note = f"timed by `{clock.name}`, in {_UNIT_NAMES.get(unit)} judging by {origin}"
    return replace(clock, ticks_per_s=unit, is_host_clock=unit in unix_units, notes=(note,)), steps


def select_clock(
    columns: dict[str, int], rows: Rows, groups: Array, documented: dict[str, float], rate_hz: float | None
) -> Clock | None:
    """Return the best clock of a sample, or None if it has none.

    Parameters
    ----------
    columns
        The index of each metadata column, by name. Without a header, names start with "column".
    rows, groups
        The sample, and the id of each row's link, shaped (row,).
    documented
        The ticks per second of the columns that the format defines, in order of preference.
    rate_hz
        The approximate packet rate, if the user gave it; it settles an ambiguous unit.
    """
    candidates = []
    fraction_name = next((name for name in columns if re.search(r"(?:\b|_)(?:usec|us|micros)$", name)), "")
    if fraction_name and not 0 <= np.nan_to_num(rows.parse_numbers(columns[fraction_name])).max() < 1e6:
        fraction_name = ""
    for name, column in list(columns.items())[:128]:
        clock = Clock(name, column, ticks_per_s=documented.get(name, 0.0))
        if fraction_name and re.search(r"(?:\b|_)(?:sec|seconds)$", name):
            clock = replace(clock, fraction_column=columns[fraction_name])
        if _EXCLUDED_NAME_PATTERN.search(name) or not (
            result := _describe_column(clock, rows, groups, rate_hz)
        ):
            continue
        clock, steps = result
        forward_fraction, backward_fraction = (
            (sign * steps > 0).sum() / max(len(steps), 1) for sign in (1, -1)
        )
        is_named = bool(_NAME_PATTERN.search(name))
        is_monotonic = (
            min(forward_fraction, backward_fraction) < 0.1 and forward_fraction + backward_fraction > 0
        )
        # In an unnamed column, small steps are more likely a sequence number than milliseconds.
        is_counter = name.startswith("column") and is_monotonic and not 0.9 < abs(np.median(steps)) < 5
        if not (
            is_named or (clock.is_host_clock and is_monotonic) or (is_counter and forward_fraction > 0.9)
        ):
            continue
        is_documented = name in documented and clock.notation == "number"
        if 0 < forward_fraction < 0.6 and clock.ticks_per_s:
            tick_s = round(float(steps[steps > 0].min()) / clock.ticks_per_s, 4)
            clock = replace(clock, resolution_s=tick_s if tick_s in (0.1, 1.0) else 0.0)
        elif not forward_fraction and clock.ticks_per_s == 1 and not np.nansum(clock.parse_ticks(rows) % 1):
            clock = replace(clock, resolution_s=1.0)
        rank = (
            list(documented).index(name) if is_documented else len(documented),
            clock.fraction_column is None,
            not (is_monotonic and forward_fraction + backward_fraction > 0.6),
            not clock.ticks_per_s,
            not is_monotonic,
            not (is_named or clock.is_host_clock),
            # A device's clock has no transport jitter, but only the host's is common to several nodes.
            clock.is_host_clock == (groups.max() == groups.min()),
            clock.notation != "number",
            -clock.ticks_per_s,
        )
        candidates.append((rank, replace(clock, notes=()) if is_documented else clock, bool(steps.any())))
    if not candidates:
        for name in filter(_NAME_PATTERN.search, () if rate_hz else columns):
            cell = rows[-1:].get_bytes(columns[name])[0].decode(errors="replace")
            if re.search(r"\d", cell) and not _EXCLUDED_NAME_PATTERN.search(name):
                raise InputError(
                    f"{name} {cell!r} is not a time; write a number without thousands separators or a date "
                    "as 2024-01-31 12:00:00.5, or give the packet rate with --rate-hz"
                )
        return None
    _, clock, is_advancing = min(candidates, key=lambda candidate: candidate[0])
    if clock.is_rounded(rows) and rate_hz:
        return None
    if not clock.ticks_per_s and is_advancing and not rate_hz and not clock.is_rounded(rows):
        raise InputError(
            f"the unit of `{clock.name}` is ambiguous; give the approximate packet rate with --rate-hz, "
            "or end the column's name in _s, _ms, _us or _ns"
        )
    if not clock.ticks_per_s:
        return replace(clock, ticks_per_s=1.0) if clock.is_rounded(rows) else None
    if clock.notation != "number":
        clock = replace(clock, notes=(f"timed by `{clock.name}`, as a {clock.notation}",))
    if clock.resolution_s and is_advancing:
        note = f"the clock has steps of {clock.resolution_s:g} s; spread the packets evenly within each"
        clock = replace(clock, notes=(*clock.notes, note))
    return clock


def _group_ticks(batches: Iterator[Packets]) -> Iterator[list[Packets]]:
    """Yield the runs of packets that share a timestamp; a run may span several batches."""
    run: list[Packets] = []
    for packets in batches:
        edges = [0, *np.flatnonzero(np.diff(packets.time_s)) + 1, len(packets)] if len(packets) else []
        for start, stop in pairwise(edges):
            is_full = sum(map(len, run)) > _PARAMETERS.max_tick_packet_count
            if run and (is_full or run[0].time_s[0] != packets.time_s[start]):
                yield run
                run = []
            run.append(packets[start:stop])
    if run:
        yield run


def spread_timestamps(batches: Iterator[Packets], resolution_s: float) -> Iterator[Packets]:
    """Spread the packets that share a timestamp evenly over `resolution_s`.

    A tick at the start or end of a recording or gap is partly filled, so it takes its neighbor's rate.
    """
    runs = _group_ticks(batches)
    window: deque[list[Packets]] = deque([[], next(runs, [])], maxlen=3)
    while window[-1]:
        window.append(next(runs, []))
        previous, run, following = window
        tick_s, count = run[0].time_s[0], sum(map(len, run))
        previous_count, following_count = (
            sum(map(len, other)) if other and 0 < abs(other[0].time_s[0] - tick_s) < 1.5 * resolution_s else 0
            for other in (previous, following)
        )
        if not any(other and other[0].time_s[0] != tick_s for other in (previous, following)):
            yield from run  # The clock has stopped.
            continue
        slot_count = (
            count if previous_count and following_count else max(count, previous_count, following_count)
        )
        index = 0 if previous_count else slot_count - count
        for packets in run:
            yield replace(
                packets, time_s=tick_s + (index + np.arange(len(packets))) * resolution_s / slot_count
            )
            index += len(packets)
