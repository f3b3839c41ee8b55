"""Made-up results, whose verdicts a test can choose."""

import json
from pathlib import Path

from locum.common.report.results import Results, SiteResult
from locum.common.scoring.comparison import Gain
from locum.common.scoring.intervals import Estimate
from locum.common.scoring.metrics import score_majority

STAGES = ("always_majority", "source_only", "after_rap", "after_sap")


def gain(value, low, high, classes=("nv", "mel")):
    change = Estimate(value=value, low=low, high=high)
    return Gain(difference=change, patients=120, classes=dict.fromkeys(classes, change))


BETTER, WORSE, NOISE = gain(9.5, 3, 16), gain(-7, -12, -2), gain(4, -5, 13)
SAME = gain(0.2, -1, 1.4)


def results(folder, **gains):
    """In place of those of the released study in `folder`, whose history they keep."""
    released = json.loads((Path(folder) / "results.json").read_text())
    metrics = score_majority(["nv"] * 100 + ["mel"] * 20)
    sites = [
        SiteResult(name=name, role="meta-training", stages=dict.fromkeys(STAGES, metrics), gain=g)
        for name, g in gains.items()
    ]
    return Results.model_validate({**released, "sites": sites})
