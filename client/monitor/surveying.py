"""Taking the survey, from the features and predictions of all a site's images."""

import datetime
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from locum.client.data.image_names import image_at, stored_name
from locum.client.data.labels import SiteLabels
from locum.client.folder import SiteFolder
from locum.client.monitor import change, queues
from locum.client.monitor.change import FeaturesAt, Floats, Rows
from locum.client.monitor.survey import Day, Notice, Survey, Watch, read_survey
from locum.client.store.database import Arrays
from locum.common.data.table import ImageTable
from locum.common.scoring.answers import Answers

log = logging.getLogger(__name__)

QUEUE = 100  # images that wait for a label, of each kind
_EXAMPLES, _SAMPLE = 4, 2000  # of a notice, and the images that they are chosen from


@dataclass(frozen=True)
class Readings:
    """One row for each distinct image, with what a model says of it."""

    table: ImageTable
    features: FeaturesAt
    classes: Mapping[str, str]  # each one's title
    answers: Answers
    newest: Answers  # those of the newest model, which may be another
    unfamiliar: NDArray[np.bool_]
    alerts: Mapping[str, NDArray[np.bool_]]
    held_back: str = ""  # the newest model's notice


def take_survey(
    folder: SiteFolder, images: Readings, labels: SiteLabels, suggested: Iterable[Path]
) -> Survey:
    last, now, root = read_survey(folder), time.time(), folder.config.image_root
    keys = np.array([int(row.digest[:16], 16) for row in images.table], np.uint64)
    times = _arrivals(folder.store.arrays("survey"), keys, images.table, last, now)
    watch = _watch(last.watch if last else Watch(), images, times, root)
    checks = list(islice(queues.checks(images.table, labels), QUEUE))
    rechecks = queues.rechecks(images.table, [images.answers, images.newest], labels)
    if labels.table:  # It is empty while a table has a fault.
        folder.label_journal.relist(queues.listed(labels, checks, root))
    to_teach = [stored_name(path, root) for path in islice(suggested, QUEUE)]
    # Labels that came while the model was made stay in the queue, where the console counts them.
    for entry in folder.label_journal.standing(list(last.to_teach) if last else []):
        is_new = (path := image_at(entry.image, root)) not in labels.answered and path.exists()
        if is_new and entry.image not in to_teach:
            to_teach.append(entry.image)
    survey = Survey(
        taken=now,
        classes=dict(images.classes),
        days=tuple(_days(images, times)),
        watch=watch,
        teaching=labels.teaching.counts(),
        held_out=labels.held_out.counts(),
        to_teach=tuple(to_teach),
        to_check=tuple(stored_name(path, root) for path in checks),
        to_recheck=tuple(stored_name(path, root) for path in rechecks[:QUEUE]),
        held_back=images.held_back,
        disputed=sum(settled.is_disputed for settled in labels.answered.values()),
    )
    folder.store.put("survey", survey, {"images": keys, "arrivals": times})
    return survey


def _arrivals(
    kept: Arrays, keys: NDArray[np.uint64], table: ImageTable, last: Survey | None, now: float
) -> Floats:
    """A new image's is its file's date, but not before our last look: copies keep old dates."""
    known = (
        dict(zip(kept["images"].tolist(), kept["arrivals"].tolist(), strict=True)) if kept else {}
    )
    earliest = last.taken if last and known else 0

    def dated(path: Path) -> float:
        with suppress(OSError):
            return min(max(path.stat().st_mtime, earliest), now)
        return now

    pairs = zip(keys.tolist(), table.paths, strict=True)
    return np.array([known[key] if key in known else dated(path) for key, path in pairs])


def _days(images: Readings, times: Floats) -> Iterator[Day]:
    by_date = defaultdict(list)
    for row, moment in enumerate(times.tolist()):
        by_date[datetime.date.fromtimestamp(moment)].append(row)
    named = {name: images.answers.calls(name) for name in images.answers.classes}
    foreign = ~images.answers.is_classified
    for date, listed in sorted(by_date.items()):
        rows = np.array(listed)
        yield Day(
            date=date,
            images=len(rows),
            unfamiliar=images.unfamiliar[rows].sum(),
            foreign=foreign[rows].sum(),
            predicted={name: count for name in named if (count := named[name][rows].sum())},
            alerts={name: raised[rows].sum() for name, raised in images.alerts.items()},
        )


def _watch(watch: Watch, images: Readings, times: Floats, root: Path) -> Watch:
    """Compare each new batch with all that came before it, since the last notice.

    Where the images since then have been deleted, the comparison reaches back a notice further.
    """
    until, comparisons, notices = watch.until, watch.comparisons, list(watch.notices)

    def patient(row: int) -> str:
        return images.table.rows[row].group

    def name(row: int) -> str:
        return stored_name(images.table.rows[row].path, root)

    for batch in change.batches(times, -np.inf if until is None else until):
        first, until = times[batch[0]], times[batch[-1]]
        starts = [*(notice.first for notice in reversed(notices)), 0]
        spans = (np.flatnonzero((start <= times) & (times < first)) for start in starts)
        if (earlier := next((rows for rows in spans if len(rows) >= change.BATCH), None)) is None:
            continue
        comparisons += 1
        if change.has_changed(images.features, earlier, batch, patient):
            notices.append(_notice(images.features, earlier, batch, first, name))
            if notices[-1].is_recent:
                log.warning("%s", notices[-1])
    return Watch(until=until, comparisons=comparisons, notices=tuple(notices))


def _notice(
    features: FeaturesAt, earlier: Rows, batch: Rows, first: float, name: Callable[[int], str]
) -> Notice:
    """With the batch's images that show the change most, and any few of the earlier ones."""
    old, new = (rows[:: len(rows) // _SAMPLE + 1] for rows in (earlier, batch))
    later = features(new.tolist())
    plainest = new[np.argsort(-later @ (later.mean(axis=0) - features(old.tolist()).mean(axis=0)))]
    return Notice(
        first=first,
        images=len(batch),
        earlier_examples=tuple(map(name, earlier[:_EXAMPLES].tolist())),
        later_examples=tuple(map(name, plainest[:_EXAMPLES].tolist())),
    )
