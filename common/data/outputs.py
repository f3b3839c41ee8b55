"""The one check, made before any work, that writing a result destroys nothing."""

import os
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from pathlib import Path

from locum.common.data.cells import UNREAD_WORKBOOKS, is_workbook, readings
from locum.common.data.columns import COLUMN_NAMES, MAX_TITLE_ROWS, column_key
from locum.common.data.errors import DataError
from locum.common.data.folders import is_image
from locum.common.errors import InputError
from locum.common.system.files import check_writable

# A state folder is known by its settings, and by one more of its files.
_MARKS = {
    "server.json": ("source.safetensors", "tls", "inputs.sha256"),
    "site.toml": ("site.key", "policy.toml"),
}
# What a server or a site may write later, and would then take for its own.
_IN_BOTH = {"lock", "run", "audit.jsonl", "audit.end"}
_RESERVED = {
    "server.json": _IN_BOTH
    | {"heads", "tls", "cache", "sites.json", "reports.json", "server.log"}
    | {"finished", "finish-requested", "results.json", "report.html"}
    | {f"{name}.safetensors" for name in ("source", "federated", "checkpoint")},
    "site.toml": _IN_BOTH
    | {"policy.toml", "site.key", "ca.pem", "peers.json", "delivery.json", "site.log"}
    | {"site.sqlite", "site.sqlite-journal", "cache.sqlite", "models", "model.onnx"}
    | {"model.card.md", "extractor.safetensors", "received.safetensors", "adapted.safetensors"}
    | {"migrating", "weights"},
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_OLDER_TORCH = b"\x80\x02\x8a\x0al\xfc\x9c"  # how its files began before version 1.6
_PREDICTIONS = ["path", "prediction", "confidence"]


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse an output that is an input, another output, an image, a table or a state file.

    Name every file that will be written, those beside the main one too. An input may be a
    folder. `None` is passed over, so that options can be handed in as they are.
    """
    written = [path for path in outputs if path]
    for first, second in combinations(written, 2):
        one, other = _real(first), _real(second)
        if one.is_relative_to(other) or other.is_relative_to(one) or _is_same(first, second):
            raise InputError(
                f"The outputs {first} and {second} would replace each other. Rename one."
            )
    existing = [path for path in written if path.is_file()]
    # A file is in a folder under another name only if it has several names.
    is_linked = any(path.stat().st_nlink > 1 for path in existing)
    for given in _files(inputs, is_linked) if existing else ():
        if clash := next((path for path in existing if _is_same(path, given)), None):
            raise InputError(f"{clash} is also an input. Choose another name for the output.")
    for path in written:
        _check_replaceable(path)
    for path in written:
        check_writable(path)


def check_outside_state(folder: Path, resumes: bool = False) -> None:
    """Refuse a folder for results that a server or a site keeps its state in.

    A simulation's folder is a server's too, which only a command that `resumes` it may use.
    """
    real = _real(folder)
    is_resumed = resumes and (real / "inputs.sha256").exists()
    if (_is_state_folder(real) and not is_resumed) or _reserving(real):
        raise InputError(f"{folder} holds the state of a study. Choose another folder.")


def _check_replaceable(path: Path) -> None:
    real = _real(path)
    is_precious = real.is_file() and not _holds_predictions(real)
    # A link's own place counts as well as its target's.
    for place in (real, _real(path.parent) / path.name):
        owner = _reserving(place)
        if owner or (is_precious and (owner := next(_state_folders(place), None))):
            raise InputError(
                f"{path} belongs to the state folder {owner}. Write the output outside that folder."
            )
    if is_precious and is_image(real):
        raise InputError(f"{path} is an image. Choose another name for the output.")
    if is_precious and _holds_foreign_weights(real):
        raise InputError(f"{path} holds another program's weights. Choose another name.")
    if is_precious and (_is_table(real) or _is_table(path)):
        raise InputError(
            f"{path} is a table that may hold labels. Choose another name for the output."
        )


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike resolve(), it takes a loop of links.


def _is_same(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _files(inputs: Iterable[Path | None], within_folders: bool) -> Iterator[Path]:
    for given in filter(None, inputs):
        yield from given.rglob("*") if within_folders and given.is_dir() else [given]


def _is_state_folder(folder: Path) -> bool:
    exists = os.path.exists  # which is false, and no error, where we may not look
    return any(
        exists(folder / settings) and any(exists(folder / name) for name in others)
        for settings, others in _MARKS.items()
    )


def _state_folders(path: Path) -> Iterator[Path]:
    return filter(_is_state_folder, path.parents)


def _reserving(path: Path) -> Path | None:
    """The state folder in which this name is taken, whether or not the file exists yet."""
    for folder in _state_folders(path):
        name = path.relative_to(folder).parts[0].lower()
        if any(name in names and (folder / mark).exists() for mark, names in _RESERVED.items()):
            return folder
    return None


def _holds_predictions(path: Path) -> bool:
    """As `predict` wrote them, and with no column of labels added since."""
    with path.open("rb") as file:
        header = file.readline(2**16).decode("utf-8-sig", errors="replace")
    names = list(map(column_key, header.split(",")))
    return names[:3] == _PREDICTIONS and set(names).isdisjoint(COLUMN_NAMES["label"])


def _holds_foreign_weights(path: Path) -> bool:
    """As `torch.save` writes them, or in a safetensors file with no header of Locum's."""
    with path.open("rb") as file:
        start = file.read(2**16)
    if start[8:10] == b'{"':
        return b'"__metadata__":{"locum":' not in start
    return start.startswith(_OLDER_TORCH) or (start[:2] == b"PK" and b"/data.pkl" in start[:512])


def _is_table(path: Path) -> bool:
    """Labels may stand under any header, so every table with a row of data counts."""
    if is_workbook(path) or path.suffix.lower() in UNREAD_WORKBOOKS:
        return True
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        return False
    try:
        return any(
            sum(len(cells) > 1 for _, cells in islice(lines, MAX_TITLE_ROWS + 1)) > 1
            for _, lines in readings(path)
        )
    except DataError:  # A table that Locum cannot read is still somebody's work.
        return True
