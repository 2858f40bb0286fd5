"""The streaming tracker: RSSI samples in; positions, zone events and notices out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from numpy.typing import ArrayLike

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.errors import InputError
from wavesight.core.text import FilePath
from wavesight.positioning.baseline import Baseline
from wavesight.positioning.frames import Frame, FrameAssembler, StreamRegistry
from wavesight.positioning.grid import Grid
from wavesight.positioning.library import load_library
from wavesight.positioning.particles import FILTER, ParticleFilter, estimate_position
from wavesight.positioning.presence import PRESENCE, PresenceDetector
from wavesight.positioning.response import ResponseModel
from wavesight.positioning.samples import Samples, load_sorted_samples
from wavesight.positioning.site import Site, load_site
from wavesight.positioning.zones import ZoneEvent, ZoneMonitor


class TrackingParameters(NamedTuple):
    """Tuned on simulation and the first half of the Utah basement walk.

    ``python -m benchmarks.positioning`` measures the result.
    """

    # Streaming, in seconds of presence. The model is refitted whenever that time has grown by a quarter.
    refit_interval_range_s: tuple[float, float] = (2.0, 60.0)
    forgetting_time_constant_s: float = 86_400.0
    prior_selection_s: float = 60.0
    # Whole recordings.
    max_bridged_gap_s: float = 3 * PRESENCE.hold_s
    presence_margin_s: float = 1.0
    iteration_count: int = 2
    max_training_frame_count: int = 3000
    swapped_log_ratio: float = 0.2  # Of the empty-room recording's fluctuation to the tracked one's.


TRACKING = TrackingParameters()


@dataclass(frozen=True)
class Position:
    """The estimate for one frame.

    Attributes
    ----------
    time_s : float
        On the clock of the samples.
    x_m, y_m, uncertainty_m : float or None
        Position and expected root-mean-square error in meters; None when nobody is present.
    zones : tuple of str
        The zones that contain the person, smallest first.
    """

    time_s: float
    x_m: float | None = None
    y_m: float | None = None
    uncertainty_m: float | None = None
    zones: tuple[str, ...] = ()


@dataclass(frozen=True)
class TrackUpdate:
    """The result of `Tracker.feed`; ``+`` concatenates two updates.

    Attributes
    ----------
    positions : list of Position
        One per completed frame.
    events : list of ZoneEvent
        In time order.
    notices : list of str
        Messages for the user, such as that a radio is unknown or has timed out.
    """

    positions: list[Position] = field(default_factory=list)
    events: list[ZoneEvent] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def __add__(self, other: TrackUpdate) -> TrackUpdate:
        return TrackUpdate(
            self.positions + other.positions, self.events + other.events, self.notices + other.notices
        )


def make_no_samples_error(name: str, notices: list[str]) -> InputError:
    """Build the error for a recording without valid samples; `notices` may give the cause."""
    causes = "; ".join(notices[:2]) or "each row needs two different radios and an RSSI"
    return InputError(f"{name} has no valid sample: {causes}")


class Tracker:
    """Tracks one person who carries no device. It is causal, and any chunking gives the same result.

    Parameters
    ----------
    site : Site or path
        Radios, walls and zones.
    empty : Samples or path, optional
        At least 20 s of empty-room RSSI. By default the baseline is learned in the first ten minutes.
    model : path, optional
        A directory from `train_position`, whose response weights replace the built-in prior.

    Examples
    --------
    >>> tracker = Tracker(Site({"a": (0, 0), "b": (4, 3)}))
    >>> tracker.feed([0.0, 0.5], "a", "b", -50).positions
    [Position(time_s=0.0, x_m=None, y_m=None, uncertainty_m=None, zones=())]
    """

    def __init__(
        self, site: Site | FilePath, empty: Samples | FilePath | None = None, *, model: FilePath | None = None
    ) -> None:
        self.site = site if isinstance(site, Site) else load_site(site)
        self.grid, self.streams = Grid(self.site), StreamRegistry(self.site)
        self.baseline = Baseline(self.streams)
        if empty is not None:
            frames = self.assemble_frames(load_sorted_samples(empty))
            if not self.baseline.calibrate_streams(frames, empty=True):
                raise make_no_samples_error("the empty-room recording", self.streams.notices)
        weights = None if model is None else load_library(model)[1]
        self.response = ResponseModel(self.grid, self.baseline, weights)
        self._zone_monitor = ZoneMonitor(self.site.zones)
        self._observed_s = self._next_fit_s = 0.0
        self._initial_features: list[Float64Array] = []
        self._reset_clock()

    def feed(
        self,
        time_s: ArrayLike,
        tx: ArrayLike,
        rx: ArrayLike,
        rssi_dbm: ArrayLike,
        channel: ArrayLike | None = None,
    ) -> TrackUpdate:
        """Process the next samples. A scalar argument applies to all of them.

        Parameters
        ----------
        time_s : array_like, shape (sample,)
            Timestamps in seconds, on one clock for all radios.
        tx, rx : array_like, shape (sample,)
            Radio names, as in the site.
        rssi_dbm : array_like, shape (sample,)
            NaN for a lost packet.
        channel : array_like, shape (sample,), optional
            Channel numbers.

        Returns
        -------
        TrackUpdate
            The results of the frames that these samples complete.
        """
        samples = load_sorted_samples(Samples(time_s, tx, rx, rssi_dbm, channel))
        if not len(samples) or samples.time_s[-1] > self._time_s - PRESENCE.hold_s:
            return self._process_samples(samples, flush=False)
        update = self.finish()
        update.notices.append(f"the clock went back to {samples.time_s[0]:.1f} s; tracking restarts")
        self._reset_clock()
        return update + self._process_samples(samples, flush=False)

    def finish(self) -> TrackUpdate:
        """Flush the last frame and exit every zone, when the stream ends or pauses. `feed` may follow."""
        update = self._process_samples(Samples([], [], [], []), flush=True)
        update.events.extend(self._zone_monitor.update_position(self._time_s, None))
        return update

    def assemble_frames(self, samples: Samples) -> Iterator[Frame]:
        """Split a whole recording into frames, without affecting the stream of `feed`."""
        return FrameAssembler(self.streams).feed_samples(samples, flush=True)

    def pop_notices(self) -> list[str]:
        """Return and clear the pending notices."""
        notices = self.streams.notices + self.presence.notices
        self.streams.notices, self.presence.notices = [], []
        return notices

    def _reset_clock(self) -> None:
        self.presence, self._assembler = PresenceDetector(self.response), FrameAssembler(self.streams)
        self._filter, self._time_s = ParticleFilter(self.grid, PRESENCE.hold_s), -math.inf
        self.baseline.clear_history()

    def _process_samples(self, samples: Samples, *, flush: bool) -> TrackUpdate:
        update, zones = TrackUpdate(), self._zone_monitor
        for frame in self._assembler.feed_samples(samples, flush=flush):
            if frame.time_s - self._time_s >= PRESENCE.hold_s:
                update.events.extend(zones.update_position(self._time_s, None))
            elapsed_s, self._time_s = min(frame.time_s - self._time_s, FILTER.max_step_s), frame.time_s
            deviation = self.presence.process_frame(frame)
            if not self.presence.present:
                self._filter.time_s = -math.inf
                update.events.extend(zones.update_position(frame.time_s, None))
                update.positions.append(Position(frame.time_s))
                continue
            features = self.response.extract_features(deviation)
            log_likelihood = self.response.compute_log_likelihood(features)
            particles = self._filter.update_particles(frame.time_s, log_likelihood)
            if self.presence.last_detection_s == frame.time_s:
                self._adapt_response(features, particles, elapsed_s)
            x_m, y_m, uncertainty_m = estimate_position(self.grid, particles)
            update.events.extend(zones.update_position(frame.time_s, (x_m, y_m)))
            update.positions.append(Position(frame.time_s, x_m, y_m, uncertainty_m, zones.occupied_zones))
        update.notices.extend(self.pop_notices())
        return update

    def _adapt_response(self, features: Float64Array, particles: Float32Array, elapsed_s: float) -> None:
        cells = self.grid.find_cells(particles[::10, :2] + self.grid.min_m)
        self.response.add_observation(features, cells, elapsed_s)
        self._observed_s += elapsed_s
        if is_initial := self._observed_s < TRACKING.prior_selection_s:
            self._initial_features.append(features)
        if self._observed_s >= self._next_fit_s:
            min_interval_s, max_interval_s = TRACKING.refit_interval_range_s
            interval_s = min(max(self._observed_s / 4, min_interval_s), max_interval_s)
            self._next_fit_s = self._observed_s + interval_s
            self.response.decay_observations(interval_s / TRACKING.forgetting_time_constant_s)
            if is_initial:
                self.response.select_prior(self._initial_features)
            else:
                self._initial_features = []
                self.response.fit_weights()
