"""A simulated site for positioning, in the files that `locate` and `train position` read."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from wavesight.core.arrays import Float64Array
from wavesight.core.files import write_atomically
from wavesight.core.outputs import guard_outputs
from wavesight.core.ranges import check_range
from wavesight.core.tables import write_table
from wavesight.core.text import FilePath
from wavesight.simulation import site_plan
from wavesight.simulation.site_radio import compute_link_power_dbm

type Columns = dict[str, NDArray[Any]]

EMPTY_DURATION_S = 30.0
NOISE_STD_DB = 0.5
RADIO_GAIN_STD_DB = 2.0
LOSS_FRACTION = 0.02
SENSITIVITY_DBM = -95.0
FURNITURE_PER_M2 = 0.25
# The torso sways, also while standing.
SWAY_STD_M, SWAY_TIME_CONSTANT_S = 0.02, 1.0
MAX_ROW_COUNT = 20_000_000


@dataclass(frozen=True)
class SimulatedSite:
    """The result of `simulate_site`.

    Attributes
    ----------
    plan : SitePlan
        Walls, rooms and doors.
    nodes_m : dict
        The (x, y) position of each radio, by name.
    rssi, empty : dict of ndarray, shape (row,)
        ``time_s``, ``tx``, ``rx``, ``rssi_dbm`` and ``channel``, during the walk and on the empty floor.
    truth : dict of ndarray, shape (time,)
        ``time_s``, ``x_m`` and ``y_m`` of the walk.
    """

    plan: site_plan.SitePlan
    nodes_m: dict[str, tuple[float, float]]
    rssi: Columns
    empty: Columns
    truth: Columns

    def save(self, folder: FilePath, *, force: bool = False) -> None:
        """Write site.toml, rssi.csv, empty.csv and truth.csv.

        Parameters
        ----------
        folder : path-like
            The output directory.
        force : bool
            Also replace existing files that are not unmodified outputs of the simulator.
        """
        lines = ["simulated = true", "walls = ["]
        for wall_m, material in zip(self.plan.walls_m.tolist(), self.plan.materials, strict=True):
            lines.append(f"    {wall_m},  # {material}")
        lines += ["]", "", "[nodes]", *(f"{name} = {list(xy_m)}" for name, xy_m in self.nodes_m.items())]
        for number, room_m in enumerate(self.plan.rooms_m, start=1):
            lines += ["", f"[zones.room{number}]", f"corners = {room_m.reshape(2, 2).tolist()}"]
        site_path = Path(folder, "site.toml")
        tables = {Path(folder, f"{name}.csv"): getattr(self, name) for name in ("rssi", "empty", "truth")}
        with guard_outputs("simulate", [site_path, *tables], force=force):
            with write_atomically(site_path) as temporary_path:
                temporary_path.write_text("\n".join(lines) + "\n", encoding="utf-8")
            for path, columns in tables.items():
                write_table(path, columns | {"simulated": np.ones_like(columns["time_s"], int)})


def simulate_site(
    size_m: tuple[float, float] = (7.9, 10.4),
    *,
    duration_s: float = 120.0,
    receivers: int = 10,
    mesh: bool = False,
    channels: int = 1,
    rate_hz: float = 10.0,
    speed_mps: float = 0.9,
    seed: int = 0,
) -> SimulatedSite:
    """Simulate the RSSI of a floor's links while one person walks, for `locate` and `train_position`.

    Parameters
    ----------
    size_m : tuple of float
        Width and depth of the floor, each 3 to 40 m.
    duration_s : float
        Length of the walk, 2 to 7200 s.
    receivers : int
        Number of radios besides the access point, 2 to 40.
    mesh : bool
        If true, every pair of radios is a link. Otherwise every link starts at the access point.
    channels : int
        Number of channels, spread over the 2.4 GHz band, 1 to 13.
    rate_hz : float
        Sampling rate of each link and channel, 0.5 to 100 Hz.
    speed_mps : float
        Mean walking speed, 0.05 to 3 m/s.
    seed : int

    Returns
    -------
    SimulatedSite
        Its `save` method writes the files.

    Examples
    --------
    >>> list(simulate_site(duration_s=2, receivers=2).nodes_m)
    ['ap', 'r1', 'r2']
    """
    link_count = receivers * (receivers + 1) // 2 if mesh else receivers
    for side_m in size_m:
        check_range("size_m", side_m, 3, 40)
    check_range("duration_s", duration_s, 2, 7200)
    check_range("receivers", receivers, 2, 40)
    check_range("channels", channels, 1, 13)
    check_range("rate_hz", rate_hz, 0.5, 100)
    check_range("speed_mps", speed_mps, 0.05, 3)
    row_count = link_count * channels * (duration_s + EMPTY_DURATION_S) * rate_hz
    check_range("the number of rows", row_count, 1, MAX_ROW_COUNT)
    rng = np.random.default_rng(seed)
    plan = site_plan.sample_site_plan(size_m, rng)
    radios_m = site_plan.sample_radio_positions(plan, receivers, rng)
    furniture_m = site_plan.sample_floor_points(plan, round(FURNITURE_PER_M2 * size_m[0] * size_m[1]), rng)
    gains_db = rng.normal(0, RADIO_GAIN_STD_DB, len(radios_m))
    walk_s, empty_s = (np.arange(0, end_s, 1 / rate_hz).round(4) for end_s in (duration_s, EMPTY_DURATION_S))
    track_m = site_plan.sample_walk(plan, walk_s, speed_mps, rng)
    pole = np.exp(-1 / rate_hz / SWAY_TIME_CONSTANT_S)
    sway_m = lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(0, SWAY_STD_M, track_m.shape), axis=0)

    channel_numbers = np.linspace(1, 13, channels).round().astype(int)
    carriers_hz = 2.407e9 + 5e6 * channel_numbers
    links = np.array(list(combinations(range(len(radios_m)), 2))[:link_count])
    link_powers_dbm = [
        compute_link_power_dbm(plan, furniture_m, radios_m[tx], radios_m[rx], track_m + sway_m, carriers_hz)
        for tx, rx in links
    ]
    power_dbm = np.stack(link_powers_dbm, axis=1) + gains_db[links].sum(axis=1, keepdims=True)
    names = np.array(["ap", *(f"r{number}" for number in range(1, len(radios_m)))], dtype=object)

    def sample_rssi(time_s: Float64Array, true_dbm: Float64Array) -> Columns:
        rssi_dbm = (true_dbm + rng.normal(0, NOISE_STD_DB, true_dbm.shape)).round()
        received = (rng.random(true_dbm.shape) > LOSS_FRACTION) & (rssi_dbm >= SENSITIVITY_DBM)
        row, link, channel = np.nonzero(received)
        tx, rx = names[links[link]].T
        columns = time_s[row], tx, rx, rssi_dbm[received].astype(int), channel_numbers[channel]
        return dict(zip(("time_s", "tx", "rx", "rssi_dbm", "channel"), columns, strict=True))

    return SimulatedSite(
        plan,
        {name: (x_m, y_m) for name, (x_m, y_m) in zip(names, radios_m.tolist(), strict=True)},
        sample_rssi(walk_s, power_dbm[1:]),
        sample_rssi(empty_s, power_dbm[:1].repeat(len(empty_s), axis=0)),
        {"time_s": walk_s, "x_m": track_m[:, 0].round(3), "y_m": track_m[:, 1].round(3)},
    )
