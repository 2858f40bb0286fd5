"""The parts of a stream id, which reads `TRANSMITTER[@RECEIVER][/KIND]`."""

import re

_MAC_ADDRESS = re.compile(r"([0-9a-f]{2}:){5}[0-9a-f]{2}")


def get_transmitter_id(stream_id: str) -> str:
    """Return `TRANSMITTER[@RECEIVER]`: the id without the shape, frame type and channel."""
    return stream_id.partition("/")[0]


def get_receiver_id(stream_id: str) -> str:
    """Return the receiving board's id; an empty string if that board is the source itself.

    Examples
    --------
    >>> [get_receiver_id(id) for id in ("02:00:00:00:00:01/ht20", "02:00:00:00:00:01@10.0.0.2", "node-3")]
    ['', '10.0.0.2', 'node-3']
    """
    transmitter, _, receiver = get_transmitter_id(stream_id).partition("@")
    # Firmware that does not name the transmitter is identified by its own node number or IP address.
    return receiver or ("" if _MAC_ADDRESS.fullmatch(transmitter) else transmitter)
