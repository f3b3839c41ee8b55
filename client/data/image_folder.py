"""The site's image folder. It is often a network share, and is only ever read."""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path

from locum.client.data.holdout import site_holdout
from locum.client.data.image_names import normalised
from locum.client.data.pacs_feed import SUBFOLDER
from locum.client.folder import SiteFolder
from locum.common.data.folders import list_images
from locum.common.data.series import as_cases
from locum.common.errors import InputError, LocumError
from locum.common.system.digests import status_of

Stamp = tuple[int, int]  # a file's size, and when it last changed


class ImagesUnavailableError(LocumError):
    """The folder has vanished. The site pauses, and forgets nothing."""


def scan(
    folder: SiteFolder,
    settled: Mapping[Path, Stamp] = {},
    waits: bool = True,
    volumes: bool | None = None,
) -> dict[Path, Stamp]:
    """The images that are open to adaptation, without those that are still being copied.

    `settled` is an earlier result. Files that are as they were then need no second look.
    `volumes` says whether a series is one case, for a model that the site does not hold yet.
    """
    config = folder.config
    try:
        volumes = folder.takes_volumes if volumes is None else volumes
        stamps = _stamps(list(map(normalised, as_cases(list_images(config.images), volumes))))
        stamps.pop(normalised(config.images / SUBFOLDER), None)  # slices of series yet to be whole
        if stamps:
            stamps = {path: stamps[path] for path in site_holdout(folder).remove_from(list(stamps))}
        fresh = [path for path, stamp in stamps.items() if settled.get(path) != stamp]
        newest = max((stamps[path][1] for path in fresh), default=0)
        # A share's clock may be an hour behind ours, so only a second look decides.
        is_recent = time.time() - newest / 1e9 < config.settle_seconds + 3600
        if waits and config.settle_seconds and is_recent:
            time.sleep(config.settle_seconds)
            later = _stamps(fresh)
            for path in fresh:
                if later.get(path) != stamps[path]:
                    del stamps[path]
    except (InputError, OSError) as error:
        raise ImagesUnavailableError(str(error)) from error
    return stamps


def scan_examples(folder: SiteFolder) -> dict[str, list[Path]]:
    """Each new class's examples. A held-out patient's image is never one."""
    try:
        found = {
            name: list(as_cases(list_images(path), folder.takes_volumes))
            for name, path in folder.config.new_classes.items()
        }
        if found and (holdout := site_holdout(folder)).rows:
            found = {name: holdout.remove_from(paths) for name, paths in found.items()}
    except (InputError, OSError) as error:
        raise ImagesUnavailableError(str(error)) from error
    return found


def examples_stamp(examples: Mapping[str, list[Path]]) -> str:
    """It changes when the examples do, and is empty when there are none."""
    stamps = [(name, _stamps(paths)) for name, paths in examples.items()]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest() if stamps else ""


def _stamps(paths: list[Path]) -> dict[Path, Stamp]:
    stamps = {}
    for path in paths:
        try:
            size, *changes = status_of(path)
        except FileNotFoundError:
            continue
        stamps[path] = (size, max(changes))
    return stamps
