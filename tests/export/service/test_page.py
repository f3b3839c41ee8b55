"""The workstation's page, in a real browser."""

import csv
from itertools import count

import pytest
from playwright.sync_api import expect

from locum.export import Predictor
from locum.export.writing.metadata import replace_manifest
from tests.browser import PHONE, overflows
from tests.export import colours
from tests.export.service.serving import TOKEN, eventually, serving


@pytest.fixture
def service(page, model_file):
    with serving(model_file) as service:
        page.clock.install()
        page.goto(service.url)
        expect(page.locator("#model")).to_contain_text(service.live.predictor.manifest.standing)
        yield service


def add(page, contents):
    """Files by name: a colour, or bytes."""
    files = [
        {"name": name, "mimeType": "", "buffer": c if isinstance(c, bytes) else colours.picture(c)}
        for name, c in contents.items()
    ]
    page.set_input_files("#files", files)


def table(page):
    with page.expect_download() as download:
        page.click("#download")
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def sign_in(page, token):
    page.fill("#token", token)
    page.keyboard.press("Enter")


def test_a_result_with_its_heat_map_and_table(page, service):
    name = "=<img src=x>.png"
    expected = service.live.predictor.predict_one(name, colours.picture(colours.UNCERTAIN))
    add(page, {name: colours.UNCERTAIN, "broken.jpg": b"text"})
    good, bad = page.locator("article").first, page.locator("article").last
    expect(good.locator("h2")).to_contain_text(f"{100 * expected.confidence:.1f}%")
    expect(good.locator(".name")).to_have_text(name)
    expect(bad.locator(".error")).to_contain_text("not a JPEG")
    good.locator("button").first.press("Enter")
    expect(good.locator("figcaption")).to_contain_text("Cyan")
    rows = table(page)
    assert [(row["path"], row["prediction"], row["flag"]) for row in rows] == [
        (f"./{name}", expected.prediction, "uncertain"),
        ("broken.jpg", "", ""),
    ]


def test_a_service_that_stops_midway_loses_no_file(page, model_file):
    names, sent, held = [f"-{number}.png" for number in range(80)], count(1), []
    with serving(model_file) as service:
        page.route("**/api/predict?*", lambda r: held.append(r) if next(sent) > 5 else r.fallback())
        page.goto(service.url)
        expect(page.locator("#drop")).to_be_visible()
        add(page, dict.fromkeys(names, colours.GREEN))
        expect(page.locator("#count")).to_have_text("5 of 80 files classified, 75 waiting")
        early = table(page)  # while a request hangs
    assert [row["path"] for row in early] == [f"./{name}" for name in names]
    assert [row["prediction"] for row in early] == ["green"] * 5 + [""] * 75
    assert all("Not classified yet" in row["error"] for row in early[5:])

    held[0].continue_()
    page.unroute_all()
    expect(page.locator("#retry")).to_have_text("Retry 75 files")
    expect(page.locator("#outage")).to_contain_text("The service does not answer")
    assert ["does not answer" in row["error"] for row in table(page)] == [False] * 5 + [True] * 75
    with serving(model_file, service.port):
        page.click("#retry")
        expect(page.locator("#count")).to_have_text("80 of 80 files classified")
        expect(page.locator("#outage")).to_be_hidden()
        expect(page.locator("article")).to_have_count(50)
        page.click("#more")
        expect(page.locator("article")).to_have_count(80)
        assert [(r["prediction"], r["error"]) for r in table(page)] == [("green", "")] * 80


def test_a_proxys_errors_are_put_in_words(page, service):
    for status in (200, 413, 502):
        reply = {"status": status, "body": "<html>"}
        page.route(f"**/predict?name={status}", lambda route, _, r=reply: route.fulfill(**r))
    add(page, dict.fromkeys(["200", "413", "502", "fine"], colours.GREEN))
    causes = ["proxy's sign-in page", "refuses a file this large", "answered with error 502"]
    expect(page.locator(".error")).to_contain_text(causes)
    expect(page.locator("#count")).to_have_text("1 of 4 files classified")
    page.unroute_all()
    page.click("text=Retry 2 files")
    expect(page.locator("#count")).to_have_text("3 of 4 files classified")


