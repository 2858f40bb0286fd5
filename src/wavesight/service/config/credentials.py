"""Hashed PINs and passwords, and the rate limit on attempts."""

import hashlib
import hmac
import re
import secrets
import unicodedata
from dataclasses import dataclass

from wavesight.core.errors import InputError, WavesightError

HASH_PATTERN = re.compile(r"scrypt1:[0-9a-f]{32}:[0-9a-f]{64}")
MIN_SECRET_LENGTH = 4
MAX_SECRET_LENGTH = 256
_LOCKOUT_FAILURE_COUNT = 5
_INITIAL_LOCKOUT_S = 60.0
_MAX_LOCKOUT_S = 3600.0


class RefusedError(WavesightError):
    """A command or login was refused: its PIN or password is missing or wrong, or attempts are locked out."""


def hash_secret(secret: str) -> str:
    """Hash a PIN or password with a random salt.

    Parameters
    ----------
    secret : str
        4 to 256 characters.

    Returns
    -------
    str
        The value for `pin_hash` or `password_hash` in the settings.

    Examples
    --------
    >>> hash_secret("246810").startswith("scrypt1:")
    True
    """
    if not MIN_SECRET_LENGTH <= len(secret) <= MAX_SECRET_LENGTH:
        raise InputError(
            f"a PIN or password must have {MIN_SECRET_LENGTH} to {MAX_SECRET_LENGTH} characters, "
            f"got {len(secret)}"
        )
    salt = secrets.token_bytes(16)
    return f"scrypt1:{salt.hex()}:{_compute_digest(secret, salt)}"


def verify_secret(secret: str, secret_hash: str) -> bool:
    """Return whether `secret` matches `secret_hash`, in constant time."""
    _, salt, digest = secret_hash.split(":")
    return hmac.compare_digest(_compute_digest(secret, bytes.fromhex(salt)), digest)


def _compute_digest(secret: str, salt: bytes) -> str:
    normalized = unicodedata.normalize("NFKC", secret).encode(errors="replace")
    # Of OWASP's equivalent scrypt settings, one that needs only 16 MiB.
    return hashlib.scrypt(normalized, salt=salt, n=2**14, r=8, p=5, dklen=32).hex()


@dataclass
class AttemptLimiter:
    """Locks out for a minute after five failures, and doubles that with each further failure.

    The field names are keys of the stored alarm record.
    """

    failures: int = 0
    locked_until_s: float = 0.0

    @property
    def lock_s(self) -> float:
        """The lockout duration after the latest failure."""
        excess_count = self.failures - _LOCKOUT_FAILURE_COUNT
        if excess_count < 0:
            return 0.0
        return min(_INITIAL_LOCKOUT_S * 2.0 ** min(excess_count, 16), _MAX_LOCKOUT_S)

    def record_attempt(self, now_s: float) -> None:
        """Count an attempt as failed before it is verified, so that killing the process gains no retry."""
        if now_s < self.locked_until_s:
            raise RefusedError(f"too many wrong attempts; try again in {self.locked_until_s - now_s:.0f} s")
        self.failures += 1
        if self.lock_s:
            self.locked_until_s = now_s + self.lock_s

    def clear(self) -> None:
        """Reset the failure count, after a correct attempt."""
        self.failures, self.locked_until_s = 0, 0.0
