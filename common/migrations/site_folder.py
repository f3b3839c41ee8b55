"""A site's folder of 0.1.0 or 0.2.0, whose many files become one store.

A kill at any point loses nothing. The settings change first, so that an earlier Locum refuses
the folder. The store then appears whole, and only after that are the old files deleted.
"""

import json
import os
import re
import shutil
import sqlite3
import tomllib
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout
from safetensors import safe_open
from safetensors.numpy import save

from locum.common.data.text import read_text
from locum.common.errors import InputError
from locum.common.migrations.records import EARLIER_FLOOR, without_removed_settings
from locum.common.system.files import replacing, write_file
from locum.common.system.state_folders import FolderInUseError, exclusive

# The triggers keep the counts, so that saving a label never has to go through the others.
SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (name TEXT PRIMARY KEY, json TEXT NOT NULL, arrays BLOB);
CREATE TABLE IF NOT EXISTS labels (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, who TEXT NOT NULL, image TEXT NOT NULL,
    content TEXT NOT NULL, label TEXT NOT NULL, undone TEXT,
    kind TEXT NOT NULL DEFAULT 'first', overrules TEXT NOT NULL DEFAULT ''
);
CREATE TABLE IF NOT EXISTS listed (image TEXT PRIMARY KEY, label TEXT, is_held_out INTEGER);
CREATE INDEX IF NOT EXISTS by_image ON labels (image);
CREATE INDEX IF NOT EXISTS by_person ON labels (who, id) WHERE undone IS NULL;
CREATE TABLE IF NOT EXISTS tallies (
    who TEXT, label TEXT, given INTEGER, undone INTEGER, PRIMARY KEY (who, label)
);
CREATE TRIGGER IF NOT EXISTS giving AFTER INSERT ON labels BEGIN
    INSERT INTO tallies VALUES (new.who, new.label, 1, 0)
    ON CONFLICT (who, label) DO UPDATE SET given = given + 1;
END;
CREATE TRIGGER IF NOT EXISTS undoing AFTER UPDATE OF undone ON labels BEGIN
    UPDATE tallies SET undone = undone + 1 WHERE (who, label) = (new.who, new.label);
