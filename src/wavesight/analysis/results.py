"""The result of analyzing one link."""

from dataclasses import dataclass, field, fields
from typing import Any

from wavesight.analysis.overview import Overview
from wavesight.analysis.windows import Windows
from wavesight.detection.records import Event, Intrusion

RESULT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Health:
    """The quality of a link.

    Attributes
    ----------
    packets, duration_s, rate_hz
        The packet count, the time from the first to the last, and their rate outside gaps.
    streams
        Receive antennas times transmit antennas times subcarriers.
    carrier_hz, rssi_dbm
        The carrier frequency and the mean received power, where known.
    gaps, longest_gap_s
        The number of intervals over 2 s without packets, and the longest interval.
    dropped_packets
        Packets that were excluded from the analysis.
    highest_speed_mps, speed_note
        The maximum measurable speed, and the reason if no speed is reported.
    notes
        Assumptions, corrections and faults.
    """

    packets: int
    duration_s: float
    rate_hz: float | None
    streams: int
    carrier_hz: float | None
    rssi_dbm: float | None
    gaps: int
    longest_gap_s: float
    dropped_packets: int
    highest_speed_mps: float | None
    speed_note: str | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Result:
    """The whole analysis of one link.

    Attributes
    ----------
    file, link, simulated
        The capture's path, the link's id, and whether the simulator made it.
    windows, events, intrusions, health
        The findings. Times are seconds from the link's first packet.
    overview
        The downsampled signal that `write_report` draws.
    skipped
        Counts, by reason, of what the reader excluded from the file.
    """

    file: str | None
    link: str
    simulated: bool
    windows: Windows
    events: list[Event]
    intrusions: list[Intrusion]
    health: Health
    overview: Overview = field(repr=False, compare=False)
    skipped: dict[str, int] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON values that `analyze --json` prints."""
        return self.to_summary_dict() | {"windows": convert_to_dicts(list(self.windows))}

    def to_summary_dict(self) -> dict[str, Any]:
        """Return `to_dict` without the windows."""
        return {
            "version": RESULT_VERSION,
            "file": self.file,
            "link": self.link,
            "simulated": self.simulated,
            "health": convert_to_dicts([self.health])[0],
            "skipped": self.skipped,
            "events": convert_to_dicts(self.events),
            "intrusions": convert_to_dicts(self.intrusions),
        }


def convert_to_dicts(records: list[Any]) -> list[dict[str, Any]]:
    """Convert dataclass instances of one type; `dataclasses.asdict` copies deeply and is ten times slower."""
    names = [column.name for column in fields(records[0])] if records else []
    return [{name: getattr(record, name) for name in names} for record in records]
