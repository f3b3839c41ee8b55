"""A site's ONNX models, what is known of each, and which of them is in use."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import ConfigDict

from locum.client.data.identity import file_digest
from locum.client.folder import SiteFolder
from locum.common.errors import InputError, LocumError
from locum.common.model.manifest import Manifest
from locum.common.record import Record
from locum.common.scoring.comparison import Comparison, Verdict
from locum.common.system.files import write_file
from locum.common.system.parts import drop_unused_parts, read_whole, whole_digest, write_in_parts
from locum.export import Predictor
from locum.export.writing.card import card_path, model_card

log = logging.getLogger(__name__)

KEPT = 5  # of the newest models that were never in use

UNCHECKED = "Unchecked: no held-out patient was scored, so nobody knows whether it is better."
BEHIND = "New labels have recalibrated it. Workstations get that when it is promoted again."


def alert_lines(manifest: Manifest) -> tuple[str, ...]:
    return tuple(f"Its alert for {name}: {alert}" for name, alert in manifest.alerts.items())


class Judgement(Record):
    """What a model's last comparison showed, in words."""

    standing: str | None = None  # where and when it was measured, and its figure
    alerts: tuple[str, ...] = ()  # how each was set, and how often it is false
    verdict: Verdict | None = None  # None for a model that is unchecked
    objection: str | None = None
    sentences: tuple[str, ...] = ()
    against: int | None = None  # the model that was in use
    is_no_worse: bool = False  # than that one, as the held-out patients show
    agrees: bool = False  # with that one, on nearly all the site's images


class ModelVersion(Judgement):
    number: int
    created: datetime
    images: int
    weights: str  # a digest of all that decides its answers
    sha256: str | None = None  # of the file
    rejected: str | None = None  # why its adaptation was
    doubts: tuple[str, ...] = ()  # the adaptation's warnings
    sent: str | None = None  # the figure that the coordinator got
    was_used: bool = False
    is_behind: bool = False  # Its file lacks the latest recalibration, until it is promoted.
    is_declined: bool = False  # A person has taken it out of use, so only a person may put it back.

    @property
    def warning(self) -> str | None:
        """What speaks against putting it into use."""
        return "its adaptation was rejected" if self.rejected else self.objection


class ModelIndex(Record):
    model_config = ConfigDict(frozen=False)

    format_version: int = 1
    versions: list[ModelVersion] = []
    used: list[int] = []  # the last is in use, and a rollback returns to the one before
    newest: int | None = None  # that the site's latest inputs gave, which may be an earlier model

    @property
    def in_use(self) -> int | None:
        return self.used[-1] if self.used else None

    def version(self, number: int) -> ModelVersion:
        for version in self.versions:
            if version.number == number:
                return version
        raise InputError(f"There is no model {number}. `locum site models` lists them.")

    def change(self, number: int, **entries: object) -> None:
        version = self.version(number)
        self.versions[self.versions.index(version)] = version.model_copy(update=entries)

    def describe(self, number: int) -> list[str]:
        """Its state, and then what is known of it."""
        version = self.version(number)
        if number == self.in_use:
            state = f"is in use, although {version.warning}" if version.warning else "is in use"
        elif version.warning:
            state = f"is held back, because {version.warning}"
        elif number == self.newest:
            state = "waits for `locum site promote`"
        else:
            state = "is not in use"
        likeness = None
        if version.against and number != self.in_use:
            extent = "nearly all" if version.agrees else "too few"
            likeness = f"It agrees with model {version.against} on {extent} of the site's images"
            likeness += "." if version.agrees else " to be taken on trust."
        lines = [
            f"Model {number} {state}.",
            version.rejected and f"It is not adapted to this site: {version.rejected}.",
            *(version.sentences or [UNCHECKED]),
            likeness,
            version.sent,
            version.standing,
            BEHIND if version.is_behind and number == self.in_use else None,
            *version.doubts,
            *version.alerts,
        ]
        return [line for line in lines if line]


