"""What a command line means, and the help."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from locum.cli.main import app, parse
from tests.support import LOCUM, ROOT, locum


def lines_of_the_manual():
    """Each `locum ...` in a block of code, up to a comment, a pipe or an ampersand."""
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    pages.remove(ROOT / "docs/commands.md")  # which is written from the declarations
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    blocks = "\n".join(re.findall(r"```\w*\n(.*?)```", text, re.S)).replace("\\\n", " ")
    return re.findall(r"^ *(?:\S*/)?locum ([^#|&\n─]+)(?:[#|&]|$)", blocks, re.M)


def test_every_line_of_the_manual_is_a_command():
    lines = lines_of_the_manual()
    assert len(lines) > 30
    for line in lines:
        assert parse(shlex.split(line)).func.__module__.startswith("locum.cli."), line


def test_a_value_stays_as_it_was_typed():
    given = parse(shlex.split("train [1] --out - --weights none --map=-1= --map null=a --map b=a"))
    assert given.args == (Path("[1]"),)
    assert (given.keywords["out"], given.keywords["weights"]) == (Path("-"), "none")
    assert given.keywords["table"].layout().classes == {"-1": "", "null": "a", "b": "a"}


def test_a_flag_takes_several_values():
    line = "import w.pt data --network n --classes none b --mean -0.5 0 0.5 --out o"
    given = parse(line.split()).keywords
    assert (given["classes"], given["preprocessing"].mean) == (["none", "b"], [-0.5, 0, 0.5])


@pytest.mark.parametrize("words", ["run . --stream -- x", "--version", "run --help"])
def test_flwr_gets_every_word(words):
    assert parse(["flwr", *words.split()]).args == tuple(words.split())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "predict"),
        ("site", "rollback"),
        ("[/red]", "[/red]"),
        ("site [bold]x", "[bold]x"),
        ("train data", "--out"),
        ("predict model.onnx", "PATHS"),
        ("inspect a [/b]", "[/b]"),
        ("inspect a --image-col x", "--image-col"),
        ("inspect a --map nv", "--map"),
        ("inspect a --where x=1 --where x=2", "--where"),
        ("evaluate m d --split [/red]", "[/red]"),
        ("train d --out o --steps 2.5", "--steps"),
        ("train d --out o --seed -1", "--seed"),
        ("train d --out o --seed none", "--seed"),
        ("serve m --port 65536", "--port"),
        ("serve m --grpc-port 1.5", "--grpc-port"),
        ("suggest b i --count 0", "--count"),
        ("adapt b i --out o --cache c --no-cache", "--no-cache"),
        ("adapt b i --out o --new-class bcc", "--new-class"),
        ("import w d --network n --classes --out o", "--classes"),
        ("bench accuracy --data d --out o --withhold a --methods b", "--withhold"),
        ("bench speed --files 0", "--files"),
    ],
)
def test_a_wrong_call_names_its_cause(line, cause, tmp_path):
    done = locum(*line.split(), cwd=tmp_path, status=2, process=False)
    assert cause in done.stderr
    assert not done.stdout
    assert not list(tmp_path.iterdir())


def commands_below(family):
    for name in family:
        if not name.startswith("-"):
            yield from (
                [family[name]] if family[name].default_command else commands_below(family[name])
            )


def test_every_flag_has_a_help_text():
    commands = list(commands_below(app))
    assert len(commands) > 40
    for command in commands:
        shown = command.assemble_argument_collection(parse_docstring=True).filter_by(show=True)
        assert [flag.name for flag in shown if not flag.parameter.help] == [], command.name


@pytest.mark.parametrize("line", ["--help", "site init --help", "completion bash"])
def test_the_help_imports_nothing_heavy(line):
    imports = locum(*line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    packages = set(re.findall(r"\| +(\w+)", imports))
    assert "cyclopts" in packages
    assert not packages & {"flwr", "numpy", "onnxruntime", "pydantic", "pydicom", "torch"}


def test_bash_completes_commands_flags_and_choices():
    script = f"""
        source <({shlex.quote(str(LOCUM))} completion bash)
        offer() {{
            COMP_WORDS=(locum "$@") COMP_CWORD=$# COMP_LINE="locum $*"
            COMP_POINT=${{#COMP_LINE}}
            $(complete -p locum | sed -E 's/.*-F ([^ ]+).*/\\1/')
            echo "${{COMPREPLY[@]}}"
        }}
        offer pre; offer site roll; offer site init --eval; offer evaluate --split v
    """
    offered = subprocess.check_output(["bash", "-c", script], text=True)
    assert offered.split() == ["predict", "rollback", "--eval-labels", "val"]
