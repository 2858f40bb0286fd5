"""Compiles and loads the kernels before the first packet, so that the first event has no extra latency."""

import numpy as np

from wavesight.analysis.analyzer import Analyzer
from wavesight.core.recording import Recording
from wavesight.io.live import DatagramDecoder, SerialDecoder
from wavesight.service.config.settings import Settings

_ESPECTRE_DATAGRAM = b"SC\x03\x00\x00\x40\x00" + bytes(range(1, 65)) * 2
_SERIAL_LINE = b'CSI_DATA,0,00:00:00:00:00:01,-40,11,-96,0,0,1,%d,60,0,128,0,"[%s]"\n'


def warm_up_decoders(settings: Settings) -> None:
    """Decode sample packets for each kind of source in `settings`."""
    kinds = {address.kind for address in settings.addresses}
    if "serial" in kinds:  # The second line's clock steps back, as after a reboot.
        values = b",".join([b"9"] * 128)
        SerialDecoder().feed(_SERIAL_LINE % (2000, values) + _SERIAL_LINE % (1000, values))
    if kinds & {"udp", "feitcsi"}:
        DatagramDecoder().feed([_ESPECTRE_DATAGRAM], ["127.0.0.1"], [0.0])


def warm_up_pipeline(analyzer: Analyzer) -> None:
    """Feed a disposable `analyzer` a time-varying channel and then a static one.

    The simulator is not used, because its imports would take 40 MB for as long as the monitor runs.
    """
    rng, time_s = np.random.default_rng(0), np.arange(1200) / 100
    phases = np.minimum(time_s, 8)[:, None] * rng.uniform(-60, 60, 8)
    multipath = np.exp(1j * phases) @ np.exp(1j * np.outer(rng.uniform(-0.3, 0.3, 8), np.arange(52)))
    analyzer.feed(Recording(20 + multipath + rng.normal(0, 0.3, multipath.shape), time_s, 2.437e9))
    analyzer.finish()
