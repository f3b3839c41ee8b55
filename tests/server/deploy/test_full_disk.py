"""A server on a full disk says so, waits, and goes on."""

import errno
import logging
import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from locum.common.errors import LocumError
from locum.common.system.progress import logging_to
from locum.server.deploy import disk, supervisor
from locum.server.folder import ServerFolder


@pytest.mark.parametrize("is_full_at_the_start", [True, False])
def test_the_server_outlasts_a_full_disk(study, monkeypatch, is_full_at_the_start):
    folder, runs, seen = ServerFolder.open(study.root / "server"), [], []
    usage = SimpleNamespace(free=0 if is_full_at_the_start else 10**12)

    def run_once(_):
        runs.append(usage.free)
        if not seen:
            usage.free = folder.checkpoint.stat().st_size // 2
            raise OSError(errno.ENOSPC, "No space left on device")
        folder.finished.touch()

    def wait(_):
        seen.append(study.status())
        if len(seen) == 3:
            usage.free = 10**12

    monkeypatch.setattr(disk, "shutil", SimpleNamespace(disk_usage=lambda _: usage))
    monkeypatch.setattr(supervisor, "_run_once", run_once)
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(monotonic=lambda: 0, sleep=wait))
    with mock.patch.dict(os.environ):
        supervisor.serve(folder)
    assert runs == [10**12] * (1 if is_full_at_the_start else 2)
    assert [status["running"] for status in seen] == [True] * 3
    assert all(f"disk of {folder.root}" in status["warnings"][0] for status in seen)


def test_a_fault_that_is_not_the_disks_still_ends_the_server(study, monkeypatch):
    monkeypatch.setattr(supervisor, "_run_once", mock.Mock(side_effect=LocumError("mend it")))
    with mock.patch.dict(os.environ), pytest.raises(LocumError, match="mend it"):
        supervisor.serve(ServerFolder.open(study.root / "server"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_log_that_cannot_be_written_stops_nothing(capsys):
    with logging_to(Path("/dev/full")):
        logging.getLogger("locum").warning("lost")
    assert "Traceback" not in capsys.readouterr().err
