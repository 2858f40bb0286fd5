"""Diagnosis of a source: what it delivers, what its links can sense, and what to change."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import NamedTuple, TypedDict, cast

import numpy as np

from wavesight.analysis.analyzer import Analyzer
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.io.packets import STATUS_MESSAGES
from wavesight.io.transports.base import Transport
from wavesight.io.transports.replay import ReplayTransport
from wavesight.io.transports.serial_port import BAUD_RATES, SerialTransport
from wavesight.service.links.ids import get_transmitter_id
from wavesight.service.tools.source_reader import open_source_reader
from wavesight.signal.speed import compute_max_interval_s
from wavesight.source.classifier import MIN_CLASSIFICATION_RATE_HZ

DEFAULT_DURATION_S = 10.0
MAX_STREAM_COUNT = 256
_HARMLESS_REASONS = (STATUS_MESSAGES, "records without CSI", "rows marked as settling")
_BITS_PER_BYTE = 10  # 8N1 framing.
_TRAFFIC_ADVICE = (
    "make traffic: flash a firmware that pings the router or has its own sender (esp-csi's csi_recv_router, "
    "or csi_send with csi_recv), or run `sudo ping -i 0.01` across the link"
)


class DoctorThresholds(NamedTuple):
    """The levels at which `doctor` reports a finding. They are engineering judgment, not fitted to data."""

    beacon_rate_hz: float = 12.0  # An idle router sends only about ten beacons per second.
    min_motion_rate_hz: float = 5.0
    min_rssi_dbm: float = -80.0
    max_rssi_dbm: float = -20.0
    min_pause_s: float = 0.25
    max_paused_fraction: float = 0.05
    max_paused_fraction_for_breathing: float = 0.3
    max_unused_fraction: float = 0.1
    max_skipped_fraction: float = 0.05
    serial_saturation_range: tuple[float, float] = (0.8, 1.15)  # Native USB ignores the baud rate.
    min_serial_capacity_hz: float = 50.0


_THRESHOLDS = DoctorThresholds()


class Finding(TypedDict):
    """One problem: its stable `code`, its description (`problem`) and the remedy (`cure`)."""

    code: str
    problem: str
    cure: str


class SerialReport(TypedDict):
    """The load of a serial line. `busy_share` is its utilization, and `most_packets_per_s` its capacity."""

    baud: int
    bytes_per_packet: int
    busy_share: float
    most_packets_per_s: float


class LinkReport(TypedDict):
    """The diagnosis of one transmitter: the fields of `Health` for its main stream, then those below.

    Attributes
    ----------
    id, stream
        The transmitter, and the id of its stream with the most packets.
    other_frames_share
        The fraction of the transmitter's packets that belong to other streams.
    paused_share, motion_share
        The fractions of time without packets and with motion; None if unknown.
    can
        Whether the link supports "motion", "breathing", "speed", "person_or_pet" and "position".
    """

    packets: int
    duration_s: float
    rate_hz: float
    streams: int
    carrier_hz: float | None
    rssi_dbm: float | None
    gaps: int
    longest_gap_s: float
    dropped_packets: int
    highest_speed_mps: float | None
    speed_note: str | None
    notes: tuple[str, ...]
    id: str
    stream: str
    simulated: bool
    other_frames_share: float
    paused_share: float | None
    motion_share: float | None
    can: dict[str, bool]
    findings: list[Finding]


class DoctorReport(TypedDict):
    """The result of `doctor`. `ok` is True if any link can sense motion; `findings` concern the source."""

    source: str
    ok: bool
    format: str | None
    listened_s: float
    packets: int
    skipped: dict[str, int]
    serial: SerialReport | None
    findings: list[Finding]
    links: list[LinkReport]


class _StreamStatistics:
    def __init__(self, first_chunk: Recording) -> None:
        self.id, self.simulated = first_chunk.id, first_chunk.simulated
        self.analyzer = Analyzer()
        self.packet_count = self.available_window_count = self.motion_window_count = 0
        self.paused_s, self._last_packet_s = 0.0, float(first_chunk.time_s[0])

    def add_chunk(self, chunk: Recording) -> None:
        intervals_s = np.diff(chunk.time_s, prepend=self._last_packet_s)
        self.paused_s += float(intervals_s[intervals_s > _THRESHOLDS.min_pause_s].sum())
        self._last_packet_s = float(chunk.time_s[-1])
        self.packet_count += len(chunk)
        for window in self.analyzer.feed(chunk).windows:
            self.available_window_count += window.available
            self.motion_window_count += bool(window.motion)


def doctor(
    source: str,
    *,
    duration_s: float | None = None,
    carrier_ghz: float | None = None,
    rate_hz: float | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> DoctorReport:
    """Read a source, and report what each of its links can sense and what to change.

    Parameters
    ----------
    source : str
        `serial:PORT`, `udp://HOST:PORT`, `feitcsi://HOST`, `replay:FILE` or a file path.
    duration_s : float, optional
        The seconds to read, at most 86400. The default is 10 for a live source, and all of a file.
    carrier_ghz : float, optional
        The center frequency, for a source that does not state it.
    rate_hz : float, optional
        The packet rate, for a file without usable timestamps.
    on_progress : callable
        Called after each poll with the completed fraction.

    Returns
    -------
    DoctorReport
        The dictionary that `doctor --json` prints. `ok` is True if any link can sense motion. `links` has
        each transmitter's health and what it `can` sense. The `findings` of the source and of each link
        have a `code`, a `problem` and a `cure`.
    """
    if duration_s is not None and not 0 < duration_s <= 86400:
        raise InputError(f"duration_s must be in (0, 86400], got {duration_s:g}")
    streams: dict[str, _StreamStatistics] = {}
    serial_meter = _SerialLoadMeter()
    with open_source_reader(
        source, warm_up_analyzer=True, carrier_ghz=carrier_ghz, rate_hz=rate_hz
    ) as reader:
        transport, elapsed_s = reader.transport, 0.0
        if isinstance(transport, ReplayTransport) and duration_s is None:
            batches = transport.read_remaining()
        else:
            duration_s = duration_s or DEFAULT_DURATION_S
            batches = reader.poll_for(duration_s)
        for elapsed_s, chunks in batches:
            for chunk in chunks:
                if chunk.id not in streams and len(streams) < MAX_STREAM_COUNT:
                    streams[chunk.id] = _StreamStatistics(chunk)
                if chunk.id in streams:
                    streams[chunk.id].add_chunk(chunk)
            serial_meter.add_sample(transport, elapsed_s)
            on_progress(elapsed_s / duration_s if duration_s else transport.totals.fraction_done)
        serial = serial_meter.make_report(transport.baud) if isinstance(transport, SerialTransport) else None
        findings = list(_find_source_problems(transport, serial))
    streams_by_transmitter: dict[str, list[_StreamStatistics]] = defaultdict(list)
    for stream in sorted(streams.values(), key=lambda stream: -stream.packet_count):
        streams_by_transmitter[get_transmitter_id(stream.id)].append(stream)
    links = [_make_link_report(*item) for item in streams_by_transmitter.items()]
    return {
        "source": transport.name,
        "ok": any(link["can"]["motion"] for link in links),
        "format": transport.totals.format if links else None,
        "listened_s": round(elapsed_s, 1),
        "packets": transport.totals.packets,
        "skipped": transport.totals.skipped,
        "serial": serial,
        "findings": findings,
        "links": links,
    }


class _SerialLoadMeter:
    """Counts bytes and packets from the first packet on, which excludes the baud rate search."""

    def __init__(self) -> None:
        self._first_sample: tuple[float, int, int] | None = None
        self._last_sample = (0.0, 0, 0)

    def add_sample(self, transport: Transport, elapsed_s: float) -> None:
        if transport.totals.packets:
            self._last_sample = (elapsed_s, transport.received_count, transport.totals.packets)
            self._first_sample = self._first_sample or self._last_sample

    def make_report(self, baud: int) -> SerialReport | None:
        pairs = zip(self._first_sample or self._last_sample, self._last_sample, strict=True)
        duration_s, byte_count, packet_count = (last - first for first, last in pairs)
        if not packet_count:
            return None
        return {
            "baud": baud,
            "bytes_per_packet": round(byte_count / packet_count),
            "busy_share": round(byte_count * _BITS_PER_BYTE / baud / duration_s, 2),
            "most_packets_per_s": round(baud / _BITS_PER_BYTE / (byte_count / packet_count), 1),
        }


def _make_finding(code: str, problem: str, remedy: str) -> Finding:
    return {"code": code, "problem": problem, "cure": remedy}


def _find_source_problems(transport: Transport, serial: SerialReport | None) -> Iterator[Finding]:
    totals, is_serial = transport.totals, transport.address.kind == "serial"
    if transport.error_message:
        remedy = "check the cable and the port's name, and close other programs"
        yield _make_finding("cannot_open", transport.error_message, remedy)
    elif not transport.received_count:
        check = "that the board is running" if is_serial else "the sender's target address and any firewall"
        problem = "nothing arrives: CSI comes only with traffic"
        yield _make_finding("no_traffic", problem, f"check {check}; {_TRAFFIC_ADVICE}")
    elif not totals.packets:
        baud_rates = transport.address.baud or ", ".join(map(str, BAUD_RATES))
        unit = f"bytes (at {baud_rates} baud)" if is_serial else "datagrams"
        remedy = f"check that the firmware sends raw CSI; if it does, {_TRAFFIC_ADVICE}"
        if is_serial and {"broken records", "records with missing or extra values"} & set(totals.skipped):
            remedy = "bytes are lost on the serial line: try a shorter cable or a lower baud rate"
        yield _make_finding("not_csi", f"{transport.received_count} {unit} arrived, and none was CSI", remedy)
    if serial:
        min_load, max_load = _THRESHOLDS.serial_saturation_range
        load, capacity_hz = serial["busy_share"], serial["most_packets_per_s"]
        if load <= max_load and (load >= min_load or capacity_hz < _THRESHOLDS.min_serial_capacity_hz):
            problem = f"{serial['baud']} baud caps the packet rate at {capacity_hz:.0f} a second"
            remedy = "raise the firmware's baud rate, up to 2000000, or have it print only the L-LTF"
            yield _make_finding("serial_cap", problem, remedy)
    max_skipped_count = max(3, _THRESHOLDS.max_skipped_fraction * totals.packets)
    faults = {reason: count for reason, count in totals.skipped.items() if reason not in _HARMLESS_REASONS}
    if totals.packets and sum(faults.values()) > max_skipped_count:
        problem = "skipped: " + ", ".join(f"{reason} ({count})" for reason, count in faults.items())
        remedy = "if these are your sensors', check their firmware"
        if is_serial or totals.format == "esp32":
            remedy = "bytes were lost on the serial line: try a shorter cable or a lower baud rate"
        yield _make_finding("skipped", problem, remedy)
    if reset_count := totals.repairs.get("clock resets"):
        problem = f"the device's clock restarted ({reset_count}x)"
        yield _make_finding("reboots", problem, "check its power supply")
    for reason, count in transport.dropped.items():
        yield _make_finding("dropped", f"{count} packets were dropped: {reason}", "lower the packet rate")


def _make_link_report(transmitter_id: str, streams: list[_StreamStatistics]) -> LinkReport:
    stream = streams[0]
    health, window_count = stream.analyzer.health, stream.available_window_count
    rate_hz = health.rate_hz or 0.0
    senses_motion = window_count > 0 and rate_hz >= _THRESHOLDS.min_motion_rate_hz
    senses_motion &= not stream.analyzer.fault
    unused_fraction = 1 - stream.packet_count / sum(other.packet_count for other in streams)
    paused_fraction = stream.paused_s / health.duration_s if health.duration_s else 0.0
    fields = asdict(health) | {
        "id": transmitter_id,
        "stream": stream.id,
        "rate_hz": round(rate_hz, 1),
        "simulated": stream.simulated,
        "other_frames_share": round(unused_fraction, 3),
        "paused_share": round(paused_fraction, 3) if health.duration_s else None,
        "motion_share": round(stream.motion_window_count / window_count, 3) if window_count else None,
        "can": {
            "motion": senses_motion,
            "breathing": senses_motion and paused_fraction <= _THRESHOLDS.max_paused_fraction_for_breathing,
            "speed": senses_motion and health.speed_note is None,
            "person_or_pet": senses_motion and rate_hz >= MIN_CLASSIFICATION_RATE_HZ,
            "position": health.rssi_dbm is not None and health.packets > 1,
        },
        "findings": list(_find_link_problems(streams, paused_fraction, unused_fraction)),
    }
    return cast(LinkReport, fields)


def _find_link_problems(
    streams: list[_StreamStatistics], paused_fraction: float, unused_fraction: float
) -> Iterator[Finding]:
    health, fault = streams[0].analyzer.health, streams[0].analyzer.fault
    rate_hz, required_rate_hz = health.rate_hz or 0.0, 1 / compute_max_interval_s(health.carrier_hz)
    if fault:
        problem, _, remedy = fault.partition("; ")  # Each fault message is "cause; remedy".
        yield _make_finding("invalid_csi", problem, remedy)
    if rate_hz <= _THRESHOLDS.beacon_rate_hz:
        problem = f"{rate_hz:.1f} packets a second: little or no traffic but beacons"
        yield _make_finding("no_traffic", problem, _TRAFFIC_ADVICE)
    elif rate_hz < required_rate_hz:
        # Rounded in opposite directions, so that the two numbers always differ.
        problem = f"{int(rate_hz)} packets a second, and speed and gait need {math.ceil(required_rate_hz)}"
        yield _make_finding("low_rate", problem, "send 100 packets a second or more (200 on 5 GHz)")
    elif not (fault or streams[0].available_window_count):
        remedy = "listen for longer, and check the antenna"
        yield _make_finding("unusable", "too few usable packets for a decision", remedy)
    elif not fault and health.speed_note and health.carrier_hz:
        remedy = "send at even intervals, and switch off WiFi power saving"
        yield _make_finding("bursts", health.speed_note, remedy)
    if health.carrier_hz is None:
        problem = "the carrier is not stated, so speed has no scale"
        yield _make_finding("no_carrier", problem, "give --carrier-ghz")
    if rate_hz > _THRESHOLDS.beacon_rate_hz and paused_fraction > _THRESHOLDS.max_paused_fraction:
        problem = f"pauses of over {_THRESHOLDS.min_pause_s:g} s take {paused_fraction:.0%} of the time"
        yield _make_finding("gaps", problem, "switch off WiFi power saving, and try a quieter channel")
    if unused_fraction > _THRESHOLDS.max_unused_fraction:
        problem = f"{unused_fraction:.0%} of the packets are unused: {len(streams)} frame types or channels"
        remedy = "fix the channel, bandwidth and rate (20 MHz, one MCS) at the sender"
        yield _make_finding("mixed_frames", problem, remedy)
    if health.rssi_dbm is not None and health.rssi_dbm < _THRESHOLDS.min_rssi_dbm:
        problem = f"the signal is weak ({health.rssi_dbm:.0f} dBm)"
        yield _make_finding("weak_signal", problem, "bring the radios closer")
    if health.rssi_dbm is not None and _THRESHOLDS.max_rssi_dbm < health.rssi_dbm < 0:
        problem = f"the direct path ({health.rssi_dbm:.0f} dBm) masks the room's reflections"
        yield _make_finding("strong_signal", problem, "put the radios 2 to 6 m apart")
