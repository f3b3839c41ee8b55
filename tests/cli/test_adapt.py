"""`locum adapt --case-mix` and `--labels`, and `locum suggest`."""

import csv
import json
import re
import shutil

import pytest
import torch

from locum import adapt, export_onnx, train
from locum.client.data.case_mix import class_shares, parse_case_mix
from locum.client.data.given import GivenImages
from locum.client.folder import SiteFolder
from locum.common.config import override
from locum.common.data.folders import list_images
from locum.common.data.images import stack_images
from locum.common.data.opening import open_table
from locum.common.errors import InputError
from locum.common.method.calibration import floored
from locum.common.model.loading import load_bundle
from locum.common.study import read_recipe
from locum.export import Predictor
from locum.server.study.visits import visit_request
from locum.server.training.pretrained import source_form
from tests.federation import Federation
from tests.support import locum

CLASSES = ("bcc", "mel", "nv")


@pytest.mark.parametrize("text", ["nv=80,mel=20", " MEL : 20 % ; nv: 80%, ", "nv=.8,mel=0.2,bcc=0"])
def test_a_case_mix_reads_the_same_however_it_is_typed_and_rules_nothing_out(text):
    shares = floored(torch.tensor(class_shares(parse_case_mix(text), CLASSES)))
    assert shares.tolist() == pytest.approx([0.001, 0.2, 0.8], rel=0.01)


@pytest.mark.parametrize("text", ["", "nv=79,5,mel=20", "nv=-1", "nv=0", "nv=1,NV=2", "naevus=9"])
def test_a_doubtful_case_mix_is_refused(text):
    with pytest.raises(InputError, match="case mix"):
        class_shares(parse_case_mix(text), CLASSES)


def test_labels_help_and_nothing_of_the_site_travels(sites, source_bundle, tmp_path):
    """This site swaps the names of two classes, which only its labels can teach."""
    swapped = {"ringed": "speckled", "speckled": "ringed"}
    with (sites / "warm/labels.csv").open() as file:
        rows = [
            f"{sites / 'warm' / r['image']},{swapped.get(r['label'], r['label'])},{r['split']}"
            for r in csv.DictReader(file)
        ]
    table = tmp_path / "labels.csv"
    table.write_text("\n".join(["image,label,split", *rows]))

    def run(name, *flags):
        outputs = ["--out", tmp_path / name, "--onward", tmp_path / f"{name}.onward"]
        settings = ["--config", sites / "study.toml"]
        locum("adapt", source_bundle, sites / "warm", *outputs, *settings, *flags)
        return load_bundle(tmp_path / name).manifest.learned_from

    run("plain")
    learned = run("told", "--labels", table, "--case-mix", "even=40,irregular=20,ringed=40")
    assert sum(learned.labels.values()) == sum(row.endswith("train") for row in rows)
    assert learned.case_mix == {"even": 40, "irregular": 20, "ringed": 40}
    scored = locum("evaluate", tmp_path / "told", table, "--split", "test", "--json").stdout
    assert json.loads(scored)["balanced_accuracy"] > 70
    assert (tmp_path / "told.onward").read_bytes() == (tmp_path / "plain.onward").read_bytes()


def test_an_edge_client_keeps_its_case_mix_to_itself(sites, source_bundle, bundle, tmp_path):
    federation = Federation(tmp_path, sites, source_bundle, sap={"steps": 4})
    request, folder = visit_request(federation.coordinator), federation.sites["warm"]
    federation.ask("warm", request)
    config = folder.config.model_copy(update={"case_mix": {"even": 1}, "promote": "auto"})
    folder.write_settings(config, folder.policy())
    federation.sites["warm"] = SiteFolder(folder.root)
    federation.ask("warm", request)

    assert Predictor(folder.model).manifest.calibration.prior[0] > 0.99
    first, second = (entry.digest for entry in folder.audit.entries() if entry.event == "sent")
    assert first == second
    assert (
        load_bundle(folder.adapted).travelling().manifest.calibration == bundle.manifest.calibration
    )


