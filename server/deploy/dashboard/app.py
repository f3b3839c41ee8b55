"""The dashboard's routes."""

import threading
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from locum.common.errors import InputError
from locum.common.report.page import STYLESHEET, templates
from locum.common.web.server import WebServer
from locum.server.deploy.advice import advice
from locum.server.deploy.status import current_results, server_status
from locum.server.folder import ServerFolder

_HERE = Path(__file__).parent
_FILES = {"/": _HERE / "page.html", "/page.js": _HERE / "page.js", "/report.css": STYLESHEET}


def dashboard(folder: ServerFolder, port: int, token: str) -> WebServer:
    """On loopback alone."""
    template = templates(_HERE).get_template("panel.html")
    # A look at the folder's lock takes it for a moment, so two at once would see a running server.
    looking = threading.Lock()

    def panel(request: Request) -> Response:
        with looking:
            status = server_status(folder)
        html = template.render(
            status=status, advice=advice(status), results=current_results(folder)
        )
        return JSONResponse({"study": status.study, "html": html})

    def report(request: Request) -> Response:
        if not folder.report.exists():
            raise InputError("There is no report yet. `locum server finish` writes it.")
        return FileResponse(folder.report, media_type="text/html", filename=folder.report.name)

    routes = [Route("/panel", panel), Route("/report", report)]
    return WebServer(routes, _FILES, port=port, token=token)