def test_a_dropped_folder_is_read(page, service, tmp_path):
    dicom = bytes(128) + b"DICM"
    contents = {"10.png": colours.picture(colours.RED), "2.PNG": colours.picture(colours.BLUE)}
    contents |= {"deep/IM1": dicom, "deep/._2.png": b"x", "labels.csv": b"a,b"}
    contents |= {f"many/{number}.txt": b"x" for number in range(120)}
    for name, content in contents.items():
        (tmp_path / "ward" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "ward" / name).write_bytes(content)
    devtools = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path / "ward")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 200, "data": data})
    names = ["ward/2.PNG", "ward/10.png", "ward/deep/IM1"]
    expect(page.locator("article .name")).to_have_text(names)
    expect(page.locator("#left-out")).to_contain_text("122 files in the folder are not images")
    page.set_input_files("#folder", tmp_path / "ward")
    expect(page.locator("article .name")).to_have_text(names * 2)
    expect(page.locator("#count")).to_have_text("4 of 6 files classified")


def test_reload_and_clear_ask_first(page, service):
    add(page, {"a.png": colours.GREEN})
    expect(page.locator("#count")).to_have_text("1 of 1 file classified")
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    page.click("#clear")
    assert "has not been downloaded" in asked[0]
    with page.expect_event("dialog") as leaving:
        page.evaluate("setTimeout(() => location.reload())")
    assert leaving.value.type == "beforeunload"
    leaving.value.dismiss()
    expect(page.locator("article")).to_have_count(1)
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#clear")
    expect(page.locator("article")).to_have_count(0)


def test_a_changed_token_is_asked_for_and_the_results_stay(page, model_file):
    with serving(model_file, token=TOKEN) as service:
        page.goto(service.url)
        sign_in(page, TOKEN)
        expect(page.locator("#drop")).to_be_visible()
        add(page, {"a.png": colours.GREEN})
        expect(page.locator("#count")).to_have_text("1 of 1 file classified")
    with serving(model_file, service.port, token=TOKEN + "-2"):
        add(page, {"b.png": colours.BLUE})
        expect(page.locator("#sign-in")).to_contain_text("token has changed")
        page.keyboard.press("Escape")
        expect(page.locator("#retry")).to_be_visible()
        assert [row["prediction"] for row in table(page)] == ["green", ""]
        page.click("#reconnect")
        sign_in(page, TOKEN + "-2")
        expect(page.locator("#count")).to_have_text("2 of 2 files classified")


def test_a_mistyped_token_is_never_called_changed(page, model_file):
    with serving(model_file, token=TOKEN) as service:
        page.goto(service.url)
        sign_in(page, TOKEN + "x")
        expect(page.locator("#sign-in")).to_contain_text("wrong")
        page.keyboard.press("Escape")
        page.click("#reconnect")
        expect(page.locator("#sign-in")).to_contain_text("wrong")
        page.reload()
        expect(page.locator("#sign-in")).to_contain_text("wrong")


def test_results_outlast_their_model_and_can_be_run_again(page, service, model_file):
    add(page, {"a.png": colours.GREEN, "b.png": colours.FOREIGN})
    first, foreign = page.locator("article").first, page.locator("article").last
    first.get_by_label("Heat map for green").click()
    expect(first.locator("figcaption")).to_contain_text("Cyan")
    heat_map, old = first.locator("figure img").get_attribute("src"), service.live.predictor.version
    model_file.write_bytes(colours.model(("red", "lime", "blue")))
    eventually(lambda: service.live.predictor.version != old)
    page.clock.fast_forward(3000)
    expect(page.locator(".outdated")).to_contain_text([old, old])
    expect(first.locator("figure img")).to_have_attribute("src", heat_map)

    page.route("**/api/predict?*", lambda route: route.fulfill(status=500))
    first.get_by_role("button", name="Run again").click()
    expect(first.locator(".error")).to_be_visible()
    expect(first.locator("h2")).to_contain_text("green")
    page.unroute_all()
    page.click("#rerun")
    expect(foreign.locator(".flag")).to_contain_text(service.live.predictor.version)
    expect(first.locator("h2")).to_contain_text("lime")
    expect(first.locator(".earlier")).to_contain_text(f"{old} said: green")
    expect(page.locator("#rerun, .outdated, .error").filter(visible=True)).to_have_count(0)
    assert {row["model"] for row in table(page)} == {f"sha256:{service.live.predictor.version}"}


