"""No setting is passed over in silence."""

import re

import pytest

from locum.client.folder import SiteFolder
from locum.common.model.provenance import Step
from locum.common.study import read_recipe, read_study
from locum.common.unused_settings import warn_of_unused
from tests.common.scoring.support import manifest_of

STUDY = """
seed = 3
score_on = "val"
model.image_size = 224
train = { steps = 7, batch_size = 8, titles = { mel = "Melanoma" } }
rap.rounds = 1
sap.steps = 2
source.data = "a"
sites = [{ name = "b" }, { name = "c", secure = true }]
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def named(caplog):
    return {name for names in re.findall("use (.*?):", caplog.text) for name in names.split(", ")}


@pytest.mark.parametrize(
    ("command", "model", "unused"),
    [
        ("train", None, "rap.rounds sap.steps"),
        ("import", None, "model.image_size train.steps train.batch_size rap.rounds sap.steps"),
        ("adapt", manifest_of(), "model.image_size train.steps train.batch_size rap.rounds"),
        ("simulate", None, ""),
        ("simulate", manifest_of(), "model.image_size train.steps train.batch_size train.titles"),
        (
            "server init",
            manifest_of(),
            "model.image_size train.steps train.batch_size train.titles score_on sites.secure",
        ),
    ],
)
def test_each_command_names_what_it_cannot_apply(file, caplog, command, model, unused):
    is_study = command in ("simulate", "server init")
    warn_of_unused(command, (read_study if is_study else read_recipe)(file), model)
    assert named(caplog) == set(unused.split())
    assert ("score_on, source, sites" in caplog.text) != is_study


def test_what_is_true_of_the_model_already_is_not_named(file, caplog):
    trained = Step(command="train", settings={"train.steps": 7, "train.batch_size": 8})
    model = manifest_of(titles={"mel": "Melanoma"}, provenance=(trained,))
    warn_of_unused("simulate", read_study(file), model)
    assert named(caplog) == {"model.image_size"}


@pytest.mark.parametrize(
    ("rounds", "takes_part", "adds_classes", "unused"),
    [
        (1, "true", True, ""),
        (0, "true", True, "rap.local_steps"),
        (1, "false", True, "rap.rounds rap.local_steps"),
        (1, "true", False, "increment.method"),
    ],
)
def test_a_setting_that_has_no_occasion_is_named(
    file, caplog, rounds, takes_part, adds_classes, unused
):
    file.write_text(
        f"rap = {{ rounds = {rounds}, local_steps = 2 }}\nincrement.method = 'tido'\n"
        f"source.data = 'a'\nsites = [{{ name = 'b', rap = {takes_part} }}]"
    )
    warn_of_unused("simulate", read_study(file), adds_classes=adds_classes)
    assert named(caplog) == set(unused.split())


def test_a_site_says_once_which_of_its_settings_another_overrules(tmp_path, caplog):
    settings = "name = 'a'\nimages = '.'\neval_labels = 'b.csv'\nheld_out_share = 0.5"
    (tmp_path / "site.toml").write_text(settings)
    assert SiteFolder(tmp_path).config == SiteFolder(tmp_path).config
    assert caplog.text.count("held_out_share") == 1
