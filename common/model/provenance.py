"""How a model or a report was made: the seed, the settings, the versions and hashes of the data."""

import hashlib
import json
import platform
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue

from locum.common.data.table import ImageTable
from locum.common.record import Record

# The packages that decode an image or compute on it.
_PACKAGES = ("locum", "numpy", "pillow", "pydicom", "onnxruntime", "torch", "timm")


@cache
def versions() -> dict[str, str]:
    """Python's, and those of the installed packages on which a result depends."""
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


class Step(Record):
    """One run of a command. It holds no date, so the same run gives the same file."""

    command: str
    seed: int | None = None  # None where nothing is drawn
    settings: dict[str, JsonValue] = {}  # by their names in a file, such as train.steps
    data: dict[str, str] = {}  # SHA-256, by what was hashed
    versions: dict[str, str] = Field(default_factory=versions)


def settings_of(record: Record, *names: str) -> dict[str, JsonValue]:
    """The values of these tables or keys, by dotted name. A file's folder is not recorded."""
    values = {
        f"{table}.{key}": value
        for table, entries in record.model_dump(mode="json").items()
        if isinstance(entries, dict)
        for key, value in entries.items()
    }
    return {
        name: Path(value.replace("\\", "/")).name if _is_path(name, value) else value
        for name, value in values.items()
        if name in names or name.partition(".")[0] in names
    }


def _is_path(name: str, value: Any) -> bool:
    return name == "train.weights" or (name == "model.backbone" and Path(value).is_dir())


def images_hash(digests: Iterable[str]) -> str:
    """Of a set of images' pixels, whatever their names and their order."""
    return _hash(sorted(digests))


def table_hash(table: ImageTable) -> str:
    """The same with their labels, and with which of them share a patient. No ID goes into it."""
    rows = sorted(table, key=lambda row: row.digest)
    firsts: dict[str, str] = {}
    return _hash(sorted((r.digest, r.label, firsts.setdefault(r.group, r.digest)) for r in rows))


def _hash(values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
