"""The console in a real browser."""

import os
import re
import time

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from locum.client.console.routes import FILES, routes
from locum.client.federation.policy import Policy
from locum.client.store.models import Findings, ModelStore
from locum.common.data.table import ImageTable, Row
from locum.common.protocol.noise import Budget
from locum.common.scoring.comparison import compare
from locum.common.scoring.scores import Answers
from locum.common.web.server import WebServer
from tests.browser import PHONE, overflows
from tests.client.conftest import add_images, add_model, in_use, survey
from tests.common.scoring.support import manifest_of, softmax
from tests.support import locum


def add_models(folder, paths):
    """Model 1 is right and in use. Model 2 takes every case of the first class for the second."""
    store, manifest = ModelStore(folder), manifest_of()
    truth = np.arange(len(paths)) % 3
    rows = [Row(p, manifest.classes[c], p.name) for p, c in zip(paths, truth, strict=True)]
    good, bad = (Answers.of(manifest, softmax(4 * np.eye(3)[t])) for t in (truth, truth.clip(1)))
    store.promote(add_model(folder, "good"))
    found = compare(ImageTable(rows), {"candidate": bad, "in_use": good})
    findings = Findings(
        verdict=found.verdict, objection=found.objection, sentences=found.sentences(), against=1
    )
    add_model(folder, "bad", findings, found)


def sheets(page):
    return len(re.findall(rb"/Type /Page\b", page.pdf(format="Letter", prefer_css_page_size=True)))


def test_a_worse_model_shows_its_mistakes_and_can_be_rolled_back(page, folder, server):
    add_models(folder, add_images(folder, 90))
    page.set_viewport_size(PHONE)
    page.goto(server.url + "#models")
    objection = ModelStore(folder).index().version(2).objection
    expect(page.locator(".note.bad.lead")).to_contain_text(objection)
    expect(page.locator("th .badge.bad")).to_have_count(1)
    expect(page.locator(".examples img[src^='blob:']")).to_have_count(30)
    assert not overflows(page)

    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Put model 2 into use").press("Enter")
    expect(page.locator("#standing")).to_have_text(re.compile("^Model 2"))
    assert objection in questions[0]
    assert in_use(folder) == "bad"
    expect(page.locator("#page h1")).to_be_focused()
    page.get_by_role("button", name="Roll back to model 1").press("Enter")
    expect(page.locator("#standing")).to_have_text(re.compile("^Model 1"))
    assert in_use(folder) == "good"


def test_the_monitor_shows_a_notice_only_after_a_change(page, folder, server):
    features = np.random.default_rng(0).normal(size=(120, 8)) + 3 * (np.arange(120)[:, None] >= 80)
    for number, path in enumerate(add_images(folder, 80)):
        os.utime(path, (0, time.time() - 86400 * (1 + number // 10)))
    survey(folder, features)
    page.set_viewport_size(PHONE)
    page.goto(server.url + "#monitor")
    expect(page.locator(".note.lead")).to_be_visible()
    expect(page.get_by_role("link", name="See the notice")).to_have_count(0)
    expect(page.locator("figure", has_text="Unfamiliar")).to_contain_text("8 (10.0%)")

    add_images(folder, 40)
    [notice] = survey(folder, features).watch.notices
    page.get_by_role("link", name="Sharing").click()
    page.get_by_role("link", name="See the notice").click()
    expect(page.locator(".note.lead")).to_contain_text(str(notice))
    expect(page.locator(".examples img[src^='blob:']")).to_have_count(8)
    assert not overflows(page)

    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator(".examples img")).to_have_count(0)
    survey(folder, features)
    page.get_by_role("link", name="Sharing").click()
    page.reload()
    expect(page.locator("#site")).to_have_text("north")
    expect(page.locator("#notice")).to_be_hidden()


def test_the_charts_of_the_classes_share_one_scale(page, folder, server):
    add_images(folder, 4)  # Two are red, one is green and one is blue.
    survey(folder)
    page.goto(server.url + "#monitor")
    bars = page.locator(".charts").last.locator("rect:last-child")
    expect(bars).to_have_count(3)
    red, *others = (bar.bounding_box()["height"] for bar in bars.all())
    assert others == pytest.approx([red / 2] * 2, abs=1)


def test_the_sharing_page_follows_the_policy_and_fits_one_sheet(page, folder, server, tmp_path):
    def leaving():
        return page.locator(".sheet tr:has(.badge.warn) strong")

    for kind in ("hello", "round_reply", "round_reply", "visit_reply", "score_reply", "refusal"):
        folder.audit.record("sent", "server", kind, bytes(1000))
    page.goto(server.url + "#sharing")
    expect(leaving()).to_have_text(["Updates.", "Metrics."])
    expect(page.locator(".sheet")).to_contain_text("training rounds (2, 2.0 kB)")
    assert sheets(page) == 1

    policy = Policy(updates=True, statistics=True, budget=Budget(epsilon=8))
    folder.write_settings(folder.config, policy)
    page.reload()
    expect(leaving()).to_have_text(["Statistics."])
    expect(page.locator(".sheet")).to_contain_text("epsilon 8")

    out = tmp_path / "before.html"
    locum("site", "preview", "--share", "all", "--out", out)
    page.goto(out.as_uri())
    expect(leaving()).to_have_count(6)
    expect(page.locator(".sheet")).not_to_contain_text("2.0 kB")
    assert sheets(page) == 1


def test_no_other_file_and_no_other_page_gets_an_answer(folder, server):
    [image] = add_images(folder, 1)
    answer = {"who": "A", "action": "label", "picture": str(image), "label": "red"}
    with httpx.Client(base_url=server.url, trust_env=False, verify=False) as client:
        assert client.get(f"pictures/{image.name}").status_code == 400
        assert client.post("label", json=answer).status_code == 400
        assert client.post("label", content="[" * 5000).status_code == 400
        foreign = {"origin": "http://example.invalid"}
        assert client.post("label", json=answer, headers=foreign).status_code == 403
    assert not folder.label_journal.changes()


@pytest.mark.parametrize(
    "path", ["overview", "label", "review", "labels.csv", "models", "monitor", "sharing"]
)
def test_a_site_with_no_model_has_every_page_behind_its_token(folder, path):
    token = "a-token-for-the-tests"
    with (
        WebServer(routes(folder, lambda: None), FILES, token=token) as server,
        httpx.Client(base_url=server.url, trust_env=False, verify=False) as client,
    ):
        assert client.get(path).status_code == 401
        assert client.get(path, headers={"authorization": f"Bearer {token}"}).status_code == 200
