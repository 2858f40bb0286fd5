"""A listening socket that bounds its open connections without refusing new ones."""

import logging
import socket
import weakref
from collections import Counter
from typing import Any

logger = logging.getLogger(__name__)

# Leaves descriptors for the monitor's files; the default limit is 1024 on Linux and 256 on macOS.
MAX_CONNECTION_COUNT = 200
_MAX_EVICTIONS_PER_BURST = 4


class EvictingListener(socket.socket):
    """Above `MAX_CONNECTION_COUNT`, drops the oldest connection of the address that has the most.

    Idle connections therefore never lock out a new client. The limit applies at `accept`, so that it also
    covers connections that never begin their TLS handshake.
    """

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(fileno=listener.detach())
        self._host_by_connection: weakref.WeakKeyDictionary[socket.socket, str] = weakref.WeakKeyDictionary()
        self._eviction_count = 0

    def accept(self) -> tuple[socket.socket, Any]:
        """Accept a connection, and evict another if `MAX_CONNECTION_COUNT` are open."""
        if self._eviction_count >= _MAX_EVICTIONS_PER_BURST:
            self._eviction_count = 0
            raise BlockingIOError  # Ends the event loop's burst of accepts, so that it closes those sockets.
        connection, address = super().accept()
        hosts = {other: host for other, host in self._host_by_connection.items() if other.fileno() >= 0}
        if len(hosts) >= MAX_CONNECTION_COUNT:
            busiest_host = Counter(hosts.values()).most_common(1)[0][0]
            self._evict_connection(next(other for other, host in hosts.items() if host == busiest_host))
        self._host_by_connection[connection] = address[0]
        return connection, address

    def _evict_connection(self, connection: socket.socket) -> None:
        del self._host_by_connection[connection]
        self._eviction_count += 1
        try:
            connection.shutdown(socket.SHUT_RDWR)  # Its transport reads the end of the stream and closes it.
        except OSError as error:
            logger.debug("the evicted connection had already ended: %s", error)
