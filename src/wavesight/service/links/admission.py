"""Bounded bookkeeping for transmitters that belong to no link."""

from collections import OrderedDict

import numpy as np

from wavesight.core.recording import Recording
from wavesight.io.transports.base import Transport
from wavesight.service.links.link import LINK_TIMEOUT_S

# A passing phone sends fewer packets than this in `LINK_TIMEOUT_S`, and so never becomes a link.
MIN_ADMISSION_PACKET_COUNT = 5
MAX_CANDIDATE_COUNT = 1024
_MAX_BUFFERED_BYTES = 32 << 10

type TransmitterKey = tuple[Transport, str]


class AdmissionBuffer:
    """Buffers an unknown transmitter's first packets until it has sent enough to become a link."""

    def __init__(self) -> None:
        self._candidates: OrderedDict[TransmitterKey, list[tuple[float, int, Recording | None]]] = (
            OrderedDict()
        )

    def __len__(self) -> int:
        return len(self._candidates)

    def add_chunk(self, key: TransmitterKey, chunk: Recording, now_s: float) -> list[Recording] | None:
        """Return the earlier chunks if `chunk` completes admission; else buffer it, and return None."""
        entries = [entry for entry in self._candidates.pop(key, ()) if now_s - entry[0] < LINK_TIMEOUT_S]
        if sum(count for _, count, _ in entries) + len(chunk) >= MIN_ADMISSION_PACKET_COUNT:
            return [earlier for _, _, earlier in entries if earlier]
        is_small = chunk.csi.nbytes * MIN_ADMISSION_PACKET_COUNT <= _MAX_BUFFERED_BYTES * len(chunk)
        # Indexing with an array copies, so that a few packets do not retain a whole batch.
        self._candidates[key] = [
            *entries,
            (now_s, len(chunk), chunk[np.arange(len(chunk))] if is_small else None),
        ]
        if len(self._candidates) > MAX_CANDIDATE_COUNT:
            self._candidates.popitem(last=False)
        return None
