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
from locum.common.protocol.noise import Budget
from locum.common.web.server import WebServer
from tests.browser import PHONE, overflows
from tests.client.conftest import add_images, survey
from tests.support import locum


def sheets(page):
    return len(re.findall(rb"/Type /Page\b", page.pdf(format="Letter", prefer_css_page_size=True)))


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
    expect(page.locator(".sheet")).to_contain_text("rounds (2, 2.0 kB)")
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
