"""The server's step, as Locum's loop and as an ordinary Flower app take it."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from flwr.supercore.task_identity import TaskIdentity

from locum import flower
from locum.client.federation import rap_round
from locum.client.federation.delivery import take_delivery
from locum.common.method import rap
from locum.common.method.guides import SiteGuides
from locum.common.protocol.history import RoundRecord
from locum.common.protocol.summands import UPDATES, Update, update_of_words, update_words
from locum.server.study import aggregation
from locum.server.study.aggregation import apply_update
from locum.server.study.coordinator import Coordinator
from locum.server.study.rounds import take_update
from locum.server.study.secure_sums import Total
from locum.server.study.visits import finish_visit, visit_request
from tests.federation import Federation


def with_visited_site(model):
    """One whose images are like the source's."""
    labels = torch.arange(80) % len(model.classes)
    given = model.guides.draw(labels), labels, len(model.classes), model.manifest.extractor_hash
    return model.after_visit("earlier", model.head, SiteGuides.fit(*given, 5))


def test_one_federated_step_equals_the_objective_in_one_process(
    sites, source_bundle, tmp_path, monkeypatch
):
    federation = Federation(
        tmp_path,
        sites,
        source_bundle,
        rap={"local_steps": 1, "outer_rate": 0.1},
    )
    coordinator = federation.coordinator
    for _ in range(2):  # The adapters and the quantizer start at zero.
        federation.round()
    coordinator.commit(
        replace(coordinator.state, bundle=with_visited_site(coordinator.state.bundle))
    )

    draws, sap_steps = [], rap.sap_steps

    def note_draws(objective, support, episode, task):
        offset = (bundle.extractor.tail(episode.activations)[: len(support)] - support).mean(dim=0)
        draws.append((objective, episode, task, offset.detach()))
        return sap_steps(objective, support, episode, task)

    monkeypatch.setattr(rap, "sap_steps", note_draws)
    monkeypatch.setattr(rap_round, "MAX_CHANGE", 9)
    monkeypatch.setattr(rap_round, "share_of_rate", lambda features, task: 0.25)
    monkeypatch.setattr(rap_round, "training_features", lambda tail: tail)  # in full precision
    bundle, replies = coordinator.state.bundle, map(federation.update, ("warm", "cool"))
    updates = [update_of_words(reply.updates[UPDATES].numpy(), bundle) for reply in replies]
    federated = apply_update(bundle, Update.mean(updates))

    extractor, quantizer = deepcopy(bundle.extractor), deepcopy(bundle.quantizer)
    flat, shares = torch.nn.utils.parameters_to_vector, []
    for objective, episode, task, offset in draws:
        features, own = (
            extractor.tail(episode.activations) - offset,
            replace(objective, quantizer=quantizer),
        )
        weights = sap_steps(own, features.chunk(2)[0], episode, task)
        shares.append(rap.upper_bound(weights, features, episode, task))
    assert len(shares) == 2
    assert all(shares[1])

    # Adam's first step is g / (|g| + 1e-8), times a third of the adapters' rate.
    tail = list(extractor.tail.parameters())
    gradients = [flat(torch.autograd.grad(sum(s), tail, retain_graph=True)) for s in shares]
    step = -0.25 * 0.4 * 0.1 / 3 * sum(g / (g.abs() + 1e-8) for g in gradients) / 2
    assert (
        flat(federated.extractor.tail.parameters()) - flat(tail) - step
    ).norm() < 0.05 * step.norm()
    own = (flat(torch.autograd.grad(sum(s), list(quantizer.parameters()))) for s in shares)
    gradient = sum(part / part.norm() for part in own)
    change = flat(federated.quantizer.parameters()) - flat(quantizer.parameters())
    change /= rap.QUANTIZER_STEP
    torch.testing.assert_close(change, -gradient / gradient.norm(), atol=1e-4, rtol=1e-2)


def test_a_round_that_harms_the_source_changes_no_weight(sites, source_bundle, bundle, tmp_path):
    federation = Federation(tmp_path, sites, source_bundle, federation={"max_update": 1e6})
    coordinator, weights = federation.coordinator, bundle.extractor.tail.trainable()
    change = {name: 1 - w.detach() for name, w in weights.items()}
    harmful = Update.of(bundle, change, Update.zero(bundle).gradient)
    harmful.size["tail"].fill_(4)  # the most that a sum can carry
    totals = [Total(UPDATES, {"warm": None}, update_words(harmful, bundle))]
    record = RoundRecord(round=1, series=1, sites=["warm"])
    coordinator.publish(take_update(coordinator, coordinator.state, totals, record))
    [record] = coordinator.state.history.rounds
    assert not record.accepted
    assert record.validation < 50

    resumed = Coordinator(federation.server)
    assert (len(resumed.state.history.rounds), resumed.state.history.version) == (1, 1)
    torch.testing.assert_close(resumed.state.bundle.tensors(), bundle.tensors(), atol=0, rtol=0)


