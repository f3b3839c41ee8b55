"""Findings in a study: rounds, the pool and a new finding, through the server's own loop."""

import pytest
import torch

from locum.client.federation.batch_rules import largest_share
from locum.client.federation.figures import shared_figures
from locum.common.data.marks import marks_of
from locum.common.model.loading import load_bundle
from locum.common.protocol.noise import Budget
from tests.findings import PREVALENCES
from tests.hospitals import Hospitals, pretend_to_wait


def test_two_findings_that_differ_by_one_patient_would_give_that_patient_away():
    marks, patients = torch.zeros(40, 2, dtype=torch.long), torch.arange(40)
    marks[:10, 0] = marks[:11, 1] = 1
    assert largest_share(marks[:, :1], patients) == pytest.approx(1 / 10)
    assert largest_share(marks[:, :1], patients // 2) == pytest.approx(1 / 5)
    assert largest_share(marks, patients) == pytest.approx(1)


def test_a_round_the_pool_and_a_new_finding_reach_every_site(
    findings_bundle, tmp_path, monkeypatch
):
    settings = {"rap": {"rounds": 1}, "federation": {"new_classes": ["dark"], "secure": False}}
    clock = pretend_to_wait(monkeypatch)
    study = Hospitals(tmp_path, findings_bundle.parent, findings_bundle, clock, "abc", **settings)
    budget = {"budget": Budget(epsilon=8, delta=1e-5)}
    for name, policy, split in (("a", {}, "train"), ("b", budget, "train"), ("c", {}, "test")):
        lines = [f"image,{','.join(PREVALENCES)},patient,split"]
        for number, row in enumerate(study.rows[name][12 * (name == "c") :]):
            marks = marks_of(row.label)
            cells = [str(int(marks[n])) if n in marks else "?" for n in PREVALENCES]
            lines.append(f"{row.path},{','.join(cells)},P{number},{split}")
        (table := study.sites[name].root / "labels.csv").write_text("\n".join(lines))
        study.configure(name, policy, labels=table)
    listing = study.sites["c"].root / "examples.txt"
    listing.write_text("\n".join(str(row.path) for row in study.rows["c"][:12]))
    study.configure("c", new_classes={"dark": listing})
    study.run()

    assert sorted(study.batches) == [("a", "pooled"), ("b", "pooled"), ("c", "pooled")]
    state = study.state
    assert state.bundle.manifest.rap_rounds == 1
    [own] = (state.batches[n] for n, b in enumerate(state.history.batches, 1) if "a" in b.parts)
    assert own.by_class["bars"] >= 10
    assert not own.counts[4:6].any()  # Fewer than ten of its patients have the mesh.
    assert state.bundle.pooled_classes()["dark"][0] == 12
    for folder in study.sites.values():
        manifest = load_bundle(folder.adapted).manifest
        assert (manifest.findings, manifest.classes) == (True, (*PREVALENCES, "dark"))
        assert manifest.learned_from.pool_labels
    figures = shared_figures(study.sites["c"], study.sites["c"].policy()).stages["after_sap"]
    assert figures.auroc > 95
    assert "bars" in figures.counts
    assert "mesh" not in figures.counts
