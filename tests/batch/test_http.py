"""Resuming an archive run whose captures are on an HTTP server."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import wavesight
from tests.io.samples import SAMPLES


class HandlerWithoutValidator(SimpleHTTPRequestHandler):
    def send_header(self, keyword, value):
        if keyword != "Last-Modified":
            super().send_header(keyword, value)


@pytest.mark.parametrize(
    ("handler", "resumed_count"), [(SimpleHTTPRequestHandler, 1), (HandlerWithoutValidator, 0)]
)
def test_file_is_resumed_only_if_server_shows_it_unchanged(handler, resumed_count, tmp_path):
    pytest.importorskip("aiohttp", reason="fsspec needs aiohttp for HTTP")
    path = tmp_path / "capture.dat"
    path.write_bytes(SAMPLES["intel"].content)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/capture.dat"
        analyze = partial(wavesight.analyze_archive, [url], tmp_path / "out", jobs=1)
        try:
            assert len(analyze().parts) == 1
            assert analyze().resumed == resumed_count
            path.write_bytes(SAMPLES["intel little-endian lengths"].content)  # The size is the same.
            os.utime(path, (0, path.stat().st_mtime + 5))
            assert analyze().resumed == 0
        finally:
            server.shutdown()
