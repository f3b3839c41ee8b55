"""A state folder's files, cut short as a failed copy or a full disk leaves them."""

import pytest

from locum.common.errors import LocumError
from locum.common.protocol.audit import AuditLog
from tests.support import locum


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("server/tls/server.pem", "server status"),
        ("server/tls/server.pem", "server start"),
        ("server/tls/ca.pem", "server status"),
        ("server/tls/ca.pem", "server invite late --out late.invite"),
        ("server/tls/ca.pem", "server renew"),
        ("server/tls/ca.key", "server renew"),
        ("server/results.json", "server finish"),
        ("warm/ca.pem", "site start"),
        ("warm/site.key", "site start"),
    ],
)
def test_a_truncated_file_is_named(stored, name, command):
    root = stored / "mid-visits"
    (stored / "results.json").rename(root / "server/results.json")
    (root / "server/finished").touch()
    halve(root / name)
    done = locum(*command.split(), "--dir", root / name.split("/")[0], status=2, process=False)
    assert f"{name} is damaged" in done.stderr


def test_a_certificate_that_has_lost_its_key_is_renewed(stored, run):
    pem = stored / "mid-visits/server/tls/server.pem"
    pem.write_bytes(pem.read_bytes()[:-100])
    (stored / "mid-visits/server/finished").touch()
    locum("server", "start", "--dir", "mid-visits/server", status=2, process=False)
    run("server renew --dir mid-visits/server")
    assert "BEGIN PRIVATE KEY" in pem.read_text()


@pytest.fixture
def log(tmp_path):
    log = AuditLog(tmp_path / "audit.jsonl")
    for size in range(6):
        log.record("sent", "server", "hello", b"x" * size)
    return log


def drop_last_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


@pytest.mark.parametrize("cut", [halve, drop_last_line, lambda path: path.unlink()])
def test_an_audit_log_that_lost_its_end_is_found_out_for_good(log, cut):
    cut(log.path)
    with pytest.raises(LocumError, match="cut short"):
        list(log.entries())
    for _ in range(8):
        log.record("sent", "server", "hello")
    with pytest.raises(LocumError, match="chain of hashes breaks"):
        list(log.entries())


def test_a_crash_between_an_entry_and_its_note_is_no_alteration(log):
    note = log.end_file.read_bytes()
    for _ in range(2):
        log.record("sent", "server", "hello")
        log.end_file.write_bytes(note)
    assert len(list(log.entries())) == 8
    log.record("sent", "server", "hello")
    assert len(list(log.entries())) == 9


@pytest.mark.parametrize(
    "alter",
    [
        lambda lines: [lines[0], lines[1].replace('"size":1', '"size":7'), lines[2]],
        lambda lines: [lines[0], lines[2]],
        lambda lines: [lines[0], lines[2], lines[1]],
    ],
    ids=["edited", "removed", "reordered"],
)
def test_an_altered_audit_log_is_found_out(tmp_path, alter):
    log = AuditLog(tmp_path / "audit.jsonl")
    for size in range(3):
        log.record("sent", "server", "hello", b"x" * size)
        with log.path.open("a") as file:
            file.write('{"half a line, as a full disk leaves it' * (size == 1))
    assert [entry.size for entry in log.entries()] == [0, 1, 2]
    log.path.write_text("".join(alter(log.path.read_text().splitlines(keepends=True))))
    with pytest.raises(LocumError, match="line 2"):
        list(log.entries())
