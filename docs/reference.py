"""Writes the reference of commands and of settings from the code.

MkDocs runs this as a hook, so the built manual always follows the code. Run it as a script to
refresh the copies in docs/, which serve those who read a clone.
"""

import ast
import inspect
import json
import logging
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from cyclopts.docs import generate_markdown_docs
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from locum.cli.main import app
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig
from locum.common.pacs.settings import WorkstationSettings
from locum.common.study import Study, TableKeys

log = logging.getLogger("mkdocs.reference")  # A warning here fails a strict build.

MARK = "<!-- Written from the code by `python docs/reference.py`. Edit the code instead. -->"
COMMANDS = """# Commands

`locum COMMAND --help` prints the same facts. [Images and labels](data.md) says what IMAGES and DATA
may be, and a BUNDLE is a model in a `.safetensors` file. Results go to standard output, and
progress goes to standard error.

To have the Tab key complete commands and flags, put `source <(locum completion bash)` in
`~/.bashrc`, the same with `zsh` after `compinit` in `~/.zshrc`, or `locum completion fish | source`
in `config.fish`.

| exit status | meaning |
| --- | --- |
| 0 | The work is done. |
| 1 | The work failed, or some inputs did. Each is named, and the output covers the rest. |
| 2 | The call was wrong, or its input was unusable. |
| 130 | The command was interrupted. |"""
SETTINGS = """# Settings

Settings are written in TOML. An unknown key is an error that names the nearest known one. The
[glossary](glossary.md) explains the terms."""
FILES = {
    "A study": (Study, "A file for `--config` is a whole study, or only its method's settings."),
    "site.toml": (SiteConfig, "Only a change to `[server]` or `[pacs]` needs a restart."),
    "policy.toml": (Policy, "It says what may leave a site, and is read anew for every message."),
    "pacs.toml": (WorkstationSettings, "`locum listen` takes this file."),
}
UNSET = ("format_version",)  # Locum alone sets this key.
Row = tuple[str, ...]


def commands() -> Iterator[str]:
    yield COMMANDS
    text = generate_markdown_docs(app, generate_toc=False)
    yield text[text.index("## locum ") :].strip()  # after its own title and list


def settings() -> Iterator[str]:
    yield SETTINGS
    seen: dict[type[BaseModel], str] = {}
    for title, (record, introduction) in FILES.items():
        yield from (f"## {title}", introduction)
        yield from _tables_of(record, "", seen)
    yield "## A label table"
    yield "A study's source and sites take these keys where a table's header does not say enough."
    yield from _tables_of(TableKeys, "", seen)


def _tables_of(record: type[BaseModel], table: str, seen: dict[Any, str]) -> Iterator[str]:
    """A table of a record's own keys, and then one for each record inside it."""
    reads_labels = record is not TableKeys and issubclass(record, TableKeys)
    rows, inner = [], []
    for key, field in record.model_fields.items():
        if key in UNSET or (reads_labels and key in TableKeys.model_fields):
            continue
        meaning = field.description or _docstrings(record).get(key, "")
        if nested := _record_in(field.annotation):
            name = f"{table}.{key}".lstrip(".")
            header = f"[[{name}]]" if get_origin(field.annotation) in (tuple, list) else f"[{name}]"
            inner.append((nested, name, header, meaning or inspect.cleandoc(nested.__doc__ or "")))
            continue
        if not meaning:
            log.warning("The setting %s.%s needs a description.", record.__name__, key)
        rows.append((f"`{key}`", _default(field), f"{meaning} {_choices(field, meaning)}"))
    yield _table(("key", "default", "meaning"), rows)
    if reads_labels:
        yield "It also takes the keys of [a label table](#a-label-table)."
    for nested, name, header, meaning in inner:
        yield from (f"### `{header}`", meaning)
        if nested in seen:
            yield f"Its keys are those of `{seen[nested]}` above."
        else:
            seen[nested] = header
            yield from _tables_of(nested, name, seen)


@cache
def _docstrings(record: type[BaseModel]) -> dict[str, str]:
    """The text under each key. pydantic can read these, but then does so at every import."""
    found = {}
    for base in reversed(record.__mro__[: record.__mro__.index(BaseModel)]):
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for key, text in pairwise(definition.body):
            if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[key.target.id] = text.value.value
    return found


def _record_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_record_in, get_args(annotation))), None)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    return "" if value in (None, [], {}) else f"`{json.dumps(value)}`"


def _choices(field: FieldInfo, meaning: str) -> str:
    """The words that a key takes, unless its meaning or its default names them all."""
    if words := [w for w in _literals(field.annotation) if w != field.default and w not in meaning]:
        return f"It takes {', '.join(f'`{json.dumps(word)}`' for word in words)}."
    return ""


def _literals(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [word for part in get_args(annotation) for word in _literals(part)]


def _table(header: Row, rows: list[Row]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"

    return "\n".join(map(line, [header, ["---"] * len(header), *rows])) if rows else ""


PAGES = {"commands.md": commands, "configuration.md": settings}


def page_text(name: str) -> str:
    return "\n\n".join(filter(None, [*PAGES[name](), MARK])) + "\n"


def on_page_markdown(markdown: str, page: Any, **_: object) -> str:
    if (name := page.file.src_uri) not in PAGES:
        return markdown
    if (text := page_text(name)).strip() != markdown.strip():
        log.info("The copy in docs/%s is out of date. Run `python docs/reference.py`.", name)
    return text


if __name__ == "__main__":
    for name in PAGES:
        Path(__file__).with_name(name).write_text(page_text(name), encoding="utf-8")
