"""An open capture file: its first bytes for format detection, then its content in blocks."""

import logging
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Any

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.text import FilePath, open_bytes
from wavesight.io.array_types import Bytes
from wavesight.io.text_filter import TextFilter

logger = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 22
MAX_SPOOLED_BYTES = 1 << 33
_DECOMPRESSION_STEP_BYTES = 1 << 15
_HEAD_SIZES_BYTES = (1 << 14, 1 << 18, 1 << 22)

# Takes a block and whether it is the last; returns the decoded items and the number of bytes consumed.
type BlockDecoder[T] = Callable[[Bytes, bool], tuple[list[T], int]]


class InputFile(ExitStack):
    """An open file, decompressed transparently.

    Attributes
    ----------
    head
        The first bytes of the content.
    has_more
        Whether the content may continue after `head`.
    decompression_error
        Why decompression stopped early; empty if it did not. The content before that point is still read.
    progress
        The fraction of the file that has been read.
    """

    def __init__(self, path: FilePath, block_bytes: int = BLOCK_BYTES) -> None:
        super().__init__()
        self._content, self._raw_file = self.enter_context(open_bytes(path))
        self._raw_size_bytes = os.fstat(self._raw_file.fileno()).st_size
        self._head_sizes = iter(_HEAD_SIZES_BYTES)
        self.block_bytes = block_bytes
        self.head, self.has_more = b"", True
        self.decompression_error = ""
        self.progress = 0.0
        self.extend_head()

    def extend_head(self) -> bool:
        """Extend `head`, for files with leading foreign content. Return False if no bytes were added."""
        extension = bytearray(max(next(self._head_sizes, 0) - len(self.head), 0))
        count = self._read_into(memoryview(extension))
        self.head += extension[:count]
        self.has_more &= count == len(extension)
        if count:
            vars(self).pop("text", None)
            vars(self).pop("decoded_head", None)
        return count > 0

    @cached_property
    def decoded_head(self) -> bytes:
        """`head` as `TextFilter` converts it."""
        text_filter = TextFilter(self.head)
        return text_filter.convert(self.head, True) if text_filter.is_needed else self.head

    @cached_property
    def text(self) -> bytes:
        """`decoded_head` in lower case."""
        return self.decoded_head.lower()

    @cached_property
    def members(self) -> list[str]:
        """The member names of a zip archive; empty for other files."""
        return self.archive.namelist() if self.head.startswith(b"PK\3\4") else []

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        """The content, opened as a zip archive."""
        try:
            return self.enter_context(zipfile.ZipFile(self.seekable))
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise InputError(f"the archive is damaged or truncated ({error}); copy it again") from error

    @cached_property
    def seekable(self) -> IO[bytes]:
        """The content as a seekable file, for containers that need random access."""
        if self._content is self._raw_file and self._raw_file.seekable():
            return self._raw_file
        spool = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        spool.write(self.head)
        block = memoryview(bytearray(BLOCK_BYTES))
        while count := self._read_into(block):
            spool.write(block[:count])
            if spool.tell() > MAX_SPOOLED_BYTES:
                raise InputError("the decompressed archive exceeds the limit of 8 GiB; decompress it first")
        return spool

    def decode_blocks[T](self, decode: BlockDecoder[T], *, text: bool = False) -> Iterator[T]:
        """Feed the content to `decode` in blocks. Each block overwrites the buffer of the previous one."""
        text_filter = TextFilter(self.head) if text else None
        buffer = np.empty(2 * self.block_bytes + 16, np.uint8)
        head, pending_bytes, is_final = memoryview(self.head), 0, False
        while not is_final:
            if len(buffer) < pending_bytes + self.block_bytes + 16:
                buffer = np.concatenate(
                    [buffer[:pending_bytes], np.empty(pending_bytes + self.block_bytes + 16, np.uint8)]
                )
            destination = buffer[pending_bytes:].data[: self.block_bytes]
            count = min(len(head), len(destination))
            destination[:count], head = head[:count], head[count:]
            count += self._read_into(destination[count:])
            is_final = count < self.block_bytes
            if text_filter and text_filter.is_needed:
                block = np.frombuffer(text_filter.convert(bytes(destination[:count]), is_final), np.uint8)
                buffer, count = np.concatenate([buffer[:pending_bytes], block]), len(block)
            if self._raw_size_bytes:
                self.progress = min(self._raw_file.tell() / self._raw_size_bytes, 1.0)
            results, consumed_bytes = decode(buffer[: pending_bytes + count], is_final)
            yield from results
            pending_bytes += count - consumed_bytes
            buffer[:pending_bytes] = buffer[consumed_bytes : consumed_bytes + pending_bytes]

    def _read_into(self, destination: memoryview) -> int:
        content: Any = self._content
        is_compressed = self._content is not self._raw_file
        filled_bytes = 0
        while filled_bytes < len(destination) and not self.decompression_error:
            try:
                if not is_compressed:
                    count = content.readinto1(destination[filled_bytes:])
                else:  # A failing decompressor discards its output from that call, so reads are small.
                    data = content.read1(min(len(destination) - filled_bytes, _DECOMPRESSION_STEP_BYTES))
                    count = len(data)
                    destination[filled_bytes : filled_bytes + count] = data
            except Exception as error:  # Each decompressor raises its own exception types.
                if not is_compressed:
                    raise
                logger.info("Decompression stopped early: %s", error)
                self.decompression_error = str(error)
                break
            if not count:
                break
            filled_bytes += count
        return filled_bytes
