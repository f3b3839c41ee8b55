"""The dashboard in a real browser, over a study that is under way."""

import json
import logging
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import get_args

import httpx
import pytest
from playwright.sync_api import expect

from locum.common.config import write_stored
from locum.common.protocol.history import ScoredStage
from locum.common.system.progress import logging_to
from locum.common.system.state_folders import exclusive
from locum.common.web.sign_in import new_token, sign_in_address
from locum.server.deploy.activity import Activity, Obstacle, Reports, SiteReport
from locum.server.deploy.advice import advice
from locum.server.deploy.dashboard.app import dashboard
from locum.server.deploy.status import Offer, server_status
from locum.server.folder import ServerFolder
from tests.browser import PHONE, overflows
from tests.common.report.studies import BETTER, NOISE, WORSE, results


@pytest.fixture
def folder(stored):
    return ServerFolder.open(stored / "mid-visits/server")


def test_it_follows_a_study_to_its_verdicts(folder, stored, page):
    page.clock.install()
    page.set_viewport_size(PHONE)

    def shows(place, text):
        page.clock.run_for(2000)
        expect(page.locator(place)).to_contain_text(text)

    with ExitStack() as serving:
        token = new_token()
        url = serving.enter_context(dashboard(folder, 0, token)).url
        for route in ("panel", "report"):
            assert httpx.get(url + route, trust_env=False).status_code == 401
        page.goto(sign_in_address(url, token))
        expect(page.locator("#advice")).to_contain_text("The server is not running.")

        with exclusive(folder.root), logging_to(folder.log):
            activity = Activity(doing="Visit 2", awaiting=("cool",), connected=("warm",))
            write_stored(folder.activity, activity)
            logging.getLogger("locum").warning("<img src=x> failed. Run `this`.")
            shows("#activity", "running Visit 2. The study awaits cool.")
        assert "cool: The study awaits the site, which is not" in page.inner_text("#advice")
        assert "<img src=x> failed. Run this." in page.inner_text("#errors")
        sites = page.locator("#sites tbody th")
        expect(sites).to_have_text(["warm connected", "cool away awaited", "dim away"])

        with exclusive(folder.root):
            stall = Obstacle(sites=("cool",), text="A sum lacks cool. Run `that`.")
            write_stored(folder.activity, Activity(obstacles=(stall,)))
            shows("#advice .bad", "A sum lacks cool. Run that.")
        figures = results(stored, warm=WORSE).sites[0].stages["after_sap"]
        stages = dict.fromkeys(get_args(ScoredStage), figures)
        for adaptation, verdict in (("adaptation rejected", WORSE), ("adapted", BETTER)):
            told = {"version": 2, "adaptation": adaptation, "stages": stages, "gain": verdict}
            report = SiteReport(time=datetime.now(UTC), **told)
            write_stored(folder.reports, Reports(sites={"warm": report}))
            shows(".gains", verdict.verdict)
            assert ("rejected" in page.inner_text("#sites")) == (verdict is WORSE)

        write_stored(folder.results, results(stored, warm=BETTER, cool=NOISE))
        folder.report.write_text("the report")
        folder.finished.touch()
        shows("#sites", "too few to tell")
        expect(page.locator(".gains .good .name").first).to_have_text("warm")
        assert not overflows(page)
        with page.expect_download() as download:
            page.get_by_text("Download the report").press("Enter")
        assert download.value.path().read_text() == "the report"

        folder.results.write_text("{")
        shows("#problem", "results.json is damaged")
    shows("#problem", "does not answer")
    assert "out of date" in page.inner_text("#problem")


def test_status_names_the_cure_for_each_site_that_has_not_joined(folder, run):
    server = f"--dir {folder.root}"
    for name in ("late", "forgetful", "gone"):
        run(f"server invite {name} --out {name}.invite {server}")
    run(f"server revoke gone {server}")
    registry = json.loads(folder.registry.read_text())
    registry["sites"]["forgetful"]["expires"] = "2020-01-01T00:00:00Z"
    del registry["sites"]["dim"]
    folder.registry.write_text(json.dumps(registry))
    printed = run(f"server status {server}").partition("What to do:")[2]
    assert "dim: No invitation has been written." in printed
    assert "late: The site has yet to join." in printed
    assert "forgetful: The invitation has expired." in printed
    assert "gone" not in printed


def test_an_offered_class_a_rejection_and_an_idle_study_each_get_their_next_step(folder):
    status, outcomes = server_status(folder), ("adapted", "adaptation rejected", "update rejected")
    sites = [
        site.model_copy(update={"visits": 1, "last_visit": outcome})
        for site, outcome in zip(status.sites, outcomes, strict=True)
    ]
    offer = Offer(name="scar", state="offered", images={"warm": 12})
    changes = {"running": True, "sites": sites, "classes": [offer]}
    approve, finish, refused, dropped = advice(status.model_copy(update=changes))
    assert "'scar' is offered by warm. `locum server approve" in approve
    assert "`locum server finish`" in finish
    assert refused.startswith("cool: The site's own check rejected")
    assert dropped.startswith("dim: What the site sent back did too badly")