class ModelStore:
    """The index decides. `model.onnx` follows it, also after a crash between the two."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder, self._store = folder, folder.store

    def index(self) -> ModelIndex:
        return self._store.get("models", ModelIndex) or ModelIndex()

    def path(self, number: int) -> Path:
        return self._folder.models / f"{number}.onnx"

    def comparison(self, number: int) -> Comparison | None:
        return self._store.get(f"model {number} comparison", Comparison)

    def manifest(self, number: int) -> Manifest:
        """With its latest figures, which its file takes up when it is promoted."""
        return self._store.get(f"model {number} manifest", Manifest) or self.open(number).manifest

    def card(self, number: int) -> str:
        version, comparison = self.index().version(number), self.comparison(number)
        remarks = [] if comparison else [UNCHECKED]
        if version.rejected:
            remarks.insert(0, f"Its adaptation to this site was rejected: {version.rejected}.")
        digest = version.sha256 or whole_digest(self.path(number))
        return model_card(self.manifest(number), f"model {number}", digest, comparison, remarks)

    def open(self, number: int) -> Predictor:
        try:
            return Predictor(self.path(number))
        except LocumError as error:
            message = f"{self.path(number)} is damaged or missing. Promote another model."
            raise LocumError(message) from error

    def add(self, write: Callable[[Path], object], weights: str, **facts: object) -> int:
        """Make this the newest model, and give its number. Identical models are one."""
        with self._editing() as index:
            known = next((v.number for v in index.versions if v.weights == weights), None)
            number = known or max((v.number for v in index.versions), default=0) + 1
            if not known:
                self._store.delete(f"model {number} *")  # A crash may have left another model's.
                now = datetime.now(UTC).replace(microsecond=0)
                index.versions.append(
                    ModelVersion(number=number, created=now, images=0, weights=weights)
                )
            if not known or whole_digest(self.path(number)) != index.version(number).sha256:
                write(self.path(number))
                self._share(self.path(number), self.path(number))
                index.change(number, sha256=whole_digest(self.path(number)))
            index.change(number, **facts)
            index.newest = number
        return number

    def note(
        self, number: int, manifest: Manifest, judgement: Judgement, comparison: Comparison | None
    ) -> None:
        """Replace what is known of a model."""
        with self._editing() as index, self._store.transaction():
            index.change(number, **dict(judgement))
            earlier = self._store.get(f"model {number} manifest", Manifest)
            if (earlier and earlier.recalibration) != manifest.recalibration:
                index.change(number, is_behind=True)
            self._store.put(f"model {number} manifest", manifest)
            self._store.delete(f"model {number} comparison")
            if comparison:
                self._store.put(f"model {number} comparison", comparison)

    def note_sent(self, number: int, sentence: str) -> None:
        with self._editing() as index:
            index.change(number, sent=sentence)

    def promote(self, number: int | None = None) -> int:
        """A person puts a model into use, by default the newest."""
        with self._editing() as index:
            if not (number := index.newest if number is None else number):
                raise InputError("This site has no model yet.")
            self._leave(index)
            self._use(index, number)
        return number

    def promote_if_safe(self, number: int) -> None:
        """For a site that promotes by itself. Its first model needs only no warning against it."""
        with self._editing() as index:
            version = index.version(number)
            is_shown = version.against == index.in_use and (version.is_no_worse or version.agrees)
            is_safe = is_shown or not index.in_use
            if number == index.in_use or (is_safe and not (version.warning or version.is_declined)):
                self._use(index, number)

    def rollback(self) -> int:
        with self._editing() as index:
            if len(index.used) < 2:
                raise InputError("No other model was in use before this one.")
            self._leave(index)
            index.used.pop()
            self._use(index, index.used[-1])
        return index.used[-1]

    def repair(self) -> None:
        with self._editing():
            pass

    def _leave(self, index: ModelIndex) -> None:
        if index.in_use:
            index.change(index.in_use, is_declined=True)

    def _use(self, index: ModelIndex, number: int) -> None:
        index.version(number)
        carried, latest = self.open(number).manifest, self.manifest(number)
        figures = carried.as_judged(latest)
        if figures != carried:
            from locum.export.writing.metadata import replace_manifest

            replace_manifest(self.path(number), figures)
            self._share(self.path(number), self.path(number))
        state = {"was_used": True, "is_declined": False, "is_behind": False}
        index.change(number, sha256=whole_digest(self.path(number)), **state)
        if number != index.in_use:
            index.used.append(number)

    @contextmanager
    def _editing(self) -> Iterator[ModelIndex]:
        self._folder.models.mkdir(exist_ok=True)
        with FileLock(self._folder.models / "lock", mode=0o600):
            index = self.index()
            self._install(index)  # while `model.onnx` can still mend its stored copy
            yield index
            unused = [v for v in index.versions if not v.was_used and v.number != index.newest]
            dropped = {version.number for version in unused[: 1 - KEPT]}
            index.versions[:] = [v for v in index.versions if v.number not in dropped]
            with self._store.transaction():
                self._store.put("models", index)
                for number in dropped:
                    self._store.delete(f"model {number} *")
            for number in dropped:
                self.path(number).unlink(missing_ok=True)
            bundles, models = self._folder.root.glob("*.safetensors"), self._folder.models
            drop_unused_parts(self._folder.weights, [*bundles, *models.glob("*.onnx")])
            if index.in_use and self._install(index):
                write_file(card_path(self._folder.model), self.card(index.in_use))

    def _install(self, index: ModelIndex) -> bool:
        """Make `model.onnx` and the stored model in use the same, if either is whole."""
        if not index.in_use:
            return False
        version = index.version(index.in_use)
        stored, model = self.path(version.number), self._folder.model
        ours, theirs = whole_digest(stored), file_digest(model)
        if ours != theirs or not ours:
            try:
                self.open(version.number)
            except LocumError as error:
                if theirs != version.sha256:
                    log.error("%s %s is left as it is.", error, model)
                    return False
                log.warning("%s was damaged, and is restored from %s.", stored, model)
                self._share(model, stored)
            else:
                write_file(model, read_whole(stored))
        return True

    def _share(self, whole: Path, stored: Path) -> None:
        """Store a model, less the weights that it has in common with the site's other files."""
        from onnx import load_from_string, numpy_helper

        content = whole.read_bytes()
        arrays = map(numpy_helper.to_array, load_from_string(content).graph.initializer)
        write_in_parts(stored, content, arrays, self._folder.weights)
