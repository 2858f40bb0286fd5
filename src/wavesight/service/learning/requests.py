"""Commands on a link's learned state, and the files that pass them from another process to the monitor."""

import logging
import uuid
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from wavesight.service.storage.state_directory import create_private_directory, write_durably

logger = logging.getLogger(__name__)

# Hidden, so that a backup omits it. It needs no PIN: whoever can write here can delete the alarm's state.
REQUESTS_NAME = ".requests"

LinkAction = Literal["reset_baseline", "roll_back_model", "reset_learning"]


class LinkRequest(BaseModel, frozen=True):
    """One command; `by` names its caller."""

    action: LinkAction
    link: str
    by: str


def write_request(state_directory: Path, request: LinkRequest) -> Path:
    """Leave `request` for the running monitor, which deletes the returned file when it has read it."""
    path = state_directory / REQUESTS_NAME / f"{uuid.uuid7().hex}.json"
    create_private_directory(path.parent)
    write_durably(path, request.model_dump_json().encode())
    return path


def pop_requests(state_directory: Path) -> list[LinkRequest]:
    """Read and delete the waiting requests, oldest first."""
    requests = []
    for path in sorted((state_directory / REQUESTS_NAME).glob("*.json")):
        try:
            content = path.read_bytes()
            path.unlink()
            requests.append(LinkRequest.model_validate_json(content))
        except OSError, ValueError:
            logger.debug("ignoring the request %s", path, exc_info=True)
    return requests
