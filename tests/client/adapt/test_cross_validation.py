"""Cross-validation by patient is fair, and its intervals cover."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import norm

from locum.client.adapt.cross_validation import cross_validate
from locum.client.data.features import LabelledFeatures
from locum.common.data.table import ImageTable, Row
from locum.common.scoring.comparison import Gain
from locum.common.scoring.intervals import share
from locum.common.scoring.scores import Answers
from tests.common.scoring.support import manifest_of

PLAIN = manifest_of(("mel", "nv"))
WIDTH = 20


def site(random, patients, distance):
    """Two unit Gaussians so far apart. A patient has up to three images, which are much alike."""
    who = np.repeat(np.arange(patients), random.integers(1, 4, patients))
    is_ill = (np.arange(patients) < 0.3 * patients)[who]
    values = 0.9 * random.normal(size=(patients, WIDTH))[who]
    values += 0.19**0.5 * random.normal(size=values.shape)
    values[is_ill, 0] += distance
    rows = [
        Row(Path(), "mel" if ill else "nv", f"p{patient}", digest=f"{n:016}")
        for n, (ill, patient) in enumerate(zip(is_ill, who, strict=True))
    ]
    return LabelledFeatures(torch.from_numpy(values), ImageTable(rows))


def linear(weights, bias, distance):
    """A model, with its true balanced accuracy."""

    def probabilities(values):
        ill = (values @ weights + bias).sigmoid()
        return torch.stack([ill, 1 - ill], dim=1)

    margins = np.array([distance * weights[0] + bias, -bias]) / float(weights.norm())
    truth = 100 * norm.cdf(margins).mean()
    return SimpleNamespace(
        manifest=PLAIN, classes=PLAIN.classes, probabilities=probabilities, truth=truth
    )


def nearest_mean(labelled, distance=0):
    is_ill = torch.tensor([label == "mel" for label in labelled.table.labels])
    ill, well = labelled.values[is_ill].mean(0), labelled.values[~is_ill].mean(0)
    return linear(ill - well, -(ill - well) @ (ill + well) / 2, distance)


@pytest.mark.parametrize(("patients", "distance"), [(40, 2), (120, 1.5)])
def test_the_intervals_cover_the_final_models_figure_and_its_gain(patients, distance):
    """The learner has no source to lean on, so its refits differ far more than a site's do."""
    random, covered = np.random.default_rng(0), []
    source = linear(torch.ones(WIDTH).double() + 3 * torch.eye(WIDTH)[0], -2 * distance, distance)
    for _ in range(200):
        labelled = site(random, patients, distance)
        table, final = labelled.table, nearest_mean(labelled, distance)
        own = cross_validate(nearest_mean, labelled, set(table.digests), PLAIN.classes).answers
        figure = share(own.hits(table.labels), table.groups, table.labels)
        before = Answers.of(PLAIN, source.probabilities(labelled.values).numpy())
        gain, true_gain = Gain.between(table, own, before).difference, final.truth - source.truth
        covered.append(
            [figure.low <= final.truth <= figure.high, gain.low <= true_gain <= gain.high]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


def test_a_refit_has_no_label_of_a_patient_whom_it_scores_and_keeps_all_other_chosen_ones():
    labelled, fits = site(np.random.default_rng(0), 60, 2), []
    firsts = {row.group: row.digest for row in reversed(labelled.table.rows)}
    drawn = {digest for patient, digest in firsts.items() if int(patient[1:]) % 2}

    def fit(rest):
        model, taught = nearest_mean(rest), set(rest.table.groups)

        def probabilities(values):
            is_asked = torch.isin(labelled.values[:, 0], values[:, 0]).tolist()
            fits.append((taught, set(labelled.table.at(np.flatnonzero(is_asked)).groups)))
            return model.probabilities(values)

        return SimpleNamespace(**vars(model) | {"probabilities": probabilities})

    refits = cross_validate(fit, labelled, drawn, ("bcc", "nv", "mel"))
    assert set(refits.table.digests) == drawn
    assert all(taught == firsts.keys() - asked for taught, asked in fits)
    assert sum(len(asked) for _, asked in fits) == len(drawn)
    assert refits.answers.hits(refits.table.labels).mean() > 0.6
    assert not refits.answers.probability_of("bcc").any()
