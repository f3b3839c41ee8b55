import re
from statistics import NormalDist

import numpy as np
import pytest
from scipy.stats import binom

from locum.common.errors import InputError
from locum.common.scoring.alerts import (
    Alert,
    alert_options,
    checked_choices,
    fit_alerts,
    patients_needed,
    raised,
    screened,
    tolerance_limit,
    with_choices,
)
from tests.common.scoring.support import manifest_of, softmax

PLAIN = manifest_of()


def rows(logits):
    """Melanoma has these logits, and the other classes none."""
    return softmax(np.outer(logits, [1, 0, 0]))


def fitted(cases, others=(), patients=None, manifest=PLAIN, set_on="site"):
    labels = ["mel"] * len(cases) + ["nv"] * len(others)
    alerts = fit_alerts(manifest, {"mel": 0.9}, labels, rows([*cases, *others]), set_on, patients)
    return manifest.model_copy(update={"alerts": alerts})


def figures_in(alert):
    return set(re.findall(r"\d+(?:\.\d)?%?", str(alert)))


@pytest.mark.parametrize("sensitivity", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("cases", [10, 28, 29, 45, 46, 300, 20_000])
def test_the_misses_allowed_are_the_binomial_ones(cases, sensitivity):
    safe = np.flatnonzero(binom.cdf(np.arange(cases), cases, 1 - sensitivity) <= 0.05)
    expected = (safe[-1], sensitivity) if len(safe) else (0, 0.05 ** (1 / cases))
    assert tolerance_limit(cases, sensitivity) == pytest.approx(expected)


@pytest.mark.parametrize("cases", [12, 29, 100])
def test_the_guarantee_fails_at_one_site_in_twenty_at_most(cases):
    random, failures = np.random.default_rng(0), 0
    for _ in range(400):
        alert = fitted(random.normal(-3, 1, cases)).alerts["mel"]
        logit = np.log(2 * alert.threshold / (1 - alert.threshold))
        failures += 1 - NormalDist(-3, 1).cdf(logit) < alert.guaranteed
    assert 2 <= failures <= 30


def test_an_alert_counts_patients_and_says_when_they_are_too_few():
    cases = np.linspace(-4, -2, 29)
    assert patients_needed(0.9) == 29
    alert = fitted(cases).alerts["mel"]
    assert (alert.is_assured, alert.cases, alert.guaranteed) == (True, 29, 0.9)
    assert {"29", "90%"} <= figures_in(alert)
    twins = fitted(cases, patients=[str(image // 2) for image in range(29)]).alerts["mel"]
    assert (twins.is_assured, twins.cases) == (False, 15)
    assert twins.guaranteed == pytest.approx(0.05 ** (1 / 15))
    assert {"15", "81%", "29"} <= figures_in(twins)


def test_an_alert_that_the_site_cannot_set_says_so_and_still_counts_its_false_alerts():
    source = fitted(np.linspace(-4, -2, 29), set_on="source")
    alert = fitted([-9, -8], others=[-3, -3, -3, -7], manifest=source).alerts["mel"]
    assert alert.threshold == source.alerts["mel"].threshold
    assert (alert.set_on, alert.false_alerts.value) == ("source", 75)
    assert "75.0%" in figures_in(alert)


def test_patients_who_set_the_threshold_do_not_give_its_false_alerts():
    patients = [*map(str, range(29)), "0", "0", "a", "b"]
    manifest = fitted(np.linspace(-4, -2, 29), [-9, -9, -9, 0], patients)
    assert manifest.alerts["mel"].false_alerts.value == 50


def test_neither_a_rare_prior_nor_a_later_class_silences_an_alert():
    logits = np.linspace(-6, 0, 40)
    manifest = fitted(logits[10:], set_on="source")
    expected = [False] * 13 + [True] * 27  # At the source it catches just the 90% of its cases.
    assert raised(manifest, "mel", rows(logits)).tolist() == expected

    prior = (0.001, 0.9, 0.099)
    rare = manifest_of(prior=prior, alerts=manifest.alerts)
    lowered = manifest.calibration.under(prior, rows(logits))
    assert [bool(rare.alerting(row)) for row in lowered] == expected

    grown = manifest_of((*PLAIN.classes, "added"), alerts=manifest.alerts)
    diluted = np.column_stack([0.1 * rows(logits), np.full(40, 0.9)])
    assert raised(grown, "mel", diluted).tolist() == expected


def test_an_alert_of_format_1_is_raised_by_the_probability_under_either_prior():
    alert = Alert(threshold=0.2, sensitivity=0.9, set_on="source", cases=20, prior=(0.1, 0.8, 0.1))
    common = manifest_of(prior=(0.5, 0.25, 0.25), alerts={"mel": alert})
    assert common.alerting(np.array([0.21, 0.79, 0])) == ("mel",)
    assert common.alerting(np.array([0.19, 0.81, 0])) == ()
    rare = manifest_of(prior=(0.01, 0.8, 0.19), alerts={"mel": alert})
    assert rare.alerting(np.array([0.03, 0.97, 0])) == ("mel",)
    assert rare.alerting(np.array([0.02, 0.98, 0])) == ()


def test_an_alert_ranks_by_the_probability_and_not_by_evidence_under_equal_shares():
    """Under equal shares a trace of a rare class would drown the second image's melanoma."""
    manifest = manifest_of(prior=(0.2, 0.799, 0.001))
    cases = np.tile([0.15, 0.85, 0], (29, 1))
    alerts = fit_alerts(manifest, {"mel": 0.9}, ["mel"] * 29, cases, "site")
    images = np.array([[0.14, 0.86, 0], [0.16, 0.74, 0.1]])
    assert raised(manifest.described(alerts=alerts), "mel", images).tolist() == [False, True]


def test_an_alert_of_an_earlier_release_is_still_on_evidence_under_equal_shares():
    alert = Alert(threshold=0.25, sensitivity=0.9, set_on="source", cases=20, among=PLAIN.classes)
    manifest = manifest_of(prior=(0.1, 0.8, 0.1), alerts={"mel": alert})
    images = np.array([[0.041, 0.959, 0], [0.039, 0.961, 0]])
    assert raised(manifest, "mel", images).tolist() == [True, False]


@pytest.mark.parametrize("set_on", ["source", "site"])
def test_an_alert_that_fires_on_most_other_patients_is_off_unless_the_site_chose_it(set_on):
    cases, others = np.linspace(-4, -2, 29), [-3] * 11 + [-9] * 9
    unasked = fitted(cases, others, set_on=set_on)
    assert not raised(unasked, "mel", rows([5])).any()
    assert "55.0%" in figures_in(unasked.alerts["mel"])
    assert not unasked.alerts["mel"].is_assured
    assert not fitted(cases, [*others[1:], -9], set_on=set_on).alerts["mel"].off

    chosen = fitted(cases, others, manifest=with_choices(unasked, {"mel": 0.9}))
    assert raised(chosen, "mel", rows([-3, -9])).tolist() == [True, False]
    assert chosen.alerts["mel"].is_assured


def test_more_labels_do_not_switch_off_an_alert_that_was_of_use():
    source = fitted(np.linspace(-2, -1, 29), set_on="source")
    later = fitted(np.linspace(-4, -2, 29), [-3] * 15 + [0] * 5, manifest=source).alerts["mel"]
    assert (later.off, later.threshold) == (None, source.alerts["mel"].threshold)
    assert later.false_alerts.value == 25


def test_a_sites_unlabelled_images_show_that_the_sources_alert_fires_on_most():
    source = fitted(np.linspace(-2, -1, 29), set_on="source")
    assert screened(source, rows([0, 0, -9, -9])) == source.alerts
    assert "75%" in figures_in(screened(source, rows([0, 0, 0, -9]))["mel"])


def test_a_choice_waits_for_its_patients_and_can_be_withdrawn():
    waiting = with_choices(PLAIN, {"mel": 0.9})
    assert not raised(fitted([-3] * 9, manifest=waiting), "mel", rows([5])).any()
    manifest = fitted(np.linspace(2, 3, 29), manifest=waiting)
    assert raised(manifest, "mel", rows([1.9, 2])).tolist() == [False, True]
    silent = with_choices(manifest, {"mel": 0})
    labels, cases = ["mel"] * 29, rows([2] * 29)
    assert fit_alerts(silent, {"mel": 0}, labels, cases, "site") == silent.alerts
    assert silent.alerting(rows([9])[0]) == ()


def test_each_option_costs_more_and_none_promises_more_than_the_patients_can():
    logits = np.r_[np.linspace(-3, 3, 20), np.linspace(-6, 2, 100)]
    labels = ["mel"] * 20 + ["nv"] * 100
    options = alert_options(PLAIN, "mel", labels, rows(logits), list(map(str, range(120))))
    assert [alert.promise for alert in options] == [50, 60, 70, 85]
    prices = [alert.false_alerts.value for alert in options]
    assert prices == sorted(set(prices))
    assert not alert_options(PLAIN, "bcc", labels, rows(logits), list(map(str, range(120))))


@pytest.mark.parametrize("choices", [{"mell": 0.9}, {"mel": 90}, {"mel": "high"}, {"mel": np.nan}])
def test_a_choice_that_makes_no_sense_is_refused(choices):
    with pytest.raises(InputError, match="mel"):
        checked_choices(choices, PLAIN.classes)
