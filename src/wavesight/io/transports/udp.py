"""CSI in UDP datagrams, from any number of senders on one port."""

import functools
import logging
import socket
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Unpack

from wavesight.core.clock import Clock
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.io.capture import ReadOptionValues
from wavesight.io.formats import pcap
from wavesight.io.live import DatagramDecoder
from wavesight.io.transports.address import Address
from wavesight.io.transports.base import Transport
from wavesight.io.transports.rate_limiter import Datagram, DatagramRateLimiter

logger = logging.getLogger(__name__)

_IS_LINUX = sys.platform == "linux"
# Linux socket options that `socket` does not define: the kernel's timestamp and its drop count.
_SO_TIMESTAMPNS, _SO_RXQ_OVFL = 35, 40
_TIMESPEC = struct.Struct("@ll")
_RECEIVE_BUFFER_BYTES = 8 << 20
_MAX_DATAGRAM_BYTES = 65_535
_MAX_QUEUED_BYTES = 64 << 20
_MAX_DRAIN_COUNT = 20_000
_REQUEST_INTERVAL_S = 10.0
_CLOCK_STEP_THRESHOLD_S = 0.25


class UdpTransport(Transport):
    """Binds a UDP port; for FeitCSI, which replies to its latest client, connects and requests measurements.

    Parameters
    ----------
    senders
        The networks whose datagrams are accepted; None accepts all.
    max_packets_per_s
        The rate limit over all senders.
    """

    def __init__(
        self,
        address: Address,
        clock: Clock,
        *,
        senders: Sequence[IPv4Network | IPv6Network] | None = None,
        max_packets_per_s: float = 25_000,
        **options: Unpack[ReadOptionValues],
    ) -> None:
        super().__init__(address)
        self.file_header = pcap.encode_file_header()
        self.rejected_count = 0
        self._clock, self._decoder = clock, DatagramDecoder(**options)
        self._rate_limiter = DatagramRateLimiter(max_packets_per_s)
        self._rate_limit_reason = f"over the limit of {max_packets_per_s:g} packets a second"
        self._allowed_networks = senders
        self._is_allowed_cached = functools.lru_cache(4096)(self._is_allowed)
        self._queue: list[Datagram] = []
        self._queued_bytes = self._kernel_drop_count = 0
        self._last_arrival_s = self._next_request_s = self._clock_offset_s = 0.0
        self._socket = _open_socket(address)

    def poll(self) -> Sequence[Recording]:
        self.drain_buffer()
        now_s, queue = self._clock.get_time_s(), self._queue
        self._queue, self._queued_bytes = [], 0
        if self.address.command:
            self._request_measurement(now_s, has_traffic=bool(queue))
        accepted = self._rate_limiter.filter_datagrams(queue, now_s)
        self._count_dropped(self._rate_limit_reason, len(queue) - len(accepted))
        if not accepted:
            return ()
        if self.on_raw_data:
            records = (pcap.encode_record(*datagram, self.address.port) for datagram in accepted)
            self.on_raw_data(b"".join(records))
        self.totals = self._decoder.feed(*zip(*accepted, strict=True))
        return self.totals.links

    def drain_buffer(self) -> None:
        udp_socket, queue, last_arrival_s = self._socket, self._queue, self._last_arrival_s
        # The offset changes only when the wall clock is set; updating it on every call would add jitter.
        offset_s = self._clock.get_time_s() - time.time()
        if abs(offset_s - self._clock_offset_s) > _CLOCK_STEP_THRESHOLD_S:
            self._clock_offset_s = offset_s
        clock_offset_s, count = self._clock_offset_s, 0
        ancillary_data: list[tuple[int, int, bytes]] = []
        with suppress(OSError):  # The buffer is empty, or an ICMP error reports that no peer is listening.
            while count < _MAX_DRAIN_COUNT:
                if _IS_LINUX:
                    payload, ancillary_data, _, (sender, _) = udp_socket.recvmsg(_MAX_DATAGRAM_BYTES, 64)
                    seconds, nanoseconds = _TIMESPEC.unpack(ancillary_data[0][2])
                    arrival_s = seconds + nanoseconds * 1e-9 + clock_offset_s
                else:
                    payload, (sender, _) = udp_socket.recvfrom(_MAX_DATAGRAM_BYTES)
                    arrival_s = self._clock.get_time_s()
                count += 1
                if self._allowed_networks is not None and not self._is_allowed_cached(sender):
                    self.rejected_count += 1
                elif self._queued_bytes > _MAX_QUEUED_BYTES or len(queue) > 10 * _MAX_DRAIN_COUNT:
                    self._count_dropped("the machine is too slow", 1)
                else:
                    last_arrival_s = max(last_arrival_s, arrival_s)
                    self._queued_bytes += len(payload)
                    queue.append((payload, sender, last_arrival_s))
        self.received_count += count
        # A wall-clock step between arrival and reading must not leave timestamps in the future.
        self._last_arrival_s = min(last_arrival_s, self._clock.get_time_s() + _CLOCK_STEP_THRESHOLD_S)
        if len(ancillary_data) > 1:
            drop_count = int.from_bytes(ancillary_data[1][2], sys.byteorder)
            self._count_dropped(
                "the socket's buffer overflowed", (drop_count - self._kernel_drop_count) % 2**32
            )
            self._kernel_drop_count = drop_count

    def describe_missing_data(self) -> str:
        if self.received_count and self.rejected_count == self.received_count:
            return "all datagrams come from addresses that are not in `senders`"
        return super().describe_missing_data()

    def close(self) -> None:
        if self.address.command:
            self._send_command("stop")
        self._socket.close()

    def _is_allowed(self, sender: str) -> bool:
        return any(ip_address(sender) in network for network in self._allowed_networks or ())

    def _request_measurement(self, now_s: float, *, has_traffic: bool) -> None:
        if not has_traffic and now_s >= self._next_request_s:
            self._send_command("stop")
            self._send_command(self.address.command)
        if has_traffic or now_s >= self._next_request_s:
            self._next_request_s = now_s + _REQUEST_INTERVAL_S

    def _send_command(self, text: str) -> None:
        for _ in range(2):  # The first attempt may only report the ICMP error of an earlier datagram.
            try:
                self._socket.send(text.encode())
                return
            except OSError as error:
                logger.debug("Cannot send a command to %s: %s", self.name, error)


def _open_socket(address: Address) -> socket.socket:
    udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        with suppress(OSError):  # Linux caps the size silently; macOS rejects it.
            udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        if _IS_LINUX:
            udp_socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            with suppress(OSError):  # Some sandboxes do not count drops.
                udp_socket.setsockopt(socket.SOL_SOCKET, _SO_RXQ_OVFL, 1)
        (udp_socket.connect if address.command else udp_socket.bind)((address.target, address.port))
    except (OSError, UnicodeError) as error:
        udp_socket.close()
        remedy = "check the host" if address.command else "give a free port and a local IPv4 address"
        raise InputError(f"{address}: {getattr(error, 'strerror', 'invalid host name')}; {remedy}") from None
    udp_socket.setblocking(False)
    return udp_socket
