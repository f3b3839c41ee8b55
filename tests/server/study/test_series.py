"""Series of rounds, through the server's own loop."""

from datetime import timedelta

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from locum.client.adapt.reconcile import reconcile
from locum.client.data import image_folder
from locum.client.federation import round as site_round
from locum.client.federation.answers import answer
from locum.client.store.models import ModelStore
from locum.common.config import write_stored
from locum.common.data.opening import open_table
from locum.common.method.settings import DINOV2
from locum.common.method.tail_training import norm
from locum.common.protocol.messages import Refusal, SumRequest
from locum.common.protocol.peers import read_peers
from locum.common.report.results import read_results
from locum.export import Predictor
from locum.server.deploy.advice import advice
from locum.simulations.preparation import introduce
from locum.simulations.synthetic import CAMERAS, write_site
from tests.support import locum

STEPS = ["round_request", "mask", "reveal"]
QUICK = {"rounds": 1, "local_steps": 1, "source_steps": 0, "tolerance": 1}
TWICE = {**QUICK, "rounds": 2}


def optional(names):
    return [{"name": name, "required": False} for name in names]


def change(study, source):
    before = source.extractor.tail.trainable()
    return {k: w - before[k] for k, w in study.state.bundle.extractor.tail.trainable().items()}


def test_kills_and_masks_change_nothing_in_a_round(hospitals, bundle):
    plain = hospitals("abc", rap=QUICK, federation={"secure": False})
    secure = hospitals("abc", rap=QUICK)
    secure.configure("c", {"secure": True})
    secure.kill_at(STEPS)
    assert (plain.run(), secure.run()) == (0, len(STEPS))
    assert [study.server.history().rounds[0].secure for study in (plain, secure)] == [False, True]
    assert plain.summed == secure.summed == ["1abc"]
    expected, found = change(plain, bundle), change(secure, bundle)
    assert norm({k: found[k] - expected[k] for k in found}) < 1e-3 * norm(expected)

    replies = dict(secure.replies("round_request"))
    assert not any(reply.unmasked for reply in replies.values())
    assert [bool(reply.losses) for reply in replies.values()] == [True, True, False]
    masked = {r.masked["updates"].numpy().tobytes() for s, r in secure.replies("mask") if s == "a"}
    assert len(masked) > 1  # fresh masks in each attempt


def test_one_vector_holds_the_update_and_the_labels(hospitals):
    study = hospitals("abc", rap=TWICE)
    for name in "abc":
        study.label(name)
    study.run()
    first, second = ([*reply.masked] for site, reply in study.replies("mask") if site == "a")
    assert (sorted(first), second) == (["statistics", "updates"], ["updates"])
    assert (study.summed, study.batches) == (["1abc"] * 2, [("abc", "pooled")])
    assert study.state.history.version == 3
    # A site refits when it joins and when the series has ended, and not in between.
    visits = [(r.version, r.wants_head) for s, r, _ in study.sent if s == "a" and "visit" in r.kind]
    assert visits == [(1, False), (3, True)]
    # The encoder travelled once.
    brought = [r.bundle for s, r, _ in study.sent if s == "a" and hasattr(r, "bundle")]
    assert [any("encoder" in name for name in sent) for sent in brought] == [1, 0, 0, 0]
    # And the server stores it once.
    files = study.server.root.rglob("*.safetensors")
    holding = [file for file in files if any("encoder" in name for name in load_file(file))]
    assert holding == [study.server.source]


def test_a_late_site_has_a_model_at_once_and_joins_the_next_series(hospitals):
    study = hospitals("abcd", rap=TWICE, sites=[{"name": name} for name in "abc"])
    study.away.add("d")

    def arrive_and_hold_the_round_up(site, request, reply):
        if (site, request.kind) == ("a", "round_request") and study.away:
            study.away = {"c"} if "d" in study.away else study.away
        if (site, request.kind) == ("d", "visit_request") and study.away:
            assert not study.server.history().rounds
            assert ModelStore(study.sites["d"]).index().newest
            study.come_back()
        return reply

    study.after_answer = arrive_and_hold_the_round_up
    study.run()
    assert not study.away
    # A sum over all four, less one over the first three, would be d's update. So c sits out.
    assert study.summed == ["1abc", "1abc", "2abd", "2abd"]
    assert study.state.history.journey == list("abcd")
    assert {site.version for site in study.status.sites} == {study.state.history.version}


def test_a_newcomer_whose_key_is_not_pinned_yet_holds_nothing_up(hospitals):
    study = hospitals("abcd", rap=QUICK)
    introduce({name: study.sites[name] for name in "abc"})
    for name in "abcd":
        study.label(name)
    study.run()
    assert (study.summed, study.batches) == (["1abc"], [("abc", "pooled")])
    assert not any(reply.kind == "refusal" for *_, reply in study.sent)
    assert any("locum server peers" in o.text and o.sites == ("d",) for o in study.status.obstacles)

    introduce(study.sites)
    study.run()
    assert study.summed == ["1abc", "2abd"]


