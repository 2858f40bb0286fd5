import numpy as np
import pytest

from wavesight.io.reader import read, read_chunks


@pytest.fixture
def write_capture(tmp_path):
    """Write content to a file whose name does not indicate its format."""

    def write_content(content):
        path = tmp_path / "capture"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def read_content(write_capture):
    return lambda content, **options: read(write_capture(content), **options)


@pytest.fixture(scope="session")
def assert_chunks_match():
    def assert_equal_results(path, block_bytes):
        capture, chunks = read(path), list(read_chunks(path, block_bytes=block_bytes))
        for name in ("format", "packets", "skipped", "repairs", "duration_s"):
            assert getattr(chunks[-1], name) == getattr(capture, name), name
        assert {part.id for chunk in chunks for part in chunk} == {link.id for link in capture}
        for link in capture:
            parts = [part for chunk in chunks for part in chunk if part.id == link.id]
            np.testing.assert_array_equal(np.concatenate([part.csi for part in parts]), link.csi)
            np.testing.assert_array_equal(np.concatenate([part.time_s for part in parts]), link.time_s)
        fractions = [chunk.fraction_done for chunk in chunks]
        assert fractions == sorted(fractions)
        assert fractions[-1] == 1

    return assert_equal_results
