"""The validation images teach the guides, and yet flatter no figure."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from locum.common.data.form import Form
from locum.common.data.table import ImageTable, Row
from locum.common.method.encoder import Encoder
from locum.common.method.extractor import Extractor
from locum.common.method.head import Head
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture
from locum.common.method.tail import ProjectionTail
from locum.server.training.fitting import SourceFeatures
from locum.server.training.source_data import Examples, SourceData
from locum.server.training.views import Views

WIDTH = 400


def split(name, patients):
    """Features that say nothing of the class. A patient has two like images, and copies."""
    labels = torch.arange(2 * patients) // 2 % 2
    values = torch.randn(patients, WIDTH).repeat_interleave(2, 0).repeat(2, 1)
    rows = [
        Row(Path(f"{name}{n}"), "ab"[label], patient=f"{name}{n // 2}", digest=f"{name}{n}")
        for n, label in enumerate(labels)
    ]
    noisy = values + torch.randn_like(values) / 10
    views = Views(noisy, labels.repeat(2), len(labels), torch.arange(len(labels)))
    return Examples(torch.empty(0), labels, ImageTable(rows)), views


@pytest.fixture
def fitted():
    with seeded(0):
        (train, train_views), (val, val_views) = split("t", 40), split("v", 80)
        extractor = Extractor(Encoder(torch.nn.Identity(), Form(32)), ProjectionTail(WIDTH))
        data = SourceData(("a", "b"), train, val)
        features = SourceFeatures(data, extractor, train_views, val_views)
        model = features.uncalibrated(Head(WIDTH, (4, 4, 4), 2), Architecture(), "strong")
    return features, features.describe(features.calibrate(model, 0.1), {}, {})


def test_the_guides_are_the_means_of_both_splits(fitted):
    features, model = fitted
    values = torch.cat([features.train.values, features.val.values])
    labels = torch.cat([features.train.labels, features.val.labels])
    torch.testing.assert_close(model.guides.means[1], values[labels == 1].mean(dim=0))
    assert len(model.manifest.trained_on) == model.guides.counts.sum() == 240


def test_noise_that_the_guides_know_by_heart_scores_as_chance(fitted):
    features, model = fitted
    by_heart = model.guides.discriminant(features.val.plain).argmax(dim=1)
    assert (by_heart == features.data.val.labels).float().mean() > 0.95
    assert model.manifest.source_validation < 68
    with seeded(1):
        fresh = torch.randn(500, WIDTH)
    assert model.probabilities(fresh).amax(dim=1).mean() < 0.65
    assert (model.guides.distances(fresh).amin(dim=1) < model.guides.radius).float().mean() > 0.7


def test_a_model_that_never_saw_them_is_scored_as_it_is(fitted):
    features, model = fitted
    other = replace(model.described(trained_on=()), linear=-1 * model.linear)
    assert torch.equal(features.probabilities(other), other.probabilities(features.val.plain))
