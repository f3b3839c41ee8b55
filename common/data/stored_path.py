"""A path in a record. It is stored as in a URL, since a file's name need not be valid text."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote_to_bytes

from pydantic import BeforeValidator, PlainSerializer

StoredPath = Annotated[
    Path,
    BeforeValidator(lambda v: os.fsdecode(unquote_to_bytes(v)) if isinstance(v, str) else v),
    PlainSerializer(lambda path: quote(os.fsencode(path))),
]
