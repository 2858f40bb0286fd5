"""Rate limiting of UDP datagrams, with a fair allocation among senders."""

from collections import defaultdict

Datagram = tuple[bytes, str, float]  # Payload, sender and arrival time.

_BURST_DURATION_S = 1.0
_MAX_KNOWN_SENDER_COUNT = 2048
_KNOWN_SENDER_TTL_S = 600.0


class DatagramRateLimiter:
    """A token bucket. Senders known before an overload have priority; the fastest senders lose the most."""

    def __init__(self, packets_per_s: float) -> None:
        self._packets_per_s = packets_per_s
        self.burst_size = int(packets_per_s * _BURST_DURATION_S)
        self._tokens = float(self.burst_size)
        self._last_refill_s: float | None = None
        self._known_senders: dict[str, float] = {}
        self._next_update_s = 0.0

    def filter_datagrams(self, datagrams: list[Datagram], now_s: float) -> list[Datagram]:
        """Return the datagrams that fit the rate limit at `now_s`, in order of arrival."""
        elapsed_s, self._last_refill_s = now_s - (self._last_refill_s or now_s), now_s
        self._tokens = min(self.burst_size, self._tokens + elapsed_s * self._packets_per_s)
        is_lightly_loaded = self._tokens - len(datagrams) > 0.9 * self.burst_size
        if len(datagrams) > self._tokens:
            datagrams = self._allocate_budget(datagrams, int(self._tokens))
        elif datagrams and is_lightly_loaded and now_s >= self._next_update_s:
            self._update_known_senders(datagrams, now_s)
        self._tokens -= len(datagrams)
        return datagrams

    def _update_known_senders(self, datagrams: list[Datagram], now_s: float) -> None:
        self._next_update_s = now_s + 0.5
        cutoff_s, entries = now_s - _KNOWN_SENDER_TTL_S, self._known_senders.items()
        self._known_senders = {sender: seen_s for sender, seen_s in entries if seen_s > cutoff_s}
        for sender in {sender for _, sender, _ in datagrams}:
            if sender in self._known_senders or len(self._known_senders) < _MAX_KNOWN_SENDER_COUNT:
                self._known_senders[sender] = now_s

    def _allocate_budget(self, datagrams: list[Datagram], budget: int) -> list[Datagram]:
        by_sender: dict[str, list[Datagram]] = defaultdict(list)
        for datagram in datagrams:
            by_sender[datagram[1]].append(datagram)
        accepted: list[Datagram] = []
        for is_known in (True, False):
            senders = [sender for sender in by_sender if (sender in self._known_senders) == is_known]
            queues = sorted((by_sender[sender] for sender in senders), key=len)
            for index, queue in enumerate(queues):
                quota = min(len(queue), (budget - len(accepted)) // (len(queues) - index))
                # Even decimation lowers a link's rate; truncation would leave gaps.
                accepted += [queue[i * len(queue) // quota] for i in range(quota)]
        return sorted(accepted, key=lambda datagram: datagram[2])
