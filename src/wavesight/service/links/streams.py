"""Selects one of a link's streams, since packets of different kinds cannot be compared."""

from collections import Counter

from wavesight.service.links.ids import get_transmitter_id

_MIN_SWITCH_DELAY_S = 1.0
_COUNT_INTERVAL_S = 2.0
_MIN_SWITCH_RATE_RATIO = 1.5
_MIN_SWITCH_PACKET_COUNT = 10
_MAX_STREAM_COUNT = 64


class StreamSelector:
    """Follows the stream with the highest packet rate, with hysteresis.

    Attributes
    ----------
    stream_id
        The selected stream.
    selected_s, last_packet_s
        When it was selected, and when its latest packet arrived.
    rate_hz
        Its mean packet rate over the latest interval, gaps included.
    """

    def __init__(self, stream_id: str, now_s: float) -> None:
        self.stream_id = stream_id
        self.selected_s = self.last_packet_s = self._interval_start_s = now_s
        self.rate_hz = 0.0
        self._accepted_count = 0
        self._packet_counts: Counter[str] = Counter()

    def accept_packets(self, stream_id: str, packet_count: int, now_s: float) -> bool:
        """Count packets, and return whether their stream is, or now becomes, the selected one."""
        if len(self._packet_counts) < _MAX_STREAM_COUNT or stream_id == self.stream_id:
            self._packet_counts[stream_id] += packet_count
        if stream_id != self.stream_id:
            if not self._should_switch(stream_id, now_s):
                return False
            self.stream_id, self.selected_s = stream_id, now_s
        self.last_packet_s = now_s
        self._accepted_count += packet_count
        return True

    def update_rate(self, now_s: float) -> None:
        """End the counting interval, if it is complete."""
        if (interval_s := now_s - self._interval_start_s) >= _COUNT_INTERVAL_S:
            self.rate_hz = self._packet_counts[self.stream_id] / interval_s
            self._packet_counts, self._interval_start_s = Counter(), now_s

    def _should_switch(self, stream_id: str, now_s: float) -> bool:
        packet_count = self._packet_counts[stream_id]
        if now_s - self.last_packet_s >= _MIN_SWITCH_DELAY_S:
            # Another transmitter must not replace a silent one, unless that one only sent a few packets.
            was_transient = self._accepted_count < _MIN_SWITCH_PACKET_COUNT <= packet_count
            return was_transient or get_transmitter_id(stream_id) == get_transmitter_id(self.stream_id)
        if packet_count < _MIN_SWITCH_PACKET_COUNT or now_s - self._interval_start_s < _MIN_SWITCH_DELAY_S:
            return False
        return packet_count > _MIN_SWITCH_RATE_RATIO * self._packet_counts[self.stream_id]
