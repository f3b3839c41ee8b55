"""Images from a PACS, which join the site's image folder."""

import hashlib
import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from locum.client.folder import SiteFolder
from locum.common.data.folders import walk_images
from locum.common.errors import InputError, LocumError
from locum.common.system.extras import install_command
from locum.common.system.files import write_file

log = logging.getLogger(__name__)

SUBFOLDER = "from-pacs"


@contextmanager
def receiving_images(folder: SiteFolder) -> Iterator[int | None]:
    """Run the DICOM listener and give its port, if the site's settings ask for one."""
    settings, images = folder.config.pacs, folder.config.images
    if settings is None:
        yield None
        return
    if not find_spec("pynetdicom"):
        raise InputError(
            f"[pacs] in {folder.config_file} needs the 'dicom' extra. "
            f"Run: {install_command('dicom')}"
        )
    if images.is_file():
        raise InputError(f"[pacs] needs a folder to put images in, and {images} is not one.")

    from locum.common.pacs.inbox import Inbox
    from locum.common.pacs.listener import listening

    check = partial(check_inbox, folder)
    inbox = Inbox(images / SUBFOLDER, settings, check, volumes=lambda: folder.takes_volumes)
    try:
        check_inbox(folder)
    except LocumError as error:
        log.warning("Images from the PACS are refused for now. %s", error)
    with listening(settings, inbox, folder.root) as port:
        yield port


def check_inbox(folder: SiteFolder) -> None:
    """Raise unless received images would land in the real image folder.

    An unmounted share leaves a bare folder in its place, whose files vanish when it returns. So
    the first use leaves a mark among the images, and its name in the site's own folder.
    """
    images = folder.config.images
    inbox = images / SUBFOLDER
    # Each setting of `images` has its own record, which holds if the site's folder is moved.
    setting = images.relative_to(folder.root) if images.is_relative_to(folder.root) else images
    record = folder.root / f"pacs-{hashlib.sha256(bytes(setting)).hexdigest()[:8]}.txt"
    try:
        if not record.exists():
            _check_first_use(folder)
            inbox.mkdir(mode=0o700, exist_ok=True)
            mark = f".locum-{uuid.uuid4().hex}"
            write_file(inbox / mark, "Locum knows this folder by this file.\n")
            write_file(record, mark)
        if not (inbox / record.read_text()).is_file():
            raise LocumError(
                f"{inbox} is not the folder that took images before. Mount its share. If you "
                f"removed or replaced that folder yourself, delete {record}."
            )
    except OSError as error:
        raise LocumError(f"Cannot keep received images in {inbox}: {error.strerror}.") from error


def _check_first_use(folder: SiteFolder) -> None:
    """Nothing tells an empty folder from a bare mount point, so a person must."""
    images = folder.config.images
    if not (
        (images / SUBFOLDER).is_dir()
        or os.path.ismount(images)
        or images.resolve().is_relative_to(folder.root.resolve())
        or (images.is_dir() and any(walk_images(images)))
    ):
        raise LocumError(
            f"{images} holds no image, as when its share is not mounted. Mount it. If it is the "
            f"right folder, and is only new, make the folder {images / SUBFOLDER}."
        )
