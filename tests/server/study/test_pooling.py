"""The pool's batches, through the server's own loop."""

import json
from dataclasses import replace

import pytest
import torch

from locum.client.adapt import reconcile
from locum.client.adapt.inputs import gather
from locum.client.data import image_folder
from locum.client.federation import contributions
from locum.client.federation.answers import answer
from locum.client.federation.news import News
from locum.client.store.ledger import read_ledger
from locum.common.method.statistics import Statistics
from locum.common.model.loading import load_bundle, load_shared
from locum.common.model.tensors import from_arrays
from locum.common.protocol.messages import encode
from locum.common.protocol.noise import Budget
from locum.common.protocol.summands import statistics_words
from tests.support import locum

STEPS = ["pool_request", "advertise", "deal", "mask", "confirm", "reveal"]


@pytest.fixture
def labelled(hospitals):
    def make(names, settings=None, **policy):
        study = hospitals(names, **{"federation": {"pool_tolerance": 1}, **(settings or {})})
        for name in names:
            study.label(name, **policy)
        return study

    return make


def assert_pool_is_of(study, names):
    """Against the statistics of the very images that the sites' ledgers name."""
    model = load_shared(study.server.source)
    expected = Statistics.empty(model.classes, model.extractor.width)
    for folder in map(study.sites.get, names):
        own = gather(folder, model, list(image_folder.scan(folder))).teaching
        left = read_ledger(folder.store).taken
        expected += own.at(
            n for n, image in enumerate(own.table.digests) if image in left
        ).statistics(model)
    assert expected.counts.sum() > 30 * len(names)
    for carrier in (study.state.bundle, load_shared(study.server.federated)):
        torch.testing.assert_close(carrier.pool.flat(), expected.flat(), rtol=1e-5, atol=1e-4)
        assert carrier.manifest.pool_sites == len(names)


def test_an_export_carries_the_pool_and_says_so(labelled, tmp_path):
    study = labelled("abc", secure=True)
    study.run()
    locum("server", "export", "--dir", study.server.root, "--out", tmp_path / "out")
    assert load_shared(tmp_path / "out").manifest.pool_sites == 3
    assert torch.equal(load_shared(tmp_path / "out").pool.counts, study.state.bundle.pool.counts)


def test_kills_at_every_step_change_nothing_in_the_sum(labelled):
    study = labelled("abcd", secure=True)
    study.kill_at(STEPS)
    assert study.run() == len(STEPS)
    assert study.batches == [("abcd", "pooled")]
    assert_pool_is_of(study, "abcd")
    assert all(len(read_ledger(f.store).contributions) == 1 for f in study.sites.values())
    assert not any(reply.statistics for _, reply in study.replies("pool_request"))
    masked = {
        r.masked["statistics"].numpy().tobytes() for s, r in study.replies("mask") if s == "a"
    }
    assert len(masked) == 4  # fresh masks in each attempt that came so far
    assert not any("Zoltan" in encode(reply)[0] for _, _, reply in study.sent)


@pytest.mark.parametrize(
    ("step", "summed"),
    [
        ("mask", "abc"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("deal", "abc"), ("confirm", "abcd"), ("reveal", "abcd")]
        ),
    ],
)
def test_a_sum_of_four_survives_a_site_that_drops_out(labelled, step, summed):
    study = labelled("abcd")
    study.drop_out("d", step)
    study.run()
    assert study.batches == [(summed, "pooled")]
    assert_pool_is_of(study, summed)


@pytest.mark.slow
def test_a_sum_of_three_waits_for_its_third_site_and_nothing_leaves_unmasked(labelled):
    study = labelled("abc")
    study.drop_out("c", "mask")
    study.run()
    study.run()
    assert study.batches == []
    study.away, study.after_answer = set(), lambda site, request, reply: reply
    study.run()
    assert_pool_is_of(study, "abc")
    assert not any(reply.statistics for _, reply in study.replies("pool_request"))


def test_the_sites_refuse_a_second_sum_without_one_of_them(labelled):
    study = labelled("abcd", secure=True)
    study.run()
    first = next(request for _, request, _ in study.sent if request.kind == "pool_request")
    offers = {name: answer(study.sites[name], first).offer for name in "abc"}
    assert study.ask_for_sum(offers) == ["summed_before"] * 3


