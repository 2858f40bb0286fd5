"""Dispatch of UDP payloads, from a socket or a pcap file, to the decoder of their format."""

from dataclasses import replace

import numpy as np

from wavesight.io.binary import read_fields
from wavesight.io.packets import Datagrams, Packets, ReadContext
from wavesight.io.registry import get_formats
from wavesight.io.timestamps import TimestampRepairer


class DatagramRouter:
    """Decodes datagrams of every format, distinguished by content. Packet times are arrival times."""

    def __init__(self, context: ReadContext, *, live: bool) -> None:
        self._context = context
        self._clock = TimestampRepairer(context.repairs, removes_steps=not live)
        decoder_types = (capture_format.payload_decoder for capture_format in get_formats())
        self._decoders = [decoder_type(context, live) for decoder_type in decoder_types if decoder_type]

    def decode(self, datagrams: Datagrams) -> list[Packets]:
        """Decode a batch of datagrams, and count those of no known format as skipped."""
        datagrams = replace(datagrams, time_s=self._clock.repair(datagrams.time_s))
        first_word = read_fields(datagrams.data, datagrams.starts, "<u4")
        is_unmatched = datagrams.sizes >= 4
        batches, unmatched_count = [], len(datagrams)
        for decoder in self._decoders:
            is_match = is_unmatched & decoder.match_datagrams(first_word, datagrams.sizes)
            if count := int(np.count_nonzero(is_match)):
                batches += decoder.decode(datagrams if count == len(is_match) else datagrams[is_match])
                is_unmatched &= ~is_match
                unmatched_count -= count
        self._context.count_skipped("datagrams without CSI", unmatched_count)
        return [replace(packets, is_repaired=True) for packets in batches]

    def finish(self) -> list[Packets]:
        """Return the packets that the decoders still buffer."""
        batches = [packets for decoder in self._decoders for packets in decoder.finish()]
        return [replace(packets, is_repaired=True) for packets in batches]
