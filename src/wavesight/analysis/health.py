"""Packet statistics of a link, and notes on its faults and on what it cannot measure."""

import numpy as np

from wavesight.analysis.results import Health
from wavesight.core.packet_rate import PacketRateMeter
from wavesight.core.recording import LIGHT_SPEED_MPS, Recording
from wavesight.detection.records import round_or_none
from wavesight.signal.motion import Fault
from wavesight.signal.power import PacketCounts
from wavesight.signal.speed import compute_max_interval_s, compute_max_speed_wps

# Even the fastest link has longer intervals than this if its times are in milliseconds.
MAX_PLAUSIBLE_INTERVAL_S = 0.4
MIN_UNIT_HINT_PACKETS = 500
MIN_NOTED_FRACTION = 0.05

FAULT_MESSAGES = {
    Fault.FROZEN: "the link repeats a constant CSI buffer, which contains no measurement; "
    "restart the receiver, and check its driver or firmware",
    Fault.INTERPOLATED_PHASE: "complex CSI with a random phase in each packet was interpolated, which "
    "destroys the amplitudes; analyze the original packets, or interpolate amplitudes",
    Fault.NOISE: "the CSI is only noise, with no channel in it; "
    "move the radios closer, and check the antennas and the capture format",
}


class HealthMeter:
    """Accumulates the `Health` of one link."""

    def __init__(self) -> None:
        self._rate = PacketRateMeter()
        self._stream_count = self._rssi_count = 0
        self._rssi_sum_dbm = 0.0
        self._notes: dict[str, None] = {}
        self._faults: set[Fault] = set()
        self._interval_histogram = [0] * 1000  # Bins of 1 ms, for the median.

    def add(self, chunk: Recording) -> None:
        """Count the next packets."""
        self._rate.add(chunk.time_s)
        self._stream_count = chunk.csi[0].size
        if chunk.rssi_dbm is not None:
            finite_dbm = chunk.rssi_dbm[np.isfinite(chunk.rssi_dbm)]
            self._rssi_sum_dbm += float(finite_dbm.sum(dtype=np.float64))
            self._rssi_count += len(finite_dbm)
        self._notes.update(dict.fromkeys(chunk.notes))

    def add_window(self, interval_s: float, fault: Fault) -> None:
        """Count the packet interval and the fault of one window."""
        self._interval_histogram[min(round(interval_s * 1000), 999)] += 1
        self._faults.add(fault)

    def build_health(self, carrier_hz: float | None, counts: PacketCounts) -> Health:
        """Return the statistics so far."""
        rate = self._rate
        cumulative_counts = np.cumsum(self._interval_histogram)
        window_count = cumulative_counts[-1]
        interval_s = int(np.searchsorted(cumulative_counts, window_count / 2)) / 1000
        max_speed_mps = (
            compute_max_speed_wps(interval_s) * LIGHT_SPEED_MPS / carrier_hz if carrier_hz else None
        )
        return Health(
            packets=rate.packet_count,
            duration_s=round(rate.duration_s, 3),
            rate_hz=round_or_none(rate.rate_hz, 1),
            streams=self._stream_count,
            carrier_hz=carrier_hz,
            rssi_dbm=round(self._rssi_sum_dbm / self._rssi_count, 1) if self._rssi_count else None,
            gaps=rate.gap_count,
            longest_gap_s=round(rate.max_interval_s, 3),
            dropped_packets=counts.dropped,
            highest_speed_mps=round_or_none(max_speed_mps, 1) if window_count else None,
            speed_note=_build_speed_note(interval_s, carrier_hz)
            if window_count
            else "too few packets for speed",
            notes=(*self._notes, *self._build_notes(counts)),
        )

    def _build_notes(self, counts: PacketCounts) -> list[str]:
        packet_count, duration_s = self._rate.packet_count, self._rate.duration_s
        notes = [
            f"no decision where {FAULT_MESSAGES[fault]}" for fault in sorted(self._faults - {Fault.NONE})
        ]
        if packet_count > MIN_UNIT_HINT_PACKETS and duration_s > MAX_PLAUSIBLE_INTERVAL_S * packet_count:
            notes.append(
                f"packets are {duration_s / packet_count:.3g} s apart on average; "
                "if they came faster, check that the times are in seconds"
            )
        if counts.duplicated > MIN_NOTED_FRACTION * packet_count and self._faults <= {
            Fault.NONE,
            Fault.NOISE,
        }:
            notes.append(
                f"{counts.duplicated / packet_count:.0%} of the packets duplicate an earlier one, "
                "as after resampling, and were ignored"
            )
        if counts.interleaved > MIN_NOTED_FRACTION * packet_count:
            notes.append(
                "the link alternates between channels, as with several transmitters or a router that "
                f"switches antennas; {counts.interleaved / packet_count:.0%} of the packets were corrected"
            )
        return notes


def _build_speed_note(interval_s: float, carrier_hz: float | None) -> str | None:
    if interval_s > compute_max_interval_s(carrier_hz):
        return (
            f"the link is too slow or uneven for speed: half the time packets are {interval_s * 1000:.0f} ms "
            f"or more apart, and a walk needs a steady {1 / compute_max_interval_s(carrier_hz):.0f} a second"
        )
    if carrier_hz is None:
        return "the carrier is unknown, so speed is only in wavelengths a second; give --carrier-ghz"
    return None
