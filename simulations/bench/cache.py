"""Results on disk, under the name of all that made them. This is how a benchmark resumes."""

import ast
import hashlib
import io
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import locum.client.adapt
import locum.common.method
import locum.server.training
from locum.common.system.files import write_file

Arrays = dict[str, NDArray[Any]]

BENCH = Path(__file__).parent
_COMMON, _CLIENT, _SERVER = (
    Path(package.__path__[0]).parent
    for package in (locum.common.method, locum.client.adapt, locum.server.training)
)
# A change in these trains no source model anew. Its own settings count by their values.
_ADAPTATION = {"increment", "mmd", "projection", "rap", "replay", "sap", "shift"}
_ADAPTATION |= {"expectation", "familiarity", "labels", "shares", "site_adapter", "site_space"}
_ADAPTATION |= {"settings", "statistics", "tail_training"}

SOURCE_CODE = (
    *(path for path in _COMMON.glob("method/*.py") if path.stem not in _ADAPTATION),
    *_SERVER.glob("training/*.py"),
    BENCH / "sources.py",
)
METHOD_CODE = (
    *_COMMON.glob("method/*.py"),
    *_COMMON.glob("model/*.py"),
    *_COMMON.glob("protocol/**/*.py"),
    *_CLIENT.glob("adapt/*.py"),
    *_CLIENT.glob("data/*.py"),
    *_CLIENT.glob("federation/*.py"),
    *_SERVER.glob("study/*.py"),
    *_SERVER.glob("training/*.py"),
    BENCH / "ours.py",
    BENCH / "secure_sum.py",
)


def digest(*parts: object) -> str:
    """Arrays count by their content, and all else as it prints."""
    total = hashlib.sha256()
    for part in parts:
        content = part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode()
        total.update(hashlib.sha256(content).digest())
    return total.hexdigest()[:24]


def code_digest(files: Iterable[Path]) -> str:
    return digest(*sorted(map(_meaning, set(files))))


@cache
def _meaning(file: Path) -> str:
    """Comments, docstrings and layout change no result."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return digest(ast.dump(tree))


def remembered(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    if not path.exists():
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **compute())
        write_file(path, content.getvalue())
    with np.load(path) as stored:
        return dict(stored)
