"""The record of a site's last adaptation. It needs no torch, so that `status` is quick."""

from datetime import datetime

from locum.client.folder import SiteFolder
from locum.common.record import Record


class LastAdaptation(Record):
    format_version: int = 1
    key: str  # of all its inputs but the unlabelled images, whose marks are stored beside it
    time: datetime
    rejected: str | None = None  # the guard's reason
    is_foreign: bool = False  # whether the images alone would be rejected, which labels overrule
    classes: tuple[str, ...] = ()


def last_adaptation(folder: SiteFolder) -> LastAdaptation | None:
    return folder.store.get("adaptation", LastAdaptation)
