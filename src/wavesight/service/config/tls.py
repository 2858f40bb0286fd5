"""TLS contexts from the files that the settings name."""

import ssl
from pathlib import Path

from wavesight.core.errors import InputError


def create_tls_context(
    section: str,
    ca_file: Path | None = None,
    cert_file: Path | None = None,
    key_file: Path | None = None,
    purpose: ssl.Purpose = ssl.Purpose.SERVER_AUTH,
) -> ssl.SSLContext:
    """Create a context; by default a client's, which verifies the server's certificate and host name."""
    try:
        context = ssl.create_default_context(purpose, cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        paths = ", ".join(str(path) for path in (ca_file, cert_file, key_file) if path)
        raise InputError(
            f"[{section}] cannot load {paths} ({error.strerror}); give PEM files with no passphrase"
        ) from None
    return context