def test_a_round_varies_the_source_as_the_bundle_was_trained(
    sites, source_bundle, tmp_path, monkeypatch
):
    presets, encode_views = [], aggregation.encode_views

    def note_preset(data, extractor, preset, *rest):
        presets.append(preset)
        return encode_views(data, extractor, preset, *rest)

    monkeypatch.setattr(aggregation, "encode_views", note_preset)
    federation = Federation(tmp_path, sites, source_bundle, train={"augmentation": "radiograph"})
    assert federation.round().accepted
    assert presets == [federation.coordinator.state.bundle.manifest.augmentation] == ["geometric"]


def test_a_head_that_fails_on_the_source_does_not_travel(sites, source_bundle, bundle, tmp_path):
    federation = Federation(tmp_path, sites, source_bundle, rap={"rounds": 0})
    coordinator = federation.coordinator
    reply = federation.ask("warm", visit_request(coordinator))
    # Loud enough to outvote the guides, however small a share of the evidence the head has.
    wrong = bundle.manifest.calibration.temperature * 20 * reply.head["classifier.weight"]
    head = {**reply.head, "classifier.weight": wrong.roll(1, dims=0)}
    record = finish_visit(coordinator, "warm", reply.model_copy(update={"head": head}))
    assert not record.accepted
    assert record.validation == pytest.approx(0, abs=30)
    torch.testing.assert_close(coordinator.state.bundle.tensors(), bundle.tensors(), atol=0, rtol=0)


def test_a_new_tail_takes_the_head_and_the_visited_sites_guides_along(
    sites, source_bundle, tmp_path
):
    federation = Federation(tmp_path, sites, source_bundle)
    coordinator = federation.coordinator
    federation.visit("dim")
    coordinator.commit(
        replace(coordinator.state, bundle=with_visited_site(coordinator.state.bundle))
    )
    before = coordinator.state.bundle
    assert coordinator.state.history.journey == ["dim"]
    assert federation.round().accepted
    after = coordinator.state.bundle
    assert (coordinator.state.history.journey, after.manifest.sites) == ([], ("dim", "earlier"))
    gaps = [model.site_guides["earlier"].means - model.guides.means for model in (before, after)]
    torch.testing.assert_close(*gaps)
    assert not torch.equal(before.guides.means, after.guides.means)


def test_a_site_is_sent_the_encoder_only_if_it_lacks_it(sites, source_bundle, tmp_path):
    federation = Federation(tmp_path, sites, source_bundle)
    coordinator, folder = federation.coordinator, federation.sites["warm"]

    def request():
        return visit_request(coordinator, "warm", federation.hello("warm").encoder)

    def brings_encoder(request):
        return any(name.startswith("extractor/encoder") for name in request.bundle)

    assert brings_encoder(request())
    federation.round()
    short = request()
    assert not brings_encoder(short)
    whole = coordinator.state.bundle.tensors()
    torch.testing.assert_close(take_delivery(folder, short).tensors(), whole, atol=0, rtol=0)
    folder.extractor.write_text("damaged")
    assert federation.ask("warm", short).problem == "failed"
    assert federation.ask("warm", request()).head


class TwoSites:
    """The part of Flower's Grid that a strategy uses."""

    def __init__(self, source, sites):
        self.source, self.images = source, {2: sites / "warm", 3: sites / "cool"}

    def get_node_ids(self):
        return list(self.images)

    def send_and_receive(self, messages, timeout):
        return [
            flower.train(message, self.source, self.images[message.metadata.dst_node_id])
            for message in messages
        ]


def test_flowers_own_loop_runs_the_strategy(sites, bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    strategy = flower.RapStrategy(
        bundle, sites / "source", flower.read_recipe(sites / "study.toml")
    )
    result = strategy.start(TwoSites(bundle, sites), strategy.arrays, num_rounds=2)
    assert [m["accepted"] for m in result.train_metrics_clientapp.values()] == [1, 1]
    assert strategy.model.manifest.rap_rounds == 2
    assert strategy.model.manifest.extractor_hash != bundle.manifest.extractor_hash
    assert [step.command for step in strategy.model.manifest.provenance] == ["train", "rounds"]
    assert not any("encoder" in name for name in result.arrays)
