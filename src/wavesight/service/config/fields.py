"""The base class and the field types that settings sections share."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    ValidationInfo,
)

from wavesight.io.transports.address import ADDRESS_FORMS, Address, parse_address
from wavesight.service.config.credentials import HASH_PATTERN
from wavesight.service.config.names import make_slug

MAX_NAME_LENGTH = 64


class Section(BaseModel):
    """An immutable table of the settings file. Errors never repeat values, which may be secrets."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
    )


def _get_base_directory(info: ValidationInfo) -> Path:
    return Path(info.context or ".")


def _validate_name(text: str) -> str:
    if not (text.isprintable() and 0 < len(make_slug(text)) <= 200 and len(text) <= MAX_NAME_LENGTH):
        raise ValueError(f"a name needs a letter or digit, and at most {MAX_NAME_LENGTH} characters")
    return text.strip()


def _validate_source(value: object, info: ValidationInfo) -> Address:
    if isinstance(value, Address):
        return value
    if not isinstance(value, str):
        raise ValueError(f"a source must be a string ({ADDRESS_FORMS}), got {type(value).__name__}")
    return parse_address(value).resolve_relative_to(_get_base_directory(info))


def _validate_hash(secret: SecretStr) -> SecretStr:
    if not HASH_PATTERN.fullmatch(secret.get_secret_value()):
        raise ValueError("must be a hash as `wavesight hash-secret` prints it, not the secret itself")
    return secret


def _validate_host(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|([0-9a-fA-F]*:){2,7}[0-9a-fA-F.]*", text, re.ASCII):
        raise ValueError("must be a bare host name or IP address, with no scheme, login or port")
    return text.lower()


StringAsList = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Name = Annotated[str, AfterValidator(_validate_name)]
Source = Annotated[Address, PlainValidator(_validate_source)]
File = Annotated[Path, AfterValidator(lambda path, info: _get_base_directory(info) / path.expanduser())]
Hash = Annotated[SecretStr, AfterValidator(_validate_hash)]
Host = Annotated[str, Field(max_length=253), AfterValidator(_validate_host)]
