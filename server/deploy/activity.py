"""What the running ServerApp writes down for `server status`, the dashboard and the report."""

from datetime import datetime

from locum.common.config import read_stored
from locum.common.protocol.history import Adaptation, ScoredStage
from locum.common.record import Record
from locum.common.scoring.comparison import Gain
from locum.common.scoring.scores import Metrics
from locum.server.folder import ServerFolder

WHEN_AWAY = "Ask its engineer to run `locum site check`, and then `locum site start`."


class Obstacle(Record):
    """Why the rounds cannot go on, or why labels wait."""

    sites: tuple[str, ...]  # that are the cause
    text: str  # with what to do, and each command between backticks
    is_passing: bool = False  # whether the server waits for it, and holds new versions back


class Activity(Record):
    """What the ServerApp is at."""

    format_version: int = 1
    doing: str = "Starting"
    awaiting: tuple[str, ...] = ()
    connected: tuple[str, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()

    def __str__(self) -> str:
        return self.doing + (f": awaiting {', '.join(self.awaiting)}" if self.awaiting else "")


class SiteReport(Record):
    """What a site last said of itself, and how it last failed."""

    time: datetime  # when any of that changed
    version: int | None = None
    adaptation: Adaptation | None = None
    stages: dict[ScoredStage, Metrics] = {}
    gain: Gain | None = None
    failure: str | None = None  # until it does its next task
    sits_out: str | None = None  # why it gives no update


class Reports(Record):
    format_version: int = 1
    sites: dict[str, SiteReport] = {}


def read_reports(folder: ServerFolder) -> Reports:
    return read_stored(Reports, folder.reports) if folder.reports.exists() else Reports()
