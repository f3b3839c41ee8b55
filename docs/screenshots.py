"""Takes the manual's pictures of Locum's pages, in Chromium.

After `make demo`, run `python -m docs.screenshots out/demo`.
"""

import io
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from locum.common.config import write_stored
from locum.server.deploy.certificates import TlsFiles
from locum.server.deploy.registry import Member, Registry
from locum.server.folder import Endpoint, ServerFolder
from tests.browser import FLAGS

PICTURES = Path(__file__).with_name("pictures")
LOCUM = [sys.executable, "-m", "locum.cli"]
WIDTH, HEIGHT = 1000, 680
SITE = "dim"


def console(page: Page, demo: Path) -> None:
    with served("site", "console", "--dir", demo / "sites" / SITE) as address:
        page.goto(address)
        page.fill("#who", "Demo")
        page.keyboard.press("Enter")
        expect(page.locator("#labeller img")).to_be_visible()
        save(page, "console", "#labeller")


def workstation(page: Page, demo: Path, scratch: Path) -> None:
    bundle, data = demo / "sites" / SITE / "adapted.safetensors", demo / "data" / SITE
    model = scratch / "model.onnx"
    subprocess.run([*LOCUM, "export", bundle, "--out", model, "--validate", data], check=True)
    with served("serve", model) as address:
        page.goto(address)
        expect(page.locator("#drop")).to_be_visible()
        page.set_input_files("#files", data / "images/0000.jpg")
        page.get_by_role("button", name="Heat map").first.click()
        expect(page.locator("figcaption")).to_contain_text("Cyan")
        save(page, "workstation", "#results")


def dashboard(page: Page, demo: Path, scratch: Path) -> None:
    deploy(ServerFolder(demo), ServerFolder(scratch))
    with served("server", "dashboard", "--dir", scratch) as address:
        page.goto(address)
        save(page, "dashboard", "#sites")


def report(page: Page, demo: Path) -> None:
    page.goto(ServerFolder(demo).report.as_uri())
    save(page, "report", ".note.warn")


def deploy(simulated: ServerFolder, server: ServerFolder) -> None:
    """Give a simulated study what the dashboard expects of a real one: an address and members."""
    for file in (simulated.checkpoint, simulated.results, simulated.report):
        shutil.copy(file, server.root)
    endpoint = Endpoint(hosts=("localhost",), port=8443, listen="127.0.0.1")
    write_stored(server.config_file, simulated.config.model_copy(update={"endpoint": endpoint}))
    members = {site.name: Member(state="admitted") for site in server.config.study.sites}
    write_stored(server.registry, Registry(sites=members))
    tls = TlsFiles(server.tls)
    tls.make_authority()
    tls.issue(endpoint.hosts)
    server.finished.touch()


@contextmanager
def served(*arguments: str | Path) -> Iterator[str]:
    """Run a command of Locum's on a free port, and give the address that it prints."""
    command = [*LOCUM, *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.findall(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


def save(page: Page, name: str, last: str) -> None:
    """Save the page from its top down to the element `last`, in 256 colours."""
    box = page.locator(last).first.bounding_box()
    top = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 12}
    picture = Image.open(io.BytesIO(page.screenshot(clip=top, full_page=True)))
    picture.convert("RGB").quantize().save(PICTURES / f"{name}.png", optimize=True)


def main(demo: Path) -> None:
    PICTURES.mkdir(exist_ok=True)
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, TemporaryDirectory() as scratch:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        tabs = browser.new_context(viewport={"width": WIDTH, "height": HEIGHT})
        console(tabs.new_page(), demo)
        workstation(tabs.new_page(), demo, Path(scratch))
        dashboard(tabs.new_page(), demo, Path(scratch))
        report(tabs.new_page(), demo)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
