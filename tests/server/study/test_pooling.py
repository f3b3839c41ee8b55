"""The labelled parts of a round, through the server's own loop."""

import json
from dataclasses import replace

import pytest
import torch

from locum.client.adapt import reconcile
from locum.client.adapt.inputs import gather
from locum.client.data import image_folder
from locum.client.federation import contributions
from locum.client.federation.answers import answer
from locum.client.federation.labelled_statistics import statistics_of_labels
from locum.client.store.ledger import read_ledger
from locum.common.method.statistics import Statistics
from locum.common.model.loading import load_bundle, load_shared
from locum.common.protocol.messages import SumRequest, encode
from locum.common.protocol.noise import Budget
from locum.common.protocol.summands import statistics_words
from locum.common.scoring.intervals import Estimate
from locum.server.study.aggregation import Aggregator
from tests.support import locum

STEPS = ["round_request", "mask", "reveal"]
UNMASKED = {"secure": False}


@pytest.fixture
def labelled(hospitals):
    def make(names, federation=None, count=60, **policy):
        study = hospitals(names, federation=federation or {})
        for name in names:
            study.label(name, count, **policy)
        return study

    return make


def assert_pool_is_of(study, names):
    """Against the statistics of the very images that the sites' ledgers name."""
    model = load_shared(study.server.source)
    expected = Statistics.empty(model.classes, model.extractor.width)
    for folder in map(study.sites.get, names):
        own = gather(folder, model, list(image_folder.scan(folder))).teaching
        left = read_ledger(folder.store).taken
        chosen = own.at(n for n, image in enumerate(own.table.digests) if image in left)
        expected += statistics_of_labels(model, chosen, None)
    assert expected.counts.sum() > 20 * len(names)
    bundle = study.state.bundle
    for part in ("counts", "sums"):
        found = getattr(bundle.pool, part)
        torch.testing.assert_close(found, getattr(expected, part), rtol=1e-5, atol=1e-4)
    assert bundle.manifest.pool_sites == len(names)


def test_kills_at_every_step_change_nothing_in_the_sum(labelled, tmp_path):
    study = labelled("abcd", secure=True)
    study.kill_at(STEPS)
    assert study.run() == len(STEPS)
    assert study.batches == [("abcd", "pooled")]
    assert_pool_is_of(study, "abcd")
    assert all(len(read_ledger(f.store).contributions) == 1 for f in study.sites.values())
    assert not any(reply.unmasked for _, reply in study.replies("round_request"))
    pool = study.state.bundle.pool
    sent = {len(reply.masked["statistics"]) for _, reply in study.replies("mask")}
    assert sent == {sum(part.numel() for part in (pool.counts, pool.sums))}  # and no moments
    assert not any("Zoltan" in encode(reply)[0] for _, _, reply in study.sent)
    locum("server", "export", "--dir", study.server.root, "--out", tmp_path / "out")
    assert load_shared(tmp_path / "out").manifest.pool_sites == 4

    # The sites refuse a second sum of those values without one of them.
    request = study.last_round_request().model_copy(update={"settled": ()})
    assert study.ask_for_sum(request, "abc", "statistics") == ["summed_before"] * 3


def test_sites_beyond_the_study_file_are_summed_too(hospitals):
    study = hospitals("abcd", sites=[{"name": "a"}, {"name": "b"}])
    for name in "abcd":
        study.label(name)
    study.drop_out("d", "mask")
    study.run()
    assert study.batches == [("abc", "pooled")]  # Until the last step, a site may drop out.
    assert_pool_is_of(study, "abc")
    assert not any(reply.unmasked for _, reply in study.replies("round_request"))


