"""Reading a single source, for the commands that run without a monitor."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from wavesight.analysis.analyzer import Analyzer
from wavesight.core.clock import Clock, ReplayClock
from wavesight.core.recording import Recording
from wavesight.io.transports.base import Transport
from wavesight.service.config.loader import load_settings
from wavesight.service.links.transports import open_transport
from wavesight.service.warm_up import warm_up_decoders, warm_up_pipeline


class SourceReader:
    """An open transport, with the clock that paces its polling and the event that stops it."""

    def __init__(self, transport: Transport, clock: Clock, stop: threading.Event) -> None:
        self.transport, self.clock, self._stop = transport, clock, stop

    @property
    def is_finished(self) -> bool:
        """Whether the stop event is set or the source is exhausted."""
        return self._stop.is_set() or self.transport.ended

    def poll_for(self, duration_s: float | None) -> Iterator[tuple[float, Sequence[Recording]]]:
        """Yield the elapsed seconds and the new chunks at each tick, until `duration_s` or `is_finished`."""
        start_s, max_duration_s = self.clock.get_time_s(), math.inf if duration_s is None else duration_s
        while not self.is_finished and self.clock.get_time_s() - start_s < max_duration_s:
            self.clock.wait()
            yield self.clock.get_time_s() - start_s, self.transport.poll()


@contextmanager
def open_source_reader(
    source: str, stop: threading.Event | None = None, *, warm_up_analyzer: bool = False, **settings: Any
) -> Iterator[SourceReader]:
    """Open a source address or a file path. A replay runs as fast as it can be read.

    The decoders' kernels, and with `warm_up_analyzer` the pipeline's, are loaded first, so that loading them
    does not appear as a gap in the packets.
    """
    loaded_settings = load_settings(
        None, [f"replay:{source}" if Path(source).is_file() else source], **settings
    )
    clock = ReplayClock(math.inf) if loaded_settings.replay_only else Clock()
    warm_up_decoders(loaded_settings)
    if warm_up_analyzer and not loaded_settings.replay_only:
        warm_up_pipeline(Analyzer())
    with closing(open_transport(loaded_settings.addresses[0], loaded_settings, clock)) as transport:
        yield SourceReader(transport, clock, stop or threading.Event())
