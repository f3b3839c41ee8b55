"""The report of a study of findings."""

from locum.common.protocol.history import History
from locum.common.report import verdicts
from locum.common.report.page import render
from locum.common.report.results import Results, SiteResult
from locum.common.scoring.gain import Gain
from locum.common.scoring.scores import score
from tests.common.scoring.test_findings import MANIFEST, cases


def test_the_study_is_judged_by_the_mean_auroc_and_names_a_finding_that_got_worse():
    table, _, answers = cases()
    said = {"after_sap": answers([3, 0.4, 3, 1]), "source_only": answers(1.0)}
    stages = {stage: score(table.labels, own, table.groups).metrics for stage, own in said.items()}
    site = SiteResult(name="a", role="", stages=stages, gain=Gain.between(table, *said.values()))
    results = Results(
        study="s",
        split="test",
        seed=0,
        sites=[site],
        history=History(manifest=MANIFEST, source_validation=70),
    )
    assert results.shown("after_sap") == stages["after_sap"].auroc
    assert verdicts.verdict(site.gain) == "better, but worse for 'mass'"
    [loss] = verdicts.losses(site)
    assert f"{stages['after_sap'].class_auroc['mass']:.0f}%" in loss
    assert f"{stages['after_sap'].class_auroc['edema']:.1f}" in render(results)
