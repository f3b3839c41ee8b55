"""Labelling, in a real browser."""

import io
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom import Dataset, uid

from locum.client.console import assignments
from locum.client.console.assignments import Assignments
from locum.client.console.label_page import Answer, Asking, LabelPage
from locum.client.console.pictures import Pictures, View
from locum.client.console.routes import FILES, routes
from locum.client.data.labels import read_site_labels
from locum.client.data.settling import Revisions
from locum.common.data.images import read_volume
from locum.common.web.server import WebServer
from tests.browser import PHONE, overflows
from tests.client.conftest import CLASSES, add_images, survey
from tests.client.console.labelling import give, introduce, named, press, shown
from tests.volumes import head, slices_of, write_series

AS_PNG = """async (image) => {
  await image.decode();
  const canvas = document.createElement("canvas");
  Object.assign(canvas, { width: image.naturalWidth, height: image.naturalHeight });
  canvas.getContext("2d").drawImage(image, 0, 0);
  return canvas.toDataURL().split(",")[1];
}"""


def write_ct(path, photometric="MONOCHROME2"):
    """Four upright bands of -1000, -700, 40 and 1000 HU. Its window shows the first two alike."""
    image, stored = Dataset(), np.array([24, 324, 1064, 2024], np.uint16)
    image.SOPClassUID, image.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid()
    image.set_pixel_data(np.tile(stored.repeat(16), (64, 1)), photometric, 12)
    image.RescaleSlope, image.RescaleIntercept = 1, -1024
    image.WindowCenter, image.WindowWidth = 40, 400
    image.save_as(path, enforce_file_format=True)


def tones(picture, count=4):
    """Of equal upright bands, along the middle row."""
    grey = np.asarray(Image.open(io.BytesIO(picture)).convert("L"))
    return grey[len(grey) // 2, grey.shape[1] // (2 * count) :: grey.shape[1] // count].tolist()


def test_labelling_needs_only_the_keyboard(page, folder, server):
    add_images(folder, 30)
    queue = survey(folder)
    introduce(page, server.url)
    expect(page.locator("#labeller .classes button")).to_contain_text(list(CLASSES.values()))
    expect(page.locator("#held-back")).to_have_text(queue.held_back)
    first, skipped, mistaken = press(page, "1"), press(page, "s"), press(page, "2")
    press(page, "u")
    assert press(page, "3") == mistaken
    shown(page)
    page.keyboard.press("n")
    expect(page.locator("#class-taught")).to_be_visible()
    page.keyboard.type("a=b")
    page.keyboard.press("Enter")
    expect(page.locator("#class-problem")).to_contain_text("a=b")
    page.locator("#class-name").fill("sun spot")
    novel = press(page, "Enter")
    expect(page.locator("#new-class")).to_be_hidden()
    page.keyboard.press("n")
    expect(page.locator("#class-held-out")).to_be_visible()
    expect(page.locator("#class-taught")).to_be_hidden()
    page.keyboard.press("Escape")
    check = press(page, "4")

    labels = read_site_labels(folder)
    assert named(labels.teaching) == {first: "red", mistaken: "blue", novel: "sun spot"}
    assert named(labels.held_out) == {check: "sun spot"}
    assert (first, check) == (queue.to_teach[0], queue.to_check[0])
    assert [path.name for path in labels.skipped] == [skipped]
    expect(page.locator("#labeller .classes small")).to_have_text(
        ["1 · 0", "0 · 0", "1 · 0", "1 · 1"]
    )
    assert {entry.who for entry in folder.label_journal.standing()} == {"Nurse 1"}
    page.set_viewport_size(PHONE)
    assert not overflows(page)


def test_a_click_labels_one_image_whatever_follows_it(page, folder, server):
    add_images(folder, 10)
    survey(folder)
    introduce(page, server.url)
    name, red = shown(page), page.locator("#labeller .classes button").first
    red.click()
    expect(page.locator("#labeller figcaption")).not_to_have_text(name)
    shown(page)
    page.keyboard.press("Space")
    page.keyboard.press("Enter")
    red.dispatch_event("click", {"detail": 2})
    skipped = press(page, "s")
    assert [entry[1:4:2] for entry in folder.label_journal.standing()] == [
        (name, "red"),
        (skipped, ""),
    ]


def test_a_label_that_was_not_saved_says_so_and_is_taken_after_a_restart(page, folder):
    add_images(folder, 10)
    survey(folder)
    with WebServer(routes(folder, lambda: None), FILES) as server:
        introduce(page, server.url)
        name = shown(page)
    page.keyboard.press("1")
    expect(page.locator("#failure")).not_to_be_empty()
    with WebServer(routes(folder, lambda: None), FILES, port=server.port):
        assert press(page, "1") == name
        expect(page.locator("#failure")).to_be_hidden()
    assert named(read_site_labels(folder).teaching) == {name: "red"}


def test_two_people_get_different_images_until_one_has_gone(folder, monkeypatch):
    add_images(folder, 40)
    survey(folder)
    page, seen = LabelPage(folder, Pictures(folder), Assignments()), []
    states = {who: page.state(Asking(who=who, showing="teach")) for who in "AB"}
    for who in "ABAAABBAB":
        card = states[who].to_teach[0]
        seen.append(card.name)
        answer = Answer(who=who, showing="teach", action="label", picture=card.picture, label="red")
        states[who] = page.take(answer)
    assert len(set(seen)) == len(seen)
    held = [card for state in states.values() for card in state.to_teach]
    assert not any(card in held for card in page.state(Asking(who="C")).to_teach)

    monkeypatch.setattr(assignments, "HELD_SECONDS", 0)
    for who in "ABC":
        page.state(Asking(who=who))
    assert page.state(Asking(who="D")).to_teach[0] in held


def test_a_disagreement_is_shown_and_settled(page, folder, server):
    add_images(folder, 10)
    survey(folder)
    introduce(page, server.url)
    give(folder, "Dr <Two>", shown(page), "green")
    name = press(page, "1")
    expect(page.locator("#saved")).to_contain_text("green by Dr <Two> and red by Nurse 1")
    assert not read_site_labels(folder).teaching
    survey(folder)
    page.locator("#disputed a").click()
    page.locator("#tiles button", has_text="green or red?").click()
    expect(page.locator("#editor img")).to_be_visible()
    page.keyboard.press("2")
    expect(page.locator("#editor")).to_be_hidden()
    assert named(read_site_labels(folder).teaching) == {name: "green"}
    assert not survey(folder).disputed


def test_a_second_look_shows_no_label_and_its_changes_are_counted(page, folder, server):
    add_images(folder, 30)
    for name in survey(folder).to_check:
        give(folder, "Dr Two", name, "pink")
    first, second, third, *_ = survey(folder).to_recheck
    introduce(page, server.url + "#review")
    page.locator("#second-looks a").click()
    assert shown(page) == first
    assert "Dr Two" not in page.inner_text("#label-page")
    expect(page.locator("#label-page [aria-pressed=true]")).to_have_count(0)
    press(page, "1")
    press(page, "u")
    assert [press(page, key) for key in "24s"] == [first, second, third]
    labels = read_site_labels(folder)
    assert [named(labels.held_out)[n] for n in (first, second, third)] == ["green", "pink", "pink"]
    assert labels.revisions == Revisions(blind=1)


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_a_window_is_set_in_the_modalitys_units_and_starts_as_the_files_own(folder, photometric):
    write_ct(path := folder.config.images / "ct.dcm", photometric)
    pictures = Pictures(folder)
    window = pictures.controls(key := pictures.offer(path)).window
    assert (window.low, window.high, window.level, window.width) == (-1000, 1000, 40, 400)
    own = tones(pictures.jpeg(key, View(level=40, width=400)))
    assert own == pytest.approx(tones(pictures.jpeg(key, View())), abs=2)
    lung = np.array([0, 0.5, 1, 1]) * 255
    expected = lung if photometric == "MONOCHROME2" else 255 - lung
    assert tones(pictures.jpeg(key, View(level=-700, width=600))) == pytest.approx(expected, abs=2)
    assert pictures.controls(pictures.offer(add_images(folder, 1)[0])).window is None


def test_the_viewer_zooms_pans_and_windows(page, folder, server):
    folder.write_settings(folder.config.model_copy(update={"held_out_share": 0}), folder.policy())
    write_ct(folder.config.images / "ct.dcm")
    survey(type(folder)(folder.root))
    introduce(page, server.url)
    shown(page)
    frame, picture = page.locator("#labeller .viewer"), page.locator("#labeller img")
    expect(page.locator("#labeller .windowing output")).to_have_text(["40", "400"])

    def after(action):
        before = picture.get_attribute("src")
        action()
        expect(picture).not_to_have_attribute("src", before)

    box = picture.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    after(lambda: [page.keyboard.press("+") for _ in range(5)])
    assert picture.bounding_box()["width"] > 7 * box["width"]
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + box["width"] / 2, y)  # The second band now fills the frame.
    page.mouse.up()
    assert tones(frame.screenshot(), 1) == pytest.approx([0], abs=8)
    after(lambda: page.locator("#labeller").get_by_label("Level").fill("-700"))
    assert tones(frame.screenshot(), 1) == pytest.approx([128], abs=8)
    after(page.locator("#labeller").get_by_role("button", name="Reset").click)
    assert picture.bounding_box()["width"] == pytest.approx(box["width"], abs=1)
    expect(page.locator("#labeller .windowing output")).to_have_text(["40", "400"])


