from collections import Counter

import pytest

from locum.common.errors import InputError
from locum.common.method.settings import DINOV2
from locum.common.study import Source, read_recipe, read_study
from tests.support import ROOT

STUDY = '[source]\ndata = "a"\n[[sites]]\nname = "b"\n'


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("simulations/studies/*.toml")), ids=lambda p: p.name
)
def test_a_shipped_study_also_serves_as_settings(path):
    assert read_recipe(path).model == read_study(path).model


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_study_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "study.toml"
    path.write_text(STUDY.replace('"b"', '"Zürich"'), encoding=encoding, newline="\r\n")
    assert read_study(path).rap_sites == ["Zürich"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STUDY + "[rap]\nruonds = 3\n", "rap: unknown key 'ruonds'; the nearest is 'rounds'"),
        (STUDY + "[sap]\nmargin = 0\n", "sap: unknown key 'margin'"),
        (STUDY + '[train]\nweights = "none"\n', r"model\.backbone"),
        (STUDY + "[rap]\nseed = 3\n", "rap: 'seed' does not belong in this table. Move it above"),
        (STUDY + "[rap]\nlocal_steps = 0\n", "rap.local_steps: .* greater than or equal to 1"),
        (STUDY + '[[sites]]\nname = "B"\n', "used twice"),
        (STUDY.replace('"b"', '"../b"'), "sites.1.name: .* no site name.*$"),
        (STUDY.replace('"a"', '"C:\\data"'), "Windows path"),
        ("x = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_study(tmp_path / "study.toml")


@pytest.mark.parametrize(
    "setting",
    [
        "model.volumes = true",
        "train.trunk_rate = 0.001",
        "train.weights = 'file.safetensors'",
    ],
)
def test_no_other_setting_chooses_the_backbone(tmp_path, setting):
    (tmp_path / "settings.toml").write_text(setting)
    assert read_recipe(tmp_path / "settings.toml").model.backbone == DINOV2


def test_a_small_source_is_drawn_at_random_from_train_and_val(sites):
    def drawn(draw):
        return Source(data="source", images_per_class=10, draw=draw).open(sites / "source")

    whole, first = Source(data="source").open(sites / "source"), drawn(0)
    assert Counter(first.split("train").labels) == dict.fromkeys(whole.classes, 7)
    assert Counter(first.split("val").labels) == dict.fromkeys(whole.classes, 3)
    assert first.split("test").paths == whole.split("test").paths
    assert drawn(0).paths == first.paths != drawn(1).paths
