"""The `[dashboard]` section."""

import ipaddress
from typing import Annotated, Self

from pydantic import Field, model_validator

from wavesight.service.config.fields import File, Hash, Host, Section, StringAsList

DASHBOARD_PORT = 8765


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class DashboardSettings(Section):
    """The web server's address, login and certificate."""

    enabled: bool = Field(default=True, title="Enabled", description="Serve the dashboard.")
    host: Host = Field(
        default="127.0.0.1", title="Address", description="Any but loopback needs `password_hash`."
    )
    port: Annotated[int, Field(ge=0, le=65535)] | None = Field(
        default=None,
        title="Port",
        description=f"By default {DASHBOARD_PORT}, or a free one if that is in use.",
    )
    password_hash: Hash | None = Field(
        default=None, title="Password", description="From `wavesight hash-secret`."
    )
    names: Annotated[tuple[Host, ...], StringAsList] = Field(
        default=(), title="Host names", description="Other names in requests, such as a reverse proxy's."
    )
    cert_file: File | None = Field(
        default=None, title="Certificate", description="A PEM file; enables HTTPS."
    )
    key_file: File | None = Field(default=None, title="Private key", description="The certificate's PEM key.")

    @model_validator(mode="after")
    def _check_access_control(self) -> Self:
        if self.enabled and not self.password_hash and (self.names or not is_loopback(self.host)):
            raise ValueError(
                "an address other than loopback needs a login; "
                "set password_hash to what `wavesight hash-secret` prints"
            )
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        return self
