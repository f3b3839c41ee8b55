"""A model of findings, from training to the workstation, as a user would make it."""

import csv

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

import locum
from locum.common.data.opening import open_table
from locum.common.errors import InputError
from locum.common.model.loading import load_bundle
from tests.findings import PREVALENCES, write_findings
from tests.support import locum as run

QUICK = {"sap": {"steps": 2}}


@pytest.fixture
def root(findings_bundle):
    return findings_bundle.parent


def with_columns(site, out, **columns):
    """The site's table with these columns, each of them its own or made by a function of a row."""
    with (site / "labels.csv").open() as file, out.open("w") as written:
        writer = csv.writer(written)
        writer.writerow(["image", *columns, "split"])
        for row in csv.DictReader(file):
            marks = (make(row) if make else row[name] for name, make in columns.items())
            writer.writerow([site / row["image"], *marks, row["split"]])
    return out


def test_it_is_adapted_without_labels_and_exported(root, findings_bundle, tmp_path):
    images = open_table(root / "dim").split("train").paths
    model = locum.adapt(findings_bundle, images, case_mix={"Glow": 30}, config=QUICK).model
    assert model.manifest.calibration.prior[1] == pytest.approx(0.3)
    done = locum.export_onnx(model, tmp_path / "dim.onnx", validate=root / "dim", split="test")
    figures = done.comparison.candidate
    assert figures.auroc.value > 95
    assert figures.balanced_accuracy.value > 85
    assert "mean AUROC" in done.card.read_text()
    ours = model.probabilities(torch.from_numpy(locum.features(model, images[:8]))).numpy()
    batch = open_table(root / "dim").split("train").at(range(8)).read(model.manifest.form, "")[1]
    np.testing.assert_allclose(done.predictor.run(batch)[0], ours, atol=1e-3)
    agreement = locum.export_onnx(
        model, tmp_path / "8.onnx", int8=images
    ).predictor.manifest.agreement
    assert agreement.by_class.keys() == PREVALENCES.keys()


def test_labels_judge_it_though_a_finding_is_never_present(root, findings_bundle, tmp_path):
    columns = {"bars": None, "glow": None, "mesh": lambda row: 0, "other": lambda row: 1}
    table = with_columns(root / "dim", tmp_path / "labels.csv", **columns)
    done = locum.adapt(findings_bundle, root / "dim", table, random_labels=True, config=QUICK)
    assert done.model.classes == tuple(PREVALENCES)
    assert done.model.manifest.calibration.prior[2] < 0.06
    assert done.comparison.candidate.averaged == ("bars", "glow")
    assert done.comparison.candidate.auroc.value > 95


def test_one_finding_is_enough_and_examples_add_another_that_travels(root, tmp_path):
    table = with_columns(root / "source", tmp_path / "one.csv", bars=None)
    config = {"model": {"backbone": "small", "image_size": 32}}
    config["train"] = {"steps": 20, "trunk_rate": 0, "weights": "none", "augmentation": "none"}
    source = locum.train(table, layout=locum.Layout(findings=True), config=config).model
    site = open_table(root / "dim").split("train")
    examples = site.where(lambda row: '"glow":1' in row.label).paths[:12]
    done = locum.adapt(source, site.paths, new_classes={"glow": examples}, config=QUICK)
    done.model.save(tmp_path / "site.safetensors")
    again = locum.adapt(load_bundle(tmp_path / "site.safetensors"), site.paths, config=QUICK).model
    write_findings(tmp_path / "next", 60, seed=9, light=0.8)
    onward = locum.adapt(done.onward, tmp_path / "next", config=QUICK).model
    for model, data in ((again, root / "dim"), (onward, tmp_path / "next")):
        assert model.classes == ("bars", "glow")
        figures = locum.evaluate(model, data).candidate
        assert min(figures.class_auroc[name].value for name in model.classes) > 85


def test_a_finding_that_the_source_never_shows_is_named_and_can_be_left_out(root, tmp_path):
    columns = {"bars": None, "glow": None, "rare": lambda row: 0}
    table = with_columns(root / "warm", tmp_path / "labels.csv", **columns)
    command = ["train", table, "--config", root / "study.toml", "--out", tmp_path / "m.safetensors"]
    assert "--map 'rare='" in run(*command, status=2).stderr
    run(*command, "--map", "rare=", "--steps", 2)
    assert load_bundle(tmp_path / "m.safetensors").classes == ("bars", "glow")


def test_an_imported_checkpoint_keeps_its_probabilities_and_its_ranking(root, tmp_path):
    import timm

    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=3)
    table, pixels = open_table(root / "source").read(
        load_bundle(root / "source.safetensors").manifest.form, ""
    )
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    marks, optimiser = (
        torch.tensor(table.marks(list(PREVALENCES))),
        torch.optim.Adam(network.parameters(), 0.01),
    )
    for rows in torch.randint(len(images), (40, 24)):
        optimiser.zero_grad()
        logits, own = network(images[rows]), marks[rows]
        torch.nn.BCEWithLogitsLoss()(logits[own >= 0], own[own >= 0].float()).backward()
        optimiser.step()

    def imported(classes):
        given = {"network": "timm/test_resnet", "config": {"train": {"augmentation": "none"}}}
        given["preprocessing"] = {"size": 32, "mean": [0.0], "std": [1.0]}
        return locum.import_model(
            network.eval().state_dict(), root / "warm", classes=classes, **given
        )

    model = imported(list(PREVALENCES)).model
    ours = model.probabilities(torch.from_numpy(locum.features(model, table.paths[:20])))
    torch.testing.assert_close(ours, network(images[:20]).sigmoid(), atol=1e-3, rtol=0)
    adapted = locum.adapt(model, root / "dim", config=QUICK).model
    features = torch.from_numpy(locum.features(model, root / "dim"))
    before, after = (m.probabilities(features).logit(1e-6) for m in (model, adapted))
    assert all(spearmanr(*pair).statistic > 0.99 for pair in zip(before.T, after.T, strict=True))
    with pytest.raises(InputError, match="In the order bars, glow, mesh"):
        imported(["glow", "mesh", "bars"])
