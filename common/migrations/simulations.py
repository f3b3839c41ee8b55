"""The study of a simulation that another release began, as that release took its digest."""

import json
from pathlib import Path
from typing import Any


def study_as_written(
    config_file: Path, upgraded: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any] | None:
    """The study in `config_file`, if it has all that is `given`.

    Each release has other keys and defaults, and so another digest of the same study file.
    `upgraded` is the stored study as it reads today.
    """
    written = json.loads(config_file.read_bytes())["study"]
    return written if _is_within(given, upgraded) else None


def _is_within(part: object, whole: object) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(_is_within(value, whole.get(key)) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_within, part, whole))
    return part == whole
