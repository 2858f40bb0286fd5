"""The `[mqtt]` and `[webhook]` sections."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from wavesight.service.config.fields import File, Host, Section, StringAsList

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*$", max_length=100)]
OptionalEventType = Literal[
    "link_up",
    "link_lost",
    "motion_start",
    "motion_end",
    "intrusion",
    "presence_start",
    "presence_end",
    "activity",
    "zone_entry",
    "zone_exit",
    "zone_dwell",
]


def _validate_url(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and re.fullmatch(r"[!-~]+", url)):
        raise ValueError("must be an http:// or https:// address, in ASCII and without spaces")
    return secret


class MqttSettings(Section):
    """The connection to an MQTT broker, and the topics that the monitor uses."""

    host: Host = Field(title="Broker", description="Host name or IP address of the broker.")
    port: int | None = Field(None, ge=1, le=65535, title="Port", description="1883, or 8883 with TLS.")
    username: str | None = Field(None, title="User name", description="The login at the broker.")
    password: SecretStr | None = Field(None, title="Password", description="The password of `username`.")
    tls: bool | None = Field(
        None, title="TLS", description="By default true if `port` is 8883 or a certificate is given."
    )
    ca_file: File | None = Field(
        None, title="Certificate authority", description="A PEM file that replaces the system's authorities."
    )
    cert_file: File | None = Field(None, title="Client certificate", description="A PEM file.")
    key_file: File | None = Field(None, title="Client key", description="The PEM key of `cert_file`.")
    discovery_prefix: Topic = Field(
        "homeassistant", title="Discovery prefix", description="Home Assistant's discovery prefix."
    )
    topic_prefix: Topic = Field(
        "wavesight", title="Topic prefix", description="Topics begin with this prefix and the monitor's name."
    )
    allow_disarm_without_pin: bool = Field(
        False,
        title="Allow disarming without a PIN",
        description="If no PIN is set, let every client of the broker disarm and change the alarm's mode.",
    )

    @property
    def uses_tls(self) -> bool:
        """Whether TLS is enabled, explicitly or by default."""
        return bool(self.port == 8883 or self.ca_file or self.cert_file) if self.tls is None else self.tls

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("certificates are given but tls is false; remove one or the other")
        return self


class WebhookSettings(Section):
    """An HTTP endpoint that receives each alert as a JSON POST."""

    url: Annotated[SecretStr, AfterValidator(_validate_url)] = Field(
        title="URL", description="`user:password@` in it becomes basic authentication."
    )
    secret: SecretStr | None = Field(
        None, title="Signing key", description="The key of the HMAC in `X-Wavesight-Signature`."
    )
    ca_file: File | None = Field(
        None, title="Certificate authority", description="A PEM file that replaces the system's authorities."
    )
    also: Annotated[tuple[OptionalEventType, ...], StringAsList] = Field(
        (), title="Additional events", description="Event types to send besides alerts."
    )
