"""A small summary of a site's images. The console reads only this, however many there are."""

import datetime

from locum.client.folder import SiteFolder
from locum.common.record import Record

NOTICE_DAYS = 30  # for which a notice is shown on every page


class Day(Record):
    """The images that arrived on one day, as the model in use sees them, or else the newest."""

    date: datetime.date
    images: int
    unfamiliar: int
    foreign: int  # those of the unfamiliar that are so far off as to be another kind of picture
    predicted: dict[str, int]
    alerts: dict[str, int]


class Notice(Record):
    """A batch of images looked unlike those before it."""

    first: float  # the arrival of its first image, in seconds since 1970
    images: int
    earlier_examples: tuple[str, ...]
    later_examples: tuple[str, ...]

    @property
    def date(self) -> datetime.date:
        return datetime.date.fromtimestamp(self.first)

    @property
    def is_recent(self) -> bool:
        return (datetime.date.today() - self.date).days <= NOTICE_DAYS

    def __str__(self) -> str:
        return (
            f"A batch of {self.images:,} images, which began on {self.date}, looks different from "
            "the earlier ones. Ask whether a camera, a stain or the kind of patient has changed. "
            "Then label some of the new images, and compare the models again."
        )


class Watch(Record):
    """How far the search for changes has come."""

    until: float | None = None  # the arrival of the last image that was in a batch
    comparisons: int = 0
    notices: tuple[Notice, ...] = ()


class Survey(Record):
    format_version: int = 1
    taken: float
    classes: dict[str, str]  # each one's title
    days: tuple[Day, ...]
    watch: Watch
    teaching: dict[str, int]  # labels, by class or by each finding that is present
    held_out: dict[str, int]
    to_teach: tuple[str, ...]  # the images most worth labelling, the best first
    to_check: tuple[str, ...]  # held-out images, in an order that no model chose
    to_recheck: tuple[str, ...] = ()  # held-out images, for a blind second look
    held_back: str = ""  # a notice of the classes that the newest model seldom names
    disputed: int = 0  # images on whose label people disagree


class _Dismissed(Record):
    """It is kept apart from the survey, which another process writes."""

    format_version: int = 1
    until: float


def read_survey(folder: SiteFolder) -> Survey | None:
    return folder.store.get("survey", Survey)


def open_notice(folder: SiteFolder, survey: Survey) -> Notice | None:
    """The latest, while it is recent and nobody has dismissed it."""
    dismissed = folder.store.get("dismissed", _Dismissed)
    until = dismissed.until if dismissed else 0
    return next((n for n in survey.watch.notices[::-1] if n.is_recent and n.first > until), None)


def dismiss_notices(folder: SiteFolder, until: float) -> None:
    """Those whose batch began no later. One that the person has not seen stays open."""
    folder.store.put("dismissed", _Dismissed(until=until))