def test_suggested_images_come_as_a_table_that_adapt_reads(sites, source_bundle, tmp_path):
    sheet = tmp_path / "to label.csv"
    command = ["suggest", source_bundle, sites / "source", "--count", 8, "--out", sheet]
    locum(*command)
    written = sheet.read_bytes()
    assert sheet.name in locum(*command, status=2).stderr
    assert sheet.read_bytes() == written
    truth = {str(sample.path): sample.label for sample in open_table(sites / "source").rows}
    header, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines())
    assert sum(int(size) for _, _, size in rows) == len(truth)
    assert len({truth[image] for image, _, _ in rows}) == 4

    filled = [header, *([image, truth[image], size] for image, _, size in rows)]
    sheet.write_text("\n".join(map(";".join, filled)))
    assert len(GivenImages.collect(sites / "source", sheet).labels) == 8


@pytest.mark.parametrize("command", ["adapt", "suggest"])
def test_features_are_kept_only_where_asked_and_every_file_is_private(
    command, sites, source_bundle, tmp_path, monkeypatch
):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "images").mkdir()
    for path in list_images(sites / "source")[:40]:
        shutil.copy(path, tmp_path / "images")
    given = set(tmp_path.rglob("*"))

    def written(out, *flags):
        locum(command, source_bundle, "images", "--out", out, *flags, cwd=tmp_path)
        files = {path for path in set(tmp_path.rglob("*")) - given if path.is_file()}
        assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
        return {path.parent for path in files}

    assert written("first") == {tmp_path}
    assert written("second", "--cache", "kept") == {tmp_path, tmp_path / "kept"}


def test_a_second_round_seeks_the_classes_that_lack_labels(sites, source_bundle, tmp_path):
    samples = open_table(sites / "warm").rows
    truth = {str(sample.path): sample.label for sample in samples}
    given = [s for name in ("even", "ringed") for s in [s for s in samples if s.label == name][:6]]
    (table := tmp_path / "so far.csv").write_text(
        "\n".join(["image,label", *(f"{s.path},{s.label}" for s in given)])
    )
    flags = ["--labels", table, "--count", 12, "--out", tmp_path / "next.csv"]
    printed = locum("suggest", source_bundle, sites / "warm", *flags).stdout
    assert re.findall("even|irregular|ringed|speckled", printed) == ["irregular", "speckled"]
    # The whole site has shifted, and has no new class.
    assert not (tmp_path / "next.unfamiliar.csv").exists()
    _, *rows = csv.reader((tmp_path / "next.csv").read_text("utf-8-sig").splitlines())
    assert len({image for image, _, _ in rows} - {str(s.path) for s in given}) == 12
    assert sum(truth[image] in ("irregular", "speckled") for image, _, _ in rows[:6]) >= 5


def test_by_default_sap_and_rap_each_change_the_exported_model(sites, tmp_path):
    """Here the head gives all the evidence, and so each change is twenty times the bound."""
    recipe = override(read_recipe(sites / "study.toml"), train={"steps": 80, "head_share": 1})
    train(sites / "source", config=recipe, out=(source_bundle := tmp_path / "source"))
    pixels = stack_images(list_images(sites / "warm"), source_form(recipe))

    def exported(model, **config):
        own = adapt(model, sites / "warm", config=config).model
        predictor = export_onnx(own, tmp_path / "model.onnx").predictor
        return torch.from_numpy(predictor.run(pixels).probabilities)

    plain = exported(source_bundle)
    assert torch.equal(plain, exported(source_bundle))
    assert (plain - exported(source_bundle, sap={"steps": 0})).abs().max() > 1e-3
    federation = Federation(tmp_path, sites, source_bundle, rap={"source_steps": 0})
    assert federation.round().accepted
    assert (plain - exported(federation.coordinator.state.bundle)).abs().max() > 1e-3


def test_clkm_leaves_the_guides_where_they_are(bundle, sites):
    own = adapt(bundle, sites / "warm", config={"sap": {"method": "clkm"}}).model
    assert not own.offset.any()
    torch.testing.assert_close(own.means, bundle.guides.means, atol=0.05, rtol=0.02)
    assert not torch.equal(own.shared.head.classifier.weight, bundle.head.classifier.weight)
