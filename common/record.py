"""The base of every setting, message and stored record."""

import difflib
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from locum.common.migrations.records import upgrade


class Record(BaseModel):
    """A frozen, validated record. An unknown key is an error that names the nearest known one.

    One with a `format_version` is first brought up to date, also where it lies within another.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if current := cls.model_fields.get("format_version"):
            given = upgrade(cls, given, current.default)
        for key in given:
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, cutoff=0)
                raise ValueError(f"unknown key {key!r}; the nearest is {near[0]!r}")
        return given
