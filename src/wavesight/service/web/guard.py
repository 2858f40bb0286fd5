"""Access control for the dashboard: Host and Origin checks, login sessions, and request limits."""

import hashlib
import ipaddress
import secrets
import socket
import threading
import time
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wavesight.service.config.credentials import AttemptLimiter, RefusedError, verify_secret
from wavesight.service.config.dashboard import DashboardSettings, is_loopback

COOKIE_NAME = "wavesight_session"
SESSION_LIFETIME_S = 30 * 86400
MAX_BODY_BYTES = 4096
_MAX_SESSION_COUNT = 100
_PUBLIC_API_PATHS = ("/api/login", "/api/logout")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class SessionStore:
    """Browser sessions. They are held in memory, so a restart or a new password ends them all."""

    def __init__(self, settings: DashboardSettings) -> None:
        self._password_hash = settings.password_hash
        self._limiter, self._login_lock = AttemptLimiter(), threading.Lock()
        self._expiry_s_by_digest: dict[bytes, float] = {}

    @property
    def login_required(self) -> bool:
        """Whether `dashboard.password_hash` is set."""
        return self._password_hash is not None

    def open_session(self, password: str) -> str:
        """Return a new session token, or raise `RefusedError`."""
        with self._login_lock:
            self._limiter.record_attempt(time.monotonic())
            if self._password_hash and not verify_secret(password, self._password_hash.get_secret_value()):
                raise RefusedError("wrong password")
            self._limiter.clear()
            token = secrets.token_urlsafe(32)
            self._expiry_s_by_digest[_hash_token(token)] = time.monotonic() + SESSION_LIFETIME_S
            for digest in list(self._expiry_s_by_digest)[:-_MAX_SESSION_COUNT]:
                self._expiry_s_by_digest.pop(digest, None)
            return token

    def close_session(self, request: Request) -> None:
        """Revoke the request's session, if it has one."""
        self._expiry_s_by_digest.pop(_hash_token(request.cookies.get(COOKIE_NAME, "")), None)

    def is_authorized(self, request: Request) -> bool:
        """Return whether the request has a valid session or needs none."""
        expiry_s = self._expiry_s_by_digest.get(_hash_token(request.cookies.get(COOKIE_NAME, "")), 0.0)
        return not self.login_required or time.monotonic() < expiry_s


def _hash_token(token: str) -> bytes:
    """Return the SHA-256 digest, so that the timing of a lookup reveals nothing about `token`."""
    return hashlib.sha256(token.encode()).digest()


class GuardMiddleware:
    """Rejects a request before any route sees it, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, settings: DashboardSettings, sessions: SessionStore) -> None:
        self._app, self._sessions, self._proxy_names = app, sessions, set(settings.names)
        machine_name = socket.gethostname().lower()
        self._allowed_names = {machine_name, f"{machine_name}.local", settings.host, *settings.names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        rejection = self._check_request(Request(scope))
        app = JSONResponse({"error": rejection[1]}, rejection[0]) if rejection else self._app
        await app(scope, receive, send_with_headers)

    def _check_request(self, request: Request) -> tuple[int, str] | None:
        """Return the HTTP status and message that reject the request, or None."""
        headers, path = request.headers, request.scope["path"]
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        host_name = _parse_host_name(f"//{host}")
        if not self._is_allowed_host(host_name):
            return 403, "this host name is not the monitor's; list it under dashboard.names"
        same_origin = origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
        if not (same_origin or _parse_host_name(origin or "") in self._proxy_names - {host_name}):
            return 403, "pages of other sites may not use the dashboard"
        if path.startswith("/api/"):
            if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
                return 403, "pages of other sites may not use the dashboard"
            if path not in _PUBLIC_API_PATHS and not self._sessions.is_authorized(request):
                return 401, "log in first"
        if request.method not in ("GET", "HEAD"):
            # A cross-site form cannot send this content type.
            if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                return 415, "Content-Type must be application/json"
            length = headers.get("content-length", "")
            if "transfer-encoding" in headers or not length.isdecimal() or int(length) > MAX_BODY_BYTES:
                return 413, f"Content-Length must be present and at most {MAX_BODY_BYTES}"
        return None

    def _is_allowed_host(self, name: str) -> bool:
        """Return whether `name` may be the Host. IP literals are safe, since DNS rebinding needs a name."""
        if is_loopback(name) or not self._sessions.login_required:
            return is_loopback(name)
        try:
            return bool(ipaddress.ip_address(name))
        except ValueError:
            return name in self._allowed_names


def _parse_host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
