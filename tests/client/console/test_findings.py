"""Findings in the console, of which an image may have several."""

import csv
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from locum.client.console.choices import checked_label, choices
from locum.client.console.label_table import label_table
from locum.client.data.labels import read_site_labels
from locum.client.folder import SiteTask
from locum.client.monitor.queues import rechecks
from locum.client.store.alerts import chosen_alerts
from locum.client.store.models import Judgement, ModelStore
from locum.common.data.marks import as_label, marks_of
from locum.common.data.opening import open_table
from locum.common.data.table import ImageTable, Row
from locum.common.errors import InputError
from locum.common.scoring.answers import Answers
from locum.common.scoring.comparison import LeftOut
from locum.common.scoring.evaluation import Evaluation
from tests.browser import PHONE, overflows
from tests.client.conftest import CLASSES, add_images, add_model, survey
from tests.client.console.labelling import give, introduce, named, press, shown
from tests.client.console.test_review_page import with_table
from tests.support import locum

NONE = dict.fromkeys(CLASSES, False)


@pytest.fixture(autouse=True)
def findings(folder):
    folder.store.put("task", SiteTask(classes=tuple(CLASSES), findings=True))


def marks(folder):
    labels = named(read_site_labels(folder).table)
    return {name: marks_of(label) for name, label in labels.items() if label}


def mark(page, keys, last="Enter"):
    shown(page)
    page.keyboard.type(keys)
    return press(page, last)


def test_findings_are_labelled_and_mended_by_keyboard(page, folder, server):
    add_images(folder, 30)
    survey(folder)
    introduce(page, server.url)
    shown(page)
    page.keyboard.press("Enter")  # With nothing marked, it must not call the image normal.
    first = mark(page, "1223333")
    slip = mark(page, "12")
    press(page, "u")
    expect(page.locator("#labeller [aria-pressed=true]")).to_contain_text(["red", "green"])
    assert mark(page, "22") == slip
    shown(page)
    page.keyboard.type("nNo finding\n")
    expect(page.locator("#class-problem")).to_contain_text("No finding")
    page.locator("#class-name").fill("sun spot")
    page.keyboard.press("Enter")
    expect(page.locator("#new-class")).to_be_hidden()
    novel, normal = mark(page, "2"), mark(page, "", last="0")
    assert marks(folder) == {
        first: {"red": True, "blue": True},
        slip: NONE | {"red": True},
        novel: NONE | {"green": True, "sun spot": True},
        normal: NONE | {"sun spot": False},
    }
    expect(page.locator("#labeller .classes small")).to_have_text(
        ["2 · 0", "1 · 0", "1 · 0", "1 · 0"]
    )

    page.get_by_role("link", name="Review").press("Enter")
    tiles = page.locator("#tiles button")
    expect(tiles).to_contain_text(["no finding", "green, sun spot", "red", "blue, red"])
    page.select_option("[name=label]", "blue")
    expect(tiles).to_have_count(1)
    tiles.press("Enter")
    expect(page.locator("#editor [aria-pressed=mixed]")).to_contain_text(["green", "sun spot"])
    expect(page.locator("#editor img")).to_be_visible()
    page.set_viewport_size(PHONE)
    assert not overflows(page)
    page.keyboard.type("211\n")
    expect(page.locator("#editor")).to_be_hidden()
    assert marks(folder)[first] == NONE | {"blue": True}


def test_only_marks_that_contradict_are_disputed_and_the_download_reads_back(folder):
    add_images(folder, 20)
    survey(folder)
    for who, name, said in (
        ("A", "000.png", {"red": True, "green": False}),
        ("B", "000.png", {"red": True, "blue": True}),
        ("A", "001.png", {"red": True, "green": False}),
        ("B", "001.png", {"red": True, "green": True}),
        ("A", "002.png", NONE),
        ("A", "003.png", {"blue": True}),
    ):
        give(folder, who, name, as_label(said))
    given = marks(folder)
    assert given == {
        "000.png": {"red": True, "green": False, "blue": True},
        "002.png": NONE,
        "003.png": {"blue": True},
    }
    assert survey(folder).disputed == 1

    folder = with_table(folder, label_table(folder))
    folder.store.write("DELETE FROM labels")
    assert marks(folder) == given
    assert {n: marks_of(s) for n, s in named(open_table(folder.config.labels)).items()} == given


