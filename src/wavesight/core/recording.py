"""The one recording type. Readers normalize all vendor-specific formats to it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavesight.core.errors import InputError
from wavesight.core.packet_rate import PacketRateMeter

LIGHT_SPEED_MPS = 299_792_458.0
CARRIER_RANGE_HZ = (3e8, 1e11)
MAX_ANTENNA_COUNT, MIN_SUBCARRIER_COUNT = 8, 24  # Only for detecting transposed axes.


def validate_carrier_hz(carrier_hz: float | None) -> float | None:
    """Reject a carrier given in the wrong unit, which would scale every speed silently."""
    if carrier_hz is None:
        return None
    if not CARRIER_RANGE_HZ[0] <= carrier_hz <= CARRIER_RANGE_HZ[1]:
        raise InputError(
            f"the carrier must be 0.3 to 100 GHz, got {carrier_hz / 1e9:g} GHz; "
            "check the unit (carrier_hz=5.24e9, or --carrier-ghz 5.24)"
        )
    return float(carrier_hz)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Recording:
    """The packets of one link: one transmitter and one receiver.

    Parameters
    ----------
    csi : (packet, rx, tx, subcarrier)
        Complex channel, or real amplitudes. The tx axis, or both antenna axes, may be omitted.
    time_s : (packet,)
        Arrival times in seconds, non-decreasing, from any origin.
    carrier_hz
        Center frequency in hertz, where known.
    subcarriers : (subcarrier,)
        Signed subcarrier indices; by default 0, 1, 2 and so on.
    rssi_dbm : (packet,)
        Received power in dBm, where known.
    id
        Name of the link, the same in every chunk of a stream.
    simulated
        True when the channel came from the simulator.
    notes
        Assumptions that a user should see, such as an assumed packet rate for a file without timestamps.

    Examples
    --------
    >>> Recording(csi=np.ones((200, 52)), time_s=np.arange(200) / 100, carrier_hz=2.437e9).csi.shape
    (200, 1, 1, 52)
    """

    csi: NDArray[Any]
    time_s: NDArray[np.float64]
    carrier_hz: float | None
    subcarriers: NDArray[np.int64]
    rssi_dbm: NDArray[np.float32] | None
    id: str
    simulated: bool
    notes: tuple[str, ...]

    def __init__(
        self,
        csi: ArrayLike,
        time_s: ArrayLike,
        carrier_hz: float | None = None,
        subcarriers: ArrayLike | None = None,
        rssi_dbm: ArrayLike | None = None,
        id: str = "link",
        simulated: bool = False,
        notes: tuple[str, ...] = (),
    ) -> None:
        channel = _convert_csi(csi)
        packet_count, subcarrier_count = channel.shape[0], channel.shape[-1]
        times_s = _convert_vector("time_s", time_s, np.float64, packet_count, "packet")
        if not np.isfinite(times_s).all() or (times_s[1:] < times_s[:-1]).any():
            raise InputError("time_s must be finite and never decrease; sort the packets by time")
        indices = np.arange(subcarrier_count) if subcarriers is None else subcarriers
        if rssi_dbm is not None:
            rssi_dbm = _convert_vector("rssi_dbm", rssi_dbm, np.float32, packet_count, "packet")
        self.__dict__.update(
            csi=channel,
            time_s=times_s,
            carrier_hz=validate_carrier_hz(carrier_hz),
            subcarriers=_convert_vector("subcarriers", indices, np.int64, subcarrier_count, "subcarrier"),
            rssi_dbm=rssi_dbm,
            id=id,
            simulated=simulated,
            notes=notes,
        )

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, packets: slice | NDArray[Any]) -> Self:
        """Select packets by slice, mask or ascending indices."""
        rssi_dbm = None if self.rssi_dbm is None else self.rssi_dbm[packets]
        return replace(self, csi=self.csi[packets], time_s=self.time_s[packets], rssi_dbm=rssi_dbm)

    def __repr__(self) -> str:
        return f"Recording(id={self.id!r}, csi={self.csi.shape}, duration_s={self.duration_s:.3f})"

    @property
    def duration_s(self) -> float:
        """Time from the first packet to the last."""
        return float(self.time_s[-1] - self.time_s[0]) if len(self) else 0.0

    @property
    def rate_hz(self) -> float | None:
        """Packet rate, excluding gaps of over 2 s; None if no time elapses outside gaps."""
        return PacketRateMeter().add(self.time_s).rate_hz


def normalize_csi_shape(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape (packet, rx, tx, subcarrier) for a user's `csi` array, which may lack antenna axes."""
    message = f"`csi` must be numbers shaped (packet, rx, tx, subcarrier), got {dtype} shaped {shape}"
    if dtype.kind not in "iufc" or not 2 <= len(shape) <= 4 or 0 in shape[1:]:
        raise InputError(message)
    # Other readers put subcarriers second. Interpreted as antennas, they would hide all motion.
    if shape[-1] <= MAX_ANTENNA_COUNT and max(shape[1:]) >= MIN_SUBCARRIER_COUNT:
        has_real_imaginary_axis = dtype.kind != "c" and shape[-1] == 2
        hint = ", first joining any real and imaginary parts as csi[..., 0] + 1j * csi[..., 1]"
        raise InputError(
            f"{message}; move the subcarriers last with numpy.moveaxis{hint * has_real_imaginary_axis}"
        )
    return (*shape[:-1], *[1] * (4 - len(shape)), shape[-1])


def _convert_csi(csi: ArrayLike) -> NDArray[Any]:
    channel = np.asarray(csi)
    shape = normalize_csi_shape(channel.dtype, channel.shape)
    dtype = np.complex64 if channel.dtype.kind == "c" else np.float32
    return channel.astype(dtype, copy=False).reshape(shape)


def _convert_vector(
    name: str, values: ArrayLike, dtype: type[Any], length: int, axis_name: str
) -> NDArray[Any]:
    vector = np.asarray(values)
    if vector.dtype.kind not in "iuf" or vector.shape != (length,):
        raise InputError(
            f"{name} must hold one number per {axis_name} ({length}), "
            f"got {vector.dtype} shaped {vector.shape}"
        )
    return vector.astype(dtype, copy=False)
