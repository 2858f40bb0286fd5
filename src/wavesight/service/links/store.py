"""What the monitor has learned about its links, stored across restarts."""

import json
import logging
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from wavesight.core.errors import InputError
from wavesight.service.storage.state_directory import write_durably

logger = logging.getLogger(__name__)

VERSION = 1


class LinkRecord(BaseModel, frozen=True):
    """The transmitter `id` on `source` that link `name` is bound to, or, with no name, that was adopted."""

    source: str
    id: str
    name: str | None = None
    supervised: bool = False


_RECORDS = TypeAdapter(list[LinkRecord])


class LinkStore:
    """The file `links.json`. A missing or damaged file holds no records."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.records: list[LinkRecord] = []
        self.save_error: OSError | None = None
        self.is_damaged = False
        try:
            content = json.loads(path.read_bytes())
            is_later_version = content["version"] > VERSION
            self.records = [] if is_later_version else _RECORDS.validate_python(content["links"])
        except FileNotFoundError:
            return
        except ValueError, TypeError, KeyError:  # An armed monitor must start regardless.
            logger.exception("ignoring the damaged file %s", path)
            self.is_damaged = True
            return
        if is_later_version:
            raise InputError(
                f"{path}: version {content['version']} is from a later release; upgrade wavesight"
            )

    def save_records(self, records: list[LinkRecord]) -> None:
        """Replace the stored records, unless they are unchanged. A failure is left in `save_error`."""
        try:
            if records != self.records:
                content = {"version": VERSION, "links": _RECORDS.dump_python(records)}
                write_durably(self._path, json.dumps(content, indent=1).encode())
            self.records, self.save_error = records, None
        except OSError as error:
            if self.save_error is None:
                logger.exception("cannot write %s", self._path)
            self.save_error = error
