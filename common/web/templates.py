"""The Jinja environment of the reports, in which every value stays text."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from locum.common.web.assets import STYLESHEET


def environment(*folders: Path) -> Environment:
    """For the templates in `folders`, which may import `standalone.html`."""
    return Environment(
        loader=FileSystemLoader([*folders, STYLESHEET.parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def styles(own: Path) -> str:
    """Every page's stylesheet and then this one, to be embedded."""
    return "".join(sheet.read_text("utf-8") for sheet in (STYLESHEET, own))