def test_statistics_are_summed_only_under_one_model_and_are_spent_only_by_a_sum(labelled):
    study = labelled("abc")
    study.run(stop_before=("c", "mask"))
    request, ledgers = study.last_round_request(), [f.store for f in study.sites.values()]
    before = [read_ledger(store).contributions for store in ledgers[:2]]
    means = {"guides/means": 2 * request.bundle["guides/means"]}
    other = request.model_copy(update={"bundle": request.bundle | means})
    offers = {
        name: answer(study.sites[name], given).offers["statistics"]
        for name, given in zip("abc", (request, other, other), strict=True)
    }
    demand = SumRequest(step="mask", sums={"statistics": offers})
    assert answer(study.sites["a"], demand).kind == "refusal"

    study.run()
    assert study.batches == [("abc", "pooled")]
    after = [read_ledger(store).contributions for store in ledgers[:2]]
    assert [[c.patients for c in own] for own in after] == [[own[0].patients] for own in before]
    # The values that were measured anew are gone from the site's store too.
    kept = ledgers[1].read("SELECT name FROM records WHERE name GLOB 'summand *'")
    assert before[1][0].id != after[1][0].id
    assert kept == [(f"summand {after[1][0].id}",)]


def test_a_site_with_a_budget_is_no_cover(labelled):
    study = labelled("abcd")
    for name in "bc":
        study.configure(name, {"budget": {"epsilon": 8}})
    study.run()
    assert (study.batches, study.replies("mask")) == ([], [])
    refusals = study.ask_for_sum(study.last_round_request(), "abcd", "statistics")
    assert refusals == ["not_shared", None, None, "not_shared"]


def test_a_half_opened_sum_waits_for_its_site_and_holds_nothing_up(hospitals):
    sites = [{"name": name, "rap": name == "a"} for name in "abcd"]
    rap = {"rounds": 1, "local_steps": 1, "source_steps": 0, "tolerance": 1}
    study = hospitals("abcd", sites=sites, rap=rap, federation={"secure": "statistics"})
    for name in "abcd":
        study.label(name, 30)

    def leave_before_the_last_step(site, request, reply):
        if (site, getattr(request, "step", None)) == ("d", "mask"):
            study.away.add("d")
        return reply

    study.after_answer = leave_before_the_last_step
    study.run()
    assert study.state.bundle.manifest.rap_rounds == 1  # So d's values are of an earlier model.
    for name in "abc":
        study.label(name)
    study.run()
    assert study.batches == [("abcd", "opening"), ("abc", "pooled")]
    assert [obstacle.sites for obstacle in study.status.obstacles] == [("d",)]

    study.sites["d"].config.labels.unlink()  # It comes back with a fault.
    study.come_back()
    study.run()
    assert study.batches == [("abcd", "pooled"), ("abc", "pooled")]
    left = [c for folder in study.sites.values() for c in read_ledger(folder.store).contributions]
    assert study.state.bundle.pool.counts.sum() == sum(len(c.images) for c in left)
    assert not study.status.obstacles


@pytest.mark.slow
def test_a_half_opened_sum_goes_with_its_site_or_waits_for_its_policy(labelled):
    for is_revoked in (False, True):
        study = labelled("abcd")
        study.drop_out("d", "reveal")
        study.run()
        if is_revoked:
            locum("server", "revoke", "d", "--yes", "--dir", study.server.root)
        else:
            study.come_back()
            study.configure("d", {"statistics": False})
            study.run()
            assert study.batches == [("abcd", "opening")]
            study.configure("d", {"statistics": True})
        study.run()
        assert study.batches == [("abcd", "withdrawn" if is_revoked else "pooled")]


@pytest.mark.slow
def test_a_server_from_a_backup_gets_the_same_sum_again(labelled):
    study = labelled("abc")
    study.run(stop_before="round_request")
    backup = study.server.checkpoint.read_bytes()
    study.run()
    study.server.checkpoint.write_bytes(backup)
    study.run()
    assert study.batches == [("abc", "pooled")]
    assert_pool_is_of(study, "abc")


def test_labels_are_pooled_once_their_misspelling_is_mended(labelled):
    study = labelled("a", UNMASKED)
    table = study.sites["a"].config.labels
    sound = table.read_text()
    table.write_text(sound.replace(f",{study.rows['a'][0].label},", ",misspelled,", 1))

    def mend(site, request, reply):
        if request.kind == "round_request" and "misspelled" in table.read_text():
            table.write_text(sound)
        return reply

    study.after_answer = mend
    study.run()
    assert study.batches == [("a", "pooled")]