@pytest.mark.slow
def test_a_confirmed_sum_whose_site_is_revoked_is_given_up(labelled):
    study = labelled("abcd")
    study.run(stop_before="reveal")
    study.away.add("d")
    study.run()
    assert study.batches == []
    locum("server", "revoke", "d", "--yes", "--dir", study.server.root)
    study.run()
    assert study.batches == [("abc", "lost")]


def test_a_confirmed_sum_waits_for_a_site_that_once_had_too_few_labels(labelled):
    study = labelled("abc")
    study.label("c", count=4)

    def label_and_drop_out(site, request, reply):
        if site == "c" and request.kind == "pool_request" and not reply.offer:
            study.label("c")
            study.drop_out("c", "reveal")
        return reply

    study.after_answer = label_and_drop_out
    study.run(stop_before=None)
    assert (study.away, study.batches) == ({"c"}, [])
    study.away, study.after_answer = set(), lambda site, request, reply: reply
    study.run()
    assert study.batches == [("abc", "pooled")]


def test_labels_are_pooled_once_their_misspelling_is_mended(labelled):
    study = labelled("a")
    table = study.sites["a"].config.labels
    sound = table.read_text()
    table.write_text(sound.replace(f",{study.rows['a'][0].label},", ",misspelled,", 1))

    def mend(site, request, reply):
        if request.kind == "visit_request":  # Their number stays, so the site has no news.
            table.write_text(sound)
        return reply

    study.after_answer = mend
    study.run(stop_before=None)
    assert study.batches == [("a", "pooled")]


def test_a_budget_that_is_set_during_the_work_lets_no_exact_statistics_leave(labelled, monkeypatch):
    study, gather = labelled("a"), contributions.gather

    def set_budget(*arguments):
        monkeypatch.setattr(contributions, "gather", gather)
        study.configure("a", {"budget": {"epsilon": 8}})
        return gather(*arguments)

    monkeypatch.setattr(contributions, "gather", set_budget)
    study.run()
    noisy = {c.id for c in read_ledger(study.sites["a"].store).contributions if c.noise}
    assert study.sites["a"].policy().budget
    assert {r.offer.part for _, r in study.replies("pool_request") if r.statistics} <= noisy


@pytest.mark.slow
def test_new_labels_wait_for_a_batch_and_a_withdrawal_drops_its_batches(labelled, tmp_path):
    study = labelled("abcd", count=30)
    study.configure("d", labels=None)
    study.run()
    news = News(study.sites["a"])
    assert not news.take()
    for name in "ab":
        study.label(name)
    assert [news.take(), news.take()] == [True, False]
    study.run()
    assert study.batches == [("abc", "pooled")]
    study.label("d")
    study.run()
    assert study.batches == [("abc", "pooled"), ("abd", "pooled")]
    first, second = read_ledger(study.sites["a"].store).contributions
    assert first.patients.isdisjoint(second.patients)

    server, second = ["--dir", study.server.root], study.state.batches[2]
    locum("server", "revoke", "c", "--yes", *server)
    locum("server", "export", *server, "--out", tmp_path / "out")
    for path in (tmp_path / "out", study.server.federated):
        torch.testing.assert_close(load_shared(path).pool.flat().float(), second.flat().float())
    batches = json.loads(locum("server", "status", "--json", *server).stdout)["batches"]
    assert [(b["state"], b["secure"]) for b in batches] == [("withdrawn", True), ("pooled", True)]


def test_a_withdrawal_drops_a_batch_that_a_kill_kept_out_of_the_checkpoint(labelled):
    study = labelled("ab")
    study.run(stop_before="pool_request")
    before = study.server.checkpoint.read_bytes()
    study.run()
    assert load_shared(study.server.federated).pool
    study.server.checkpoint.write_bytes(before)
    locum("server", "revoke", "a", "--yes", "--dir", study.server.root)
    assert load_shared(study.server.federated).pool is None


def test_after_a_restart_the_pool_still_goes_before_the_visits(labelled, monkeypatch):
    study = labelled("ab")
    study.configure("a", labels=None)
    study.run(stop_before="pool_request")
    nodes, start = study.get_nodes, study.clock.now
    monkeypatch.setattr(study, "get_nodes", lambda: nodes()[: 1 + (study.clock.now > start + 60)])
    study.run()
    assert study.batches == [("b", "pooled")]


def test_a_small_study_pools_unmasked_where_the_policy_allows(labelled):
    study = labelled("ab")
    study.configure("b", {"secure": True})
    study.run()
    assert study.batches == [("a", "pooled")]
    assert [c.secure for c in read_ledger(study.sites["a"].store).contributions] == [False]
    assert not read_ledger(study.sites["b"].store).contributions
    assert_pool_is_of(study, "a")


