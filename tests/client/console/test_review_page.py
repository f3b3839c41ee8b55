"""The grid of labels, and their table."""

import csv
import io

import pytest
from playwright.sync_api import expect

from locum.client.console.assignments import Assignments
from locum.client.console.label_page import Answer, LabelPage
from locum.client.console.label_table import label_table
from locum.client.console.pictures import Pictures
from locum.client.console.review_page import PAGE, Change, Filters, ReviewPage
from locum.client.data.labels import read_site_labels
from locum.client.data.settling import Revisions
from locum.client.folder import SiteFolder
from locum.common.data.opening import open_table
from locum.common.errors import LocumError
from tests.browser import PHONE, overflows
from tests.client.conftest import add_images, survey
from tests.client.console.labelling import give, introduce, named


def with_table(folder, content):
    (table := folder.root.parent / "labels.csv").write_bytes(content)
    folder.write_settings(folder.config.model_copy(update={"labels": table}), folder.policy())
    return SiteFolder(folder.root)


def test_a_label_from_long_ago_is_found_and_changed(page, folder, server):
    for path in add_images(folder, 70):
        give(folder, "Dr Two", path.name, "red")
    survey(folder)
    page.set_viewport_size(PHONE)
    introduce(page, server.url + "#review")
    tiles = page.locator("#tiles button")
    expect(tiles).to_have_count(PAGE)
    assert not overflows(page)
    page.click("#next")
    expect(tiles).to_have_count(70 - PAGE)
    page.get_by_label("File name").fill("004")
    expect(tiles).to_have_count(1)
    tiles.press("Enter")
    expect(page.locator("#editor [aria-pressed=true]")).to_contain_text("red")
    expect(page.locator("#editor img")).to_be_visible()
    page.keyboard.press("3")
    expect(tiles).to_contain_text("<b>Deep</b> blue")
    expect(tiles).to_be_focused()
    assert named(read_site_labels(folder).table)["004.png"] == "blue"

    page.reload()
    expect(page.get_by_label("File name")).to_have_value("004")
    with page.expect_download() as download:
        page.click("#download")
    table = open_table(download.value.path().rename(folder.root.parent / "saved.csv"))
    assert named(table) == named(read_site_labels(folder).table)


def test_the_filters_find_each_kind_of_image(folder):
    add_images(folder, 8)
    rows = ["000,green,train", "001,red,test", *(f"00{n},,train" for n in range(2, 7)), "007,,test"]
    folder = with_table(folder, "\n".join(["image,label,split", *rows]).encode())
    answers = [("A", 2, "red"), ("A", 3, ""), ("A", 4, "red"), ("B", 4, "blue"), ("B", 7, "RED")]
    for who, number, label in answers:
        give(folder, who, f"{number:03}.png", label)
    survey(folder)
    page = ReviewPage(folder, Pictures(folder))

    def found(**filters):
        return "".join(tile.name[2] for tile in page.gallery(Filters(**filters)).tiles)

    assert found() == found(page=9) == "743201"
    assert (found(label="red"), found(use="check"), found(who="B")) == ("721", "71", "74")
    assert [found(state=state) for state in ("disputed", "skipped", "table")] == ["4", "3", "01"]
    assert found(label="red", use="teach") == found(name="2.PNG") == "2"

    tile = page.gallery(Filters(name="001")).tiles[0]
    page.change(Change(who="C", picture=tile.picture, label="Green", seen=tile.seen))
    assert found(state="changed") == "1"
    labels = read_site_labels(folder)
    assert (named(labels.held_out)["001.png"], labels.revisions) == ("green", Revisions(in_sight=1))
    state = LabelPage(folder, Pictures(folder), Assignments()).take(Answer(who="C", action="undo"))
    assert (state.undone, named(read_site_labels(folder).held_out)["001.png"]) == (None, "red")


def test_a_change_is_refused_if_the_page_was_out_of_date(folder):
    [path] = add_images(folder, 1)
    give(folder, "A", path.name, "red")
    page = ReviewPage(folder, Pictures(folder))
    [tile] = page.gallery(Filters()).tiles
    change = Change(who="B", picture=tile.picture, label="green", seen=tile.seen)
    page.change(change.model_copy(update={"who": "C", "label": "blue"}))
    with pytest.raises(LocumError, match="C has just"):
        page.change(change)
    path.write_bytes(b"another patient")
    assert page.gallery(Filters()).tiles[0].is_gone
    with pytest.raises(LocumError, match="has left"):
        page.change(change.model_copy(update={"who": "C"}))


def test_the_table_reads_back_the_same_and_stays_text(folder):
    classes = ["+1", "1-2", "0.50", "TRUE", "@risk", 'naevus "blå"']
    paths = add_images(folder, 30)
    paths[0] = paths[0].rename(paths[0].with_name("=1+1, é.png"))
    for number, path in enumerate(paths):
        give(folder, "=cmd|' /C calc'!A0", path.name, classes[number % len(classes)])
    before, content = read_site_labels(folder), label_table(folder)
    cells = [cell for row in csv.reader(io.StringIO(content.decode("utf-8-sig"))) for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@")) or cell in classes[:-1]]

    folder.store.write("DELETE FROM labels")
    after = read_site_labels(with_table(folder, content))
    assert named(after.teaching) == named(before.teaching) != {}
    assert named(after.held_out) == named(before.held_out) != {}