def test_a_budget_that_is_set_during_the_work_lets_no_exact_statistics_leave(labelled, monkeypatch):
    study, gather = labelled("a", UNMASKED), contributions.gather

    def set_budget(*arguments):
        monkeypatch.setattr(contributions, "gather", gather)
        study.configure("a", {"budget": {"epsilon": 8}})
        return gather(*arguments)

    monkeypatch.setattr(contributions, "gather", set_budget)
    study.run()
    noisy = {c.id for c in read_ledger(study.sites["a"].store).contributions if c.noise}
    assert study.sites["a"].policy().budget
    assert {id for _, r in study.replies("round_request") for id in r.ids.values()} <= noisy


@pytest.mark.slow
def test_new_labels_wait_for_a_batch_and_a_withdrawal_drops_its_batches(labelled, tmp_path):
    study = labelled("abcd", count=30)
    study.configure("d", labels=None)
    study.run()
    for name in "ab":
        study.label(name)
    study.run()
    assert study.batches == [("abc", "pooled")]
    assert [obstacle.sites for obstacle in study.status.obstacles] == [("a", "b")]
    study.label("d")
    study.run()
    assert study.batches == [("abc", "pooled"), ("abd", "pooled")]
    first, second = read_ledger(study.sites["a"].store).contributions
    assert first.patients.isdisjoint(second.patients)

    server, second = ["--dir", study.server.root], study.state.batches[2]
    locum("server", "revoke", "c", "--yes", *server)
    locum("server", "export", *server, "--out", tmp_path / "out")
    torch.testing.assert_close(
        load_shared(tmp_path / "out").pool.flat().float(), second.flat().float()
    )
    batches = json.loads(locum("server", "status", "--json", *server).stdout)["batches"]
    assert [(b["state"], b["secure"]) for b in batches] == [("withdrawn", True), ("pooled", True)]
    study.run()
    assert load_shared(study.sites["a"].received).pool.counts.sum() == second.counts.sum()


def test_labels_that_come_while_a_site_runs_are_heard_of_without_a_restart(hospitals):
    study = hospitals("a", federation=UNMASKED)

    def label_after_the_visit(site, request, reply):
        if getattr(request, "wants_head", False):
            study.label("a")
        return reply

    study.after_answer = label_after_the_visit
    study.run()
    assert study.batches == [("a", "pooled")]
    assert load_shared(study.sites["a"].received).pool
    # Most of its many greetings said nothing new.
    greetings = [entry for entry in study.sites["a"].audit.entries() if entry.kind == "hello"]
    assert 2 < len(greetings) == len({entry.digest for entry in greetings})


def test_each_site_sends_unmasked_statistics_only_as_its_policy_allows(labelled):
    study = labelled("abcd", UNMASKED)
    study.configure("b", {"secure": True})
    study.configure("c", {"statistics": False, "classes": False})
    study.label("d", images_each=7)  # Its 60 images are those of nine patients.
    study.run()
    assert study.batches == [("a", "pooled")]
    assert_pool_is_of(study, "a")
    assert [len(read_ledger(f.store).contributions) for f in study.sites.values()] == [1, 0, 0, 0]
    assert {site for site, _ in study.replies("round_request")} == set("abd")
    reply = answer(study.sites["c"], study.last_round_request())
    assert (reply.offers, reply.unmasked) == ({}, {})


@pytest.mark.parametrize("fault", ["wrong labels", "negative counts"])
def test_a_bad_batch_is_refused(labelled, bundle, fault):
    study, guides = labelled("a", {"secure": False, "pool_tolerance": 0.1}), bundle.guides
    counts = torch.full((len(bundle.classes),), 1e4).double()
    moves = ((guides.means.roll(1, 0) - guides.means) @ guides.whitening).double()
    bad = Statistics.of_sums(bundle.classes, counts, 1e4 * moves)
    bad = bad if fault == "wrong labels" else replace(bad, counts=-counts)
    values = {"statistics": {"statistics": torch.from_numpy(statistics_words(bad))}}
    study.after_answer = lambda site, request, reply: (
        reply.model_copy(update=values) if getattr(reply, "statistics", None) else reply
    )
    study.run()
    assert study.batches == [("a", "refused")]
    assert (study.state.history.batches[0].validation is None) == (fault == "negative counts")
    assert (study.state.bundle.pool, study.state.history.version) == (None, 1)


