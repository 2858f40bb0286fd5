"""An ESP32 on a serial port, which may be disconnected, reconnected or rebooted at any time."""

import errno
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Unpack

import serial

from wavesight.core.recording import Recording
from wavesight.io.capture import ReadOptionValues
from wavesight.io.live import SerialDecoder
from wavesight.io.transports.address import Address
from wavesight.io.transports.base import Transport

logger = logging.getLogger(__name__)

# The firmwares' default rates come first.
BAUD_RATES = (921_600, 115_200, 2_000_000, 460_800, 1_000_000, 1_500_000, 230_400, 3_000_000)
_RECORD_MARKER = b"CSI_DATA,"
_RECORD_PATTERN = re.compile(_RECORD_MARKER + b".*")
_UNCONFIRMED_BAUD_TIMEOUT_S = 0.5
_CONFIRMED_BAUD_TIMEOUT_S = 5.0
_READ_TIMEOUT_S = 0.01
_REOPEN_DELAY_S = 0.25
_MAX_READ_BYTES = 1 << 16
_MAX_QUEUED_READ_COUNT = 6000
_TYPICAL_PACKET_BYTES = 1000
_DISCONNECTED_MESSAGE = "the port was unplugged, or is not a serial port"
_ERROR_MESSAGES = {
    errno.ENOENT: "the port does not exist; is the board plugged in?",
    errno.EACCES: "no permission to open the port; join the dialout group",
    errno.EAGAIN: "another program has the port open",
    errno.EBUSY: "another program has the port open",
}


class SerialTransport(Transport):
    """Reads on a dedicated thread, because a terminal's buffer holds only a few packets."""

    def __init__(self, address: Address, **options: Unpack[ReadOptionValues]) -> None:
        super().__init__(address)
        self.baud = address.baud or BAUD_RATES[0]
        self.baud_confirmed = False
        self._decoder = SerialDecoder(**options)
        self._read_queue: deque[bytes] = deque()
        self._partial_line = b""
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_reader, name="wavesight-serial", daemon=True)
        self._thread.start()

    def poll(self) -> Sequence[Recording]:
        data = b"".join(self._read_queue.popleft() for _ in range(len(self._read_queue)))
        if not data:
            return ()
        self.received_count += len(data)
        if self.on_raw_data:
            self.on_raw_data(self._extract_csi_lines(data))
        self.totals = self._decoder.feed(data, time.monotonic())
        return self.totals.links

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join(2)

    def _extract_csi_lines(self, data: bytes) -> bytes:
        """Return only the CSI lines that `data` completes: boot messages may contain the WiFi password."""
        lines, _, remainder = (self._partial_line + data).replace(b"\r", b"\n").rpartition(b"\n")
        self._partial_line = remainder[-_MAX_READ_BYTES:]
        return b"".join(record + b"\n" for record in _RECORD_PATTERN.findall(lines))

    def _run_reader(self) -> None:
        while not self._stop_event.is_set():
            try:
                with serial.Serial(
                    self.address.target, self.baud, timeout=_READ_TIMEOUT_S, exclusive=True
                ) as port:
                    self.error_message = None
                    self._read_port(port)
            except Exception as error:  # pyserial propagates termios.error and others on disconnection.
                error_code = getattr(error, "errno", None)
                default_message = os.strerror(error_code) if error_code else _DISCONNECTED_MESSAGE
                message = _ERROR_MESSAGES.get(error_code or 0, default_message)
                if message != self.error_message:  # Logged once; callers report `error_message` to users.
                    logger.info("Cannot read %s: %s", self.name, message, exc_info=True)
                self.error_message = message
                self._stop_event.wait(_REOPEN_DELAY_S)

    def _read_port(self, port: serial.Serial) -> None:
        recent_bytes, unmatched_since_s, unmatched_bytes = b"", time.monotonic(), 0
        while not self._stop_event.is_set():
            data = port.read(_MAX_READ_BYTES)
            if not data:
                continue
            if len(self._read_queue) < _MAX_QUEUED_READ_COUNT:
                self._read_queue.append(data)
            else:
                self._count_dropped("the machine is too slow", max(1, len(data) // _TYPICAL_PACKET_BYTES))
            recent_bytes = recent_bytes[-len(_RECORD_MARKER) :] + data
            if not unmatched_bytes:
                unmatched_since_s = time.monotonic()
            unmatched_bytes += len(data)
            if _RECORD_MARKER in recent_bytes:
                self.baud_confirmed, unmatched_bytes = True, 0
            # Only bytes without a record marker indicate a wrong baud rate; an idle port does not.
            timeout_s = _CONFIRMED_BAUD_TIMEOUT_S if self.baud_confirmed else _UNCONFIRMED_BAUD_TIMEOUT_S
            has_timed_out = unmatched_bytes and time.monotonic() - unmatched_since_s > timeout_s
            if has_timed_out and self.address.baud is None:
                self.baud_confirmed, unmatched_bytes = False, 0
                self._select_next_baud(port)

    def _select_next_baud(self, port: serial.Serial) -> None:
        """Switch to the next entry of `BAUD_RATES` that the adapter supports."""
        for _ in BAUD_RATES:
            self.baud = BAUD_RATES[(BAUD_RATES.index(self.baud) + 1) % len(BAUD_RATES)]
            try:
                port.baudrate = self.baud
                return
            except ValueError as error:
                logger.debug("%s does not support %d baud: %s", self.name, self.baud, error)
