"""What a data set holds, and what is wrong with it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from locum.common.data.errors import ImageError
from locum.common.data.images import decode, read_volume
from locum.common.data.series import is_volume


@dataclass(frozen=True)
class ImageSurvey:
    sizes: Counter[tuple[int, ...]]  # width and height, and a volume's depth
    duplicates: list[list[Path]]
    unreadable: list[ImageError]


def survey_images(paths: Iterable[Path], volumes: bool = False) -> ImageSurvey:
    """Decode every image whole. Duplicates are files with the same pixels."""
    sizes: Counter[tuple[int, ...]] = Counter()
    by_digest: dict[bytes, list[Path]] = defaultdict(list)
    unreadable = []
    for path in paths:
        try:
            size, digest = _of_volume(path) if volumes else _of_picture(path)
        except ImageError as error:
            unreadable.append(error)
            continue
        sizes[size] += 1
        by_digest[digest].append(path)
    return ImageSurvey(sizes, [same for same in by_digest.values() if len(same) > 1], unreadable)


def _of_volume(path: Path) -> tuple[tuple[int, ...], bytes]:
    values, digest = read_volume(path).values, hashlib.sha256()
    for one in values:
        digest.update(one.tobytes())
    return values.shape[2::-1], digest.digest()


def _of_picture(path: Path) -> tuple[tuple[int, ...], bytes]:
    if is_volume(path):
        raise ImageError(path, "a volume or several frames, among 2-D pictures")
    image = decode(path)
    digest = hashlib.sha256(b"%d " % image.width)
    for top in range(0, image.height, 256):  # in bands, to spare a copy of a large image
        digest.update(image.crop((0, top, image.width, min(top + 256, image.height))).tobytes())
    return image.size, digest.digest()
