"""A site's ONNX models, what is known of each, and which of them is in use."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from locum.client.folder import SiteFolder
from locum.common.config import read_stored, write_stored
from locum.common.errors import InputError, LocumError
from locum.common.record import Record
from locum.common.scoring.comparison import Comparison, Verdict
from locum.common.scoring.learned_from import image_mark
from locum.common.system.files import replacing, write_file
from locum.export import Predictor
from locum.export.writing.card import card_path

log = logging.getLogger(__name__)

KEPT = 5  # this many of the newest models are kept, and as many of those last in use
UNCHECKED = "Unchecked: no held-out patient was scored, so nobody knows whether it is better."


class Findings(Record):
    """What is known of a model, in words."""

    rejected: str | None = None  # why its adaptation was
    caution: str | None = None  # why its labels are too few to trust it with
    doubts: tuple[str, ...] = ()  # the adaptation's warnings
    standing: str | None = None  # where and when it was validated, and its figure
    alerts: tuple[str, ...] = ()  # how each was set, and how often it is false
    verdict: Verdict | None = None  # None for a model that is unchecked
    objection: str | None = None
    sentences: tuple[str, ...] = ()
    against: int | None = None  # the model that was in use when it was compared


class ModelVersion(Findings):
    number: int
    created: datetime
    images: int
    weights: str  # a digest, by which a repeated visit is known
    sha256: str | None = None  # of the file; Locum 0.1 noted none

    @property
    def warning(self) -> str | None:
        """Why only a person may put it into use."""
        return "its adaptation was rejected" if self.rejected else self.objection or self.caution


class ModelIndex(Record):
    format_version: int = 1
    versions: list[ModelVersion] = []
    used: list[int] = []  # the last is in use, and a rollback returns to the one before

    @property
    def in_use(self) -> int | None:
        return self.used[-1] if self.used else None

    @property
    def newest(self) -> int | None:
        return self.versions[-1].number if self.versions else None

    def version(self, number: int) -> ModelVersion:
        for version in self.versions:
            if version.number == number:
                return version
        raise InputError(f"There is no model {number}. `locum site models` lists them.")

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
        lines = [
            f"Model {number} {state}.",
            version.rejected and f"It is not adapted to this site: {version.rejected}.",
            *(version.sentences or [UNCHECKED]),
            version.standing,
            *version.doubts,
            *version.alerts,
        ]
        return [line for line in lines if line]


class ModelStore:
    """The index decides. `model.onnx` follows it, also after a crash between the two."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder
        self._index = folder.models / "index.json"

    def index(self) -> ModelIndex:
        return read_stored(ModelIndex, self._index) if self._index.exists() else ModelIndex()

    def path(self, number: int) -> Path:
        return self._folder.models / f"{number}.onnx"

    def card(self, number: int) -> Path:
        return card_path(self.path(number))

    def comparison(self, number: int) -> Comparison | None:
        path = self.path(number).with_suffix(".comparison.json")
        return read_stored(Comparison, path) if path.exists() else None

    def adapted_on(self, number: int) -> set[str] | None:
        """The marks of the images that it saw, with or without labels. Locum 0.1 kept none."""
        path = self.path(number).with_suffix(".images.txt")
        return set(path.read_text().split()) if path.exists() else None

    def assume_adapted_on(self, digests: Collection[str]) -> None:
        """For the models of Locum 0.1, before a new adaptation replaces its only record of them."""
        for version in self.index().versions:
            if self.adapted_on(version.number) is None:
                self._keep_marks(version.number, digests)

    def open(self, number: int) -> Predictor:
        self._check(self.index().version(number))
        return Predictor(self.path(number))

    def add(
        self,
        write: Callable[[Path], object],
        weights: str,
        images: int,
        findings: Findings | None = None,
        comparison: Comparison | None = None,
        seen: Iterable[str] = (),
    ) -> ModelIndex:
        """The first model goes into use, and so does a later one if the site promotes by itself.

        Either waits for a person if anything speaks against it. `seen` holds images' digests.
        """
        with self._editing() as index:
            if index.versions and index.versions[-1].weights == weights:
                return index
            number = (index.newest or 0) + 1
            path = self.path(number)
            write(path)
            self._keep_marks(number, seen)
            self._keep(number, comparison)
            version = ModelVersion(
                number=number,
                created=datetime.now(UTC).replace(microsecond=0),
                images=images,
                weights=weights,
                sha256=_digest(path),
                **dict(findings or {}),
            )
            index.versions.append(version)
            # Someone may have promoted another model while this one was being compared.
            is_current = not comparison or version.against == index.in_use
            is_wanted = not index.used or self._folder.config.promote == "auto"
            if is_wanted and is_current and not version.warning:
                index.used.append(number)
        return index

    def note(self, number: int, findings: Findings, comparison: Comparison, card: str) -> None:
        """Replace what is known of a model, after a fresh comparison."""
        with self._editing() as index:
            version = index.version(number)
            self._keep(number, comparison)
            write_file(self.card(number), card)
            index.versions[index.versions.index(version)] = version.model_copy(
                update=dict(findings)
            )

    def promote(self, number: int | None = None) -> int:
        """Put a model into use, by default the newest."""
        with self._editing() as index:
            if not index.newest:
                raise InputError("This site has no model yet.")
            number = index.newest if number is None else number
            if number != index.in_use:
                self._check(index.version(number))
                index.used.append(number)
        return number

    def rollback(self) -> int:
        with self._editing() as index:
            if len(index.used) < 2:
                raise InputError("No other model was in use before this one.")
            self._check(index.version(index.used[-2]))
            index.used.pop()
        return index.used[-1]

    def repair(self) -> None:
        with self._editing():
            pass

    @contextmanager
    def _editing(self) -> Iterator[ModelIndex]:
        self._folder.models.mkdir(exist_ok=True)
        with FileLock(self._index.with_suffix(".lock"), mode=0o600):
            index = self.index()
            self._install(index)  # While `model.onnx` can still mend its stored copy.
            before = index.in_use
            yield index
            del index.used[:-KEPT]
            kept = {*index.used, *(version.number for version in index.versions[-KEPT:])}
            dropped = [version for version in index.versions if version.number not in kept]
            index.versions[:] = [version for version in index.versions if version.number in kept]
            write_stored(self._index, index)
            if index.in_use != before:
                self._install(index)
            self._install_card(index)
            for version in dropped:
                for path in self._folder.models.glob(f"{version.number}.*"):
                    path.unlink()

    def _keep_marks(self, number: int, digests: Iterable[str]) -> None:
        marks = "\n".join(sorted(map(image_mark, digests)))
        write_file(self.path(number).with_suffix(".images.txt"), marks)

    def _keep(self, number: int, comparison: Comparison | None) -> None:
        path = self.path(number).with_suffix(".comparison.json")
        if comparison:
            write_stored(path, comparison)
        else:
            path.unlink(missing_ok=True)  # A crash may have left another model's.

    def _install(self, index: ModelIndex) -> None:
        """Make `model.onnx` and the stored model in use the same, from whichever is whole."""
        if not index.in_use:
            return
        version = index.version(index.in_use)
        stored, model = self.path(version.number), self._folder.model
        ours, theirs = _digest(stored), _digest(model)
        if ours and ours == theirs:
            return
        if version.sha256 and theirs == version.sha256:
            log.warning("%s was damaged, and is restored from %s.", stored, model)
            _copy(model, stored)
            return
        try:
            self._check(version)
        except LocumError as error:
            log.error("%s %s is left as it is.", error, model)
        else:
            _copy(stored, model)

    def _install_card(self, index: ModelIndex) -> None:
        card = card_path(self._folder.model)
        if index.in_use and self.card(index.in_use).exists():
            _copy(self.card(index.in_use), card)
        else:
            card.unlink(missing_ok=True)

    def _check(self, version: ModelVersion) -> None:
        path = self.path(version.number)
        damaged = LocumError(f"{path} is damaged or missing. Promote another model.")
        if version.sha256 is None:
            try:
                Predictor(path)
            except LocumError as error:
                raise damaged from error
        elif _digest(path) != version.sha256:
            raise damaged


def _digest(path: Path) -> str:
    """Read anew each time, since damage need not change a file's date."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