def test_a_newcomer_that_fails_every_round_begins_no_series(hospitals):
    study = hospitals("ab", rap=QUICK, sites=optional("ab"), federation={"secure": False})
    study.away.add("b")
    study.run()
    study.come_back()
    study.after_answer = lambda site, request, reply: (
        Refusal(problem="failed") if (site, request.kind) == ("b", "round_request") else reply
    )
    study.run()
    assert study.summed == ["1a"]


def test_no_sum_leaves_out_one_site_of_an_earlier_one(hospitals):
    study = hospitals("abcd", rap=TWICE)
    study.drop_out("d", "round_request", after_rounds=1)
    study.run()
    assert study.summed == ["1abcd"]
    [obstacle] = study.status.obstacles
    assert obstacle.sites == ("d",)
    assert obstacle.text in advice(study.status)
    assert study.state.history.journey == list("abc")  # The others have the round's version.

    # Nor can a server have it by asking, though no site has demanded secure sums.
    request = study.last_round_request()
    assert study.ask_for_sum(request, "abc", "updates") == ["summed_before"] * 3
    assert study.ask_for_sum(request, "ab", "updates") == ["not_shared"] * 2

    study.come_back()
    study.run()
    assert study.summed == ["1abcd"] * 2
    assert not study.status.obstacles


@pytest.mark.slow
def test_a_series_that_loses_a_site_for_good_ends_and_another_begins(hospitals):
    study = hospitals("abcde", rap=TWICE)
    study.drop_out("b", "mask", after_rounds=1)
    study.run()
    assert study.summed == ["1abcde", "2acd", "2acd"]


@pytest.mark.slow
@pytest.mark.parametrize(("step", "summed"), [("mask", ["1abc"]), ("reveal", [])])
def test_the_first_round_goes_on_without_a_site_until_its_sum_may_open(hospitals, step, summed):
    study = hospitals("abcd", rap=QUICK, sites=optional("abcd"))
    study.drop_out("d", step)
    study.run()
    study.run()  # The sites recall the sum that the server has forgotten.
    assert study.summed == summed


def test_another_series_is_due_after_its_days(hospitals):
    study = hospitals("a", rap=QUICK, federation={"secure": False, "series_days": 2})
    for days, summed in ((None, ["1a"]), (1, ["1a"]), (2, ["1a", "2a"])):
        if days:
            [record] = (state := study.state).history.rounds
            earlier = record.model_copy(update={"time": record.time - timedelta(days)})
            state.noting(rounds=(earlier,)).save(study.server)
        study.run()
        assert study.summed == summed
    assert study.server.history().visited == ["a", "a"]


