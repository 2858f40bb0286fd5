"""The interface of a live source, used by the monitor, `record` and `doctor`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from wavesight.core.recording import Recording
from wavesight.io.capture import Capture
from wavesight.io.transports.address import Address


class Transport(ABC):
    """A non-blocking stream of recording chunks.

    Attributes
    ----------
    error_message
        Why the source cannot deliver data at present; None if no cause is known.
    ended
        True once a finite source is exhausted.
    totals
        The decoder's cumulative counts.
    received_count
        Bytes (serial), datagrams (UDP) or chunks (replay) received, whether or not they are CSI.
    dropped
        Packets dropped under overload, counted by reason.
    on_raw_data
        Called with the received packets, as bytes that form a readable file when appended to `file_header`.
    """

    file_header = b""

    def __init__(self, address: Address) -> None:
        self.address, self.name = address, str(address)
        self.error_message: str | None = None
        self.ended = False
        self.totals = Capture((), "unknown")
        self.received_count = 0
        self.dropped: dict[str, int] = {}
        self.on_raw_data: Callable[[bytes], object] | None = None

    @abstractmethod
    def poll(self) -> Sequence[Recording]:
        """Return the chunks received since the last call."""

    def drain_buffer(self) -> None:  # noqa: B027
        """Drain the operating system's buffer, so that it does not overflow during analysis."""

    @abstractmethod
    def close(self) -> None:
        """Release the device, socket or file."""

    def describe_missing_data(self) -> str:
        """Return the most probable reason that no CSI is received."""
        return self.error_message or ("what arrives is not CSI" if self.received_count else "nothing arrives")

    def _count_dropped(self, reason: str, count: int) -> None:
        if count > 0:
            self.dropped[reason] = self.dropped.get(reason, 0) + count
