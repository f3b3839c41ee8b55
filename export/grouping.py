"""One result for the images of a patient, a study or a lesion."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from locum.common.data.errors import DataError, ImageError
from locum.common.data.images import ImageLike, Images, Pixels, image_name, map_images
from locum.common.data.series import as_cases
from locum.common.data.table import Row
from locum.common.data.text import id_key
from locum.common.scoring.answers import pooled
from locum.common.system.progress import track
from locum.export.predictor import File, Prediction, Predictor

if TYPE_CHECKING:
    from locum.common.data.grouping import Group, Unit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroupPrediction(Prediction):
    """The result for images that belong together. Its `path` is the first of them.

    It rests on those that could be read and classified. Where one could not be read, `error`
    says so, and the result may be wrong for want of it.
    """

    group: str = ""  # empty for an image that stands alone, since nothing names its group
    members: tuple[Prediction, ...] = ()  # each image's own result

    @property
    def left_out(self) -> int:
        """The members that could not be read, or are pictures of another kind."""
        return sum(not member.probabilities for member in self.members)


class _Member(NamedTuple):
    result: Prediction
    probabilities: NDArray[np.float32] | None = None  # the network's own, or None if left out
    distance: float = 0


def predict_groups(
    predictor: Predictor,
    images: Images,
    per: "Unit | Iterable[object]" = "patient",
    tables: Sequence[File] | File = (),
    folder: File | None = None,
) -> list[GroupPrediction]:
    """One result for each group of images, in the order of their first images.

    A class's probability is its mean over the group's images, and a finding's is its highest.
    An alert that any image raises is the group's too.

    Args:
        predictor: The model.
        images: A folder, or files, PIL images or arrays.
        per: "patient", "study", "lesion" or "folder", or else each image's group in a list.
        tables: Tables that name the images' patients, studies or lesions. DICOM needs none.
        folder: Where their images are, if not below the tables.

    Returns:
        Each group's result, with its images' own as `members`.
    """
    from locum.common.data.pairing import listed, unpacked  # as in `_groups`

    volumes = predictor.manifest.volumes
    pictures = list(as_cases(unpacked(images), volumes) if isinstance(per, str) else listed(images))
    places = defaultdict[object, list[int]](list)
    tables = [tables] if isinstance(tables, str | os.PathLike) else tables
    groups = _groups(pictures, per, tables, folder)
    for place, group in enumerate(groups):
        places[group.key if group else place].append(place)
    if alone := groups.count(None):
        log.warning("%d images are in no group, and each gets a result of its own.", alone)

    def answer(name: Path, image: Pixels | ImageError) -> _Member:
        if isinstance(image, ImageError):
            return _Member(Prediction(name, error=image.cause))
        [probabilities], [distance] = predictor.run(image[None])
        result = predictor.interpret(name, probabilities, distance)
        return _Member(result) if result.foreign else _Member(result, probabilities, distance)

    answers = map_images(answer, pictures, predictor.manifest.form)
    members = list(track(answers, "Predicting", len(pictures)))
    return [
        _together(predictor, groups[own[0]], [members[place] for place in own])
        for own in places.values()
    ]


def _groups(
    pictures: Sequence[ImageLike],
    per: "Unit | Iterable[object]",
    tables: Sequence[File],
    folder: File | None,
) -> "list[Group | None]":
    # The readers of tables are slow to import, and a single prediction needs none.
    from locum.common.data.grouping import Group, groups_of, with_identities
    from locum.common.data.pairing import texts

    if isinstance(per, str):
        rows = [Row(image_name(picture, place)) for place, picture in enumerate(pictures)]
        rows = with_identities(rows, list(map(Path, tables)), Path(folder) if folder else None)
        return groups_of(rows, cast("Unit", per))
    if len(names := texts(per, "groups")) != len(pictures):
        raise DataError(f"There are {len(pictures)} images and {len(names)} groups.")
    return [Group((id_key(name),), name) if name else None for name in names]


def _together(
    predictor: Predictor, group: "Group | None", members: Sequence[_Member]
) -> GroupPrediction:
    results = tuple(member.result for member in members)
    found = min(results, key=lambda result: bool(result.error))
    if rows := [member.probabilities for member in members if member.probabilities is not None]:
        probabilities = pooled(np.stack(rows), predictor.manifest.findings)
        found = predictor.interpret(found.path, probabilities, max(m.distance for m in members))
    failed = [result for result in results if result.error]
    entries: dict[str, Any] = vars(found) | {
        "path": results[0].path,
        "alerts": tuple(c for c in predictor.classes if any(c in r.alerts for r in results)),
        "flag": "unfamiliar" if any(result.foreign for result in results) else found.flag,
        "error": "; ".join(f"{result.path.name}: {result.error}" for result in failed[:3]) or None,
    }
    return GroupPrediction(**entries, group=group.name if group else "", members=results)
