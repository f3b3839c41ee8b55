"""The console's addresses. Only a POST changes anything."""

import json
from collections.abc import Callable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from locum.client.console.assignments import Assignments
from locum.client.console.choices import checked_label
from locum.client.console.label_page import Answer, Asking, LabelPage
from locum.client.console.label_table import label_table
from locum.client.console.models_page import Order, carry_out, model_file, models_page
from locum.client.console.monitor_page import monitor_page
from locum.client.console.pictures import Pictures, View
from locum.client.console.rendering import PAGES
from locum.client.console.review_page import Change, Filters, ReviewPage
from locum.client.console.sharing_page import sharing_page
from locum.client.daemon.status import Activity, latest_rejection
from locum.client.folder import SiteFolder
from locum.client.monitor.survey import dismiss_notices, open_notice, read_survey
from locum.client.store.models import ModelStore
from locum.common.config import validate
from locum.common.data.marks import as_label, names_in
from locum.common.errors import InputError
from locum.common.model.manifest import NOTICE
from locum.common.record import Record
from locum.common.scoring.report.page import STYLESHEET

R = TypeVar("R", bound=Record)

FILES = {
    "/": PAGES / "console.html",
    "/evidence.css": STYLESHEET,
    **{f"/{file.name}": file for kind in ("*.css", "*.js") for file in PAGES.glob(kind)},
}


class Dismissal(Record):
    first: float  # of the notice


class Overview(Record):
    """What stands above every page."""

    site: str
    in_use: int | None
    newest: int | None
    verdict: str | None  # on the newest, which comes a while after the model
    notice: str | None
    disputed: int  # images on whose label people disagree
    problem: str | None
    is_working: bool
    footer: str = NOTICE


def routes(folder: SiteFolder, activity: Callable[[], Activity | None]) -> list[Route]:
    """`activity` is that of whichever process follows the site's images and labels."""
    pictures, store, assignments = Pictures(folder), ModelStore(folder), Assignments()

    def current() -> SiteFolder:
        """With the settings as they are now. The overview does without, to report their faults."""
        return SiteFolder(folder.root)

    def overview(_: Request) -> Response:
        index, survey = store.index(), read_survey(folder)
        notice = survey and open_notice(folder, survey)
        doing, reason = activity() or Activity(), latest_rejection(folder)
        rejection = reason and f"The latest adaptation was rejected: {reason}."
        problem = f"The site cannot adapt. {doing.problem}" if doing.problem else rejection
        found = Overview(
            site=folder.config.name,
            in_use=index.in_use,
            newest=index.newest,
            verdict=index.version(index.newest).verdict if index.newest else None,
            notice=str(notice) if notice else None,
            disputed=survey.disputed if survey else 0,
            problem=" ".join(filter(None, [problem, doing.warning])) or None,
            is_working=doing.is_working,
        )
        return _json(found)

    def picture(request: Request) -> Response:
        jpeg = pictures.jpeg(request.path_params["key"], _asked(View, request))
        return Response(jpeg, media_type="image/jpeg")

    def controls(request: Request) -> Response:
        return _json(pictures.controls(request.path_params["key"]))

    def label_state(request: Request) -> Response:
        return _json(LabelPage(current(), pictures, assignments).state(_asked(Asking, request)))

    async def answer(request: Request) -> Response:
        take = LabelPage(current(), pictures, assignments).take
        return _json(await run_in_threadpool(take, await _read(Answer, request)))

    def finding(request: Request) -> Response:
        """How the site spells a finding that somebody is about to add."""
        label = checked_label(as_label({request.query_params.get("name", ""): True}), current())
        return JSONResponse({"name": names_in(label)[0]})

    def gallery(request: Request) -> Response:
        return _json(ReviewPage(current(), pictures).gallery(_asked(Filters, request)))

    async def change(request: Request) -> Response:
        save = ReviewPage(current(), pictures).change
        return _json(await run_in_threadpool(save, await _read(Change, request)))

    async def dismiss(request: Request) -> Response:
        await run_in_threadpool(dismiss_notices, folder, (await _read(Dismissal, request)).first)
        return Response(status_code=204)

    def models(request: Request) -> Response:
        return HTMLResponse(models_page(folder, pictures, request.path_params.get("number")))

    def download(request: Request) -> Response:
        text = model_file(folder, **request.path_params)
        return Response(text, media_type="application/octet-stream")

    async def order(request: Request) -> Response:
        await run_in_threadpool(carry_out, await _read(Order, request), current())
        return Response(status_code=204)

    return [
        Route("/overview", overview),
        Route("/pictures/{key}", picture),
        Route("/pictures/{key}/controls", controls),
        Route("/label", label_state),
        Route("/label", answer, methods=["POST"]),
        Route("/finding", finding),
        Route("/review", gallery),
        Route("/review", change, methods=["POST"]),
        Route("/labels.csv", lambda _: Response(label_table(current()), media_type="text/csv")),
        Route("/models", models),
        Route("/models", order, methods=["POST"]),
        Route("/models/{number:int}", models),
        Route("/models/{number:int}/{name}", download),
        Route("/monitor", lambda _: HTMLResponse(monitor_page(current(), pictures))),
        Route("/monitor", dismiss, methods=["POST"]),
        Route("/sharing", lambda _: HTMLResponse(sharing_page(folder))),
    ]


async def _read(kind: type[R], request: Request) -> R:
    try:
        values = json.loads(await request.body())
    except (ValueError, RecursionError) as error:
        raise InputError("The request is not JSON.") from error
    return validate(kind, values, "The request")


def _asked(kind: type[R], request: Request) -> R:
    return validate(kind, dict(request.query_params), "The address")


def _json(record: Record | None) -> Response:
    return Response(record.model_dump_json() if record else "null", media_type="application/json")
