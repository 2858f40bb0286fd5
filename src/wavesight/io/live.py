"""Decoders for data from a serial port or a socket. Invalid input is counted and never raises."""

import ipaddress
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Unpack

import numpy as np

from wavesight.io.capture import Capture, ReadOptions, ReadOptionValues
from wavesight.io.datagram_router import DatagramRouter
from wavesight.io.formats.esp32.decoder import LineDecoder
from wavesight.io.links import MAX_LINK_COUNT, LinkCollector
from wavesight.io.packets import Datagrams, ReadContext


class _Decoder:
    def __init__(self, name: str, max_links: int, options: ReadOptionValues) -> None:
        self._context = ReadContext(ReadOptions(**options))
        self._links = LinkCollector(self._context, name, live=True, max_links=max_links)

    @property
    def skipped(self) -> dict[str, int]:
        """The number of items skipped so far, by reason."""
        return dict(self._context.skipped)

    @property
    def packets(self) -> int:
        """The number of complete CSI records so far."""
        return self._context.packet_count


class SerialDecoder(_Decoder):
    """A decoder of ESP32 serial output. Times are the device's, continued across its wraps and reboots.

    Parameters
    ----------
    max_links : int
        The number of links for which state is stored.
    **options
        The options of `read`.

    Examples
    --------
    >>> line = b'CSI_DATA,0,02:00:00:00:00:01,-40,11,-96,0,0,1,1000,60,0,128,0,"[%s]"\\n' % (b"9," * 128)
    >>> decoder = SerialDecoder()
    >>> len(decoder.feed(line[:100])), len(decoder.feed(line[100:]))
    (0, 1)
    """

    def __init__(self, *, max_links: int = MAX_LINK_COUNT, **options: Unpack[ReadOptionValues]) -> None:
        super().__init__("esp32", max_links, options)
        self._line_decoder = LineDecoder(self._context)
        self._pending = bytearray()
        self._last_packet_s: float | None = None

    def feed(self, data: bytes, time_s: float | None = None) -> Capture:
        """Decode the next bytes of the stream.

        Parameters
        ----------
        data : bytes
            Any number of bytes; an incomplete line is buffered.
        time_s : float, optional
            The arrival time in seconds. With it, a reboot leaves a gap of the true length.

        Returns
        -------
        Capture
            The packets that `data` completes, with cumulative counts.
        """
        self._pending += data
        batches, consumed_bytes = self._line_decoder.decode(np.array(self._pending, np.uint8), False)
        del self._pending[:consumed_bytes]
        for packets in batches:
            if time_s is not None and self._last_packet_s is not None:
                self._links.clock.reset_gap_s = max(time_s - self._last_packet_s, 0.0)
            self._last_packet_s = time_s
            self._links.add_packets(packets)
        return self._links.take_capture()


class DatagramDecoder(_Decoder):
    """A decoder of Nexmon, ESPectre, RuView and FeitCSI datagrams in any mix. Times are arrival times.

    Parameters
    ----------
    max_links : int
        The number of links for which state is stored.
    **options
        The options of `read`.
    """

    def __init__(self, *, max_links: int = MAX_LINK_COUNT, **options: Unpack[ReadOptionValues]) -> None:
        super().__init__("udp", max_links, options)
        self._router = DatagramRouter(self._context, live=True)

    def feed(self, payloads: Sequence[bytes], senders: Sequence[str], times_s: Sequence[float]) -> Capture:
        """Decode a batch of datagrams.

        Parameters
        ----------
        payloads : sequence of bytes
            The UDP payloads, in order of arrival.
        senders : sequence of str
            The source IP address of each payload.
        times_s : sequence of float
            The arrival time of each payload, in seconds.

        Returns
        -------
        Capture
            One recording for each link in the batch, with cumulative counts.
        """
        if payloads:
            sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
            data = np.frombuffer(bytearray().join(payloads), np.uint8)
            sender_ids = np.fromiter(map(_parse_sender_address, senders), np.int64, len(payloads))
            datagrams = Datagrams(
                data, np.cumsum(sizes) - sizes, sizes, sender_ids, np.array(times_s, np.float64)
            )
            for packets in self._router.decode(datagrams):
                self._links.add_packets(packets)
        return self._links.take_capture()

    def finish(self) -> Capture:
        """Return the Nexmon frames that were buffered in case more cores or streams followed."""
        for packets in self._router.finish():
            self._links.add_packets(packets)
        return self._links.take_capture()


@lru_cache(maxsize=MAX_LINK_COUNT)
def _parse_sender_address(sender: str) -> int:
    address = ipaddress.ip_address(sender)
    if isinstance(address, ipaddress.IPv4Address):
        return int(address)
    # An IPv6 sender is identified by a hash in the reserved block 240.0.0.0/4.
    return int(address.ipv4_mapped or 0xF0000000 | zlib.crc32(address.packed) >> 4)
