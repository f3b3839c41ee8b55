import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from locum.common.data.workers import CrashError, run_in_worker


def test_a_crash_fails_only_its_own_call():
    calls = [os.abort if n % 4 == 1 else partial(abs, -n) for n in range(8)]
    with ThreadPoolExecutor(4) as threads:
        futures = [threads.submit(run_in_worker, call, 60) for call in calls]
    assert [type(f.exception()) for f in futures[1::4]] == [CrashError] * 2
    assert [f.result() for f in futures if not f.exception()] == [0, 2, 3, 4, 6, 7]


def test_a_loop_in_native_code_is_ended():
    with pytest.raises(CrashError):
        run_in_worker(partial(re.match, "(a+)+$", "a" * 99 + "b"), 0.2)
    assert run_in_worker(partial(abs, -1), 60) == 1


def test_a_worker_outlasts_an_error_and_is_replaced_when_it_is_killed():
    first = run_in_worker(os.getpid, 60)
    with pytest.raises(ValueError, match="invalid literal"):
        run_in_worker(partial(int, "x"), 60)
    assert run_in_worker(partial(os.write, 1, b"noise"), 60) == 5
    assert run_in_worker(os.getpid, 60) == first != os.getpid()
    psutil.Process(first).kill()
    assert run_in_worker(os.getpid, 60) != first


def test_a_script_needs_no_guard_and_a_fork_has_its_own_workers(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os\n"
        "from locum.common.data.workers import run_in_worker\n"
        "print(run_in_worker(os.getppid, 60) == os.getpid(), flush=True)\n"
        "if os.fork():\n"
        "    os.wait()\n"
        "print(run_in_worker(os.getppid, 60) == os.getpid())\n"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["True"] * 3, "")