END;
COMMIT;
"""

# Of two labels for one picture the later counted, and was given without sight of the earlier.
_LATER_LABELS_STAND = """
UPDATE labels SET kind = 'second look' WHERE label != '' AND EXISTS (
    SELECT 1 FROM labels AS earlier WHERE (image, content) = (labels.image, labels.content)
    AND id < labels.id AND label NOT IN ('', labels.label) AND undone IS NULL
)
"""

# The cache goes too. It did not note which images are blank, and some were read wrongly.
_FILES = (
    *("sums", "ledger.json", "labels.jsonl", "labels.lock", "held-out.json", "cache.sqlite"),
    *("adapted.json", "adaptation.json", "visit.safetensors", "survey.json", "arrivals.npz"),
    *("models/index.*", "models/*.*.json", "models/*.txt", "models/*.md", "models/*.safetensors"),
)
_LATER = r"(?m)^format_version\s*=\s*[2-9]"
_WAIT_SECONDS = 10  # for another command that is migrating the folder

Json = dict[str, Any]
Stored = tuple[str, Json, dict[str, Any]]  # a record's name, its fields and its arrays


def migrate_site_folder(root: Path) -> None:
    settings, store, marker = root / "site.toml", root / "site.sqlite", root / "migrating"

    def is_old() -> bool:
        """A folder that has lost its store is not, or it would get an empty ledger."""
        if store.exists() or not settings.is_file():
            return False
        return marker.exists() or not re.search(_LATER, read_text(settings))

    if is_old():
        # An earlier console holds only the second lock, and only while it makes a model.
        adapting = FileLock(root / "adapting.lock", _WAIT_SECONDS, 0o600)
        try:
            with exclusive(root, _WAIT_SECONDS), adapting:
                if is_old():
                    write_file(marker, "")
                    _migrate(root, store)
        except (FolderInUseError, Timeout) as error:
            if is_old():
                message = f"An earlier Locum is running on {root}. Stop it, and start this one."
                raise InputError(message) from error
        finally:
            for lock in root.glob("*lock"):
                _hand_over(lock, root)
    if store.exists() and marker.exists():
        for path in [path for pattern in _FILES for path in root.glob(pattern)]:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(True)
        marker.unlink(missing_ok=True)


def _migrate(root: Path, store: Path) -> None:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA)
        try:
            for name, fields, arrays in [
                record for part in (_sums, _adaptation, _models, _images) for record in part(root)
            ]:
                row = name, json.dumps(fields), save(arrays) if arrays else None
                database.execute("INSERT INTO records VALUES (?, ?, ?)", row)
            taken = _take_labels(database, root / "labels.jsonl", 0)
            _raise_version(root / "site.toml")
            # An earlier console went on saving labels until now.
            _take_labels(database, root / "labels.jsonl", taken)
            database.execute(_LATER_LABELS_STAND)
        except KeyError as error:
            message = f"A file in {root} is damaged, and lacks {error}. Restore it from a backup."
            raise InputError(message) from error
        database.commit()
        with replacing(store) as scratch:
            scratch.write_bytes(database.serialize())
            _hand_over(scratch, root)


def _take_labels(database: sqlite3.Connection, journal: Path, start: int) -> int:
    """Copy the lines after `start`, and count all. One that is cut short was never acknowledged."""
    lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
    for number, line in enumerate(lines[start:], start + 1):
        entry = _parsed(line, f"Line {number} of {journal}")
        if entry["action"] == "undo":
            undoing = "UPDATE labels SET undone = ? WHERE id = ? AND undone IS NULL"
            database.execute(undoing, (entry["time"], entry["undoes"]))
        else:
            cells = (entry[key] for key in ("time", "who", "image", "content", "label"))
            columns = "labels (id, time, who, image, content, label)"
            database.execute(f"INSERT INTO {columns} VALUES (?,?,?,?,?,?)", (number, *cells))
    return len(lines)


def _raise_version(settings: Path) -> None:
    """The user's comments stay. The site goes on drawing its held-out patients as it did."""
    text = re.sub(r"(?m)^(format_version|split_rule)\s*=.*\n?", "", read_text(settings))
    with replacing(settings) as scratch:
        scratch.write_bytes(f'format_version = 2\nsplit_rule = "hashed"\n{text}'.encode())
        _hand_over(scratch, settings.parent)


def _hand_over(path: Path, root: Path) -> None:
    """The first command after an upgrade may be an administrator's `sudo locum site status`."""
    if os.geteuid() == 0:
        os.chown(path, root.stat().st_uid, root.stat().st_gid)


def _sums(root: Path) -> Iterator[Stored]:
    """A sum that was under way is asked for again, so only what has left is kept."""
    ledger = _json(root / "ledger.json") or {"format_version": 1, "contributions": []}
    ledger["contributions"] = list(map(_respelled, ledger["contributions"]))
    if last := _json(root / "sums/last-round.json"):
        ledger["update_sums"] = [sorted(last["parts"])]
    yield "ledger", ledger | {"closed_classes": _classes_that_left(root)}, {}
    for path in root.glob("sums/*.safetensors"):
        if path.stem not in ("own-part", "offered"):
            header, arrays = _tensors(path)
            yield f"summand {path.stem}", _respelled(header["origin"]), arrays


def _classes_that_left(root: Path) -> list[str]:
    """A new class's mean left with a visit, and no ledger noted whose it was."""
    policy, model = root / "policy.toml", root / "adapted.safetensors"
    with suppress(InputError, tomllib.TOMLDecodeError):
        allowed = tomllib.loads(read_text(policy))
        if allowed.get("classes") and not (allowed.get("secure") or allowed.get("budget")):
            manifest, arrays = _tensors(model, only=("own/examples", "added_here/counts"))
            here, counts = manifest.get("added_here", []), next(iter(arrays.values()), ())
            names = manifest["classes"] if "own/examples" in arrays else here
            least = allowed.get("min_guide_images", 10)
            return [name for name, count in zip(names, counts, strict=False) if count >= least]
    return []


