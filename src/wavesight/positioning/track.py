"""`locate`: the track of one person through a recording."""

from dataclasses import dataclass

import numpy as np

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.core.tables import write_table
from wavesight.core.text import FilePath
from wavesight.positioning.library import load_library
from wavesight.positioning.presence import PRESENCE
from wavesight.positioning.samples import Samples, load_sorted_samples
from wavesight.positioning.site import Site
from wavesight.positioning.smoother import Smoother
from wavesight.positioning.tracker import TRACKING, Tracker, make_no_samples_error
from wavesight.positioning.transfer import find_nearest_sources
from wavesight.positioning.zones import ZoneEvent, ZoneMonitor

METHODS = ("adaptive", "transfer")


@dataclass(frozen=True, eq=False)
class Track:
    """The result of `locate`, with one row per frame.

    Parameters
    ----------
    site : Site
        The site that was tracked.
    time_s : ndarray, shape (frame,)
        Seconds on the input's clock.
    x_m, y_m, uncertainty_m : ndarray, shape (frame,)
        Position and expected root-mean-square error in meters; NaN when nobody is present.
    zone : list of str
        Per frame, the smallest zone that contains the person, or an empty string.
    events : list of ZoneEvent
        In time order.
    notices : list of str
        Messages for the user, such as that a radio is unknown or has timed out.
    simulated : bool
        Whether the site or the samples are simulated.
    """

    site: Site
    time_s: Float64Array
    x_m: Float64Array
    y_m: Float64Array
    uncertainty_m: Float64Array
    zone: list[str]
    events: list[ZoneEvent]
    notices: list[str]
    simulated: bool

    def save(self, path: FilePath) -> None:
        """Write the rows to the CSV file `path`, replacing it if it exists."""
        estimates = {name: getattr(self, name).round(3) for name in ("x_m", "y_m", "uncertainty_m")}
        flags = {"simulated": np.ones(len(self.time_s), dtype=int)} if self.simulated else {}
        write_table(path, {"time_s": self.time_s, **estimates, "zone": self.zone, **flags})


def locate(
    site: Site | FilePath,
    rssi: Samples | FilePath,
    empty: Samples | FilePath | None = None,
    *,
    method: str = "adaptive",
    model: FilePath | None = None,
    smooth: bool = True,
) -> Track:
    """Track one person who carries no device, without labeled data from the site.

    Parameters
    ----------
    site : Site or path
        Radios, walls and zones.
    rssi : Samples or path
        The recording; see `read_rssi`.
    empty : Samples or path, optional
        At least 20 s of empty-room RSSI. By default the baseline is from the least active parts of `rssi`.
    method : {"adaptive", "transfer"}
        ``adaptive`` uses all deviation from the empty room and fits itself to the site. ``transfer`` is the
        published method, which uses only variance.
    model : path, optional
        A directory from `train_position`. By default ``transfer`` uses the bundled, simulated library.
    smooth : bool
        False gives the causal estimates of a `Tracker`.

    Returns
    -------
    Track
        Positions per frame, zone events and notices.
    """
    if method not in METHODS:
        raise InputError(f"method must be {' or '.join(METHODS)}, got {method!r}")
    if method == "transfer" and not smooth:
        raise InputError("method must be adaptive with --live (smooth=False), got 'transfer'")
    empty = None if empty is None else load_sorted_samples(empty)
    tracker, samples = Tracker(site, empty, model=model), load_sorted_samples(rssi)
    if smooth:
        smoother = Smoother(tracker, samples)
        if method == "transfer":
            library = load_library(model)[0]
            sources = find_nearest_sources(smoother.descriptors, library)
            estimates_m = smoother.locate_transferred(library, sources)
        else:
            estimates_m = smoother.locate_adaptive()
        time_s, notices = smoother.time_s, tracker.pop_notices()
    else:
        update = tracker.feed(samples.time_s, samples.tx, samples.rx, samples.rssi_dbm, samples.channel)
        update += tracker.finish()
        if not update.positions:
            raise make_no_samples_error("the RSSI recording", update.notices)
        time_s, notices = np.array([position.time_s for position in update.positions]), update.notices
        estimates_m = np.array([(row.x_m, row.y_m, row.uncertainty_m) for row in update.positions], float)
    if empty is not None and np.isnan(estimates_m).all():
        _check_recording_order(tracker, samples, empty)
    zone, events = _assign_zones(tracker.site, time_s, estimates_m)
    x_m, y_m, uncertainty_m = estimates_m.T
    simulated = tracker.site.simulated or samples.simulated
    return Track(tracker.site, time_s, x_m, y_m, uncertainty_m, zone, events, notices, simulated)


def _check_recording_order(tracker: Tracker, rssi: Samples, empty: Samples) -> None:
    activity, empty_activity = (
        tracker.baseline.measure_activity(tracker.assemble_frames(samples)) for samples in (rssi, empty)
    )
    if empty_activity - activity > TRACKING.swapped_log_ratio:
        raise InputError(
            "the RSSI recording shows nobody and fluctuates less than the empty-room recording; "
            "the two files are probably swapped, or else record the empty room again"
        )


def _assign_zones(
    site: Site, time_s: Float64Array, estimates_m: Float64Array
) -> tuple[list[str], list[ZoneEvent]]:
    monitor, names, events = ZoneMonitor(site.zones), [], []
    gap_mask = np.diff(time_s, append=np.inf) >= PRESENCE.hold_s
    for now_s, (x_m, y_m, _), precedes_gap in zip(
        time_s.tolist(), estimates_m.tolist(), gap_mask, strict=True
    ):
        events += monitor.update_position(now_s, None if np.isnan(x_m) else (x_m, y_m))
        names.append(next(iter(monitor.occupied_zones), ""))
        if precedes_gap:
            events += monitor.update_position(now_s, None)
    return names, events
