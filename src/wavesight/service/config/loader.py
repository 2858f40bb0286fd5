"""Loads the monitor's settings. Error messages name keys and never repeat values, which may be secrets."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from wavesight.core.errors import InputError
from wavesight.core.text import FilePath, read_toml
from wavesight.io.transports.address import parse_address
from wavesight.service.config.fields import MAX_NAME_LENGTH
from wavesight.service.config.names import make_slug
from wavesight.service.config.settings import VERSION, Settings

_MAX_REPORTED_ERROR_COUNT = 4


def load_settings(path: FilePath | None = None, sources: Sequence[str] = (), **overrides: Any) -> Settings:
    """Load a monitor's settings from a TOML file, from sources, or from both.

    Parameters
    ----------
    path : str or path, optional
        The TOML file. Relative paths in it are resolved against its directory.
    sources : sequence of str
        Sources to use besides the file's.
    **overrides
        Keys that replace the file's, unless they are None. A dictionary updates the section of that name.

    Returns
    -------
    Settings
        The validated settings, for `Monitor`.

    Examples
    --------
    >>> load_settings(sources=["udp://127.0.0.1:5005"], alarm={"exit_delay_s": 20}).alarm.exit_delay_s
    20.0
    """
    table = {} if path is None else read_settings_table(path)
    addresses = [parse_address(source) for source in sources]
    if path is None and addresses:
        # Concurrent monitors then have separate state directories.
        table["name"] = make_slug(f"{addresses[0].kind} {addresses[0].short_name}")[:MAX_NAME_LENGTH]
    file_sources = table.get("sources", [])
    table["sources"] = [*(file_sources if isinstance(file_sources, list) else [file_sources]), *addresses]
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            table[key] |= value
        elif value is not None:
            table[key] = value
    try:
        return Settings.model_validate(table, context=None if path is None else Path(path).parent)
    except ValidationError as error:
        message = "; ".join(map(_format_error, error.errors()[:_MAX_REPORTED_ERROR_COUNT]))
        raise InputError(message if path is None else f"{path}: {message}") from None


def read_settings_table(path: FilePath) -> dict[str, Any]:
    """Parse a settings file and check its version, without validating its keys."""
    table = read_toml(path)
    version = table.get("version", VERSION)
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{path}: settings version {version} is from a later release; upgrade wavesight")
    return table


def _format_error(error: Mapping[str, Any]) -> str:
    key_path = [part for part in error["loc"] if part != "[key]"]
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in key_path)
    if error["type"] == "extra_forbidden":
        return f"{key} is not a setting ({_suggest_correction(key_path)})"
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] in ("dict_type", "model_type"):
        return f"{key} must be a table, written {_format_table_header(key)}"
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{key}: {message}" if key else str(message)


def _suggest_correction(key_path: list[str]) -> str:
    key, is_nested = key_path[-1].lower(), len(key_path) > 1
    valid_keys = _list_section_keys(key_path[0]) if is_nested else list(Settings.model_fields)
    if f"{key}_hash" in valid_keys:
        return f"set {key}_hash to what `wavesight hash-secret` prints"
    if is_nested and key in Settings.model_fields:
        return "move it above the first [section]"
    headers = [
        _format_table_header(name) for name in Settings.model_fields if key in _list_section_keys(name)
    ]
    if headers and key not in valid_keys and f"{key}s" not in valid_keys:
        return f"move it under {' or '.join(headers)}"
    matches = difflib.get_close_matches(key, valid_keys, n=1)
    return f"did you mean {matches[0]}?" if matches else f"valid keys: {', '.join(valid_keys)}"


def _list_section_keys(section: str) -> list[str]:
    """Return the keys of a table; an empty list for a scalar setting."""
    annotation = Settings.model_fields[section].annotation
    types = (annotation, *get_args(annotation))
    models = (model for model in types if isinstance(model, type) and issubclass(model, BaseModel))
    return [key for model in models for key in model.model_fields]


def _format_table_header(section: str) -> str:
    return f"[{section}.NAME]" if section in ("links", "zones") else f"[{section}]"
