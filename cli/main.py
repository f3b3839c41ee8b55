"""The entry point, and the list of commands."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from cyclopts import App, CycloptsError, Parameter, Token, convert

from locum.cli import bench
from locum.cli.adapt import adapt
from locum.cli.evaluate import evaluate
from locum.cli.export import export
from locum.cli.importing import import_
from locum.cli.inspect import inspect
from locum.cli.listen import listen
from locum.cli.predict import predict
from locum.cli.serve import fetch, serve
from locum.cli.server import members, results, setting_up
from locum.cli.server import running as server_running
from locum.cli.simulate import demo, flwr, simulate
from locum.cli.site import joining, keys, models, sharing
from locum.cli.site import running as site_running
from locum.cli.suggest import suggest
from locum.cli.train import train
from locum.common.errors import InputError, report_failures
from locum.common.system.extras import require

Command = Callable[..., int | None]


def _as_typed(hint: Any, tokens: Sequence[Token]) -> Any:
    """Convert a flag's value. Left to itself, cyclopts reads 'none' as None, and 2.5 as 2."""
    if hint is int and not tokens[0].value.removeprefix("-").isdecimal():
        raise ValueError(f"'{tokens[0].value}' is not a whole number.")
    return convert(hint, tokens)


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print the script with which a shell completes commands and flags.

    Args:
        shell: The shell that will read it.
    """
    print(app.generate_completion(shell=shell))
    if shell == "zsh":  # The script only defines this function.
        print("compdef _cyclopts_locum locum")


def _version() -> str:
    from importlib.metadata import version

    return f"locum {version('locum')}"


app = App(
    name="locum",
    help="Take a medical image classifier from hospital to hospital.",
    help_epilogue="A bundle is a model in a .safetensors file, and a site is a hospital. "
    "Locum is research software, not a certified medical device.",
    version=_version,
)
_EXTRAS: dict[Command, str | None] = {}
_EVERY_FLAG = Parameter(
    converter=_as_typed,
    negative=(),
    json_list=False,
    allow_repeating=True,
    show_default=lambda value: str(value) if value else None,
)


def _add(family: App, extra: str | None, *commands: Command, **options: Any) -> None:
    """Add commands that need an `extra` of the package. The help lists them in this order."""
    options |= {"default_parameter": _EVERY_FLAG, "version_flags": ()}
    for command in commands:
        name = command.__name__.rstrip("_")
        family.command(App(name, default_command=command, sort_key=len(_EXTRAS), **options))
        _EXTRAS[command] = extra


def _family(name: str, summary: str) -> App:
    return app.command(App(name=name, help=summary, sort_key=len(_EXTRAS), version_flags=()))


_add(app, "simulation", demo, simulate)
_add(app, None, inspect)
_add(app, "train", train, import_, adapt, suggest, export)
_add(app, None, predict, evaluate, fetch)
_add(app, "serve", serve)
_add(app, "dicom", listen)

_server = partial(_add, _family("server", "Run a study between real hospitals."), "federation")
_server(setting_up.init, setting_up.renew)
_server(members.invite, members.admit, members.rekey, members.revoke, members.peers)
_server(members.classes, members.approve)
_server(server_running.start, server_running.systemd, server_running.status)
_server(server_running.dashboard, server_running.audit, results.export, results.finish)

_site = partial(_add, _family("site", "Take part in a study as a hospital."), "federation")
_site(joining.init, joining.trust, keys.rekey, joining.check, sharing.preview)
_site(site_running.console, site_running.start, site_running.systemd)
_site(site_running.status, site_running.audit)
_site(models.models, models.promote, models.rollback, models.alert, models.deliver)

_bench = _family("bench", "Measure Locum beside other methods, in a clone of its repository.")
_add(_bench, "federation", bench.accuracy, bench.sweep, bench.speed)

_add(app, "simulation", flwr, help_flags=(), end_of_options_delimiter="")
_add(app, None, completion)


def parse(words: Sequence[str]) -> "partial[int | None]":
    """The command that a line names, with its arguments."""
    chain, apps, rest = app.parse_commands(words)
    if not (rest or apps[-1].default_command):
        app.help_print(words, console=app.error_console)
        raise InputError("Name one of these commands.")
    try:
        command, bound, _ = app.parse_args(words, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise InputError(f"{error} See `{' '.join(['locum', *chain])} --help`.") from error
    return partial(command, *bound.args, **bound.kwargs)


def main(argv: Sequence[str] | None = None) -> int:
    return report_failures(partial(_run, sys.argv[1:] if argv is None else argv))


def _run(words: Sequence[str]) -> int:
    call = parse(words)
    if call.func in _EXTRAS:  # and is not the help
        from locum.common.system.progress import log_to_console

        log_to_console()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for any file's name
        # PyTorch's threads spin while they wait. At the default length, two busy processes on
        # the same cores slow each other down many times over.
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
        if call.func.__module__ == bench.__name__:
            bench.require_clone()
        require(_EXTRAS[call.func])
        os.umask(0o077)  # for the files that libraries and child processes write
    return call() or 0
