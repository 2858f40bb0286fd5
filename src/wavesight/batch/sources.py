"""Captures named by path, directory, glob or URL."""

import glob
import logging
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from wavesight.core.capture_files import find_capture_files, is_capture_file, is_capture_name
from wavesight.core.errors import InputError
from wavesight.core.text import FilePath

logger = logging.getLogger(__name__)

MAX_FILE_COUNT = 5_000_000
_HTTP_VALIDATORS = ("ETag", "Last-Modified", "Content-MD5", "Digest")


def is_url(name: str) -> bool:
    """Return whether `name` is an fsspec URL and not a local path."""
    return "://" in name


def redact_url(name: str) -> str:
    """Remove the credentials and query of a URL; a local path is unchanged."""
    return re.sub(r"(?<=://)[^/]*@|\?[^/]*=.*", "", name) if is_url(name) else name


def expand_sources(sources: Iterable[FilePath]) -> list[str]:
    """Return every capture once, in the order of `sources`.

    A source that matches nothing stays in the list, so that it gets an error of its own.
    """
    names: dict[str, str] = {}
    for source in (os.fspath(source) for source in sources):
        for name in (_expand_url(source) if is_url(source) else _expand_path(source)) or [source]:
            names.setdefault(name if is_url(name) else os.path.realpath(name), name)
        if len(names) > MAX_FILE_COUNT:
            raise InputError(f"more than {MAX_FILE_COUNT:,} files; analyze the archive in several runs")
    return list(names.values())


def _expand_path(source: str) -> list[str]:
    if Path(source).exists() and not Path(source).is_dir():
        return [source]
    matches = [source] if Path(source).exists() else glob.glob(source, recursive=True)  # noqa: PTH207
    files = [match for match in matches if Path(match).is_file() and is_capture_file(Path(match))]
    files += [str(path) for match in matches if Path(match).is_dir() for path in find_capture_files(match)]
    return sorted(set(files))


def _expand_url(source: str) -> list[str]:
    from fsspec.core import url_to_fs

    try:
        store, path = url_to_fs(source)
        if store.isfile(path):
            return [source]
        names = {name for match in store.glob(path) for name in store.find(match)}
    except Exception as error:  # Stores share no exception type; opening the source reports the cause.
        logger.debug("cannot list %s: %s", redact_url(source), type(error).__name__)
        return []
    # Stores omit the host and credentials from the paths that they list.
    first_url, *chained_urls = source.split("::")
    prefix = first_url.rstrip("/").removesuffix(path.rstrip("/"))
    return sorted("::".join([prefix + name, *chained_urls]) for name in names if is_capture_name(name))


def compute_fingerprint(name: str) -> str:
    """Return a string that changes when the file does."""
    if is_url(name):
        from fsspec.core import url_to_fs

        origin_url = name.rpartition("::")[2]
        is_http = origin_url.startswith(("http://", "https://"))
        store, path = url_to_fs(origin_url if is_http else name)
        if not is_http:
            return f"{redact_url(name)} {store.ukey(path)}"
        # Over HTTP, `ukey` depends on the URL alone. Without a validator, the file may always have changed.
        headers = store.info(path)
        validators = [headers[key] for key in _HTTP_VALIDATORS if key in headers] or uuid.uuid4()
        return f"{redact_url(name)} {store.ukey(path)} {headers.get('size')} {validators}"
    status = Path(name).stat()
    return f"{name} {Path(name).resolve()} {status.st_size} {status.st_mtime_ns}"


@contextmanager
def fetch_local_path(name: str) -> Iterator[str]:
    """Yield a local path to the capture; a URL is downloaded to a temporary file."""
    if not is_url(name):
        if Path(name).is_dir() or (glob.has_magic(name) and not Path(name).exists()):
            raise InputError(f"{name}: no capture found there; check the path")
        yield name
        return
    from fsspec.core import url_to_fs

    store, path = url_to_fs(name)
    with TemporaryDirectory() as directory:
        local_path = str(Path(directory, "capture"))
        store.get_file(path, local_path)
        yield local_path
