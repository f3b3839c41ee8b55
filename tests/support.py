"""Running the command line as a user does."""

import io
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import psutil
import pytest

from locum.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
LOCUM = Path(sys.executable).with_name("locum")
_START_PROGRAMS = [
    name.split()
    for name in ("simulate", "demo", "flwr", "server start", "site start", "bench speed")
]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the folder ../shared")

TINY_STUDY = """
name = "<b>tiny</b> & $x^$"
synthetic = true
source = { data = "source" }
sites = [{ name = "warm" }, { name = "cool" }, { name = "dim", rap = false }]
model = { backbone = "small", image_size = 32, bottleneck = [32, 32, 16] }
rap = { rounds = 3, local_steps = 2, source_steps = 5, tolerance = 0.2 }
sap = { steps = 20 }
federation = { head_tolerance = 0.2, secure = "statistics" }

[train]
steps = 200
batch_size = 32
learning_rate = 0.008
augmentation = "geometric"
alerts = { ringed = 0.9 }
"""


def locum(*arguments, status=0, cwd=".", process=None, timeout=300, **options):
    """Run a command, and demand its exit status and no traceback.

    It runs in this process, which spares seconds of imports. Unless `process` says otherwise, it
    gets its own if it starts other programs, or is given an option of `subprocess.run`.
    """
    words = list(map(str, arguments))
    if process is None:
        process = options or any(words[: len(start)] == start for start in _START_PROGRAMS)
    if process:
        options |= {"capture_output": True, "text": True, "timeout": timeout, "cwd": cwd}
        done = subprocess.run([LOCUM, *words], **options)
    else:
        with chdir(cwd), _process_state_kept():
            done = _call(words)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _call(words):
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace") for _ in range(2)]
    with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
        status = main(words)
    for stream in streams:
        stream.seek(0)
    return subprocess.CompletedProcess(words, status, *(stream.read() for stream in streams))


@contextmanager
def _process_state_kept():
    """A command sets up its process's log, environment and file permissions."""
    logger, mask = logging.getLogger("locum"), os.umask(0o022)
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    try:
        with mock.patch.dict(os.environ):
            yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
        os.umask(mask)


def start(*arguments, log, mark, prelude=""):
    """Start a command whose whole process tree `marked(mark)` can find.

    A `prelude` is Python that runs first, to make the command misbehave.
    """
    script = f"{prelude}\nimport locum.cli.__main__"
    program = [sys.executable, "-P", "-c", script] if prelude else [LOCUM]
    with log.open("ab") as output:
        return subprocess.Popen(
            [*program, *map(str, arguments)],
            stdout=output,
            stderr=output,
            # A shell makes its background jobs, and so their children, ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            # Ray overwrites its workers' environment with their titles, unless told not to.
            env={**os.environ, "LOCUM_TEST_MARK": str(mark), "SPT_NOENV": "1"},
        )


def marked(mark):
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("LOCUM_TEST_MARK") == str(mark)
    ]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def assert_same_bundle(first, second):
    """A float's last bit can tip the rounding of a six-bit step, so the hashes may differ."""
    import torch  # here, so that the workstation's tests run without it
    from safetensors.torch import load_file

    tensors = [
        {name: t for name, t in load_file(path).items() if not name.endswith("/extractor")}
        for path in (first, second)
    ]
    torch.testing.assert_close(*tensors, atol=2e-3, rtol=2e-3)


def source_cache(sites):
    """Where this process's servers keep the source's features, which each would compute anew."""
    return sites.parent / f"cache-{os.getpid()}"
