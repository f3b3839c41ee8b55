"""Did it help? Each site's answer, the study's in one sentence, and the scale of their plot."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from locum.common.report.results import Results, SiteResult
from locum.common.scoring.gain import NEGLIGIBLE, Gain
from locum.common.scoring.intervals import Estimate

_SAME = f"within {NEGLIGIBLE} points"
_MAX_NAMED = 3  # classes in a verdict, and sites in the opening
_MAX_STEPS = 6  # along the axis, whose labels must fit on a phone


def verdict(gain: Gain) -> str:
    """A mean over the classes can rise while one of them is lost, so a loss is part of it."""
    overall = _overall(gain)
    if overall == "worse" or not gain.worse_classes:
        return overall
    return f"{overall}, but worse for {_lost(gain)}"


def verdict_tone(gain: Gain) -> str:
    if gain.verdict == "worse":
        return "bad"
    return "warn" if gain.worse_classes else "good" if gain.verdict == "better" else ""


def losses(site: SiteResult) -> list[str]:
    """A sentence for each class on which the site's own model is worse, the worst first."""
    if not (gain := site.gain):
        return []
    own, source = (site.by_class(stage) for stage in ("after_sap", "source_only"))
    says = "has an AUROC of {:.0f}% on" if site.findings else "finds {:.0f}% of"
    return [
        f"At {site.name}, it {says.format(own[name])} the {site.counts[name]:,} cases of "
        f"'{name}', and the source model {source[name]:.0f}%. That is {gain.classes[name].points}."
        for name in sorted(gain.worse_classes, key=lambda name: gain.classes[name].value)
        if name in own and name in source
    ]


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def _lost(gain: Gain) -> str:
    return some([f"'{name}'" for name in gain.worse_classes])


def _overall(gain: Gain) -> str:
    """Where many patients show next to no change, more of them would tell nothing new."""
    is_settled = not gain.more_patients and not gain.is_one_sided
    return _SAME if gain.verdict == "too few to tell" and is_settled else gain.verdict


def tone(change: Estimate) -> str:
    """The style of a change. One that could be chance has none."""
    return "good" if change.low > 0 else "bad" if change.high < 0 else ""


def tally(gains: Iterable[Gain]) -> str:
    """How many sites have each verdict, as a sentence."""
    counts = Counter(map(_overall, gains))
    clauses = {
        "better": "is measurably better than the source model",
        "worse": "is measurably worse than the source model",
        _SAME: f"is {_SAME} of the source model",
        "too few to tell": "was scored on too few cases to tell it from the source model",
    }
    (first, *others), total = [kind for kind in clauses if counts[kind]], counts.total()
    if not others:
        where = {1: "the one site", 2: "both sites"}.get(total, f"all {total} sites")
        return f"At {where} with figures, the site's own model {clauses[first]}."
    shorter = {
        "worse": "it is measurably worse",
        _SAME: f"it is {_SAME}",
        "too few to tell": "there were too few cases to tell",
    }
    *middle, last = (f"at {counts[kind]} {shorter[kind]}" for kind in others)
    opening = f"At {counts[first]} of {total} sites, the site's own model {clauses[first]}"
    return f"{', '.join([opening, *middle])}, and {last}."


def opening(results: Results) -> str:
    gains = [site.gain for site in results.targets if site.gain]
    if not any(site.has_own_model for site in results.targets):
        return (
            "No site has given figures for a model of its own, so nothing shows whether the study "
            "helped. A site gives them if its policy shares metrics, and it has enough held-out "
            "labels."
        )
    if not gains:
        return "No site's figures came with an interval, so any change below may be chance."
    sentences = [tally(gains)]
    if losing := [
        f"{_lost(site.gain)} at {site.name}"
        for site in results.targets
        if site.gain and site.gain.worse_classes and site.gain.verdict != "worse"
    ]:
        sentences.append(f"But it {gains[0].loss()} {some(losing)}.")
    if len(gains) > 1 and (mean := results.mean_gain):
        sentences.append(f"On average, {results.measure} changes by {mean.points}.")
    judged = {site.name for site in results.targets if site.gain}
    if others := [s.name for s in results.participation if s.name not in judged]:
        sentences.append(f"There is no verdict from {some(others)}.")
    return " ".join(sentences)


@dataclass(frozen=True)
class Axis:
    """Round numbers that take in zero and every interval."""

    ticks: range

    @classmethod
    def around(cls, changes: Sequence[Estimate]) -> Self:
        low = min([-1, *(change.low for change in changes)])
        high = max([1, *(change.high for change in changes)])
        candidates = (
            range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step)
            for step in (1, 2, 5, 10, 20, 50, 100)
        )
        return cls(next(ticks for ticks in candidates if len(ticks) <= _MAX_STEPS + 1))

    def place(self, points: float) -> str:
        """As a share of the plot's width, so that the plot fits any page."""
        return f"{100 * (points - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"