def test_a_mistyped_finding_goes_when_no_image_has_it(folder):
    add_images(folder, 20)
    first, second, *_ = survey(folder).to_teach
    give(folder, "A", first, checked_label(as_label({"RED": True, "gren": True}), folder))
    give(folder, "B", second, checked_label(as_label(NONE | {"Gren": False}), folder))
    assert marks(folder) == {first: {"red": True, "gren": True}, second: NONE | {"gren": False}}
    folder.label_journal.undo("A")
    assert "gren" not in read_site_labels(folder).made
    assert [choice.name for choice in choices(folder)] == list(CLASSES)
    with pytest.raises(InputError, match="Reload"):
        checked_label("red", folder)


def test_a_better_mean_does_not_hide_a_finding_that_got_worse(page, folder, server):
    random, store = np.random.default_rng(0), ModelStore(folder)
    truth = random.random((150, 3)) < 0.4
    labels = [as_label(dict(zip(CLASSES, row, strict=True))) for row in truth]
    table = ImageTable(list(map(Row, add_images(folder, 150), labels, map(str, range(150)))))
    manifest = store.manifest(number := add_model(folder, "new"))

    def answers(*strengths):
        logits = (truth - 0.5) * strengths + random.normal(size=truth.shape)
        return Answers.of(manifest, 1 / (1 + np.exp(-logits)))

    both = {"candidate": answers(5, 5, 0.5), "source": answers(0, 0, 5)}
    comparison = Evaluation(table, both, manifest, LeftOut()).comparison()
    store.note(number, manifest, Judgement(verdict=comparison.verdict), comparison)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(server.url + "#models")
    expect(page.locator("#advice.warn strong")).to_contain_text("blue")
    expect(page.locator("#advice")).to_contain_text("mean AUROC")
    expect(page.locator("#changes tr:has(.bad) th")).to_have_text(["blue"])

    choice = page.locator(".alert-choice[data-class=green]")
    choice.locator("summary").click()
    choice.locator("input[value='0.9']").check()
    choice.get_by_role("button").click()
    expect(choice.locator(".badge")).to_have_text("on")
    assert chosen_alerts(folder) == {"green": 0.9}
    assert store.manifest(number).alerts["green"].cases == truth[:, 1].sum()


def test_an_unlikely_finding_that_the_model_names_asks_for_no_second_look(folder):
    add_images(folder, 30)
    for name in survey(folder).to_check:
        give(folder, "A", name, as_label(NONE | {"red": True}))
    table = (labels := read_site_labels(folder)).held_out

    def offered(*probabilities):
        rows = np.tile(probabilities, (len(table), 1))
        return rechecks(table, [Answers(list(CLASSES), rows, rows > 0.1)], labels)

    assert not offered(0.2, 0.3, 0.01)
    assert len(offered(0.2, 0.7, 0.01)) == len(offered(0.05, 0.01, 0.01)) == len(table) > 0


def test_suggestions_seek_the_finding_that_lacks_labels(findings_bundle, tmp_path):
    site = findings_bundle.with_name("dim")
    truth = {row.path: marks_of(row.label) for row in open_table(site)}
    without = [path for path, said in truth.items() if len(said) == 3 and not said["mesh"]]
    lines = [f"{p},{'|'.join(n for n in truth[p] if truth[p][n]) or 'no finding'}" for p in without]
    (given := tmp_path / "given.csv").write_text("\n".join(["image,label", *lines[:40]]))
    out = tmp_path / "next.csv"
    locum(
        "suggest", findings_bundle, site / "images", "--labels", given, "--count", 10, "--out", out
    )
    chosen = [Path(row["image"]) for row in csv.DictReader(out.read_text("utf-8-sig").splitlines())]
    assert sum(truth[path].get("mesh", True) for path in chosen[:5]) >= 4
