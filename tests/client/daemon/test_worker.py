"""A waiting site holds no PyTorch, and wakes its worker only when there is work."""

import os
import signal
import subprocess
import sys
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import psutil
import pytest
from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

from locum.client.daemon import worker as working
from locum.client.daemon.responder import Responder
from locum.client.daemon.worker import Worker
from locum.client.folder import SiteFolder
from locum.client.store.models import ModelStore
from locum.common.errors import LocumError
from locum.common.flower.envelope import seal, unseal
from locum.common.protocol.audit import AuditLog
from locum.common.protocol.messages import HelloRequest, Refusal
from locum.common.protocol.version import app_bundle

WAITING = """
import sys
from pathlib import Path
import locum.cli.main
from locum.client.daemon import edge, metrics
folder, reporter = edge.SiteFolder(Path(sys.argv[1])), edge.Reporter()
edge.ModelStore(folder).repair()
edge.Follower(folder, reporter, lambda work: print("work")).step()
list(metrics.site_metrics(folder))
print(*{"torch", "scipy", "sklearn", "matplotlib"} & sys.modules.keys())
"""


@pytest.fixture
def folder(stored):
    return SiteFolder(stored / "mid-visits/warm")


def test_the_waiting_process_imports_nothing_heavy(folder):
    printed = subprocess.check_output([sys.executable, "-P", "-c", WAITING, folder.root], text=True)
    assert printed.split() == ["work"]


def test_a_worker_outlives_a_failure_ends_when_idle_and_is_replaced(tmp_path, monkeypatch):
    worker = Worker(tmp_path / "log")
    first = worker.call(os.getpid)
    with pytest.raises(LocumError, match="no-such-file"):
        worker.call(Path("no-such-file").read_text)
    with pytest.raises(LocumError, match="literal"):
        worker.call(partial(int, "x"))
    assert (tmp_path / "log").read_text().count("Traceback") == 1
    worker.stop_if_idle()
    assert worker.call(os.getpid) == first != os.getpid()

    with pytest.raises(LocumError, match="-9"):
        worker.call(partial(os.kill, first, signal.SIGKILL))
    second = worker.call(os.getpid)
    monkeypatch.setattr(working, "IDLE_SECONDS", -1)
    worker.stop_if_idle()
    assert not any(map(psutil.pid_exists, (first, second)))


class WorkerInThisProcess:
    calls = 0

    def call(self, function):
        self.calls += 1
        return ForkingPickler.loads(ForkingPickler.dumps(function))()


@pytest.fixture
def greet(folder, tmp_path):
    """Gives the site's reply, and whether its worker was needed for it."""
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    worker, audit = WorkerInThisProcess(), AuditLog(tmp_path / "audit.jsonl")
    responder = Responder(folder.root, worker)

    def greet(bundle=b"", **fields):
        before = worker.calls
        message = Message(seal(HelloRequest(**fields), audit, "a"), 2, "query")
        reply = responder(message, bundle or app_bundle())
        return unseal(reply.content, audit, "a"), worker.calls > before

    greet()  # The first stores the site's figures.
    return greet


def test_a_greeting_is_repeated_until_anything_behind_it_changes(greet, folder, run):
    hello, _ = greet()
    run("site status --dir mid-visits/warm")
    assert greet() == (hello, False)
    assert greet(retired_keys=("a key",))[1]
    settings = folder.config_file.read_text()
    for change in (
        lambda: folder.config_file.write_text(f"labels = 'a.csv'\n{settings}"),
        lambda: (folder.root / "a.csv").write_text("image,label\n"),
        lambda: ModelStore(folder).promote(1),
    ):
        greet()
        change()
        assert greet()[1]
    assert greet()[0].sends_updates
    folder.policy_file.unlink()
    assert not greet()[0].sends_updates


def test_only_locums_own_app_bundle_is_answered(greet):
    assert greet()[0].kind == "hello"
    for _ in range(2):
        assert greet(app_bundle() + b" ") == (Refusal(problem="foreign_code"), True)