def _adaptation(root: Path) -> Iterator[Stored]:
    if not (last := _json(root / "adapted.json")):
        return
    path = root / "sums/own-part.safetensors"
    part, arrays = _tensors(path) if path.exists() else ({}, {})
    yield (
        "received",
        part | {"format_version": 1, "orders": without_removed_settings(last["orders"])},
        arrays,
    )
    rejected = (_json(root / "adaptation.json", is_needed=False) or {}).get("rejected")
    fields = {"format_version": 1, "key": "", "time": 0, "rejected": rejected}
    yield "adaptation", fields | {"classes": last.get("classes", [])}, {}


def _models(root: Path) -> Iterator[Stored]:
    if not (index := _json(root / "models/index.json")):
        return
    last = _json(root / "adapted.json") or {}
    for version in index["versions"]:
        name, start = f"model {version['number']}", root / "models" / str(version["number"])
        caution, standing = version.pop("caution", None), version.get("standing") or ""
        version["objection"] = version.get("objection") or caution
        version["was_used"] = version["number"] in index["used"]
        measured = re.match(r"Validat\w+( failed| was inconclusive)? (at .*)", standing)
        version["standing"] = f"Measured {measured[2]}" if measured else None
        comparison = _json(start.with_suffix(".comparison.json"), is_needed=False)
        if (
            comparison
            and min(comparison["figures"]["candidate"]["metrics"]["counts"].values())
            >= EARLIER_FLOOR
        ):
            yield f"{name} comparison", comparison, {}
        with suppress(InputError):  # Its ONNX file has the rest, and 0.1.0 kept only that.
            yield f"{name} manifest", _tensors(start.with_suffix(".answers.safetensors"))[0], {}
        listed = start.with_suffix(".images.txt")
        marks = listed.read_text().split() if listed.exists() else last.get("images", [])
        seen = np.array([int(mark[:16], 16) for mark in marks], np.uint64)
        yield f"{name} saw", {"format_version": 1}, {"images": seen}
    newest = max((version["number"] for version in index["versions"]), default=None)
    yield "models", index | {"newest": newest}, {}


def _images(root: Path) -> Iterator[Stored]:
    if held := _json(root / "held-out.json", is_needed=False):
        withheld = set(held["withheld"])
        rows = [
            {
                "path": path,
                "label": held["scored"].get(path, ""),
                "lesion" if kind == "lesion" else "patient": name,
                "is_withheld": path in withheld,
            }
            for path in dict.fromkeys([*held["withheld"], *held["patients"]])
            for kind, _, name in [held["patients"].get(path, "").partition(" ")]
        ]
        yield "held out", {"format_version": 1, "rows": rows}, {}
    if survey := _json(root / "survey.json", is_needed=False):
        arrays = {}
        with suppress(OSError, BadZipFile, EOFError), np.load(root / "arrivals.npz") as kept:
            arrays = {"images": kept["images"], "arrivals": kept["times"]}
        yield "survey", survey, arrays


def _respelled(contribution: Json) -> Json:
    """'group 17' and 'patient 17' are the patient '17'. A lone image goes by its digest."""
    if "patients" not in contribution:
        return contribution
    return contribution | {"patients": [p.partition(" ")[2] for p in contribution["patients"]]}


def _json(path: Path, is_needed: bool = True) -> Json | None:
    """A damaged file stops the migration, unless the site can make it anew."""
    try:
        return _parsed(path.read_bytes(), path) if path.exists() else None
    except InputError:
        if is_needed:
            raise
        return None


def _parsed(text: bytes | str, origin: object) -> Json:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise InputError(f"{origin} is damaged. Restore it from a backup.") from error


def _tensors(path: Path, only: Collection[str] = ()) -> tuple[Json, dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            names = [name for name in file.keys() if name in only or not only]  # noqa: SIM118
            arrays = {name: file.get_tensor(name) for name in names}
            return _parsed(file.metadata()["locum"], path), arrays
    except Exception as error:  # safetensors raises several kinds.
        raise InputError(f"{path} is damaged. Restore it from a backup.") from error
