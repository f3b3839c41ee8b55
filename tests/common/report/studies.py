"""Made-up results, whose verdicts a test can choose."""

from pathlib import Path

from locum.common.protocol.history import Participation
from locum.common.report.results import SiteResult, read_results
from locum.common.scoring.comparison import Gain
from locum.common.scoring.intervals import Estimate
from locum.common.scoring.scores import Answers, score

STAGES = ("always_majority", "source_only", "after_rap", "after_sap")


def gain(value, low, high, classes=("nv", "mel")):
    change = Estimate(value=value, low=low, high=high)
    return Gain(difference=change, patients=120, classes=dict.fromkeys(classes, change))


BETTER, WORSE, NOISE = gain(9.5, 3, 16), gain(-7, -12, -2), gain(4, -5, 13)
SAME = gain(0.2, -1, 1.4)


def results(folder, **gains):
    """In place of those of the released study in `folder`, whose history they keep."""
    released = read_results(Path(folder) / "results.json")
    labels = ["nv"] * 100 + ["mel"] * 20
    metrics = score(labels, Answers.commonest(labels), list(map(str, range(120)))).metrics
    sites = [
        SiteResult(name=name, role="meta-training", stages=dict.fromkeys(STAGES, metrics), gain=g)
        for name, g in gains.items()
    ]
    taking_part = tuple(map(participation, gains))
    return released.model_copy(update={"sites": tuple(sites), "participation": taking_part})


def participation(name, **entries):
    usual = {"state": "admitted", "rounds": 3, "visits": 1, "version": 4, "last_visit": "adapted"}
    return Participation(name=name, **usual | entries)
