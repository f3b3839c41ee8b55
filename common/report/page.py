"""`report.html`: one file, with no script and no outside resource."""

import datetime
from pathlib import Path

from jinja2 import Environment

from locum.common.model.manifest import NOTICE
from locum.common.model.provenance import Step
from locum.common.report import verdicts
from locum.common.report.results import STAGE_TITLES, Results
from locum.common.report.sites import accounts
from locum.common.scoring.origins import record_of
from locum.common.system.files import write_file
from locum.common.web.templates import environment, styles

STYLESHEET = Path(__file__).with_name("report.css")


def templates(*folders: Path) -> Environment:
    """The report's templates and those in `folders`, in which every value stays text."""
    found = environment(STYLESHEET.parent, *folders)
    found.globals.update(verdicts=verdicts, accounts=accounts, notice=NOTICE)
    return found


def render(results: Results) -> str:
    from locum.common.report import charts  # matplotlib is slow to import.

    steps = *results.history.manifest.provenance, results.provenance
    template = templates().get_template("report.html")
    return template.render(
        results=results,
        styles=styles(STYLESHEET),
        records=[record_of(step) for step in steps if step],
        stage_titles=STAGE_TITLES,
        figure_titles=results.figure_titles,
        loss_charts=charts.loss_charts(results),
        embedding_charts=charts.embedding_charts(results),
    )


def write_report(results: Results, data: Path, page: Path) -> None:
    step = Step(command="the report", seed=results.seed)
    results = results.model_copy(update={"date": datetime.date.today(), "provenance": step})
    write_file(data, results.model_dump_json(indent=1))
    write_file(page, render(results))
