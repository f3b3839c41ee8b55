"""Replacing a site's key keeps what it gave. Revoking the site drops that, and so asks."""

import io
import re
import sys

import pytest
import torch

from locum.client.store.ledger import read_ledger
from locum.common.protocol.peers import read_peers
from locum.server.deploy.registry import read_registry
from locum.server.folder import ServerFolder
from tests.support import locum


@pytest.fixture
def pooled(hospitals, tmp_path, monkeypatch):
    """Three sites with pinned keys, whose first labels are in one secure sum."""
    monkeypatch.chdir(tmp_path)
    study = hospitals("abc")
    for name, folder in study.sites.items():
        study.label(name, count=30, secure=True)
        folder.ca.write_bytes((study.server.tls / "ca.pem").read_bytes())
    study.run()
    assert study.batches == [("abc", "pooled")]
    return study


def at(folder, family, *words, **options):
    return locum(family, *words, "--dir", folder.root, **options)


def test_a_new_key_keeps_the_pool_and_the_ledger_and_sums_go_on_once_it_is_pinned(pooled, tmp_path):
    server, site, first = pooled.server, pooled.sites["b"], pooled.state.batches[1].flat()
    site.key.unlink()
    kept = {path: path.read_bytes() for path in site.root.rglob("*") if path.is_file()}
    at(server, "server", "rekey", "B", "--out", "invitation")
    pooled.run()
    at(site, "site", "rekey", "invitation", "--request", "b.request")
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert not site.key.stat().st_mode & 0o077
    at(server, "server", "admit", "b.request")
    at(server, "server", "peers", "--out", "peers.json")
    pooled._keys = read_peers(tmp_path / "peers.json").keys

    for name in "abc":
        pooled.label(name)
    pooled.run()
    assert pooled.batches == [("abc", "pooled")]
    settled = tuple(pooled.state.history.batches[0].parts.values())
    request = pooled.last_round_request().model_copy(update={"settled": settled})
    assert pooled.ask_for_sum(request, "abc", "statistics") == ["unknown_peers"] * 3

    for name, folder in pooled.sites.items():
        code = re.search(r"is (\S+)", at(folder, "site", "trust", "peers.json").stdout)[1]
        at(folder, "site", "trust", "peers.json", "--code", code)
        pooled.restart(name)
    pooled.run()
    assert pooled.batches == [("abc", "pooled")] * 2
    assert torch.equal(pooled.state.batches[1].flat(), first)
    before, after = read_ledger(site.store).contributions
    assert before.patients.isdisjoint(after.patients)


def test_each_file_replaces_only_the_key_that_it_is_for(study):
    key, old = study.root / "warm/site.key", (study.root / "warm/site.key").read_bytes()
    request = ["--request", "warm.request"]
    images = ["--images", study.data / "warm", "--share", "nothing", *request]
    study.server("rekey", "nobody", "--out", "x", status=2)
    study.server("invite", "late", "--out", "first")
    study.server("rekey", "late", "--out", "x", status=2)
    study.server("rekey", "warm", "--out", "warm.invite")
    assert "warm" not in read_registry_of(study).admitted.values()
    assert "server rekey" in study.server("invite", "warm", "--out", "x", status=2).stderr
    assert "site rekey" in study.site("fresh", "init", "warm.invite", *images, status=2).stderr
    assert "server rekey" in study.site("warm", "rekey", "first", *request, status=2).stderr
    study.site("cool", "rekey", "warm.invite", *request, status=2)
    assert key.read_bytes() == old

    study.site("warm", "rekey", "warm.invite", *request)
    new = key.read_bytes()
    assert new != old
    study.server("admit", "warm.request")
    study.site("warm", "rekey", "warm.invite", *request)
    assert key.read_bytes() == new

    key.write_bytes(old[:40])
    study.server("revoke", "warm", "--yes")
    study.server("rekey", "warm", "--out", "warm.invite")
    study.site("warm", "rekey", "warm.invite", *request)
    study.server("admit", "warm.request")
    assert "warm" in read_registry_of(study).admitted.values()


def read_registry_of(study):
    return read_registry(ServerFolder(study.root / "server"))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_revoking_names_whose_labels_would_go_and_drops_none_unasked(pooled, monkeypatch):
    for keyboard, status in ((io.StringIO("y\n"), 2), (Terminal("\n"), 1), (Terminal(""), 1)):
        monkeypatch.setattr(sys, "stdin", keyboard)
        assert "a, c" in at(pooled.server, "server", "revoke", "b", status=status).stdout
        assert not read_registry(pooled.server).revoked
        assert pooled.batches == [("abc", "pooled")]
    monkeypatch.setattr(sys, "stdin", Terminal("yes\n"))
    at(pooled.server, "server", "revoke", "b")
    assert pooled.batches == [("abc", "withdrawn")]

    monkeypatch.setattr(sys, "stdin", io.StringIO())  # Nothing of a's is left to drop.
    at(pooled.server, "server", "revoke", "a")
    assert read_registry(pooled.server).revoked == {"a", "b"}
