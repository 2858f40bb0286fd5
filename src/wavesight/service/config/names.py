"""Normalization of user-given names and link ids."""

import re
import unicodedata


def make_slug(name: str) -> str:
    """Convert `name` to `[a-z0-9_]`, for MQTT topics and directories. Non-ASCII becomes code points."""
    ascii_name = "".join(c if c.isascii() else f"u{ord(c):x}" for c in name.lower())
    return re.sub(r"[^a-z0-9]+", "_", ascii_name).strip("_")


def normalize_zone_name(name: str) -> str:
    """Return a zone's identity: `name` without differences in letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


def normalize_link_id(link_id: str) -> str:
    """Return `link_id` without differences in the notation of a MAC address."""
    return link_id.strip().lower().replace("-", ":")
