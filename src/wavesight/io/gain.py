"""Received power: RSSI validation, and compensation for automatic gain control."""

from dataclasses import replace

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.io.array_types import Array


def mask_invalid_rssi(rssi_dbm: Array) -> Array:
    """Replace values outside [-128, 0) dBm with NaN: recorders write 0 or 1 for an unknown RSSI."""
    return np.where((rssi_dbm < 0) & (rssi_dbm >= -128), rssi_dbm, np.nan)


def correct_gain(recording: Recording) -> Recording:
    """Scale each packet so that its sum of |H|², over antennas and subcarriers, is its RSSI in milliwatts.

    Parameters
    ----------
    recording : Recording
        A link with `rssi_dbm`; otherwise `InputError` is raised.

    Returns
    -------
    Recording
        The scaled link, without the packets that have no RSSI or zero power.

    Examples
    --------
    >>> link = Recording(csi=np.ones((2, 4)), time_s=[0, 0.01], rssi_dbm=[0, 0])
    >>> correct_gain(link).csi[0, 0, 0].tolist()
    [0.5, 0.5, 0.5, 0.5]
    """
    if recording.rssi_dbm is None:
        raise InputError(f"link {recording.id} has no RSSI, which gain correction requires")
    power = np.square(np.abs(recording.csi), dtype=np.float64).sum(axis=(1, 2, 3))
    is_valid = (power > 0) & (np.abs(recording.rssi_dbm) < 200)
    scale = np.sqrt(10 ** (recording.rssi_dbm[is_valid].astype(np.float64) / 10) / power[is_valid])
    valid_packets = recording if is_valid.all() else recording[is_valid]
    return replace(valid_packets, csi=valid_packets.csi * scale.astype(np.float32)[:, None, None, None])
