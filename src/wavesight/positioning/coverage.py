"""`coverage`: the cells in which the links are expected to detect a person."""

from dataclasses import dataclass

import numpy as np

from wavesight.core.arrays import Int64Array
from wavesight.core.errors import InputError
from wavesight.core.text import FilePath
from wavesight.positioning.grid import Grid
from wavesight.positioning.samples import Samples
from wavesight.positioning.site import Site, load_site
from wavesight.positioning.tracker import Tracker

MIN_DETECTABLE_SNR = 3.0
PLANNING_NOISE_DB2 = 0.4


@dataclass(frozen=True, eq=False)
class Coverage:
    """The result of `coverage`.

    Attributes
    ----------
    grid : Grid
        The cells; ``grid.cells_m`` has their centers.
    links : ndarray, shape (link, 2)
        Radio indices, in the order of the site's nodes.
    link_counts : ndarray, shape (cell,)
        Number of links that a person in the cell is expected to change by three times their noise.
    simulated : bool
        Whether the site is simulated.
    notices : list of str
        Warnings about the input.
    """

    grid: Grid
    links: Int64Array
    link_counts: Int64Array
    simulated: bool
    notices: list[str]

    @property
    def blind_share(self) -> float:
        """The fraction of cells that no link covers; named as in ``coverage --json``."""
        return float(np.mean(self.link_counts == 0))


def coverage(
    site: Site | FilePath, empty: Samples | FilePath | None = None, *, access_point: str | None = None
) -> Coverage:
    """Compute how many links are expected to detect a person in each cell.

    Parameters
    ----------
    site : Site or path
        Radios and walls.
    empty : Samples or path, optional
        An empty-room recording, which gives the links and their noise. By default all radio pairs are links.
    access_point : str, optional
        Without `empty`: use only the links of this radio.

    Returns
    -------
    Coverage
        Link counts per cell, for `plot_coverage`.
    """
    site = site if isinstance(site, Site) else load_site(site)
    if empty is not None and access_point is not None:
        raise InputError("give empty or access_point, not both: an empty-room recording determines the links")
    tracker = Tracker(site, _make_free_space_samples(site, access_point) if empty is None else empty)
    if empty is None:
        tracker.baseline.noise_db2[:] = PLANNING_NOISE_DB2
    link_counts = (tracker.response.compute_snr() >= MIN_DETECTABLE_SNR).sum(axis=0)
    return Coverage(tracker.grid, tracker.streams.links, link_counts, site.simulated, tracker.pop_notices())


def _make_free_space_samples(site: Site, access_point: str | None) -> Samples:
    pairs = np.transpose(np.triu_indices(len(site.nodes_m), 1))
    if access_point is not None:
        if (index := site.find_radio_index(access_point)) is None:
            raise InputError(f"access_point must be one of {', '.join(site.nodes_m)}; got {access_point!r}")
        pairs = pairs[(pairs == index).any(axis=1)]
    lengths_m = np.linalg.norm(np.diff(site.radios_m[pairs], axis=1)[:, 0], axis=1)
    tx, rx = np.array(list(site.nodes_m))[pairs.T]
    return Samples(0.0, tx, rx, -40 - 20 * np.log10(lengths_m + 0.1))
