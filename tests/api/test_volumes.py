"""A model of volumes, from class folders of synthetic DICOM series to the workstation."""

import csv
import shutil

import nibabel
import numpy as np
import pytest
import torch

from locum.common.data.images import stack_images
from locum.common.data.opening import open_table
from locum.common.model.loading import load_shared
from locum.export import Predictor
from tests.support import locum
from tests.volumes import head, slices_of, write_series


def test_each_series_is_one_case_with_the_result_of_its_nifti_file(volume_model, tmp_path):
    predictor, cases = Predictor(volume_model), tmp_path / "cases"
    assert predictor.manifest.form.shape == (3, 32, 32, 3)
    for name, cavity in {"narrow": 7, "wide": 24}.items():
        volume = head((24, 24, 8), (4, 4, 12), cavity)
        write_series(cases / name, slices_of(volume))
        nibabel.save(volume, cases / f"{name}.nii.gz")
    write_series(cases / "spoilt", slices_of(head())[:5] + slices_of(head())[:5])
    out = "--out", tmp_path / "out.csv", "--heat-maps", tmp_path / "maps"
    done = locum("predict", volume_model, cases, *out, status=1)
    assert "2 series are mixed" in done.stderr
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        answers = [row["prediction"] for row in csv.DictReader(file)]
    assert answers == ["narrow", "wide", "narrow", "", "wide"]
    assert len(list((tmp_path / "maps").iterdir())) == 4
    series, file = predictor.predict([cases / "wide", cases / "wide.nii.gz"])
    assert series.probabilities == pytest.approx(file.probabilities, abs=1e-3)


def test_a_volumes_features_are_the_mean_of_its_slices(volume_model):
    model = load_shared(volume_model.with_suffix(".safetensors"))
    paths = open_table(volume_model.parent / "data").paths[:3]
    volumes = torch.from_numpy(stack_images(paths, model.manifest.form))
    with torch.no_grad():
        naive = [sum(model.extractor(one[None])[0] for one in volume) / 3 for volume in volumes]
        torch.testing.assert_close(model.extractor(volumes), torch.stack(naive), atol=1e-4, rtol=0)


def test_a_table_names_a_series_by_its_folder_and_a_site_adapts_on_it(volume_model, tmp_path):
    data = shutil.copytree(volume_model.parent / "data", tmp_path / "data")
    series = sorted(data.glob("*/*"))
    rows = [f"{path.name},{path.parent.name}" for path in series[::2]]
    rows += [f"{path.parent.name}/{path.name}/,{path.parent.name}" for path in series[1::2]]
    (data / "labels.csv").write_text("\n".join(["image,label", *rows]))
    table = open_table(data)
    assert table.paths == series
    assert [row.patient for row in table] == [path.name for path in series]
    for number in range(5):
        write_series(tmp_path / f"new/{number}", slices_of(head(cavity=15 + number / 5), "MR", "n"))
    (tmp_path / "study.toml").write_text("sap.steps = 5")
    bundle, own = volume_model.with_suffix(".safetensors"), tmp_path / "own.safetensors"
    options = "--no-cache", "--config", tmp_path / "study.toml", "--out", own
    locum("adapt", bundle, data, f"--new-class=middle={tmp_path / 'new'}", *options)
    locum("export", own, "--out", tmp_path / "own.onnx")
    result = Predictor(tmp_path / "own.onnx").predict_one(tmp_path / "new/2")
    assert result.prediction == "middle"
    assert np.isclose(sum(result.probabilities.values()), 1)
