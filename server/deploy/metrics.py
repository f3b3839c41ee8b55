"""A running server's Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from locum.common.web.metrics import gauge, gauges
from locum.server.deploy.status import server_status
from locum.server.folder import ServerFolder


def server_metrics(folder: ServerFolder) -> Iterator[Metric]:
    """How the study runs. No figure of any hospital's model is among them."""
    status = server_status(folder)
    sites = [site for site in status.sites if site.state == "admitted"]
    accepted = sum(record.accepted for record in status.rounds)
    yield gauge("server_model_version", "The version of the shared model.", status.version)
    yield gauges(
        "server_rounds",
        "The rounds that have brought updates.",
        "outcome",
        {"accepted": accepted, "rejected": len(status.rounds) - accepted},
    )
    yield gauge(
        "server_obstacles", "The causes for which rounds or labels wait.", len(status.obstacles)
    )
    yield gauge(
        "server_warnings", "Of a full disk, or a certificate near its end.", len(status.warnings)
    )
    connected = {site.name: site.connected for site in sites}
    awaited = {site.name: site.name in status.awaiting for site in sites}
    versions = {site.name: site.version or 0 for site in sites}
    yield gauges("server_site_connected", "1 while a site is connected.", "site", connected)
    yield gauges("server_site_awaited", "1 while a site owes a reply.", "site", awaited)
    yield gauges("server_site_version", "The version that a site holds, or 0.", "site", versions)
