"""Rounds whose updates come as a secure sum, through the server's own loop."""

import numpy as np
import pytest
import torch
from PIL import Image

from locum.client.federation import rap_round, summand
from locum.client.federation.answers import answer
from locum.common.method.rap import norm
from locum.common.method.seeding import seeded
from tests.support import locum

STEPS = ["round_request", "advertise", "deal", "mask", "confirm", "reveal"]
QUICK = {"rounds": 1, "local_steps": 1, "source_steps": 0}
TWICE = {**QUICK, "rounds": 2}
SOON = {"patience": 30, "reply_timeout": 60}


def summed(study):
    return ["".join(record.sites) for record in study.server.history().rounds]


def change(study, source):
    before = source.extractor.tail.trainable()
    return {k: w - before[k] for k, w in study.state.bundle.extractor.tail.trainable().items()}


def test_a_secure_round_moves_the_model_as_an_unmasked_one_does(hospitals, bundle, monkeypatch):
    monkeypatch.setattr(rap_round, "seeded", lambda _: seeded(0))  # Site c would make other draws.
    plain = hospitals("abc", rap=QUICK, federation={"secure": False})
    secure = hospitals("abc", rap=QUICK)
    secure.configure("c", {"secure": True})
    for study in (plain, secure):
        study.run()
    assert [study.server.history().rounds[0].secure for study in (plain, secure)] == [False, True]
    expected, found = change(plain, bundle), change(secure, bundle)
    # The unmasked updates are rounded to six bits, and so is each mean.
    assert norm({k: found[k] - expected[k] for k in found}) < 0.08 * norm(expected)

    replies = dict(secure.replies("round_request"))
    assert not any(reply.stage or reply.quantizer for reply in replies.values())
    unhidden = {s: [bool(r.head), bool(r.guides), bool(r.losses)] for s, r in replies.items()}
    assert (unhidden["a"], unhidden["c"]) == ([True] * 3, [False] * 3)


@pytest.mark.slow
def test_kills_at_every_step_change_nothing_in_a_round(hospitals):
    calm, study = hospitals("abcd", rap=QUICK), hospitals("abcd", rap=QUICK)
    study.kill_at(STEPS)
    assert (calm.run(), study.run()) == (0, len(STEPS))
    assert summed(study) == ["abcd"]
    models = study.state.bundle.tensors(), calm.state.bundle.tensors()
    torch.testing.assert_close(*models, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "rounds"),
    [
        ("round_request", ["abcd", "acd", "acd"]),
        ("mask", ["abcd", "acd", "acd"]),
        ("reveal", ["abcd", "abcd", "acd"]),
    ],
)
def test_any_round_survives_a_site_that_drops_out(hospitals, caplog, step, rounds):
    study = hospitals("abcd", rap={**QUICK, "rounds": 3}, federation=SOON)
    study.drop_out("b", step, after_rounds=1)
    study.run()
    assert summed(study) == rounds
    assert caplog.text.count("The last two rounds differ by b,") == 1


@pytest.mark.slow
def test_a_site_that_demands_sums_and_misses_the_first_round_joins_no_later_one(hospitals):
    study = hospitals("abcd", rap=TWICE, federation=SOON)
    study.configure("b", {"secure": True})
    study.drop_out("b", "mask")
    study.run(stop_before="reveal")
    study.away.clear()
    study.run()
    assert summed(study) == ["acd", "acd"]


def test_no_later_round_is_summed_without_a_site_that_demands_sums(hospitals):
    study = hospitals("abcd", rap=TWICE, federation=SOON)
    study.configure("d", {"secure": True})
    study.drop_out("d", "round_request", after_rounds=1)
    study.run()
    assert (summed(study), study.server.history().rap_ended) == (["abcd"], True)

    # Nor can the server have it by saying that the sites may change.
    *_, last = (request for _, request, _ in study.sent if request.kind == "round_request")
    unbound = last.model_copy(update={"same_sites": False})
    assert answer(study.sites["d"], unbound).problem == "not_shared"
    offers = {name: answer(study.sites[name], unbound).offer for name in "abc"}
    assert study.ask_for_sum(offers) == ["summed_before"] * 3


def test_the_server_cannot_vary_the_update_of_one_site_that_demands_sums(hospitals):
    """Or the difference between two sums of one round would come from that site alone."""
    study = hospitals("abc", rap=QUICK)
    study.configure("c", {"secure": True})
    study.run(stop_before="advertise")
    *_, (_, request, _) = study.sent

    def update(**changes):
        subject = answer(study.sites["c"], request.model_copy(update=changes)).offer.subject
        return subject, summand.Summand.waiting(study.sites["c"]).words["stage"].tobytes()

    first = update()
    assert update(seed=request.seed + 1, position=0) == first
    assert set(update(round=2)).isdisjoint(first)


@pytest.mark.slow
@pytest.mark.parametrize("is_revoked", [True, False])
def test_the_same_updates_are_not_summed_again_without_one_site(hospitals, caplog, is_revoked):
    sites = [{"name": name, "required": False} for name in "abcd"]
    study = hospitals("abcd", rap=QUICK, sites=sites, federation=SOON)
    study.run(stop_before="reveal")
    study.away.add("d")
    if is_revoked:
        locum("server", "revoke", "d", "--dir", study.server.root)
    study.run()
    assert (summed(study), len(study.replies("mask"))) == ([], 4)
    assert study.server.history().rap_ended
    assert "other sites" in caplog.text
    assert ("waits for d" in caplog.text) != is_revoked


@pytest.mark.slow
def test_one_sites_outsize_update_spoils_the_round_and_changes_no_weight(
    hospitals, bundle, monkeypatch
):
    study, offer = hospitals("abc", rap=QUICK), summand.Summand.offer

    def spoil(self):
        self.words["stage"] += 2**24 * (self.folder.config.name == "b")
        return offer(self)

    monkeypatch.setattr(summand.Summand, "offer", spoil)
    study.run()
    [record] = study.server.history().rounds
    assert (record.accepted, record.validation, norm(change(study, bundle))) == (False, None, 0)


@pytest.mark.parametrize(("names", "rounds"), [("ab", ["a"]), ("abc", [])])
def test_refused_images_train_nothing_and_stall_nothing(hospitals, tmp_path, names, rounds):
    study, random = hospitals(names, rap=QUICK, federation={"quorum": 1}), np.random.default_rng(0)
    (tmp_path / "noise").mkdir()
    for number in range(20):
        pixels = 255 * random.integers(0, 2, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"noise/{number}.png")
    study.configure("b", images=tmp_path / "noise")
    study.run()
    assert [r.problem for site, r in study.replies("round_request") if site == "b"] == [
        "foreign_images"
    ]
    assert summed(study) == rounds  # Of three sites, the two that are left are not unmasked.
    assert study.server.history().rap_ended
