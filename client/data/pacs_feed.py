"""Images from a PACS, which join the site's image folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from locum.client.folder import SiteFolder
from locum.common.errors import InputError
from locum.common.system.extras import install_command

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
    if not images.is_dir():
        raise InputError(f"[pacs] needs a folder to put images in, and {images} is not one.")

    from locum.common.pacs.inbox import Inbox
    from locum.common.pacs.listener import listening

    with listening(settings, Inbox(images / SUBFOLDER, settings), folder.root) as port:
        yield port
