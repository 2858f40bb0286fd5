"""Source addresses: `serial:PORT`, `udp://HOST:PORT`, `feitcsi://HOST` and `replay:FILE`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, urlsplit

from wavesight.core.errors import InputError

ADDRESS_FORMS = "serial:PORT, udp://HOST:PORT, feitcsi://HOST or replay:FILE"
FEITCSI_PORT = 8008
_FEITCSI_OPTION_NAMES = ("frequency", "channel-width", "format", "mode", "mcs", "inject-delay")


@dataclass(frozen=True)
class Address:
    """A parsed source address.

    Attributes
    ----------
    kind : {"serial", "udp", "feitcsi", "replay"}
    target
        The serial device, host or file path.
    port
        The UDP port; 0 for other kinds.
    baud
        The fixed baud rate; None to detect it.
    command
        The command line that starts a FeitCSI measurement; empty for other kinds.
    """

    kind: str
    target: str
    port: int = 0
    baud: int | None = None
    command: str = ""

    def __str__(self) -> str:
        if self.kind in ("serial", "replay"):
            return f"{self.kind}:{self.target}"
        host = f"[{self.target}]" if ":" in self.target else self.target
        return f"{self.kind}://{host}:{self.port}"

    @property
    def short_name(self) -> str:
        """The file name, device name, port or host that distinguishes this source from others."""
        if self.kind in ("serial", "replay"):
            return Path(self.target).name
        return str(self.port) if self.kind == "udp" else self.target

    def resolve_relative_to(self, directory: Path) -> Self:
        """Return this address with a relative replay path resolved against `directory`."""
        if self.kind != "replay":
            return self
        return replace(self, target=str(directory / Path(self.target).expanduser()))


def parse_address(text: str) -> Address:
    """Parse a source address, or raise `InputError` with the accepted forms.

    Examples
    --------
    >>> parse_address("serial:/dev/ttyUSB0?baud=115200").baud
    115200
    """
    kind, _, remainder = text.strip().partition(":")
    kind = kind.lower()
    if kind == "replay" and remainder:
        return Address(kind, remainder)
    if kind == "serial" and remainder:
        return _parse_serial_address(remainder.removeprefix("//"))
    if kind in ("udp", "feitcsi"):
        return _parse_network_address(kind, remainder.removeprefix("//"))
    suggested_prefix = "--config " if text.lower().endswith(".toml") else "replay:"
    if re.match(r"/dev/|COM\d", text, re.IGNORECASE):
        suggested_prefix = "serial:"
    hint = (
        "" if "://" in text or kind in ("serial", "replay") else f"; did you mean {suggested_prefix}{text}?"
    )
    raise InputError(f"source must be {ADDRESS_FORMS}{hint}")


def _parse_serial_address(remainder: str) -> Address:
    match = re.fullmatch(r"([^?]+?)(?:(?:\?baud=|@)(\d{3,8}))?", remainder)
    if not match or (match[2] and not 300 <= int(match[2]) <= 12_000_000):
        raise InputError(
            f"source must be serial:PORT or serial:PORT?baud=N, N in [300, 12000000], got {remainder!r}"
        )
    return Address("serial", match[1], baud=int(match[2]) if match[2] else None)


def _parse_network_address(kind: str, remainder: str) -> Address:
    example = "udp://0.0.0.0:5500" if kind == "udp" else "feitcsi://HOST?frequency=5180"
    invalid_address_error = InputError(
        f"a {kind} source needs a host and a port in [1, 65535], as in {example}"
    )
    try:
        parts = urlsplit(f"//{remainder}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise invalid_address_error from None
    if kind == "feitcsi" and port is None:
        port = FEITCSI_PORT
    if not host or not port or parts.username or parts.path.strip("/") or (kind == "udp" and parts.query):
        raise invalid_address_error
    if kind == "udp":
        return Address(kind, host, port)
    # FeitCSI splits the text into a command line and exits on an unknown option.
    options = {"mode": "measure"} | dict(parse_qsl(parts.query, keep_blank_values=True))
    for name, value in options.items():
        if name not in _FEITCSI_OPTION_NAMES or not re.fullmatch(r"\w[\w-]{0,15}", value, re.ASCII):
            raise InputError(
                f"a feitcsi source accepts the options {', '.join(_FEITCSI_OPTION_NAMES)}, "
                f"each with a one-word value, got {name!r}"
            )
    command = " ".join(["feitcsi", *(f"--{name} {value}" for name, value in options.items())])
    return Address(kind, host, port, command=command)
