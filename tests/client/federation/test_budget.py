"""The noise, the ledger and the policy."""

import random
import secrets
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from scipy.stats import norm

from locum.client.data.identity import file_digest
from locum.client.federation.policy import Policy
from locum.client.folder import SiteFolder
from locum.client.store.ledger import Contribution, Ledger, SpentError, read_ledger
from locum.common.protocol.noise import Budget, add_noise, noise_scale


def exact_delta(scale, epsilon):
    """Of the Gaussian mechanism at sensitivity 1: Balle and Wang (2018), Theorem 8."""
    half, shift = 0.5 / scale, epsilon * scale
    return norm.cdf(half - shift) - np.exp(epsilon) * norm.cdf(-half - shift)


@pytest.mark.parametrize(("epsilon", "delta"), [(8, 1e-6), (1, 1e-5), (50, 1e-3), (0.01, 1e-15)])
def test_the_noise_keeps_the_budget_and_wastes_little(epsilon, delta):
    scale = noise_scale(Budget(epsilon=epsilon, delta=delta))
    assert exact_delta(scale, epsilon) <= delta < exact_delta(0.8 * scale, epsilon)


def test_the_noise_has_its_scale_and_follows_no_seed():
    def draw():
        random.seed(0)
        np.random.seed(0)
        return np.array(add_noise([5.0] * 1000, 2.0))

    first, second = draw(), draw()
    assert (first.mean(), first.std()) == pytest.approx((5, 2), abs=0.4)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


def contribution(patients, images, **more):
    return Contribution(
        **{"secure": True, "subject": "0" * 64, **more},
        id=secrets.token_hex(16),
        time=datetime.now(UTC),
        patients=set(patients),
        images=set(images),
    )


def test_a_patient_spends_once_across_restarts(folder):
    first = contribution("ab", "12", noise=Budget(epsilon=8))
    folder.store.put("ledger", Ledger().entering(first))
    ledger = read_ledger(SiteFolder(folder.root).store)
    assert ledger.entering(first) == ledger
    for patients, images in (("bc", "34"), ("cd", "23")):
        with pytest.raises(SpentError):
            ledger.entering(contribution(patients, images, noise=Budget(epsilon=1)))
    later = ledger.entering(contribution("cd", "34", noise=Budget(epsilon=2)))
    assert later.spent == Budget(epsilon=8)


def test_the_ledger_is_on_the_disk_before_anything_leaves(folder):
    """At this level SQLite also syncs the folder, once it has deleted its journal."""
    extra = 3
    assert folder.store.read("PRAGMA synchronous") == [(extra,)]


def test_a_policy_file_from_before_statistics_does_not_send_them(tmp_path):
    kinds = ["updates", "head", "guides", "classes", "metrics"]
    folder = SiteFolder(tmp_path)
    folder.policy_file.write_text("format_version = 1\n" + "".join(f"{k} = true\n" for k in kinds))
    assert folder.policy().shared == kinds
    assert "statistics" in Policy.sharing(["all"]).shared


def test_a_demand_or_a_budget_withholds_what_it_cannot_protect():
    everything = Policy.sharing(["all"])
    secure = everything.model_copy(update={"secure": True})
    assert secure.shared == ["updates", "statistics", "classes", "metrics"]
    assert everything.model_copy(update={"budget": Budget(epsilon=8)}).shared == ["statistics"]


def write_scan(path, picture, patient):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.PatientID = uid.SecondaryCaptureImageStorage, patient
    dataset.set_pixel_data(np.asarray(Image.open(picture)), "RGB", 8)
    dataset.save_as(path, enforce_file_format=True)


def test_a_patient_spends_once_whatever_a_table_or_dicom_calls_them(hospitals, tmp_path):
    study, rows = hospitals("a", federation={"secure": False}), []
    images, table = tmp_path / "scans", tmp_path / "labels.csv"
    images.mkdir()
    for number, row in enumerate(study.rows["a"]):
        path = images / f"{number}.dcm"
        write_scan(path, row.path, f"0{number // 3}")
        rows.append((path, row.label, number // 3))

    def contribute(lines):
        table.write_text("\n".join(["image,label,group", *lines]))
        settings = {"images": images, "labels": table, "held_out_share": 0}
        study.configure("a", {"budget": {"epsilon": 8}}, **settings)
        study.run()
        return [set(c.patients) for c in read_ledger(study.sites["a"].store).contributions]

    # Each patient has three images. The first ten patients' first go under a table's names.
    first = [f"{path},{label},G{patient}" for path, label, patient in rows[:30:3]]
    named = {f"g{patient}" for patient in range(10)}
    assert contribute(first) == [named]
    for path, label, _ in rows[1::3]:
        study.sites["a"].label_journal.label("A", path.name, file_digest(path), label)
    assert contribute(first) == [named, set(map(str, range(10, 20)))]

    for path, _, _ in [*rows[::3], *rows[1::3]]:
        path.unlink()
    renamed = [f"{path},{label},H{patient}" for path, label, patient in rows[2::3]]
    assert len(contribute(renamed)) == 2
    assert not study.replies("round_request")[-1][1].unmasked


def test_a_patient_with_two_names_is_in_one_part_of_a_vector(hospitals, tmp_path):
    study = hospitals("a", federation={"secure": False, "new_classes": ["spots"]})
    images, table = tmp_path / "scans", tmp_path / "labels.csv"
    images.mkdir()
    known, lines = study.rows["a"][0].label, ["image,label,patient,split"]
    for number, row in enumerate(study.rows["a"][:22]):
        # The table takes the first and the last for two patients.
        write_scan(path := images / f"{number}.dcm", row.path, f"D{number % 21}")
        lines.append(f"{path},{known if number < 10 else 'spots'},T{number},train")
    table.write_text("\n".join(lines))
    study.configure("a", images=images, labels=table)
    study.sites["a"].label_journal.label("A", path.name, file_digest(path), "spots")
    study.run()
    assert {reply.kind for _, reply in study.replies("round_request")} == {"round_reply"}
    assert [batch.images for batch in study.state.history.batches] == [10, 11]
