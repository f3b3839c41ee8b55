import json
import zlib
from typing import get_args

import pytest
import torch
from flwr.app import ConfigRecord
from safetensors.torch import load, save

from locum.client.federation.disclosure import FIELDS
from locum.common.flower.envelope import seal, unseal
from locum.common.model.tensors import TensorError
from locum.common.protocol.messages import MessageError, Reply, decode, encode
from locum.common.protocol.summands import part_lengths, update_of_words
from locum.common.protocol.version import app_bundle_hash
from locum.server.study.rounds import round_request
from locum.server.study.screening import screen_round, screen_update, screen_visit
from locum.server.study.visits import visit_request
from tests.federation import Federation

GUIDES = {f"guides/{name}" for name in ("extractor", "counts", "means", "variances")}


@pytest.fixture(scope="module")
def federation(sites, source_bundle, tmp_path_factory):
    return Federation(tmp_path_factory.mktemp("federation"), sites, source_bundle)


@pytest.fixture(scope="module")
def update(federation):
    return federation.update("warm")


@pytest.fixture(scope="module")
def visited(federation):
    return federation.ask("warm", visit_request(federation.coordinator))


def names(group, tensors):
    return {f"{group}/{name}" for name in tensors}


def test_an_update_holds_only_what_the_schema_lists(update):
    header, body = encode(update)
    assert set(json.loads(header)) == {"kind", "round", "offers", "ids", "is_repeated", "losses"}
    assert set(load(zlib.decompress(body))) == {"updates/updates"}


def test_a_visit_returns_a_head_and_guides_and_nothing_of_the_sites_own(visited, bundle):
    header, body = encode(visited)
    assert set(json.loads(header)) == {"kind", "version", "adaptation", "losses"}
    assert set(load(zlib.decompress(body))) == names("head", bundle.head.state_dict()) | GUIDES


def test_the_disclosure_table_lists_every_field_of_every_reply():
    listed = {reply: set(fields) for reply, fields in FIELDS.items()}
    assert listed == {reply: set(reply.model_fields) for reply in get_args(Reply)}


def test_anything_beside_the_schema_is_refused(update, federation):
    header, body = encode(update)
    for extra in ({"file": "patient.jpg"}, {"losses": {"patient.jpg": 1.0}}):
        with pytest.raises(MessageError):
            decode(json.dumps({**json.loads(header), **extra}), body)
    extra = {"features/all": torch.zeros(3)}
    with pytest.raises(MessageError):
        decode(header, zlib.compress(save({**load(zlib.decompress(body)), **extra})))
    with pytest.raises(MessageError):  # It would grow a thousandfold.
        decode(
            header,
            zlib.compress(save({"updates/updates": torch.zeros(10**6)})),
        )
    records = seal(update, federation.server.audit, "server")
    records["note"] = ConfigRecord({"file": "patient.jpg"})
    with pytest.raises(MessageError):
        unseal(records, federation.server.audit, "warm")


def changed(update, group, name, change):
    tensors = getattr(update, group)
    return update.model_copy(update={group: {**tensors, name: change(tensors.get(name))}})


@pytest.mark.parametrize(
    ("group", "name", "change", "cause"),
    [
        ("updates", "updates", lambda t: t[1:], "wrong shape"),
        ("updates", "updates", lambda t: t.double(), "wrong shape or type"),
        ("updates", "updates", lambda t: t + 2**54, "outsize"),
        ("updates", "features", lambda _: torch.zeros(3), "the round lacks"),
        ("classes", "updates", lambda _: torch.zeros(3), "twice"),
        ("statistics", "classes 0", lambda _: torch.zeros(3), "the round lacks"),
    ],
)
def test_a_bad_vector_is_refused(federation, update, bundle, group, name, change, cause):
    request = round_request(federation.coordinator, "warm", None, True, False)

    def screen(reply):
        screen_round(reply, request, "warm", None, part_lengths(bundle, ()))
        screen_update(update_of_words(reply.updates["updates"].numpy(), bundle), bundle, 0.05)

    screen(update)
    with pytest.raises(TensorError, match=cause):
        screen(changed(update, group, name, change))


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"round": 2}, "another round"),
        ({"masked": ("updates",)}, "not as it was asked for"),
        ({"wants_update": False}, "not as it was asked for"),
    ],
)
def test_an_update_that_was_not_asked_for_is_refused(federation, update, bundle, asked, cause):
    request = round_request(federation.coordinator, "warm", None, True, False)
    with pytest.raises(TensorError, match=cause):
        screen_round(
            update, request.model_copy(update=asked), "warm", None, part_lengths(bundle, ())
        )


@pytest.mark.parametrize(
    ("group", "name", "change", "cause"),
    [
        ("head", "classifier.bias", lambda t: t + 1e4, "outsize"),
        ("head", "classifier.bias", lambda t: t * torch.nan, "NaN"),
        ("guides", "means", lambda t: t + 1e4, "outsize"),
        ("guides", "variances", lambda t: t - 1e4, "negative"),
        ("guides", "extractor", lambda t: t + 1, "another extractor"),
    ],
)
def test_a_bad_head_or_guide_is_refused(visited, bundle, group, name, change, cause):
    screen_visit(visited, bundle, 1)
    with pytest.raises(TensorError, match=cause):
        screen_visit(changed(visited, group, name, change), bundle, 1)


def test_the_app_bundle_is_the_one_that_released_sites_accept():
    assert app_bundle_hash() == "99cf653de3823e3eca8bbc4f7ff4bec1e3fabb541bc8510f9b860ba883ee85e2"
