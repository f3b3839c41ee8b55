"""A site that has received a model, and follows its folder without a server."""

import csv
import json
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.received import keep_received, keep_source
from locum.client.adapt.reconcile import reconcile
from locum.client.console.routes import FILES, routes
from locum.client.daemon.follower import Follower
from locum.client.daemon.status import Reporter
from locum.client.data import image_folder
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.client.store.models import ModelStore
from locum.common.method.settings import SapSettings
from locum.common.model.loading import load_bundle
from locum.common.protocol.travelling import without_encoder
from locum.common.web.server import WebServer
from tests.support import locum

SETTINGS = FitSettings(sap=SapSettings(steps=4, min_guide_images=5))


class Site:
    """The synthetic site 'dim', with an empty label table."""

    def __init__(self, root, sites, model):
        self.images, self.table, self.model = root / "images", root / "labels.csv", model
        shutil.copytree(sites / "dim/images", self.images)
        with (sites / "dim/labels.csv").open(encoding="utf-8-sig") as file:
            labels = [row["label"] for row in csv.DictReader(file)]
        self.truth = dict(zip(sorted(p.name for p in self.images.iterdir()), labels, strict=True))
        self.tabulate({"0000.jpg": ""})
        self.folder = SiteFolder(root / "site")
        self.configure()
        self.store, self.reporter = ModelStore(self.folder), Reporter()
        self.follower = Follower(self.folder, self.reporter)

    def configure(self, **settings):
        usual = {"labels": self.table, "promote": "auto", "settle_seconds": 0, "scan_seconds": 1e-9}
        config = SiteConfig(name="dim", images=self.images, **{**usual, **settings})
        self.folder.write_settings(config, Policy.sharing(["all"]))
        self.folder = SiteFolder(self.folder.root)

    def tabulate(self, labels):
        rows = (f"{name},{label},P{name}\n" for name, label in labels.items())
        self.table.write_text("".join(["image,label,patient\n", *rows]))

    def receive(self):
        """As at the server's visit, with nothing kept of an earlier one."""
        self.folder.store.delete("visit")
        self.folder.store.delete("adaptation")
        keep_source(self.folder, self.model.manifest, without_encoder(self.model))
        keep_received(self.folder, self.model, SETTINGS)
        return reconcile(self.folder, list(image_folder.scan(self.folder)))

    def status(self):
        return json.loads(locum("site", "status", "--json", "--dir", self.folder.root).stdout)

    def follow(self):
        """One look, and then how the site stands."""
        assert self.follower.step()
        index = self.store.index()
        return SimpleNamespace(
            newest=index.version(index.newest),
            in_use=index.in_use,
            problem=self.reporter.activity.problem,
            learned=load_bundle(self.folder.adapted).manifest.learned_from,
        )


@contextmanager
def console(folder, activity=None):
    with (
        WebServer(routes(folder, lambda: activity), FILES) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client,
    ):
        yield client


def forbidden(*_):
    raise AssertionError("The work was done again.")
