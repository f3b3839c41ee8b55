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
from locum.common.protocol.version import app_bundle_hash
from locum.server.study.screening import screen_update
from locum.server.study.visits import visit_request
from tests.federation import Federation

GUIDES = {f"guides/{name}" for name in ("extractor", "counts", "means", "variances")}


@pytest.fixture(scope="module")
def federation(sites, source_bundle, tmp_path_factory):
    return Federation(tmp_path_factory.mktemp("federation"), sites, source_bundle)


@pytest.fixture(scope="module")
def update(federation):
    return federation.round_replies()["warm"]


def names(group, tensors):
    return {f"{group}/{name}" for name in tensors}


def test_an_update_holds_only_what_the_schema_lists(update, bundle):
    header, body = encode(update)
    listed = {"kind", "round", "extractor_hash", "offer", "distance_to_predecessor", "losses"}
    assert set(json.loads(header)) == listed
    assert set(load(zlib.decompress(body))) == (
        names("stage/levels", bundle.extractor.tail.trainable())
        | names("stage/scales", bundle.extractor.tail.trainable())
        | names("quantizer", bundle.quantizer.state_dict())
        | names("head", bundle.head.state_dict())
        | GUIDES
    )


def test_a_visit_returns_a_head_and_guides_and_nothing_of_the_sites_own(federation, bundle):
    header, body = encode(federation.ask("warm", visit_request(federation.coordinator)))
    assert set(json.loads(header)) == {"kind", "visit", "rejected", "losses", "classes"}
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
            zlib.compress(save({"stage/w": torch.zeros(10**6), "quantizer/w": torch.zeros(1)})),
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
        ("stage", "levels/projection.up", lambda t: t[1:], "wrong shape"),
        ("stage", "scales/projection.up", lambda t: t.double(), "wrong shape or type"),
        ("stage", "scales/projection.up", lambda t: t * torch.nan, "NaN"),
        ("stage", "scales/projection.up", lambda t: t + 1, "outsize"),
        ("stage", "features", lambda _: torch.zeros(3), "unexpected"),
        ("quantizer", "layers.0.bias", lambda t: t + 100, "outsize"),
        ("head", "classifier.bias", lambda t: t + 1e4, "outsize"),
        ("guides", "means", lambda t: t + 1e4, "outsize"),
        ("guides", "variances", lambda t: t - 1e4, "negative"),
        ("guides", "extractor", lambda t: t + 1, "another extractor"),
    ],
)
def test_a_bad_update_is_refused(update, bundle, group, name, change, cause):
    screen_update(update, bundle, 1, max_update=0.05)
    with pytest.raises(TensorError, match=cause):
        screen_update(changed(update, group, name, change), bundle, 1, max_update=0.05)


def test_a_stale_update_is_refused(update, bundle):
    with pytest.raises(TensorError, match="another round"):
        screen_update(update, bundle, 2, max_update=0.05)


def test_the_app_bundle_is_the_one_that_released_sites_accept():
    assert app_bundle_hash() == "99cf653de3823e3eca8bbc4f7ff4bec1e3fabb541bc8510f9b860ba883ee85e2"