def test_a_series_is_scrolled_through_and_gets_one_label(page, folder, server):
    folder.write_settings(folder.config.model_copy(update={"held_out_share": 0}), folder.policy())
    for name, cavity in (("a", 12), ("b", 20)):
        write_series(folder.config.images / name, slices_of(head(cavity=cavity), patient=name))
    survey(type(folder)(folder.root))
    introduce(page, server.url)
    frame, picture = page.locator("#labeller .viewer"), page.locator("#labeller img")
    place = page.locator("#labeller .slices output")
    expect(place).to_have_text("axial slice 13 of 24")
    volume = read_volume(folder.config.images / shown(page))

    def goes_to(index, action):
        before = picture.get_attribute("src")
        action()
        expect(picture).not_to_have_attribute("src", before)
        expect(place).to_have_text(f"axial slice {index + 1} of 24")
        drawn = np.asarray(Image.open(io.BytesIO(b64decode(picture.evaluate(AS_PNG)))), float)
        drawn = drawn[..., :3]
        assert abs(drawn - np.asarray(volume.picture(index))).mean() < 0.5

    goes_to(13, lambda: page.keyboard.press("ArrowUp"))
    goes_to(3, lambda: page.keyboard.press("PageDown"))
    frame.hover()
    goes_to(2, lambda: page.mouse.wheel(0, 100))
    goes_to(16, lambda: page.locator("#labeller").get_by_label("Slice", exact=True).fill("16"))
    assert picture.bounding_box()["width"] <= frame.bounding_box()["width"]
    name = press(page, "2")
    expect(place).to_have_text("axial slice 13 of 24")
    assert named(read_site_labels(folder).teaching) == {name: "green"}
