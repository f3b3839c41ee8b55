"""Showing a page in a notebook."""

from html import escape


def framed(page: str) -> str:
    """A whole HTML page in a frame, which keeps its styles apart from the notebook's."""
    size = "width: 100%; height: 44rem; border: 0; resize: vertical"
    return f'<iframe title="Locum" sandbox style="{size}" srcdoc="{escape(page)}"></iframe>'
