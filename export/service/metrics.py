"""The workstation's Prometheus metrics.

Results are not counted: two readings around one request would give away that patient's.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import PROCESS_COLLECTOR, Histogram, Metric
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from locum.common.errors import LocumError
from locum.common.web.access import RefusalError
from locum.common.web.metrics import gauge, gauges
from locum.export.service.live import LiveModel

_REQUESTS = Histogram(
    "locum_serve_request_seconds",
    "The time that requests to run the model took.",
    ["transport", "outcome"],
    registry=None,
)


def service_metrics(live: LiveModel) -> Iterator[Metric]:
    predictor = live.predictor
    yield gauges("serve_model_info", "The model in use.", "version", {predictor.version: 1})
    yield gauge("serve_model_validated", "1 if that model is validated.", predictor.validated)
    yield gauge("serve_model_stale", "1 while it cannot be kept up to date.", bool(live.problem))
    yield from _REQUESTS.collect()
    yield from PROCESS_COLLECTOR.collect()


@contextmanager
def timing(transport: str) -> Iterator[None]:
    """Enter the block as one request: answered, refused for the caller's fault, or failed."""
    started, outcome = time.perf_counter(), "failed"
    try:
        yield
        outcome = "answered"
    except (RefusalError, LocumError):
        outcome = "refused"
        raise
    finally:
        _REQUESTS.labels(transport, outcome).observe(time.perf_counter() - started)


def timed(route: Route) -> Route:
    """The same route, which is timed if it runs the model, as each POST does."""

    async def endpoint(request: Request) -> Response:
        with timing("http"):
            return await route.endpoint(request)

    return Route(route.path, endpoint, methods=["POST"]) if route.methods == {"POST"} else route
