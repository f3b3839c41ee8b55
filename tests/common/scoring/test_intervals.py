import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from locum.common.scoring.intervals import Z, mean_over_sites, paired_difference, ranking, share


def test_with_one_image_a_patient_it_is_close_to_the_interval_of_agresti_and_coull():
    found = share(np.arange(200) < 150, np.arange(200).astype(str))
    centre = 152 / 204
    reach = Z * np.sqrt(centre * (1 - centre) / 204)
    expected = 100 * np.array([0.75, centre - reach, centre + reach])
    assert [found.value, found.low, found.high] == pytest.approx(expected, abs=0.03)


def test_more_pictures_of_the_same_patients_narrow_nothing():
    random = np.random.default_rng(0)
    columns = [*(random.random((2, 30)) < 0.7), np.arange(30).astype(str), list("abc") * 10]
    once = paired_difference(*columns)
    repeated = paired_difference(*(np.repeat(column, 20) for column in columns))
    assert repeated.model_dump() == pytest.approx(once.model_dump())


def test_a_few_patients_who_all_agree_prove_nothing():
    assert paired_difference([1, 1, 1], [0, 0, 0], list("abc")).low < 0
    assert share([1] * 10, list("abcdefghij")).low < 70


@pytest.mark.parametrize("sizes", [(4, 4, 4, 4, 4), (60, 8, 5), (50, 50)])
@pytest.mark.parametrize("rates", [(0.6, 0.6), (0.95, 0.8)])
def test_the_intervals_cover_the_truth_with_several_images_a_patient(sizes, rates):
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        patient = np.repeat(np.arange(sum(sizes)), random.integers(1, 5, sum(sizes)))
        classes = np.repeat(np.arange(len(sizes)), sizes)[patient].astype(str)
        new, old = (random.random(sum(sizes))[patient] < rate for rate in rates)
        alone = share(new, patient.astype(str), classes)
        gain = paired_difference(new, old, patient.astype(str), classes)
        truth = 100 * rates[0], 100 * (rates[0] - rates[1])
        covered.append([alone.low <= truth[0] <= alone.high, gain.low <= truth[1] <= gain.high])
    assert np.mean(covered, axis=0).min() >= 0.92


def test_the_mean_over_sites_of_fractional_hits_covers_the_truth():
    """Each patient has a chance of being classed rightly, and three runs."""
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        sites = []
        for size, shape in [(40, (8, 2)), (100, (3, 3)), (300, (1, 4))]:
            hits = random.binomial(3, random.beta(*shape, size)) / 3
            sites.append(share(hits, np.arange(size), np.arange(size) % 2))
        found = mean_over_sites(sites)
        covered.append(found.low <= (80 + 50 + 20) / 3 <= found.high)
    assert 0.93 <= np.mean(covered) < 0.995


def test_the_ranking_is_the_mean_auroc_of_its_columns():
    random = np.random.default_rng(0)
    members = random.integers(3, size=90)[:, None] == np.arange(3)
    scores = (members + random.normal(size=(90, 3))).round()  # with ties
    found = ranking(scores, members, np.arange(90).astype(str))
    assert found.value == pytest.approx(100 * roc_auc_score(members, scores))
    assert 5 < found.high - found.low < 20


@pytest.mark.parametrize("sizes", [(5, 5), (12, 100), (50, 50)])
@pytest.mark.parametrize("lead", [1, 3])
def test_the_rankings_interval_covers_the_truth_with_several_images_a_patient(sizes, lead):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        patient = np.repeat(np.arange(sum(sizes)), random.integers(1, 5, sum(sizes)))
        is_ill = patient < sizes[0]
        noise = 0.8 * random.normal(size=sum(sizes))[patient] + 0.6 * random.normal(
            size=len(is_ill)
        )
        found = ranking((lead * is_ill + noise)[:, None], is_ill[:, None], patient.astype(str))
        covered.append(found.low <= 100 * norm.cdf(lead / 2**0.5) <= found.high)
    assert np.mean(covered) >= 0.92
