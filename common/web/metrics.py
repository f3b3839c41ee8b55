"""Prometheus metrics. They tell how a service runs, and hold nothing about a patient."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from starlette.responses import Response
from starlette.routing import Route

from locum.common.system.addresses import is_loopback
from locum.common.web.certificates import kept_certificate
from locum.common.web.server import WebServer

log = logging.getLogger(__name__)

Reading = Callable[[], Iterable[Metric]]  # which is taken anew for every request


@dataclass(frozen=True)
class _Collector:
    read: Reading

    def collect(self) -> Iterable[Metric]:
        return self.read()


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"locum_{name}", meaning, value)


def gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    """A gauge with one value for each value of a label."""
    family = GaugeMetricFamily(f"locum_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def metrics_route(read: Reading) -> Route:
    source = _Collector(read)
    return Route(
        "/metrics", lambda _: Response(generate_latest(source), media_type=CONTENT_TYPE_LATEST)
    )


@contextmanager
def serving_metrics(
    read: Reading, host: str, port: int, token: str | None, folder: Path
) -> Iterator[None]:
    """Serve metrics on a port of their own, inside the block.

    Args:
        read: Gives the metrics.
        host: The address to listen on. Any but loopback needs a token, and gets TLS.
        port: 0 takes a free one.
        token: What a caller must send, if anything.
        folder: Where the certificate for TLS is kept.
    """
    tls = None if is_loopback(host) else kept_certificate(host, folder)
    web = WebServer([metrics_route(read)], {}, host=host, port=port, token=token, certificate=tls)
    log.info("Metrics are at %smetrics%s", web.url, f", certified by {tls.chain}" if tls else "")
    with web:
        yield
