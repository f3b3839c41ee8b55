from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from locum.client.federation.kept_extractor import take_delivery
from locum.client.folder import SiteFolder
from locum.common.method import rap
from locum.common.protocol import packed_steps
from locum.common.protocol.messages import HelloRequest
from locum.server.study import aggregation
from locum.server.study.aggregation import apply_update, mean_update
from locum.server.study.coordinator import Coordinator
from locum.server.study.rounds import finish_round, round_requests
from locum.server.study.visits import finish_visit, visit_request
from tests.federation import Federation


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
    for name, folder in federation.sites.items():  # Under other cameras a site may have no guides.
        config = folder.config.model_copy(update={"images": sites / "source"})
        folder.write_settings(config, folder.policy())
        federation.sites[name] = SiteFolder(folder.root)
    for _ in range(2):  # Then every term of the bound is in play.
        finish_round(coordinator, federation.round_replies(), ["warm", "cool"])

    draws, sap_steps = [], rap.sap_steps

    def note_draws(objective, support, episode, task):
        draws.append((objective, episode, task))
        return sap_steps(objective, support, episode, task)

    monkeypatch.setattr(rap, "sap_steps", note_draws)
    monkeypatch.setattr(rap, "MAX_CHANGE", 9)
    replies, bundle = federation.round_replies().values(), coordinator.state.bundle
    federated = apply_update(bundle, mean_update(bundle, replies))

    extractor, quantizer = deepcopy(bundle.extractor), deepcopy(bundle.quantizer)
    shares = []
    for objective, episode, task in draws:
        support, query = extractor.tail(episode.support), extractor.tail(episode.query)
        weights = sap_steps(replace(objective, quantizer=quantizer), support, episode, task)
        shares.append(rap.upper_bound(weights, query, episode, task))
    assert len(shares) == 2
    assert all(shares[1][:4])
    mean = sum(share.source + share.distance + share.earlier for share in shares) / 2
    bound = mean + sum(share.neighbour for share in shares)

    stage = list(extractor.tail.parameters())
    gradients = torch.autograd.grad(bound, stage, retain_graph=True)
    for before, gradient, after in zip(
        stage, gradients, federated.extractor.tail.parameters(), strict=True
    ):
        assert gradient.abs().max() > 1e-4
        assert (after - before + 0.1 * gradient).norm() < 0.05 * (0.1 * gradient).norm()
    flat = torch.nn.utils.parameters_to_vector
    gradient = flat(torch.autograd.grad(bound, list(quantizer.parameters())))
    change = flat(federated.quantizer.parameters()) - flat(quantizer.parameters())
    change /= rap.QUANTIZER_STEP
    torch.testing.assert_close(change, -gradient / gradient.norm(), atol=1e-4, rtol=1e-2)


def test_a_round_that_harms_the_source_changes_no_weight(sites, source_bundle, bundle, tmp_path):
    federation = Federation(tmp_path, sites, source_bundle, federation={"max_update": 1e6})
    weights = bundle.extractor.tail.trainable()
    harmful = packed_steps.pack({name: 1 - w for name, w in weights.items()})
    replies = {
        s: r.model_copy(update={"stage": harmful}) for s, r in federation.round_replies().items()
    }
    record = finish_round(federation.coordinator, replies, list(replies))
    assert not record.accepted
    assert record.validation < 50

    resumed = Coordinator(federation.server)
    assert resumed.next_round == 2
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
    assert finish_round(
        federation.coordinator, federation.round_replies(), ["warm", "cool"]
    ).accepted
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


def test_a_packed_step_is_within_half_a_level_of_the_change():
    torch.manual_seed(0)
    change = {"kernel": torch.randn(4, 3, 3, 3), "bias": torch.randn(4), "still": torch.zeros(2, 2)}
    back = packed_steps.unpack(packed_steps.pack(change), change)
    half_level = change["kernel"].abs().amax((1, 2, 3), keepdim=True) / 62
    assert ((back["kernel"] - change["kernel"]).abs() <= 1.001 * half_level).all()
    torch.testing.assert_close(back["bias"], change["bias"])
    assert not back["still"].any()


def test_a_site_is_sent_only_what_it_lacks(sites, source_bundle, tmp_path):
    federation = Federation(tmp_path, sites, source_bundle)
    coordinator = federation.coordinator

    def parts(site):
        request = visit_request(coordinator, federation.ask(site, HelloRequest()).holding)
        names = [name for name in request.bundle if name.startswith("extractor/")]
        return {name.partition(".")[0] for name in names}, request

    assert "extractor/encoder" in parts("warm")[0]
    finish_round(coordinator, federation.round_replies(), ["warm", "cool"])
    coordinator = Coordinator(federation.server)
    sent, request = parts("warm")
    assert not sent
    for _ in range(2):  # A request that is sent again finds its step already taken.
        taken = take_delivery(federation.sites["warm"], request)
        torch.testing.assert_close(
            taken.tensors(), coordinator.state.bundle.tensors(), atol=0, rtol=0
        )
    assert not parts("warm")[1].step

    reply = federation.ask("warm", round_requests(coordinator, {"warm": None})["warm"])
    finish_round(coordinator, {"warm": reply}, ["warm"])
    sent, request = parts("cool")  # It has missed a round.
    assert sent == {"extractor/tail"}
    federation.sites["cool"].extractor.write_text("damaged")
    assert federation.ask("cool", request).problem == "failed"
    assert federation.ask("cool", parts("cool")[1]).head