def test_a_policy_without_statistics_is_not_asked_and_would_send_none(labelled):
    study = labelled("ab")
    study.configure("b", {"statistics": False})
    study.run()
    assert {site for site, _ in study.replies("pool_request")} == {"a"}
    request = next(request for _, request, _ in study.sent if request.kind == "pool_request")
    reply = answer(study.sites["b"], request)
    assert (reply.offer, reply.statistics) == (None, {})


@pytest.mark.parametrize("fault", ["wrong labels", "impossible moments"])
def test_a_bad_batch_is_refused(hospitals, bundle, fault):
    study, guides = hospitals("a"), bundle.guides
    study.label("a")
    counts = torch.full((len(bundle.classes),), 1e4).double()
    moves = ((guides.means.roll(1, 0) - guides.means) @ guides.whitening).double()
    bad = Statistics(bundle.classes, counts, 1e4 * moves, 1e4 * moves.T @ moves)
    bad = bad if fault == "wrong labels" else replace(bad, moments=0 * bad.moments)
    study.after_answer = lambda site, request, reply: (
        reply.model_copy(update={"statistics": from_arrays(statistics_words(bad))})
        if getattr(reply, "statistics", None)
        else reply
    )
    study.run()
    assert study.batches == [("a", "refused")]
    assert (study.state.history.batches[0].validation is None) == (fault == "impossible moments")
    assert study.state.bundle.pool is None


@pytest.mark.slow
def test_a_site_that_lacks_the_others_keys_joins_no_sum(labelled):
    study = labelled("abcd")
    listed = json.loads(study.sites["d"].peers.read_text())
    listed["keys"]["a"] = listed["keys"]["b"]
    study.sites["d"].peers.write_text(json.dumps(listed))
    study.run()
    assert study.batches == [("abc", "pooled")]
    assert dict(study.replies("deal"))["d"].problem == "unknown_peers"
    assert "d" not in dict(study.replies("mask"))


def test_a_budget_is_spent_once_and_a_retry_sends_the_same_noise(labelled):
    study = labelled("a", budget={"epsilon": 8})
    study.run()
    folder, (_, request, reply) = study.sites["a"], study.sent[1]
    assert read_ledger(folder.store).spent == Budget(epsilon=8)
    counts = study.state.bundle.pool.counts
    assert not torch.equal(counts, counts.round())
    torch.testing.assert_close(answer(folder, request).statistics, reply.statistics, rtol=0, atol=0)

    other = {**request.bundle, "guides/radius": 2 * request.bundle["guides/radius"]}
    for change in ({"bundle": other}, {"settled": (reply.offer.part,)}):
        again = answer(folder, request.model_copy(update=change))
        assert (again.offer, again.statistics) == (None, {})


def test_own_labels_count_once_and_a_budget_lets_nothing_else_leave(labelled, monkeypatch):
    study, subtracted, own_model = labelled("ab"), {}, reconcile.own_model

    def note(visit, features, knowledge, orders):
        subtracted[visit.site] = knowledge.contributed
        return own_model(visit, features, knowledge, orders)

    monkeypatch.setattr(reconcile, "own_model", note)
    study.configure("b", {"budget": {"epsilon": 8}})
    study.run(stop_before=None)
    for number, site in enumerate("ab", 1):
        torch.testing.assert_close(
            subtracted[site].flat().float(), study.state.batches[number].flat().float()
        )
    learned = load_bundle(study.sites["b"].adapted).manifest.learned_from
    assert (learned.pool_sites, learned.pool_labels) == (1, study.state.history.batches[0].images)
    visits = dict(study.replies("visit_request"))
    assert visits["a"].head
    assert visits["a"].rejected is False
    assert visits["b"] == type(visits["b"])(visit=2)


def test_the_source_bundles_own_pool_stays_under_the_studys(labelled, hospitals):
    earlier = labelled("a")
    earlier.run()
    study = hospitals("ab", earlier.server.federated, federation={"pool_tolerance": 1})
    study.label("b")
    study.run()
    inherited, pool = earlier.state.bundle.pool, study.state.bundle.pool
    assert pool.counts.sum() == inherited.counts.sum() + study.state.history.batches[1].images
    assert study.state.bundle.manifest.pool_sites == 2
    torch.testing.assert_close(study.state.without({"b"}).bundle.pool.flat(), inherited.flat())
