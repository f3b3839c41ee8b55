"""Did it help? The report on the figures that the sites last gave."""

import time

from locum.common.report.page import write_report
from locum.common.system.files import write_file
from locum.server.deploy.status import study_results
from locum.server.study.fleet import Fleet
from locum.server.study.telling import Teller


def finish_study(fleet: Fleet, teller: Teller) -> None:
    """Hear each site that is there once more. One that is away keeps its last figures."""
    roster, folder = fleet.roster, teller.folder
    for site in roster.members:
        roster.greet_soon(site)
    deadline = time.monotonic() + folder.config.study.federation.reply_timeout
    while time.monotonic() < deadline and (
        awaited := [s for s in roster.members if roster.is_expected(s) and not roster.is_heard(s)]
    ):
        teller.tell("Collecting the sites' figures", awaited)
        fleet.poll()
    teller.tell("Writing the report", ())
    unanswered = [site for site in roster.members if not roster.is_heard(site)]
    write_report(study_results(folder, unanswered), folder.results, folder.report)
    write_file(folder.finished, "")
