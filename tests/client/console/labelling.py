"""A person at the console."""

from playwright.sync_api import expect

from locum.client.data.identity import file_digest


def introduce(page, url, name="Nurse 1"):
    page.goto(url)
    expect(page.locator("#who")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def shown(page):
    """The name of the picture on the Label page, once it can be seen."""
    expect(page.locator("#labeller img")).to_be_visible()
    return page.locator("#labeller figcaption").inner_text()


def press(page, key):
    """Press a key, wait for the next picture, and give the name of the one that was shown."""
    name = shown(page)
    page.keyboard.press(key)
    expect(page.locator("#labeller figcaption")).not_to_have_text(name)
    return name


def give(folder, who, name, label):
    folder.label_journal.label(who, name, file_digest(folder.config.images / name), label)


def named(table):
    return {row.path.name: row.label for row in table}