def test_a_card_names_the_classes_that_its_model_holds_back(page, service, model_file):
    add(page, {"a.png": colours.GREEN})
    expect(page.locator("article h2")).to_contain_text("green")
    predictor, shares = service.live.predictor, {"decision_prior": (0.49, 0.49, 0.02)}
    calibration = predictor.manifest.calibration.model_copy(update=shares)
    replace_manifest(model_file, predictor.manifest.described(calibration=calibration))
    eventually(lambda: service.live.predictor is not predictor)
    add(page, {"b.png": colours.GREEN})
    expect(page.locator("article").first.locator(".held-back")).to_contain_text("blue")
    expect(page.locator(".held-back")).to_have_count(1)


def test_a_result_is_in_view_on_a_phone(page, service):
    page.set_viewport_size(PHONE | {"height": 420})
    add(page, {"a.png": colours.RED})
    expect(page.locator("article .alert")).to_be_in_viewport(ratio=1)
    expect(page.locator("article h2")).to_be_in_viewport(ratio=1)


def test_a_batch_is_counted_and_filtered_and_a_strange_picture_gets_no_figure(page, service):
    names = ("RED", "GREEN", "UNCERTAIN", "UNFAMILIAR", "FOREIGN")
    add(page, {**{name: getattr(colours, name) for name in names}, "broken": b"text"})
    counts = ["All 6", "Alerts 1", "Unfamiliar 1", "Uncertain 1", "Wrong kind 1", "Errors 1"]
    expect(page.locator("#filters button")).to_have_text(counts)
    expect(page.locator("#count")).to_have_text("4 of 6 files classified, 1 to review")
    [row] = [row for row in table(page) if row["path"] == "FOREIGN"]
    assert (row["prediction"], row["p_blue"]) == ("not classified: needs review", "")
    for label, name in zip(
        counts[1:], ["RED", "UNFAMILIAR", "UNCERTAIN", "FOREIGN", "broken"], strict=True
    ):
        page.get_by_role("button", name=label).press("Enter")
        expect(page.locator("article .name")).to_have_text([name])
        shown = page.locator("article").inner_text()
        assert ("%" in shown) == (name in ("RED", "UNCERTAIN"))
        assert "blue" not in shown or name == "UNCERTAIN"


def test_a_new_model_shows_at_once_and_long_names_fit_a_phone(page, service, model_file):
    page.set_viewport_size(PHONE)
    add(page, {"a.png": colours.RED})
    expect(page.locator("article h2")).to_contain_text("red")
    long = "Basal_cell_carcinoma_of_the_nodular_and_superficial_kinds"
    validation = {"date": "2026-01-02", "balanced_accuracy": 71, "sensitivity": {}}
    validation["counts"] = {"green": 40, "blue": 40}
    model_file.write_bytes(colours.model((long, "green", "blue"), validation=validation))
    eventually(lambda: service.live.predictor.validated)
    page.clock.fast_forward(3000)
    expect(page.locator("#model")).to_contain_text(Predictor(model_file).digest[:12])
    expect(page.locator("#model")).to_contain_text("on 2026-01-02: 71.0% balanced accuracy")
    expect(page.locator("article")).to_contain_text("From the earlier model")
    add(page, {f"{long}.png": colours.RED})
    expect(page.locator("article tbody th").first).to_have_text(long)
    page.click("#alerts summary")
    assert not overflows(page)
    rows = table(page)
    assert [(bool(r["p_red"]), bool(r[f"p_{long}"])) for r in rows] == [(1, 0), (0, 1)]