@pytest.fixture
def noise(tmp_path):
    folder, random = tmp_path / "noise", np.random.default_rng(0)
    folder.mkdir()
    for number in range(20):
        pixels = 255 * random.integers(0, 2, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder


def test_blank_images_train_nothing_and_stall_nothing(hospitals, noise):
    study = hospitals("abcd", rap=QUICK)
    images = study.sites["b"].config.images
    study.configure("b", images=noise)
    study.run()
    assert study.summed == ["1acd"]
    assert answer(study.sites["b"], study.last_round_request()).problem == "foreign_images"
    row = study.status.sites[1]
    assert (row.last_visit, row.rounds, row.gain) == ("adaptation rejected", 0, None)
    assert "not of the source's kind" in row.sits_out

    study.configure("b", images=images)
    follow_the_images(study.sites["b"])
    study.run()
    assert "b" in study.summed[-1]
    assert (study.status.sites[1].last_visit, study.status.sites[1].sits_out) == ("adapted", None)


def follow_the_images(folder):
    """As a running site does."""
    with folder.adapting():
        reconcile(folder, list(image_folder.scan(folder)))


def test_a_labelled_site_rejoins_as_soon_as_its_images_are_mended(hospitals, noise):
    study = hospitals("a", rap=QUICK, federation={"secure": False})
    images, table = study.sites["a"].config.images, noise.with_name("labels.csv")
    rows = (f"{noise}/{n}.png,{('even', 'ringed')[n % 2]},train" for n in range(10))
    table.write_text("\n".join(["image,label,split", *rows]))
    study.configure("a", images=noise, labels=table)

    def mend_after_the_visit(site, request, reply):
        if getattr(request, "wants_head", False) and not study.summed:
            assert reply.adaptation == "adapted"  # Labels overrule the guard.
            study.configure("a", images=images, labels=None)
            follow_the_images(study.sites["a"])
        return reply

    study.after_answer = mend_after_the_visit
    study.run()
    assert study.summed == ["1a"]


def test_a_finish_brings_the_last_version_and_reports_a_site_that_is_away(hospitals, tmp_path):
    study = hospitals("ab", federation={"secure": False})
    rows = open_table(study.rows["a"][0].path.parents[1]).rows[-100:]
    table = tmp_path / "held-out.csv"
    table.write_text("\n".join(["image,label", *(f"{row.path},{row.label}" for row in rows)]))
    for name in "ab":
        study.configure(name, eval_labels=table)
    study.run()
    running = [site.gain for site in study.status.sites]
    assert all(running)

    study.label("a")
    study.run(stop_before="visit_request")
    study.away.add("b")
    locum("server", "finish", "--no-wait", "--dir", study.server.root)
    study.run()
    results = read_results(study.server.results)
    assert (results.unanswered, results.sites[1].gain) == (("b",), running[1])
    assert [(site.name, site.version) for site in results.participation] == [("a", 2), ("b", 1)]


def test_two_sites_wait_and_are_never_unmasked(hospitals):
    study = hospitals("ab", rap=QUICK)
    for name in "ab":
        study.label(name)
    study.run()
    assert (study.summed, study.batches, study.replies("mask")) == ([], [], [])
    assert not any(reply.unmasked for _, reply in study.replies("round_request"))
    assert [obstacle.sites for obstacle in study.status.obstacles] == [(), ("a", "b")]
    assert [site.last_visit for site in study.status.sites] == ["adapted"] * 2


def test_a_round_that_is_asked_again_gets_the_same_update(hospitals):
    """Or the difference between two sums of one round would come from that site's new images."""
    study = hospitals("a", rap=QUICK, federation={"secure": False})
    study.run()
    request, folder = study.last_round_request(), study.sites["a"]
    [(_, first)] = study.replies("round_request")
    listed = folder.config.images
    listed.write_text("\n".join(listed.read_text().splitlines()[:30]))
    torch.testing.assert_close(answer(folder, request).updates, first.updates, rtol=0, atol=0)
    later = answer(folder, request.model_copy(update={"round": 2}))
    assert not torch.equal(later.updates["updates"], first.updates["updates"])

    study.configure("a", {"secure": True})
    assert answer(study.sites["a"], request).problem == "not_shared"


@pytest.mark.slow
def test_sites_that_were_given_different_seeds_join_no_sum(hospitals):
    study = hospitals("abc", rap=QUICK)
    study.run(stop_before="mask")
    request = study.last_round_request()
    offers = {
        name: answer(study.sites[name], request.model_copy(update={"seed": seed})).offers["updates"]
        for name, seed in zip("abc", (0, 0, 1), strict=True)
    }
    demand = SumRequest(step="mask", sums={"updates": offers})
    assert {answer(folder, demand).kind for folder in study.sites.values()} == {"refusal"}


@pytest.mark.slow
def test_one_sites_outsize_update_spoils_the_round_and_changes_no_weight(
    hospitals, bundle, monkeypatch
):
    study, words, calls = hospitals("abc", rap=QUICK), site_round.update_words, []

    def spoil(*given):
        calls.append(given)
        return words(*given) + 2**54 * (len(calls) == 2)

    monkeypatch.setattr(site_round, "update_words", spoil)
    study.run()
    [record] = study.server.history().rounds
    assert (record.accepted, record.validation, norm(change(study, bundle))) == (False, None, 0)


def test_a_revoked_hospitals_key_is_no_longer_pinned(hospitals):
    study = hospitals("abcd", rap=QUICK)
    study.run(stop_before="mask")
    request, folder = study.last_round_request(), study.sites["a"]
    assert study.ask_for_sum(request, "abd", "updates") == [None] * 3
    locum("server", "revoke", "d", "--dir", study.server.root)
    study.run(stop_before="round_request")
    assert list(read_peers(folder.peers).keys) == list("abc")
    assert study.ask_for_sum(request, "abd", "updates")[:2] == ["unknown_peers"] * 2


def test_the_default_encoder_goes_through_a_round_and_an_edge_client(hospitals, sites, tmp_path):
    """Small images and few steps keep it to seconds. Guessing would score 25."""
    write_site(tmp_path / "few", CAMERAS["source"], 120, np.random.default_rng(0))
    flags = ["--image-size", 56, "--steps", 100, "--augmentation", "none"]
    locum("train", tmp_path / "few", *flags, "--out", tmp_path / "default")
    study = hospitals("a", tmp_path / "default", rap=QUICK, federation={"secure": False})
    config = study.server.config.model_copy(update={"source_data": tmp_path / "few"})
    write_stored(study.server.config_file, config)
    study.label("a")
    study.run()
    assert (study.summed, study.batches) == (["1a"], [("a", "pooled")])
    [(_, reply)] = study.replies("round_request")
    assert sum(words.numpy().nbytes for words in reply.unmasked.values()) < 10**7

    locum("site", "promote", "--dir", study.sites["a"].root)
    model = Predictor(study.sites["a"].model)
    assert (model.manifest.model.backbone, model.manifest.rap_rounds) == (DINOV2, 1)
    rows = open_table(sites / "warm").rows[-60:]
    named = [result.prediction for result in model.predict([row.path for row in rows])]
    assert np.mean([name == row.label for name, row in zip(named, rows, strict=True)]) > 0.55
