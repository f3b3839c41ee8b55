"""`locum serve`: the page and the Open Inference Protocol, over one model."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from locum.common.system.addresses import with_port
from locum.common.web.certificates import Certificate
from locum.common.web.metrics import metrics_route
from locum.common.web.server import WebServer
from locum.export.service import memory, metrics, page, rest
from locum.export.service.live import LiveModel
from locum.export.service.protocol import max_request_bytes


def serve(
    live: LiveModel,
    host: str,
    ports: tuple[int, int],
    token: str | None,
    certificate: Certificate | None,
) -> None:
    """Until interrupted. `ports` are HTTP's and gRPC's, and 0 takes a free one."""
    memory.return_freed_memory()
    with web_server(live, host, ports[0], token, certificate) as web:
        # Its message types clash with tritonclient's, so only a process that serves may load them.
        from locum.export.service import rpc

        calls, grpc_port = rpc.start(live, host, ports[1], token, certificate)
        try:
            grpc = with_port(host, grpc_port)
            print(f"Serving '{live.name}' at {web.url} and over gRPC at {grpc}", flush=True)
            web.run()
        finally:
            calls.stop(grace=5).wait()


@contextmanager
def web_server(
    live: LiveModel, host: str, port: int, token: str | None, certificate: Certificate | None
) -> Iterator[WebServer]:
    """For the caller to run. Inside the block, the model follows its file."""
    web = WebServer(
        [
            *map(metrics.timed, [*page.ROUTES, *rest.ROUTES]),
            *page.FILE_ROUTES,
            metrics_route(partial(metrics.service_metrics, live)),
        ],
        page.FILES,
        host=host,
        port=port,
        token=token,
        certificate=certificate,
        open_paths=rest.HEALTH_CHECKS,
        max_body_bytes=max_request_bytes(live.predictor),
    )
    web.state.live, stop = live, threading.Event()
    threading.Thread(target=live.follow, args=(stop,), daemon=True).start()
    try:
        yield web
    finally:
        stop.set()
