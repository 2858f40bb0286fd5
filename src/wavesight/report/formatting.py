"""Text formatting of a result, shared by the terminal and the HTML report."""

from collections import Counter
from collections.abc import Iterator

from wavesight.analysis.results import Result
from wavesight.detection.records import Event

EVENT_HEADER = ("From", "To", "Source", "Sure", "Distance", "Speed", "Stride", "Alarm")
MIN_BREATHING_WINDOW_COUNT = 20  # 5 s.


def format_duration(time_s: float) -> str:
    """Format seconds from the start as 1:02.5, or 3:01:02.5."""
    minutes, tenths = divmod(round(time_s * 10), 600)
    hours = f"{minutes // 60}:{minutes % 60:02d}" if minutes >= 60 else str(minutes)
    return f"{hours}:{tenths / 10:04.1f}"


def format_title(result: Result) -> str:
    """Name the file and link, and mark simulated data."""
    name = f"{result.file}, link {result.link}" if result.file else f"Link {result.link}"
    return name + (" (SIMULATED)" if result.simulated else "")


def format_summary(result: Result) -> str:
    """Summarize the motion and the first intrusion."""
    if not result.windows:
        return "No decision."
    if not result.events:
        return "No motion."
    motion_counts = Counter(window.motion for window in result.windows)
    motion_fraction = motion_counts[True] / (motion_counts[True] + motion_counts[False])
    alarm = f"Intrusion at {format_duration(result.intrusions[0].t)}" if result.intrusions else "No intrusion"
    return (
        f"Motion {motion_fraction:.0%} of the time, in {_format_count(len(result.events), 'event')}. {alarm}."
    )


def format_event_row(event: Event) -> tuple[str, ...]:
    """Return the cells under `EVENT_HEADER`."""
    stride = ", ".join(
        cell
        for cell in (
            _format_quantity(event.stride_time_s, ".2f", "s"),
            _format_quantity(event.stride_length_m, ".2f", "m"),
        )
        if cell
    )
    cells = (
        format_duration(event.start_s),
        format_duration(event.end_s),
        event.source,
        "" if event.source == "unknown" else f"{event.confidence:.0%}",
        _format_quantity(event.distance_m, ".1f", "m"),
        _format_quantity(event.speed_mps, ".2f", "m/s"),
        stride,
        "" if event.intrusion_s is None else format_duration(event.intrusion_s),
    )
    return tuple(cell or "-" for cell in cells)


def format_details(result: Result) -> Iterator[tuple[str, str]]:
    """Yield (label, text) pairs: breathing rate, link health, skipped packets and assumptions."""
    rates = sorted(window.breaths_per_min for window in result.windows if window.breaths_per_min)
    if len(rates) >= MIN_BREATHING_WINDOW_COUNT:
        yield (
            "Breathing",
            f"{rates[len(rates) // 2]:.1f} a minute, seen for {format_duration(len(rates) / 4)}",
        )
    health = result.health
    parts = (
        f"{_format_count(health.packets, 'packet')} in {format_duration(health.duration_s)}",
        _format_quantity(health.rate_hz, ".0f", "a second"),
        _format_count(health.streams, "stream"),
        _format_quantity(health.carrier_hz and health.carrier_hz / 1e9, ".3f", "GHz"),
        _format_quantity(health.rssi_dbm, ".0f", "dBm"),
    )
    yield "Link", ", ".join(part for part in parts if part)
    if health.gaps:
        yield "Silent", f"{_format_count(health.gaps, 'time')}, for up to {health.longest_gap_s:.1f} s"
    yield "Speed", health.speed_note or f"measurable up to {health.highest_speed_mps} m/s"
    skipped = result.skipped | {"empty or outlying packet": health.dropped_packets}
    if any(skipped.values()):
        yield "Skipped", ", ".join(f"{reason}: {count:,}" for reason, count in skipped.items() if count)
    for note in health.notes:
        yield "Note", note


def _format_quantity(value: float | None, spec: str, unit: str) -> str:
    return "" if value is None else f"{value:{spec}} {unit}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
