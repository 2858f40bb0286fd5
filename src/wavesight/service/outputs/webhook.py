"""The webhook output. The URL is often a secret, so no message or log record contains any part of it."""

import hmac
import json
import logging
import ssl

import httpx

from wavesight.service.config.tls import create_tls_context
from wavesight.service.events import LiveEvent, describe_event, is_alert
from wavesight.service.outputs.delivery import DeliveryQueue
from wavesight.service.outputs.protocol import Output, OutputContext

logger = logging.getLogger(__name__)

_TIMEOUT_S = 10.0
# These reject one specific event, so a retry would block every later alert.
_REJECTION_STATUSES = (400, 413, 422)

# httpcore logs the host and the response's headers at DEBUG level.
for _logger_name in ("httpcore.connection", "httpcore.http11"):
    logging.getLogger(_logger_name).addFilter(lambda record: record.threadName != "wavesight-webhook")


class WebhookOutput(Output):
    """Sends each accepted event as one JSON POST."""

    name = "Webhook"

    def __init__(self, context: OutputContext) -> None:
        assert context.settings.webhook
        self._context, self._settings = context, context.settings.webhook
        self._url = self._settings.url.get_secret_value()
        uses_tls = self._url.lower().startswith("https:")
        # Unlike httpx.Client, a transport does not log the URL, follow redirects or read proxy variables.
        self._transport = httpx.HTTPTransport(
            verify=create_tls_context("webhook", self._settings.ca_file if uses_tls else None)
        )
        self.problem: str | None = None
        self.queues = [DeliveryQueue("webhook", self._send_event, self._accepts_event)]

    def _accepts_event(self, event: LiveEvent) -> bool:
        return is_alert(event) or event["type"] in self._settings.also

    def _send_event(self, event: LiveEvent) -> bool:
        text = describe_event(event, with_zone=is_alert(event))
        body = json.dumps({**event, "monitor": self._context.settings.name, "text": text})
        status = 0
        try:
            status = self._post_json(body.encode())
            problem = None if httpx.codes.is_success(status) else f"HTTP status {status}"
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            problem = _describe_error(error)
        if status in _REJECTION_STATUSES:
            self._report_problem(f"The webhook rejected event {event['id']} with status {status}")
        elif problem and not self.problem:
            self._report_problem(f"The webhook failed ({problem}); its events are queued")
        self.problem = problem
        return problem is None or status in _REJECTION_STATUSES

    def _report_problem(self, message: str) -> None:
        logger.warning("%s", message)  # No traceback: exception messages may contain the URL.
        self._context.emit("notice", reason=message)

    def _post_json(self, body: bytes) -> int:
        headers = {"Content-Type": "application/json", "User-Agent": "wavesight"}
        if self._settings.secret:
            key = self._settings.secret.get_secret_value().encode()
            headers["X-Wavesight-Signature"] = f"sha256={hmac.digest(key, body, 'sha256').hex()}"
        extensions = {"timeout": httpx.Timeout(_TIMEOUT_S).as_dict()}
        request = httpx.Request("POST", self._url, headers=headers, content=body, extensions=extensions)
        if request.url.userinfo:
            request = next(httpx.BasicAuth(request.url.username, request.url.password).auth_flow(request))
        response = self._transport.handle_request(request)
        response.close()  # The body is not read, so this also closes the connection.
        return response.status_code


def _describe_error(error: BaseException) -> str:
    """Return the underlying socket or TLS error, without any part of the URL."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__context__
    detail = getattr(cause, "reason" if isinstance(cause, ssl.SSLError) else "strerror", None)
    return detail or type(error).__name__
