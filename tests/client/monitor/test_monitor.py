import os
import time

import numpy as np
import pytest

from locum.client.console.choices import choices
from locum.client.data.identity import file_digest
from locum.client.monitor import change
from locum.client.monitor.survey import dismiss_notices, open_notice
from tests.client import conftest
from tests.client.conftest import CLASSES, add_images, survey

DAY = 86400


def arrive(folder, count, days_ago):
    for path in add_images(folder, count):
        os.utime(path, (moment := time.time() - days_ago * DAY, moment))


def test_the_statistic_is_hotellings():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(50, 4)), random.normal(0.8, size=(30, 4))
    pooled = (49 * np.cov(first.T) + 29 * np.cov(second.T)) / 78
    gap = first.mean(axis=0) - second.mean(axis=0)
    expected = np.sqrt(gap @ np.linalg.solve(pooled, gap) - 4 * (1 / 50 + 1 / 30))
    assert change.compare(first, second, random)[1] == pytest.approx(expected)


def test_without_a_change_the_tests_chances_are_uniform():
    random = np.random.default_rng(0)
    samples = (random.standard_t(2, size=(30, 40)) for _ in range(200))
    chances = np.array([change.compare(s[:20], s[20:], random)[0] for s in samples])
    assert np.quantile(chances, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.08)


def test_many_images_of_a_few_patients_are_no_change():
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(24), 10)
    features = (
        random.normal(size=(24, 32))[patients] + random.normal(0, 0.1, (240, 32))
    ).__getitem__
    earlier, later = np.arange(200), np.arange(200, 240)
    assert change.has_changed(features, earlier, later, str)
    assert not change.has_changed(features, earlier, later, lambda row: str(patients[row]))


def test_a_stable_site_raises_no_notice_and_a_new_camera_raises_one(folder):
    features = np.random.default_rng(0).normal(size=(360, 32))
    features[280:, :8] += 1
    for days_ago in range(7, 0, -1):
        arrive(folder, 40, days_ago)
    stable = survey(folder, features)
    assert (stable.watch.comparisons, stable.watch.notices) == (6, ())
    assert [(day.images, day.unfamiliar) for day in stable.days] == [(40, 4)] * 7
    assert survey(folder, features).watch == stable.watch

    arrive(folder, 40, days_ago=900)  # as a copy that keeps its files' dates
    [notice] = survey(folder, features).watch.notices
    assert notice.is_recent
    assert min(notice.later_examples) >= "280" > max(notice.earlier_examples)

    add_images(folder, 40)
    watch = survey(folder, features).watch
    assert (watch.comparisons, watch.notices) == (8, (notice,))


def test_a_new_camera_is_noticed_after_a_flagged_batch_has_been_deleted(folder):
    features = np.random.default_rng(0).normal(size=(120, 8))
    arrive(folder, 80, days_ago=3)
    arrive(folder, 40, days_ago=2)
    shift = 3 * (np.arange(120)[:, None] >= 80)
    [first] = (noticed := survey(folder, features + shift)).watch.notices
    dismiss_notices(folder, first.first)
    assert open_notice(folder, noticed) is None
    for path in sorted(folder.config.images.iterdir())[80:]:
        path.unlink()
    survey(folder, features)

    for path in add_images(folder, 40):
        path.write_bytes(path.read_bytes() + b"another camera")
    noticed = survey(folder, features - shift)
    assert noticed.watch.notices == (first, open_notice(folder, noticed))


def test_a_second_look_hides_the_disputed_labels_among_as_many_others(folder):
    paths, journal = add_images(folder, 200), folder.label_journal
    held_out = survey(folder).to_check
    guesses = {path.name: list(CLASSES)[number % 3] for number, path in enumerate(paths)}

    def give(name, label, kind="first"):
        journal.label("A", name, file_digest(folder.config.images / name), label, kind)

    disputed = set(held_out[3::4])
    with folder.store.transaction():
        for name in guesses.keys() - disputed:
            give(name, guesses[name] if name in held_out else "another")
    assert not survey(folder).to_recheck
    for name in disputed:
        give(name, "another")
    queue = survey(folder).to_recheck
    assert disputed < set(queue) <= set(held_out)
    assert len(queue) == 2 * len(disputed)
    assert 0 < len(disputed.intersection(queue[: len(disputed)])) < len(disputed)
    for name in queue[:5]:
        give(name, guesses[name], "second look")
    assert survey(folder).to_recheck == queue[5:]


def test_a_label_that_comes_while_a_model_is_made_stays_counted(folder, monkeypatch):
    add_images(folder, 10)
    name, take = survey(folder).to_teach[0], conftest.take_survey

    def meanwhile(folder, readings, labels, suggested):
        folder.label_journal.label("A", name, file_digest(folder.config.images / name), "red")
        return take(folder, readings, labels, suggested[1:])

    monkeypatch.setattr(conftest, "take_survey", meanwhile)
    survey(folder)
    assert [choice.teaching for choice in choices(folder)] == [1, 0, 0]


def test_a_folder_that_was_copied_class_by_class_raises_no_notice(folder):
    add_images(folder, 120)
    features = np.random.default_rng(0).normal(size=(120, 8)) + 5 * (np.arange(120)[:, None] // 40)
    assert not survey(folder, features).watch.notices


def test_the_images_to_check_are_held_out_and_unlabelled(folder):
    add_images(folder, 60)
    first = survey(folder)
    assert sorted([*first.to_check, *first.to_teach]) == [f"{n:03}.png" for n in range(60)]
    assert 5 < len(first.to_check) < 20
    assert list(first.to_check) != sorted(first.to_check)
