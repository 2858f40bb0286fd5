"""The options and the result of reading a capture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict, get_args, overload

from wavesight.core.errors import InputError
from wavesight.core.recording import Recording, validate_carrier_hz

# The remedy for a file without packets, by a phrase in its most frequent reason in `skipped`.
_REMEDIES_BY_PHRASE = {
    "unknown version": "this release cannot read that version; update wavesight, or export the CSI as .npz",
    "unknown device": "this release cannot read that device; update wavesight, or export the CSI as .npz",
    "unknown columns": "add a header row that names the columns",
    "plain integer": "save the clock and the other fields as integers, without rounding or separators",
    "phases": "log the raw values or the amplitudes",
    "missing or extra": "bytes were lost, as on an overloaded serial line; lower the packet rate",
    "broken": "the lines are incomplete; check the baud rate and the cable, and that lines are saved whole",
    "capture length": "capture whole packets (tcpdump -s 0)",
    "without CSI": "configure the sender to output raw CSI",
    "status": "configure the sender to output raw CSI",
    "other traffic": "capture the UDP port that the CSI is sent to",
    "cut": "the file is truncated; copy it again, or record for longer",
    "damaged": "the file is damaged; copy it again",
}

Chip = Literal["4339", "43455c0", "4358", "4366c0"]


class ReadOptionValues(TypedDict, total=False):
    """The fields of `ReadOptions`, as keyword arguments."""

    raw: bool
    rate_hz: float | None
    carrier_hz: float | None
    rssi_gain: bool
    legacy_ltf: bool
    chip: Chip | None
    swap_iq: bool


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Validated read options; `wavesight.read` documents each field."""

    raw: bool = False
    rate_hz: float | None = None
    carrier_hz: float | None = None
    rssi_gain: bool = False
    legacy_ltf: bool = False
    chip: Chip | None = None
    swap_iq: bool = False

    def __post_init__(self) -> None:
        validate_carrier_hz(self.carrier_hz)
        if self.rate_hz is not None and not 1e-3 <= self.rate_hz < math.inf:
            raise InputError(
                f"rate_hz must be a finite positive number, at least 0.001, got {self.rate_hz:g}"
            )
        if self.chip is not None and self.chip not in get_args(Chip):
            raise InputError(f"chip must be one of {', '.join(get_args(Chip))}, got {self.chip!r}")


@dataclass(frozen=True, eq=False)
class Capture(Sequence[Recording]):
    """The links of a file or of one chunk of it: a sequence of `Recording`, in descending packet count.

    In a chunk, every attribute except `links` is cumulative, so the last chunk has the file's totals.

    Attributes
    ----------
    links : tuple of Recording
        The items of the sequence.
    format : str
        The format's name, such as "esp32" or "nexmon".
    packets : int
        The number of complete CSI records. Nexmon sends one for each core and stream of a frame.
    skipped : dict
        The number of skipped items, by reason.
    repairs : dict
        The number of clock wraps, resets and glitches, by kind.
    duration_s : float
        Seconds from the first record to the last, over all links.
    fraction_done : float
        The fraction of the file that has been read, in [0, 1].
    """

    links: tuple[Recording, ...]
    format: str
    packets: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    repairs: dict[str, int] = field(default_factory=dict)
    duration_s: float = 0.0
    fraction_done: float = 1.0

    def __len__(self) -> int:
        return len(self.links)

    @overload
    def __getitem__(self, index: int) -> Recording: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Recording]: ...
    def __getitem__(self, index: int | slice) -> Recording | Sequence[Recording]:
        return self.links[index]


def make_no_packets_error(path: object, capture: Capture) -> InputError:
    """Build the error for a file of a known format without packets; `capture` is its last chunk."""
    reasons = (
        ", ".join(f"{reason}: {count}" for reason, count in capture.skipped.items()) or "it has no records"
    )
    fault_counts = {reason: count for reason, count in capture.skipped.items() if "other text" not in reason}
    main_reason = max(fault_counts, key=fault_counts.__getitem__, default="")
    remedies = (remedy for phrase, remedy in _REMEDIES_BY_PHRASE.items() if phrase in main_reason)
    remedy = next(remedies, "check that the recorder receives packets")
    return InputError(f"{path}: no whole CSI packet in this {capture.format} file ({reasons}); {remedy}")
