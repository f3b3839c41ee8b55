"""The files that every page uses, and the type of each kind of file."""

from pathlib import Path

STYLESHEET = Path(__file__).with_name("locum.css")
SHARED_FILES = {
    f"/{name}": STYLESHEET.with_name(name)
    for name in ("locum.css", "locum.js", "viewer.css", "viewer.js")
}

# Python's own guess reads the Windows registry, where a script is often text/plain.
CONTENT_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
