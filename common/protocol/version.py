"""What a server and a site must agree on. Their Locum versions may differ."""

import hashlib
import io
import zipfile

# Raised when a message changes so that an older Locum would misread it.
PROTOCOL = 4

# The server's port adds these to every response, so that `site check` needs no route of its own.
PROTOCOL_HEADER = "Locum-Protocol"
FLOWER_HEADER = "Locum-Flower"


def cure_at_site(server: int) -> str | None:
    """What a hospital is to do about a server with this protocol, if it is not ours."""
    if server == PROTOCOL:
        return None
    age, cure = (
        ("a newer", "Upgrade Locum at this site")
        if server > PROTOCOL
        else ("an older", "Ask the coordinator to upgrade Locum on the server")
    )
    return f"The server runs {age} Locum (protocol {server}, and this site {PROTOCOL}). {cure}."


def cure_at_server(site: int) -> str | None:
    """The same for the coordinator, to follow the site's name."""
    if site == PROTOCOL:
        return None
    age, cure = (
        ("a newer", "Upgrade Locum on this server")
        if site > PROTOCOL
        else ("an older", "Ask that hospital to upgrade Locum")
    )
    return f"runs {age} Locum (protocol {site}, and this server {PROTOCOL}). {cure}"


_APP = """\
[project]
name = "locum"
version = "1.0.0"

[tool.flwr.app]
publisher = "locum"

[tool.flwr.app.components]
serverapp = "locum.server.app:app"
clientapp = "locum.client.app:app"
"""


def app_bundle() -> bytes:
    """Flower's app bundle for a study. It holds no code, and is the same in every release."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as bundle:
        bundle.writestr(zipfile.ZipInfo("pyproject.toml"), _APP)
    return archive.getvalue()


def app_bundle_hash() -> str:
    return hashlib.sha256(app_bundle()).hexdigest()
