"""The report, as a coordinator reads it on a screen, on a phone and on paper."""

import base64
import datetime
import re
from collections import defaultdict

import numpy as np
import pytest

from locum.cli.printing import print_results
from locum.common.errors import InputError
from locum.common.protocol.history import VisitRecord
from locum.common.report.charts import embedding_charts, loss_charts
from locum.common.report.page import write_report
from locum.common.report.results import Embedding, SiteResult, read_results
from locum.common.report.sites import accounts
from locum.common.report.verdicts import Axis, opening, verdict
from locum.common.scoring.comparison import Gain
from locum.common.scoring.scores import Answers, score
from tests.browser import PHONE, overflows
from tests.common.report.studies import BETTER, NOISE, SAME, WORSE, gain, participation, results
from tests.common.scoring.support import cases_of, manifest_of, softmax

LONG = "Universitaetsklinikum-Schleswig-Holstein-Campus-Luebeck"


def test_each_gain_has_the_verdict_that_its_interval_allows():
    one_class = gain(9, 3, 16, ["nv"])
    assert (verdict(BETTER), verdict(WORSE)) == ("better", "worse")
    assert verdict(NOISE) == verdict(one_class) == "too few to tell" != verdict(SAME)
    assert verdict(SAME) not in ("better", "worse")


@pytest.mark.parametrize(
    ("gains", "claims", "numbers"),
    [
        ([], [], []),
        ([None], [], []),
        ([NOISE], [], []),
        ([gain(9, 3, 16, ["nv"])], [], []),
        ([WORSE, WORSE], ["worse"], [-7]),
        # The sites by verdict, of five, the bound of "the same", and then the mean gain.
        ([NOISE, BETTER, SAME, WORSE, BETTER], ["better", "worse"], [2, 5, 1, 1, 2, 1, 3.2]),
    ],
)
def test_the_opening_sentence_claims_only_what_was_measured(stored, gains, claims, numbers):
    sentence = opening(results(stored, **{f"s{n}": g for n, g in enumerate(gains)}))
    assert re.findall("better|worse", sentence) == claims
    assert list(map(float, re.findall(r"-?\d+(?:\.\d)?", sentence.partition("95%")[0]))) == numbers


def test_the_mean_gains_interval_covers_the_truth_19_times_in_20(stored):
    random, truths, errors = np.random.default_rng(0), np.array([8, -2, 3]), np.array([1, 3, 6])
    study, covered = results(stored, a=NOISE, b=NOISE, c=NOISE), []
    for values in random.normal(truths, errors, (1000, 3)):
        sites = [
            site.model_copy(update={"gain": gain(v, v - 1.96 * e, v + 1.96 * e)})
            for site, v, e in zip(study.sites, values, errors, strict=True)
        ]
        mean = study.model_copy(update={"sites": sites}).mean_gain
        covered.append(mean.low <= truths.mean() <= mean.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("low", "high"), [(0, 0), (3, 16), (-100, 100), (-61, -0.1)])
def test_the_axis_holds_zero_and_every_interval(low, high):
    ticks = Axis.around([gain(low, low, high).difference]).ticks
    assert ticks[0] <= low <= high <= ticks[-1]
    assert 0 in ticks[1:-1]


def test_results_are_read_back_and_a_cut_file_is_named(stored):
    written, path = results(stored, a=BETTER), stored / "new.json"
    path.write_text(written.model_dump_json())
    assert read_results(path) == written
    path.write_text(path.read_text()[:200])
    with pytest.raises(InputError, match=r"new\.json is damaged.*finish --again"):
        read_results(path)


def test_the_page_colours_only_real_changes_and_keeps_its_results_in_view(stored, page):
    study = results(stored, **{LONG: BETTER, "<i>lost</i>": WORSE, "noisy": NOISE, "mute": None})
    write_report(study, stored / "results.json", stored / "report.html")
    page.goto((stored / "report.html").as_uri())
    text = page.inner_text("body")
    assert page.locator("main > *").first.inner_text() == opening(study)
    assert "<i>lost</i>" in text
    assert "mute" not in page.inner_text(".gains")
    remarks = page.locator("p").all_inner_texts()
    assert any("mute" in remark and LONG not in remark for remark in remarks)  # It has no interval.
    assert all(site.is_guessing for site in study.sites)
    assert any(LONG in remark and "chance" in remark for remark in remarks)

    colour = "element => getComputedStyle(element).color"
    ink = page.locator("body").evaluate(colour)
    for marks in (".gains li:not(.mean) circle", "td:has(small)"):
        *real, noisy = dict.fromkeys(mark.evaluate(colour) for mark in page.locator(marks).all())
        assert (len(real), noisy) == (2, ink)

    zero = page.locator(".zero").first.bounding_box()["x"]
    better, worse, noisy, _ = (line.bounding_box() for line in page.locator(".interval").all())
    assert worse["x"] + worse["width"] < zero < better["x"]
    assert (zero - noisy["x"]) / noisy["width"] == pytest.approx(5 / 18, abs=0.02)

    a4 = {"width": 700, "height": 1000}
    for size, media in ((PHONE, "screen"), (a4, "print")):
        page.set_viewport_size(size)
        page.emulate_media(media=media)
        edges = page.locator(".own, .result").evaluate_all(
            "cells => cells.map(cell => cell.getBoundingClientRect().right)"
        )
        assert max(edges) <= size["width"]
        assert not overflows(page)


