"""Reading TOML and JSON into typed records, with errors that a user can act on."""

import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from locum.common.data.text import read_text
from locum.common.errors import InputError
from locum.common.method.settings import Record

R = TypeVar("R", bound=Record)

MAX_CONFIG_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_CONFIG_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, a decimal needs a "
            "point, and a Windows path needs single quotes."
        ) from error


def validate(kind: type[R], values: object, origin: object) -> R:
    """Build a record, or list every problem of `origin` at once."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = [
            ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
            + (": " if problem["loc"] else "")
            + problem["msg"].removeprefix("Value error, ")
            for problem in error.errors()
        ]
        raise InputError(f"{origin}: " + "\n  and ".join(problems)) from error


def override(record: R, **flags: Any) -> R:
    """A record with the flags that were given. A dict of flags reaches into a table."""
    values = record.model_dump()
    for name, flag in flags.items():
        if isinstance(flag, dict):
            values[name] |= {key: value for key, value in flag.items() if value is not None}
        elif flag is not None:
            values[name] = flag
    return validate(type(record), values, "the command line")


def parse_stored(kind: type[R], text: str | bytes, origin: object) -> R:
    """Read a record that Locum wrote. One from a newer format version is refused by name."""
    try:
        values = json.loads(text)
        version = int(values["format_version"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{origin} is damaged, or was not written by Locum.") from error
    if version > (known := kind.model_fields["format_version"].default):
        raise InputError(
            f"{origin} has format version {version}, and this Locum reads up to version {known}. "
            "Upgrade Locum."
        )
    return validate(kind, values, origin)
