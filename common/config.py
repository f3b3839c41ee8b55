"""Reading TOML and JSON into typed records, with errors that a user can act on."""

import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from locum.common.data.text import read_text
from locum.common.errors import InputError
from locum.common.record import Record
from locum.common.system.files import write_file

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
        found = error.errors()
        parents = {problem["loc"][:end] for problem in found for end in range(len(problem["loc"]))}
        problems = [
            ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
            + (": " if problem["loc"] else "")
            + _cause(kind, problem["msg"])
            for problem in found
            # Pydantic also calls a list too short when its only items are at fault.
            if not (problem["type"] == "too_short" and problem["loc"] in parents)
        ]
        raise InputError(f"{origin}: " + "\n  and ".join(problems)) from error


def _cause(kind: type[Record], message: str) -> str:
    """A line that is added at the end of a TOML file lands in its last table."""
    for key in kind.model_fields:
        if f"unknown key {key!r}" in message:
            return f"{key!r} does not belong in this table. Move it above the first [heading]."
    return message.removeprefix("Value error, ")


def override(record: R, origin: str = "the command line", /, **flags: Any) -> R:
    """A record with the flags that were given. A dict of flags reaches into a table."""
    values = record.model_dump(exclude_unset=True)
    for name, flag in flags.items():
        if isinstance(flag, dict):
            given = {key: value for key, value in flag.items() if value is not None}
            values[name] = values.get(name, {}) | given
        elif flag is not None:
            values[name] = flag
    return validate(type(record), values, origin)


def read_stored(kind: type[R], path: Path) -> R:
    return parse_stored(kind, read_text(path), path)


def write_stored(path: Path, record: Record) -> None:
    write_file(path, record.model_dump_json(indent=2) + "\n")


def write_toml(path: Path, record: Record, heading: str) -> None:
    import tomli_w  # not part of the base install

    values = record.model_dump(mode="json", exclude_none=True)
    write_file(path, f"# {heading}\n{tomli_w.dumps(values)}")


def parse_stored(kind: type[R], text: str | bytes, origin: object) -> R:
    """Read a record that any release of Locum wrote."""
    try:
        values = json.loads(text)
        int(values["format_version"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{origin} is damaged, or was not written by Locum.") from error
    return validate(kind, values, origin)
