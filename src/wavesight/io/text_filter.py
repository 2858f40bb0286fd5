"""Normalization of text captures: wide encodings, the Unicode minus, and wrapped or quoted lines."""

import codecs
import re
from collections import Counter

from wavesight.core.text import detect_unicode_encoding

_UNICODE_MINUS = "\N{MINUS SIGN}"
_RECORD_START_PATTERN = re.compile(rb'.{0,40}?csi_data"?[,;]|\{["\']', re.IGNORECASE)
_CONTINUATION_PATTERN = re.compile(rb"[-\d,. ]{24}|[-\d,. ]*\]")
_QUOTED_LINE_PATTERN = re.compile(rb'(?:\xef\xbb\xbf)?"((?:[^"]++|"")*+)"')
_WRAP_WIDTH_RANGE = range(40, 400)
_MAX_PENDING_BYTES = 1 << 20
_MAX_TRIMMED_BYTES = 6  # A terminal may drop a trailing space, or break the line before the last word.


def _detect_wide_codec(head: bytes) -> str | None:
    sample = head[:4096]
    # ASCII in UTF-16 or UTF-32 is 50 or 75 % zeros. Other content is scanned as bytes, because the
    # noise at the start of a serial log can resemble a byte-order mark.
    is_wide = len(sample) * 0.4 < sample.count(0) < len(sample) * 0.8
    codec = detect_unicode_encoding(sample)
    return codec if is_wide and not codec.startswith("utf-8") else None


def _detect_wrap_width(lines: list[bytes]) -> int:
    """Return the width at which a terminal wrapped the records in `lines`; 0 if it did not."""
    counts = Counter(map(len, lines))
    width = max(counts, default=0)
    full_count = sum(counts[width - trimmed] for trimmed in range(_MAX_TRIMMED_BYTES))
    if width not in _WRAP_WIDTH_RANGE or full_count < max(2, 0.3 * len(lines)):
        return 0
    start_count = sum(bool(_RECORD_START_PATTERN.match(line)) for line in lines)
    continuation_count = sum(bool(_CONTINUATION_PATTERN.match(line)) for line in lines)
    return width if 0 < start_count <= 1.5 * continuation_count else 0


def _unquote_line(line: bytes) -> bytes:
    match = _QUOTED_LINE_PATTERN.fullmatch(line)
    return match[1].replace(b'""', b'"') if match else line


class TextFilter:
    """Converts a stream whose first bytes are `head` to one byte per ASCII character, one record per line."""

    def __init__(self, head: bytes) -> None:
        codec = _detect_wide_codec(head)
        self._decoder = codecs.getincrementaldecoder(codec)("replace") if codec else None
        text = head.decode(codec, "replace").encode("ascii", "replace") if codec else head
        lines = text[-(1 << 14) :].splitlines()[1:-1]
        self._wrap_width = _detect_wrap_width(lines)
        # A spreadsheet that expects another separator saves each line as one quoted cell.
        self._is_quoted = bool(lines) and all(map(_QUOTED_LINE_PATTERN.fullmatch, lines))
        self._pending, self._previous_bytes = b"", 0
        self.is_needed = bool(codec or self._wrap_width or self._is_quoted or _UNICODE_MINUS.encode() in head)

    def convert(self, block: bytes, is_final: bool) -> bytes:
        """Return the next part of the converted stream."""
        if self._decoder:
            block = self._decoder.decode(block, is_final).removeprefix("\ufeff").encode(errors="replace")
        text = self._pending + block
        end = len(text)
        if not is_final:  # A line or a character may continue in the next block.
            if self._wrap_width or self._is_quoted:
                end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            else:
                end = len(text[:-2].rstrip(b"\xe2\x88"))
            end = end if len(text) - end < _MAX_PENDING_BYTES else len(text)
        text, self._pending = text[:end], text[end:]
        if self._is_quoted:
            text = b"".join(_unquote_line(line) + b"\n" for line in text.splitlines())
        return (self._join_lines(text) if self._wrap_width else text).replace(_UNICODE_MINUS.encode(), b"-")

    def _join_lines(self, text: bytes) -> bytes:
        parts = []
        for line in text.splitlines():
            trimmed_bytes = self._wrap_width - self._previous_bytes
            is_continuation = 0 <= trimmed_bytes < _MAX_TRIMMED_BYTES and not _RECORD_START_PATTERN.match(
                line
            )
            parts += [b"\n" if not is_continuation else b" " if trimmed_bytes else b"", line]
            self._previous_bytes = len(line)
        return b"".join(parts)