def test_every_site_appears_with_what_happened_there(stored, page, capsys):
    study = results(stored, good=BETTER, cured=BETTER, refused=None)
    good, cured, refused = study.sites
    lucky = refused.stages["after_sap"].model_copy(update={"balanced_accuracy": 99.5})
    refused = refused.model_copy(
        update={"has_own_model": False, "stages": refused.stages | {"after_sap": lucky}}
    )
    visit = VisitRecord(site="cured", accepted=False, validation=None, losses={}, rejected=True)
    changes = {
        "sites": (good, cured, refused),
        "history": study.history.model_copy(update={"visits": (visit,)}),
        "unanswered": ("away",),
        "participation": (
            *study.participation[:2],
            participation("refused", last_visit="adaptation rejected"),
            participation("away", last_visit=None, version=None),
            participation("never", state="invited", last_visit=None),
        ),
    }
    files = stored / "new.json", stored / "new.html"
    write_report(study.model_copy(update=changes), *files)
    page.set_viewport_size(PHONE)
    page.goto(files[1].as_uri())
    rows = dict(row.split(maxsplit=1) for row in page.locator("#sites tbody tr").all_inner_texts())
    assert list(rows) == ["good", "cured", "refused", "away", "never"]
    assert [name for name, row in rows.items() if "rejected" in row] == ["refused"]
    assert rows["good"] == rows["cured"]
    assert len(set(rows.values())) == 4
    assert "refused, away, never" in page.inner_text(".lead")
    assert not overflows(page)
    assert read_results(files[0]).shown("after_sap") == good.shown("after_sap")
    print_results(*files)
    printed = capsys.readouterr().out
    assert re.findall(r"(?m)^  (\w+):", printed) == ["refused", "away", "never"]
    assert "99.5" not in printed + page.inner_text("main")


def test_the_sites_of_an_earlier_releases_results_all_appear(stored):
    study = read_results(stored / "results.json")
    told = accounts(study.participation, study)
    assert {one.site.name for one in told} == {"warm", "cool", "dim"}
    assert [one.figures for one in told if one.figures] == study.targets != []
    assert {one.site.last_visit for one in told} == {"adapted"}


def test_a_lost_class_is_part_of_the_verdict_and_the_report_has_a_date(stored, page):
    manifest, cases, truth = manifest_of(), cases_of(100, 100, 100), np.repeat([0, 1, 2], 100)

    def finding(*shares):
        is_found = np.tile(np.arange(100), 3) < np.repeat(shares, 100)
        return Answers.of(manifest, softmax(4 * np.eye(3)[(truth + ~is_found) % 3]))

    answers = {"after_sap": finding(95, 95, 7), "source_only": finding(40, 40, 53)}
    stages = {s: score(cases.labels, found, cases.groups).metrics for s, found in answers.items()}
    change, lost = Gain.between(cases, *answers.values()), manifest.classes[2]
    faded = SiteResult(name="faded", role="late", stages=stages, gain=change)
    study, files = results(stored, warm=BETTER), (stored / "new.json", stored / "new.html")
    before = datetime.date.today()
    write_report(study.model_copy(update={"sites": (*study.sites, faded)}), *files)
    assert change.verdict == "better"
    assert lost in verdict(change)

    page.goto(files[1].as_uri())
    assert f"'{lost}' at faded" in page.inner_text(".lead")
    assert page.locator(".gains li.good:not(.mean) .name").all_inner_texts() == ["warm"]
    assert re.search(rf"7%.*{lost}.*53%", page.inner_text(".gains li.warn"))
    written = read_results(files[0])
    assert before <= written.date <= datetime.date.today()
    assert str(written.date) in page.inner_text("header")
    assert written.provenance.versions["numpy"] in page.inner_text(".record")
    page.set_content(written._repr_html_())
    assert page.frame_locator("iframe").locator(".lead").inner_text() == opening(written)


def test_each_site_has_one_colour_of_its_own_in_every_chart(stored):
    names, points = ["source", "faded", "dim", "cool", "warm"], [(0, n) for n in range(5)]
    embedding = Embedding(sites=names, labels=["nv"] * 5, before=points, after=points)
    study = results(stored, **dict.fromkeys(names, NOISE))
    study = study.model_copy(update={"embedding": embedding})
    colours = defaultdict(set)
    for caption, chart in (loss_charts(study) | embedding_charts(study)).items():
        if re.search("by site|each site|Visits", caption):
            legend = base64.b64decode(chart.partition(",")[2]).decode().partition('"legend_1"')[2]
            for colour, name in re.findall(r"(#[0-9a-f]{6})[^#]*?>(\w+)</text>", legend):
                colours[name].add(colour)
    assert colours.keys() == set(names)
    assert len(set.union(*colours.values())) == sum(map(len, colours.values())) == len(colours)


def test_a_small_sites_gain_is_the_difference_of_its_columns(stored, capsys):
    manifest, truth = manifest_of(), np.repeat([0, 1], [12, 4])
    cases = cases_of(12, 4)
    own, source = (Answers.of(manifest, softmax(4 * np.eye(3)[s])) for s in (truth, 0 * truth))
    stages = {
        stage: score(cases.labels, answers, cases.groups).metrics
        for stage, answers in {"after_sap": own, "source_only": source}.items()
    }
    site = SiteResult(name="a", role="late", stages=stages, gain=Gain.between(cases, own, source))
    files = stored / "new.json", stored / "new.html"
    write_report(results(stored).model_copy(update={"sites": (site,)}), *files)
    print_results(*files)
    assert len(re.findall(r"\+50\.0 \(.*\) +100\.0 +50\.0\n", capsys.readouterr().out)) == 2
    table = re.search(r"<h3>Balanced accuracy.*?</table>", files[1].read_text(), re.DOTALL)[0]
    assert re.findall(r">(\d+\.\d)<", table) == ["100.0", "50.0"] * 2
