"""A site of plain coloured pictures, whose survey and models are made without torch."""

import numpy as np
import pytest

from locum.client.console.choices import has_findings
from locum.client.console.routes import FILES, routes
from locum.client.data.identity import file_digest
from locum.client.data.labels import read_site_labels
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.client.monitor.surveying import Readings, take_survey
from locum.client.store.models import Judgement, ModelStore
from locum.common.scoring.answers import Answers
from locum.common.web.server import WebServer
from locum.export import Predictor
from tests.export import colours

CLASSES = {"red": "red", "green": "green", "blue": "<b>Deep</b> blue"}


@pytest.fixture
def folder(tmp_path):
    folder = SiteFolder(tmp_path / "site")
    (tmp_path / "images").mkdir()
    config = SiteConfig(name="north", images=tmp_path / "images")
    folder.write_settings(config, Policy.sharing(["updates", "metrics"]))
    return folder


@pytest.fixture
def server(folder):
    with WebServer(routes(folder, lambda: None), FILES) as server:
        yield server


def add_images(folder, count):
    known = len(list(folder.config.images.iterdir()))
    paths = [folder.config.images / f"{n:03}.png" for n in range(known, known + count)]
    for number, path in enumerate(paths, known):
        path.write_bytes(colours.picture((number % 256, number // 256, 200)))
    return paths


def add_model(folder, name, judgement=None, comparison=None, **facts):
    """Store a model and what is known of it, and give its number."""
    write = colours.findings_model if has_findings(folder) else colours.model
    store, content = ModelStore(folder), write(intended_use=name)
    number = store.add(lambda path: path.write_bytes(content), name, **facts)
    store.note(number, store.manifest(number), judgement or Judgement(), comparison)
    return number


def in_use(folder):
    """The name of the model that workstations get."""
    return Predictor(folder.model).manifest.intended_use


def survey(folder, features=None):
    """The images take the classes in turn. One in ten is unfamiliar, and the red ones alert."""
    paths = sorted(folder.config.images.iterdir())
    labels, rows = read_site_labels(folder, paths), np.arange(len(paths))
    own = np.eye(3)[rows % 3]
    answers = Answers(list(CLASSES), own, own > 0 if has_findings(folder) else rows % 3)
    readings = Readings(
        table=labels.table.having(r._replace(digest=file_digest(r.path)) for r in labels.table),
        features=(np.zeros((len(paths), 2)) if features is None else features).__getitem__,
        classes=CLASSES,
        answers=answers,
        newest=answers,
        unfamiliar=rows % 10 == 0,
        alerts={"red": rows % 3 == 0},
        held_back="No green is seen here.",
    )
    return take_survey(folder, readings, labels, labels.table.split("train").paths)
