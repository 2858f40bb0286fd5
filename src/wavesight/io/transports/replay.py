"""Replay of a capture file, paced by its timestamps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Unpack

import numpy as np

from wavesight.core.clock import Clock
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.io.capture import ReadOptionValues, make_no_packets_error
from wavesight.io.reader import read_chunks
from wavesight.io.transports.address import Address
from wavesight.io.transports.base import Transport

_BLOCK_BYTES = 1 << 17


class ReplayTransport(Transport):
    """Buffers one block of the file at a time. With `loop`, restarts at the end of the file."""

    def __init__(
        self, address: Address, clock: Clock, *, loop: bool = False, **options: Unpack[ReadOptionValues]
    ) -> None:
        super().__init__(address)
        self._clock, self._loop, self._options = clock, loop, options
        self._blocks = self._read_blocks()
        self._pending_chunks = next(self._blocks)  # Raises at once for a missing or unsupported file.
        self._first_packet_s = min(float(chunk.time_s[0]) for chunk in self._pending_chunks)
        self._started_s: float | None = None

    def poll(self) -> Sequence[Recording]:
        if self._started_s is None:
            self._started_s = self._clock.get_time_s()
        until_s = self._first_packet_s + self._clock.get_time_s() - self._started_s
        due_chunks: list[Recording] = []
        while not self.ended:
            counts = [int(np.searchsorted(chunk.time_s, until_s, "right")) for chunk in self._pending_chunks]
            pairs = list(zip(self._pending_chunks, counts, strict=True))
            due_chunks += [chunk[:count] for chunk, count in pairs if count]
            self._pending_chunks = [
                chunk[count:] if count else chunk for chunk, count in pairs if count < len(chunk)
            ]
            if self._pending_chunks:
                break
            self._pending_chunks = next(self._blocks, [])
            self.ended = not self._pending_chunks
        self.received_count += len(due_chunks)
        return due_chunks

    def read_remaining(self) -> Iterator[tuple[float, Sequence[Recording]]]:
        """Yield the capture's duration so far and each remaining block, without pacing."""
        for block in chain([self._pending_chunks], self._blocks):
            self.received_count += len(block)
            yield self.totals.duration_s, block
        self._pending_chunks, self.ended = [], True

    def close(self) -> None:
        self._blocks = iter(())

    def _read_blocks(self) -> Iterator[list[Recording]]:
        path, time_offset_s = self.address.target, 0.0
        while True:
            packet_count = 0
            for capture in read_chunks(path, block_bytes=_BLOCK_BYTES, **self._options):
                self.totals = capture
                packet_count += sum(map(len, capture))
                if packet_count > 1 and not capture.duration_s:
                    raise InputError(f"{path}: its clock never advances; give the packet rate with --rate-hz")
                if capture:
                    yield [replace(chunk, time_s=chunk.time_s + time_offset_s) for chunk in capture]
            if not packet_count:
                raise make_no_packets_error(path, self.totals)
            if not self._loop or packet_count == 1:
                return
            time_offset_s += self.totals.duration_s * packet_count / (packet_count - 1)
