"""No output replaces anything that a user would miss."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from locum.cli.main import main
from locum.client.folder import SiteFolder
from locum.common.data.outputs import check_outputs, check_outside_state
from locum.common.data.sheets import write_sheet
from locum.common.errors import InputError
from locum.server.folder import ServerFolder

FILES = {
    "model.onnx": "weights",
    "d/labels.csv": "image,label\na,mel\n",
    "d/Befunde.csv": "Export\n\nBild;Befund\na;mel\n",
    "d/checked.csv": "path,prediction,confidence,label\na,mel,0.9,nv\n",
    "server/server.json": "{}",
    "server/source.safetensors": "weights",
    "server/later/addition.json": "{}",
    "site/site.toml": "",
    "site/site.key": "key",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Image.new("RGB", (8, 8)).save("d/a.png")


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("model.onnx", "also an input"),
        ("d/../model.onnx", "also an input"),
        ("d/labels.csv", "may hold labels"),
        ("d/Befunde.csv", "may hold labels"),
        ("d/checked.csv", "may hold labels"),
        ("d/a.png", "is an image"),
        ("server/source.safetensors", "state folder"),
        ("server/checkpoint.safetensors", "state folder"),
        ("server/later/addition.json", "state folder"),
        ("site/models/1.onnx", "state folder"),
    ],
)
def test_what_a_user_would_miss_is_refused_by_any_name(out, cause):
    Path("link").symlink_to(out)
    Path("here").symlink_to(".")
    for name in (Path(out), Path(out).absolute(), Path("link"), Path("here", out)):
        with pytest.raises(InputError, match=cause):
            check_outputs([name], [Path("model.onnx"), None])


def test_every_name_that_a_state_folder_may_come_to_use_is_refused():
    for folder in (ServerFolder(Path("server")), SiteFolder(Path("site"))):
        parts = {getattr(part, "path", part) for part in vars(folder).values()}
        paths = {part for part in parts if isinstance(part, Path)} - {folder.root}
        assert len(paths) > 10
        for path in (*paths, folder.audit.end_file):
            with pytest.raises(InputError, match="state folder"):
                check_outputs([path])


@pytest.mark.parametrize("target", ["model.onnx", "d/a.png"])
def test_a_hard_link_to_an_input_is_refused(target):
    os.link(target, "out")
    with pytest.raises(InputError, match="also an input"):
        check_outputs([Path("out")], [Path("model.onnx"), Path("d")])


@pytest.mark.parametrize("other", ["a", "d/../a", "a/b"])
def test_two_outputs_do_not_replace_each_other(other):
    with pytest.raises(InputError, match="replace each other"):
        check_outputs([Path("a"), None, Path(other)])


@pytest.mark.parametrize("out", ["d/predictions.csv", "server/predictions.csv"])
def test_earlier_results_may_be_replaced(out):
    check_outputs([Path(out), Path("server/model.onnx")], [Path("d")])
    write_sheet(Path(out), ["path", "prediction", "confidence"], [["a", "mel", 0.9]])
    check_outputs([Path(out), Path("model.onnx")], [Path("d")])


def test_only_a_simulation_is_resumed():
    for name in ("server", "site", "site/models"):
        with pytest.raises(InputError, match="state of a study"):
            check_outside_state(Path(name), resumes=True)
    Path("server/inputs.sha256").touch()
    check_outside_state(Path("server"), resumes=True)
    with pytest.raises(InputError):
        check_outside_state(Path("server"))


@pytest.mark.parametrize(
    "command",
    [
        "predict model.onnx d --out d/labels.csv",
        "export model.onnx --validate d/labels.csv --out d/labels.csv",
        "export model.onnx --validate d --out d/labels.csv",
        "export model.onnx --out site/model.onnx",
    ],
)
def test_the_commands_refuse_before_any_work(command, capsys):
    assert main(command.split()) == 2
    assert command.split()[-1] in capsys.readouterr().err
    assert all(Path(name).read_text() == text for name, text in FILES.items())


def test_a_killed_writer_leaves_no_file_of_results():
    script = (
        "import os, pathlib; from locum.common.data.sheets import write_sheet\n"
        "rows = ([n] if n < 9999 else os.kill(os.getpid(), 9) for n in range(10**4))\n"
        "write_sheet(pathlib.Path('out/results.csv'), ['n'], rows)"
    )
    assert subprocess.run([sys.executable, "-P", "-c", script]).returncode == -signal.SIGKILL
    assert list(Path("out").iterdir()) == []
