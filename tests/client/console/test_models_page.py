"""The Models page in a real browser."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from locum.client.console.advice import advise
from locum.client.store.alerts import chosen_alerts
from locum.client.store.models import Judgement, ModelStore
from locum.common.data.table import ImageTable, Row
from locum.common.scoring.comparison import LeftOut
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.scores import Answers
from locum.export import Predictor
from tests.browser import PHONE, overflows
from tests.client.conftest import add_images, add_model, in_use
from tests.common.scoring.support import softmax
from tests.support import locum

TRUTH = np.arange(90) % 3
RIGHT = 4 * np.eye(3)[TRUTH] + np.linspace(-1, 1, 90)[:, None] * [1, 0, 0]
NO_RED, GUESSING = 4 * np.eye(3)[TRUTH.clip(1)], 4 * np.eye(3)[np.arange(90) // 30]


def add_judged(folder, name, **logits):
    """Store a model, and its comparison with the others whose logits are given."""
    store, paths = ModelStore(folder), sorted(folder.config.images.iterdir())
    number = add_model(folder, name)
    manifest, paths = store.manifest(number), paths or add_images(folder, 90)
    rows = [Row(p, manifest.classes[c], p.name) for p, c in zip(paths, TRUTH, strict=True)]
    answers = {role: Answers.of(manifest, softmax(values)) for role, values in logits.items()}
    found = Evaluation(ImageTable(rows), answers, manifest, LeftOut()).comparison()
    judgement = Judgement(
        verdict=found.verdict,
        objection=found.objection,
        sentences=found.sentences(),
        against=store.index().in_use,
    )
    store.note(number, manifest, judgement, found)
    return number


@pytest.fixture
def accepting(page):
    """The questions that the page asked, each of which got a yes."""
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    return questions


def test_a_worse_model_shows_its_mistakes_and_can_be_rolled_back(page, folder, server, accepting):
    ModelStore(folder).promote(add_judged(folder, "good", candidate=RIGHT))
    add_judged(folder, "bad", candidate=NO_RED, in_use=RIGHT)
    page.set_viewport_size(PHONE)
    page.goto(server.url + "#models")
    objection = ModelStore(folder).index().version(2).objection
    expect(page.locator("#advice.bad")).to_contain_text(objection)
    expect(page.locator("#advice")).to_be_in_viewport()
    expect(page.locator("#changes td.bad")).to_have_count(1)
    expect(page.locator(".plots svg")).to_have_count(9)
    expect(page.locator(".mistakes img[src^='blob:']")).to_have_count(30)
    assert not overflows(page)

    page.get_by_role("button", name="Put model 2 into use").press("Enter")
    expect(page.locator("#standing")).to_have_text(re.compile("^Model 2"))
    assert objection in accepting[0]
    assert in_use(folder) == "bad"
    expect(page.locator("#page h1")).to_be_focused()
    page.get_by_role("button", name="Roll back to model 1").press("Enter")
    expect(page.locator("#standing")).to_have_text(re.compile("^Model 1"))
    assert in_use(folder) == "good"


def test_the_answer_is_green_only_on_evidence_against_the_model_now_in_use(folder):
    store = ModelStore(folder)

    def advice(number):
        return advise(store.index(), number, store.comparison(number))

    assert advice(add_judged(folder, "first", candidate=RIGHT, source=GUESSING)).tone == "good"
    store.promote(1)
    assert advice(1).tone == ""
    level = advice(add_judged(folder, "level", candidate=RIGHT, source=GUESSING, in_use=RIGHT))
    assert (level.tone, level.reason) == ("warn", store.comparison(2).sentences()[1])
    better = add_judged(folder, "better", candidate=RIGHT, source=RIGHT, in_use=GUESSING)
    assert (advice(better).tone, advice(better).reason) == (
        "good",
        store.comparison(3).sentences()[1],
    )
    store.promote(2)
    assert advice(better).tone == "warn"
    assert advice(add_model(folder, "unchecked")).tone == "warn"


def test_a_point_on_the_curve_sets_the_alert_at_the_workstations(page, folder, server, accepting):
    store = ModelStore(folder)
    for name in ("old", "used", "new"):
        store.promote(add_judged(folder, name, candidate=RIGHT))
    store.rollback()
    page.goto(server.url + "#models/2")
    choice = page.locator("details[data-class=red]")
    choice.locator("[data-option='0.7']").click()
    expect(choice.get_by_role("radio", name="70%")).to_be_checked()
    choice.get_by_role("button").click()
    expect(choice.locator(".badge.good")).to_be_visible()
    expect(choice.locator(".chosen")).to_have_attribute("data-option", "0.7")

    [shown] = (a for a, _ in store.comparison(2).alert_options("red") if a.sensitivity == 0.7)
    assert Predictor(folder.model).manifest.alerts == store.manifest(3).alerts == {"red": shown}
    assert (store.manifest(1).alerts["red"].set_on, in_use(folder)) == ("source", "used")
    assert chosen_alerts(folder) == {"red": 0.7}

    choice.get_by_role("radio", name="No alert").press("Space")
    choice.get_by_role("button").press("Enter")
    expect(choice.locator(".badge")).to_have_text("off")
    expect(choice.locator("summary")).to_be_focused()
    assert not Predictor(folder.model).predict_one(np.full((9, 9, 3), (250, 90, 90), "u1")).alerts


def test_a_command_chooses_an_alert_too_and_refuses_one_without_patients(folder):
    add_judged(folder, "first", candidate=RIGHT)
    command = ["site", "alert", "--dir", folder.root]
    assert locum(*command).stdout.count("90%") >= 6
    assert "80%" in locum(*command, "Green=80%").stdout
    add_model(folder, "unchecked")
    for choice in ("red=0.9", "pink=0.9"):
        locum(*command, choice, status=2)
    assert chosen_alerts(folder) == {"green": 0.8}


def test_the_report_and_the_scores_can_be_downloaded(page, folder, server):
    add_judged(folder, "bad", candidate=NO_RED, source=RIGHT)
    page.goto(server.url + "#models")
    files = []
    for place in range(3):
        with page.expect_download() as download:
            page.locator("[data-file]").nth(place).click()
        files.append(download.value.path())
    assert [file.read_text().count("data:image/jpeg") for file in files[:2]] == [30, 0]
    assert pd.read_csv(files[2]).eval("label != prediction").sum() == 30


def test_a_comparison_of_an_earlier_release_shows_what_it_has(page, folder, server):
    store, number = ModelStore(folder), add_judged(folder, "old", candidate=NO_RED, source=RIGHT)
    none = {"cases": None, "model": None, "points": {}, "alerts": {}}
    store.note(
        number, store.manifest(number), Judgement(), store.comparison(1).model_copy(update=none)
    )
    page.goto(server.url + "#models")
    expect(page.locator(".mistakes img")).to_have_count(30)
    expect(page.locator(".plots, [data-file]")).to_have_count(0)
