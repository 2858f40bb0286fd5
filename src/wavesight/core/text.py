"""Reading text files: decompression, the one decoding policy, and TOML."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from xopen import xopen

from wavesight.core.errors import InputError

logger = logging.getLogger(__name__)

FilePath = str | os.PathLike[str]

MAX_TEXT_BYTES = 1 << 30
MAX_TOML_BYTES = 1 << 20

# Bytes that Western European text does not contain: those undefined in Windows-1252, three non-ASCII bytes
# in a row, and a word other than "à" that has no ASCII letter.
_NOT_WINDOWS_1252 = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{3}|(?<![A-Za-z\xc0-\xff])(?!\xe0 )[\xc0-\xff]+(?![A-Za-z\xc0-\xff])"
)


@contextmanager
def open_bytes(path: FilePath) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Yield a file's decompressed stream (gzip, xz, bzip2 or zstd) and its raw stream."""
    # The raw stream has no name, so that xopen detects compression from the content and not the extension.
    with (
        open(path, "rb") as file,  # noqa: PTH123
        open(file.fileno(), "rb", closefd=False) as raw_stream,
        xopen(raw_stream, "rb", threads=0) as decompressed_stream,
    ):
        yield decompressed_stream, raw_stream


def detect_unicode_encoding(content: bytes) -> str:
    """Return the UTF-8, UTF-16 or UTF-32 codec that the first four bytes imply; it removes any BOM."""
    return json.detect_encoding(content)


def decode_text(content: bytes, name: object) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, or else Western European text in Windows-1252.

    Other code pages raise an `InputError` that names the file as `name`: on a few words, statistical
    detectors confuse them with each other.
    """
    try:
        return content.decode(detect_unicode_encoding(content))
    except UnicodeDecodeError as error:
        if error.encoding != "utf-8" or _NOT_WINDOWS_1252.search(content):
            line_number = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{name}, line {line_number}: the text encoding is not UTF-8, UTF-16 or Windows-1252; "
                'save the file as UTF-8 (in Excel, "CSV UTF-8")'
            ) from None
    # Excel exports this encoding by default, and version 1 settings and site files may use it.
    logger.warning("%s is not UTF-8 and was decoded as Windows-1252; save it as UTF-8 if names differ", name)
    return content.decode("cp1252")


def read_text(path: FilePath, *, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a whole file with `decode_text`. `limit_bytes` applies after decompression."""
    with open_bytes(path) as (stream, _):
        try:
            content = stream.read(limit_bytes + 1)
        except Exception as error:  # The decompressors' exceptions share no base class.
            raise InputError(f"{path}: cannot be read ({error}); copy or compress it again") from error
    if len(content) > limit_bytes:
        raise InputError(f"{path}: larger than the limit of {limit_bytes / 2**20:g} MiB; split it")
    return decode_text(content, path)


def read_toml(path: FilePath, *, limit_bytes: int = MAX_TOML_BYTES) -> dict[str, Any]:
    """Parse a TOML file that may have any line ending, and no-break spaces pasted from a web page."""
    import tomllib  # Deferred: reading a capture does not need it.

    text = re.sub(r"\r+\n?", "\n", read_text(path, limit_bytes=limit_bytes))
    try:
        try:
            return tomllib.loads(text)  # Unmodified first: a password may contain a no-break space.
        except tomllib.TOMLDecodeError:
            return tomllib.loads(text.replace("\xa0", " "))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: not valid TOML: {error}; put text in straight quotes (single for a Windows path)"
        ) from None
    except RecursionError:
        raise InputError(f"{path}: not valid TOML: brackets are nested too deeply") from None
