"""The Monitor page: the site's images over time."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from locum.client.console.choices import has_findings
from locum.client.console.pictures import Pictures
from locum.client.console.rendering import render
from locum.client.data.image_names import image_at
from locum.client.folder import SiteFolder
from locum.client.monitor import change
from locum.client.monitor.survey import Day, Survey, open_notice, read_survey

_FEWEST_PERIODS, _MOST_PERIODS = 14, 52
_PERIODS = {"day": 1, "week": 7, "four weeks": 28}  # in days
_CLASSES_SHOWN = 18


@dataclass(frozen=True)
class Chart:
    title: str
    counts: list[int]  # by period
    volumes: list[int] | None = None  # for a chart of shares

    @property
    def values(self) -> list[float]:
        if self.volumes is None:
            return list(map(float, self.counts))
        return [100 * n / max(of, 1) for n, of in zip(self.counts, self.volumes, strict=True)]

    @property
    def top(self) -> float:
        """A share's axis reaches 10% at least, so that a stray image does not fill the chart."""
        return max(*self.values, 1 if self.volumes is None else 10)


def monitor_page(folder: SiteFolder, pictures: Pictures) -> str:
    if not ((survey := read_survey(folder)) and survey.days):
        return render("monitor.html", survey=None)
    period, starts, days = _periods(survey.days)

    def chart(title: str, count: Callable[[Day], int], of: Chart | None = None) -> Chart:
        return Chart(title, [sum(map(count, part)) for part in days], of.counts if of else None)

    volume = chart("Images", lambda day: day.images)

    def by_class(names: Sequence[str], counts: Callable[[Day], dict[str, int]]) -> list[Chart]:
        def one(name: str) -> Chart:
            return chart(survey.classes[name], lambda day: counts(day).get(name, 0), volume)

        return list(map(one, names))

    return render(
        "monitor.html",
        survey=survey,
        open_notice=open_notice(folder, survey),
        taken=datetime.datetime.fromtimestamp(survey.taken),
        findings=has_findings(folder),
        period=period,
        starts=starts,
        flow=[
            volume,
            chart("Unfamiliar", lambda day: day.unfamiliar, volume),
            chart("Of another kind", lambda day: day.foreign, volume),
        ],
        shares=by_class(_commonest(survey), lambda day: day.predicted),
        alerts=by_class(list(survey.days[0].alerts), lambda day: day.alerts),
        batch=change.BATCH,
        one_in=round(1 / change.FALSE_NOTICE_RATE),
        offer=lambda name: pictures.offer(image_at(name, folder.config.image_root)),
    )


def _periods(days: Sequence[Day]) -> tuple[str, list[datetime.date], list[list[Day]]]:
    """The shortest period of which a chart holds enough, each one's first day, and its days."""
    last, span = days[-1].date, (days[-1].date - days[0].date).days
    fitting = (name for name, length in _PERIODS.items() if span // length < _MOST_PERIODS)
    length = _PERIODS[name := next(fitting, list(_PERIODS)[-1])]
    by_age = defaultdict(list)
    for day in days:
        by_age[(last - day.date).days // length].append(day)
    ages = range(min(max(span // length + 1, _FEWEST_PERIODS), _MOST_PERIODS))[::-1]
    starts = [last - datetime.timedelta((age + 1) * length - 1) for age in ages]
    return name, starts, [by_age[age] for age in ages]


def _commonest(survey: Survey) -> list[str]:
    totals = sum((Counter(day.predicted) for day in survey.days), Counter[str]())
    return sorted(survey.classes, key=lambda name: -totals[name])[:_CLASSES_SHOWN]
