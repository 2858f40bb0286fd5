"""Nexmon CSI (Broadcom chips). It has no file format of its own: `pcap` passes its datagrams on."""

from wavesight.io.formats.nexmon.decoder import FORMAT_NAME, NexmonDecoder
from wavesight.io.packets import Format

FORMAT = Format(FORMAT_NAME, payload_decoder=NexmonDecoder)
