"""Creates the transport for a source address."""

from wavesight.core.clock import Clock
from wavesight.io.capture import ReadOptionValues
from wavesight.io.transports.address import Address
from wavesight.io.transports.base import Transport
from wavesight.io.transports.replay import ReplayTransport
from wavesight.io.transports.serial_port import SerialTransport
from wavesight.io.transports.udp import UdpTransport
from wavesight.service.config.settings import Settings


def open_transport(address: Address, settings: Settings, clock: Clock, *, loop: bool = False) -> Transport:
    """Open the source at `address`. With `loop`, a replay restarts when it ends."""
    options: ReadOptionValues = {"carrier_hz": settings.carrier_ghz and settings.carrier_ghz * 1e9}
    if address.kind == "replay":
        options["rate_hz"] = settings.rate_hz
        return ReplayTransport(address, clock, loop=loop, **options)
    if address.kind == "serial":
        return SerialTransport(address, **options)
    return UdpTransport(
        address, clock, senders=settings.senders, max_packets_per_s=settings.max_packets_per_s, **options
    )
