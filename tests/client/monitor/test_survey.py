"""What a running site works out about its images."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

from locum.client.adapt import judging
from locum.client.adapt.inputs import gather
from locum.client.adapt.stored_answers import model_outputs
from locum.client.data.identity import file_digest
from locum.client.data.labels import read_site_labels
from locum.client.monitor.survey import read_survey
from locum.client.store.models import ModelStore
from locum.common.data.images import read_image
from locum.common.method.encoder import Encoder
from locum.export import Predictor
from tests.client.running_site import Site, forbidden


@pytest.fixture
def site(sites, bundle, tmp_path):
    return Site(tmp_path, sites, bundle)


def test_stored_answers_are_those_of_the_onnx_file(site, monkeypatch):
    site.tabulate(site.truth)
    inputs = site.receive().inputs
    held = inputs.held_out.table
    model = Predictor(site.store.path(1))
    expected = np.concatenate(
        [
            model.run(read_image(path, model.manifest.form)[None]).probabilities
            for path in held.paths
        ]
    )
    assert model_outputs(site.folder, 1, held, inputs)[0] == pytest.approx(expected, abs=1e-3)

    site.folder.store.delete("model 1 answers")  # as after an upgrade
    assert model_outputs(site.folder, 1, held, inputs)[0] == pytest.approx(expected, abs=1e-6)
    model_outputs(site.folder, 1, inputs.scored.table, inputs)
    before = site.store.comparison(1)
    monkeypatch.setattr(ModelStore, "open", forbidden)
    encode = Encoder.forward  # Building one measures its output on a black picture.
    monkeypatch.setattr(Encoder, "forward", lambda e, x: forbidden() if x.any() else encode(e, x))
    assert judging.compare_stored(site.folder, 1).gains == before.gains


def test_the_survey_offers_no_held_out_skipped_or_labelled_image_to_teach(site):
    site.receive()
    site.follow()
    first, second, *_ = read_survey(site.folder).to_teach
    journal = site.folder.label_journal
    journal.label("A", first, file_digest(site.images / first), site.truth[first])
    journal.skip("A", second, file_digest(site.images / second))
    assert site.follow().learned.labels == {site.truth[first]: 1}
    survey = read_survey(site.folder)
    held = read_site_labels(site.folder, site.images.iterdir()).table.split("test").paths
    assert len(set(survey.to_teach) - {first, second}) == len(survey.to_teach) == 50
    assert {path.name for path in held} == set(survey.to_check)
    assert set(survey.to_check).isdisjoint(survey.to_teach)


def test_the_monitor_says_what_a_workstation_says_with_the_model_in_use(site):
    def assert_equals_the_workstation():
        site.follow()
        results = list(Predictor(site.folder.model).predict(sorted(site.images.iterdir())))
        [day] = read_survey(site.folder).days
        assert day.alerts == {"ringed": sum(bool(result.alerts) for result in results)}
        assert day.unfamiliar == sum(result.flag == "unfamiliar" for result in results)
        assert day.foreign == sum(result.foreign for result in results)
        assert day.predicted == Counter(r.prediction for r in results if not r.foreign)
        return day

    def add_blanks(shades):
        for shade in shades:
            Image.new("RGB", (32, 32), (shade, 90, 70)).save(site.images / f"blank-{shade}.png")

    site.configure(promote="manual")
    add_blanks([100, 110])
    site.receive()
    site.store.promote()
    add_blanks([120])  # which came after the model
    first = assert_equals_the_workstation()
    assert first.foreign >= 3
    site.configure(promote="manual", case_mix={"even": 1, "ringed": 99})
    assert assert_equals_the_workstation() == first
    assert site.store.promote() == 2
    assert assert_equals_the_workstation().predicted != first.predicted


def test_a_large_site_keeps_a_sample_in_memory_and_surveys_every_image(site, monkeypatch):
    monkeypatch.setattr("locum.client.data.site_images.IN_MEMORY", 100)
    site.receive()
    assert site.follow().newest.images == len(site.truth)
    files = sorted(site.images.iterdir())
    assert len(gather(site.folder, site.model, files).images.sample) == 80
    predicted = Counter(
        result.prediction
        for result in Predictor(site.folder.model).predict(files)
        if not result.foreign
    )
    assert read_survey(site.folder).days[0].predicted == predicted
