"""RSSI samples, and the reader of their table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.core.tables import read_table
from wavesight.core.text import FilePath

COLUMN_NAMES = ("time_s", "tx", "rx", "rssi_dbm", "channel")
TRUE_SPELLINGS = {"1", "1.0", "true", "True", "TRUE"}


@dataclass(frozen=True, eq=False, init=False)
class Samples:
    """RSSI samples as columns. Scalars are broadcast, and indexing with a slice or array selects rows.

    Parameters
    ----------
    time_s : array_like, shape (sample,)
        Timestamps in seconds.
    tx, rx : array_like, shape (sample,)
        Radio names, as in the site.
    rssi_dbm : array_like, shape (sample,)
        NaN for a lost packet.
    channel : array_like, shape (sample,), optional
        Channel numbers; 0 by default.
    simulated : bool
        Whether the samples are simulated.
    """

    time_s: Float64Array
    tx: NDArray[Any]
    rx: NDArray[Any]
    rssi_dbm: Float64Array
    channel: Float64Array
    simulated: bool

    def __init__(
        self, time_s: ArrayLike, tx: ArrayLike, rx: ArrayLike, rssi_dbm: ArrayLike,
        channel: ArrayLike | None = None, simulated: bool = False,
    ) -> None:  # fmt: skip
        try:
            columns = np.broadcast_arrays(
                np.array(time_s, dtype=np.float64, ndmin=1),
                np.asarray(tx),
                np.asarray(rx),
                np.asarray(rssi_dbm, dtype=np.float64),
                np.nan_to_num(np.asarray(0 if channel is None else channel, dtype=np.float64)),
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"columns must have equal length and valid types: {error}") from None
        if columns[0].ndim != 1 or not np.isfinite(columns[0]).all():
            raise InputError("time_s must be one finite number per sample")
        self.__dict__.update(zip(COLUMN_NAMES, columns, strict=True), simulated=simulated)

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Samples:
        return Samples(**{name: getattr(self, name)[rows] for name in COLUMN_NAMES}, simulated=self.simulated)


def read_rssi(path: FilePath) -> Samples:
    """Read a table of RSSI samples.

    Parameters
    ----------
    path : path
        A table with ``time_s`` (seconds or dates), ``tx``, ``rx``, ``rssi_dbm`` and optionally ``channel``.
        An empty RSSI cell is a lost packet.

    Returns
    -------
    Samples
        One array per column, shape (sample,), in file order.
    """
    table = read_table(path, required=["time_s", "tx", "rx", "rssi_dbm"])
    return Samples(
        table.parse_times_s("time_s"),
        table.get_text("tx"),
        table.get_text("rx"),
        table.parse_numbers("rssi_dbm", blank_ok=True),
        table.parse_numbers("channel", blank_ok=True) if "channel" in table else None,
        simulated="simulated" in table and not TRUE_SPELLINGS.isdisjoint(table.get_text("simulated")),
    )


def load_sorted_samples(source: Samples | FilePath) -> Samples:
    """Read `source` if it is a path, and sort the samples stably by time."""
    samples = source if isinstance(source, Samples) else read_rssi(source)
    if (np.diff(samples.time_s) >= 0).all():
        return samples
    return samples[np.argsort(samples.time_s, kind="stable")]
