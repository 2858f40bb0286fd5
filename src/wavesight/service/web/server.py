"""Serving the dashboard on a thread of the monitor's process."""

import logging
import socket
import ssl
import threading

import uvicorn

from wavesight.core.errors import InputError
from wavesight.service.config.dashboard import DASHBOARD_PORT, DashboardSettings
from wavesight.service.config.tls import create_tls_context
from wavesight.service.web.app import build_app
from wavesight.service.web.backend import DashboardBackend
from wavesight.service.web.listener import EvictingListener

logger = logging.getLogger(__name__)


class DashboardServer:
    """Serves the dashboard at `url` until it is closed."""

    def __init__(self, settings: DashboardSettings, backend: DashboardBackend) -> None:
        if settings.cert_file:  # Fail here with a clear message, and not later on the thread.
            create_tls_context(
                "dashboard", None, settings.cert_file, settings.key_file, ssl.Purpose.CLIENT_AUTH
            )
        config = uvicorn.Config(
            build_app(settings, backend),
            loop="asyncio:SelectorEventLoop",  # Other event loops bypass `EvictingListener.accept`.
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=1,
            ssl_certfile=settings.cert_file,
            ssl_keyfile=settings.key_file,
        )
        self._server = uvicorn.Server(config)
        listener = EvictingListener(_bind_socket(settings))
        host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
        host = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if settings.cert_file else 'http'}://{host}:{listener.getsockname()[1]}/"
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="wavesight-dashboard", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Stop the server, and wait up to 3 s for its thread."""
        self._server.should_exit = True
        self._thread.join(3)


def _bind_socket(settings: DashboardSettings) -> socket.socket:
    """Listen on the configured port; without one, on the default port or else on any free one."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    for port in [DASHBOARD_PORT, 0] if settings.port is None else [settings.port]:
        try:
            return socket.create_server((settings.host, port), family=family)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            logger.info("cannot listen on %s:%d: %s", settings.host, port, cause)
    raise InputError(f"the dashboard cannot listen on {settings.host}:{port} ({cause}); choose another port")
