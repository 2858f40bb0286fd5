"""The dashboard's routes."""

import logging
import sqlite3
from pathlib import Path
from typing import Annotated, Literal

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from wavesight.core.errors import WavesightError
from wavesight.service.config.credentials import MAX_SECRET_LENGTH, RefusedError
from wavesight.service.config.dashboard import DashboardSettings
from wavesight.service.events import ALERT_TYPES, EVENT_TYPES, Appliance, describe_event, is_alert
from wavesight.service.learning.requests import LinkAction
from wavesight.service.web.backend import DashboardBackend
from wavesight.service.web.guard import COOKIE_NAME, SESSION_LIFETIME_S, GuardMiddleware, SessionStore

logger = logging.getLogger(__name__)

EventId = Annotated[int, Field(ge=0, lt=2**63)]
Secret = Annotated[str, Field(max_length=MAX_SECRET_LENGTH)]

# The timeline omits the types that repeat what another event says.
_OMITTED_TYPES = ("motion_start", "presence_start", "presence_end", "zone_exit", "zone_dwell", "replay_end")
_TYPES_BY_VIEW = {
    "all": [event_type for event_type in EVENT_TYPES if event_type not in _OMITTED_TYPES],
    "alerts": ["alarm", "pin_wrong", *ALERT_TYPES],
    "motion": ["motion_end", "intrusion", "activity", "zone_entry"],
}


class LoginRequest(BaseModel):
    """The body of `/api/login`."""

    password: Secret


class CommandRequest(BaseModel):
    """The body of `/api/alarm`."""

    action: Literal["disarm", "arm_home", "arm_away"]
    pin: Secret | None = None


class FeedbackRequest(BaseModel):
    """The body of `/api/feedback`."""

    id: EventId
    label: Literal["human", "pet", "robot", "fan"] | None
    pin: Secret | None = None


class BypassRequest(BaseModel):
    """The body of `/api/bypass`."""

    zone: str
    bypassed: bool
    pin: Secret | None = None


class ContextRequest(BaseModel):
    """The body of `/api/context`."""

    zone: str
    appliance: Appliance
    running: bool
    pin: Secret | None = None


class LinkActionRequest(BaseModel):
    """The body of `/api/link`. `action` is a method of `Controls`."""

    link: str
    action: LinkAction
    pin: Secret | None = None


def build_app(settings: DashboardSettings, backend: DashboardBackend) -> FastAPI:
    """Build the ASGI application: the JSON API under `/api/`, and the static page."""
    sessions = SessionStore(settings)
    app = FastAPI(openapi_url=None)
    app.add_middleware(GuardMiddleware, settings=settings, sessions=sessions)
    for error_type in (RequestValidationError, WavesightError, sqlite3.Error, OSError):
        app.add_exception_handler(error_type, _build_error_response)

    def require_pin_while_armed(pin: str | None) -> None:
        if backend.alarm.mode is not None:
            backend.alarm.authorize_caller(pin, "dashboard")

    @app.post("/api/login")
    def open_session(body: LoginRequest, request: Request) -> Response:
        secure = request.headers.get("origin", str(request.url)).startswith("https:")
        token = sessions.open_session(body.password)
        sessions.close_session(request)  # Otherwise the replaced cookie would outlive the next logout.
        response = JSONResponse({})
        response.set_cookie(
            COOKIE_NAME, token, SESSION_LIFETIME_S, secure=secure, httponly=True, samesite="strict"
        )
        return response

    @app.post("/api/logout")
    async def close_session(request: Request) -> Response:  # Async: it must not wait for a worker thread.
        sessions.close_session(request)
        response = JSONResponse({})
        response.delete_cookie(COOKIE_NAME)
        return response

    @app.get("/api/state")
    def get_state() -> Response:
        return JSONResponse({**backend.get_snapshot(), "has_login": sessions.login_required})

    @app.post("/api/alarm")
    def execute_command(body: CommandRequest) -> Response:
        return JSONResponse(backend.execute_command(body.action, body.pin, by="dashboard"))

    @app.post("/api/bypass")
    def set_bypass(body: BypassRequest) -> Response:
        backend.controls.set_bypass(body.zone, body.bypassed, body.pin, by="dashboard")
        return JSONResponse({})

    @app.post("/api/context")
    def set_context(body: ContextRequest) -> Response:
        if body.running:
            require_pin_while_armed(body.pin)
        backend.controls.set_context(body.zone, body.appliance, body.running, by="dashboard")
        return JSONResponse({})

    @app.post("/api/link")
    def execute_link_action(body: LinkActionRequest) -> Response:
        getattr(backend.controls, body.action)(body.link, body.pin, by="dashboard")
        return JSONResponse({})

    @app.get("/api/events")
    def list_events(
        view: Literal["all", "alerts", "motion"] = "all",
        count: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> Response:
        rows = []
        for event in backend.journal.read_latest(count, _TYPES_BY_VIEW[view]):
            rows.append({**event, "text": describe_event(event), "alert": is_alert(event)})
            if event.get("clip"):
                rows[-1]["clip"] = backend.clips.has_clip(event["id"])
        return JSONResponse(rows)

    @app.post("/api/feedback")
    def set_label(body: FeedbackRequest) -> Response:
        if body.label != "human":  # Any other label can train the link to ignore that motion.
            require_pin_while_armed(body.pin)
        backend.set_label(body.id, body.label)
        return JSONResponse({"label": body.label})

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _build_error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # FastAPI's default response would echo the PIN.
        fields = ", ".join(str(problem["loc"][-1]) for problem in error.errors())
        return JSONResponse({"error": f"missing or invalid: {fields}"}, 422)
    if isinstance(error, WavesightError):
        return JSONResponse({"error": str(error)}, 403 if isinstance(error, RefusedError) else 400)
    logger.error("storage error in %r", request.url.path, exc_info=error)
    return JSONResponse({"error": f"storage error ({getattr(error, 'strerror', error)})"}, 503)