def test_a_loss_that_a_few_validation_images_could_explain_refuses_no_batch(labelled, monkeypatch):
    def estimate(self, model):
        value = 43 if model.pool else 60
        return Estimate(value=value, low=value - 14, high=value + 14)

    monkeypatch.setattr(Aggregator, "estimate", estimate)
    study = labelled("a", {"secure": False, "pool_tolerance": 0.1})
    study.run()
    assert study.batches == [("a", "pooled")]


@pytest.mark.slow
def test_a_site_that_lacks_the_others_keys_joins_no_sum(labelled):
    study = labelled("abcd")
    listed = json.loads(study.sites["d"].peers.read_text())
    listed["keys"]["a"] = listed["keys"]["b"]
    study.sites["d"].peers.write_text(json.dumps(listed))
    study.run()
    assert study.batches == [("abc", "pooled")]
    request = study.last_round_request().model_copy(update={"settled": ()})
    assert study.ask_for_sum(request, "abcd", "statistics")[-1] == "unknown_peers"


def test_a_budget_is_spent_once_and_a_retry_sends_the_same_noise(labelled):
    study = labelled("a", UNMASKED, budget={"epsilon": 8})
    study.run()
    folder, request = study.sites["a"], study.last_round_request()
    [(_, reply)] = study.replies("round_request")
    assert read_ledger(folder.store).spent == Budget(epsilon=8)
    counts = study.state.bundle.pool.counts
    assert not torch.equal(counts, counts.round())
    torch.testing.assert_close(answer(folder, request).statistics, reply.statistics, rtol=0, atol=0)

    other = {**request.bundle, "guides/radius": 2 * request.bundle["guides/radius"]}
    again = answer(folder, request.model_copy(update={"bundle": other})).statistics
    assert not again or torch.equal(again["statistics"], reply.statistics["statistics"])
    settled = request.model_copy(update={"settled": tuple(reply.ids.values())})
    assert not answer(folder, settled).unmasked


def test_own_labels_count_once_and_a_budget_lets_nothing_else_leave(labelled, monkeypatch):
    study, subtracted, own_model = labelled("ab", UNMASKED), {}, reconcile.own_model

    def note(visit, features, knowledge, settings):
        subtracted[visit.site] = knowledge.contributed
        return own_model(visit, features, knowledge, settings)

    monkeypatch.setattr(reconcile, "own_model", note)
    study.configure("b", {"budget": {"epsilon": 8}})
    study.run()
    for number, site in enumerate("ab", 1):
        torch.testing.assert_close(
            subtracted[site].flat().float(), study.state.batches[number].flat().float()
        )
    learned = load_bundle(study.sites["b"].adapted).manifest.learned_from
    assert (learned.pool_sites, learned.pool_labels) == (1, study.state.history.batches[0].images)
    visits = dict(study.replies("visit_request"))
    assert visits["a"].head
    assert visits["b"] == type(visits["b"])(version=2)
    assert [site.last_visit for site in study.status.sites] == ["adapted", "not told"]


def test_the_source_bundles_own_pool_stays_under_the_studys(labelled, hospitals, tmp_path):
    earlier = labelled("a", UNMASKED)
    earlier.run()
    earlier.state.bundle.store(tmp_path / "onward")
    study = hospitals("ab", tmp_path / "onward", federation=UNMASKED)
    study.label("b")
    study.run()
    inherited, pool = earlier.state.bundle.pool, study.state.bundle.pool
    assert pool.counts.sum() == inherited.counts.sum() + study.state.history.batches[1].images
    assert study.state.bundle.manifest.pool_sites == 2
    torch.testing.assert_close(study.state.without({"b"}).bundle.pool.flat(), inherited.flat())
