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
    for name, meaning, values in [
        ("connected", "1 while a site is connected.", [s.connected for s in sites]),
        ("awaited", "1 while a site owes a reply.", [s.name in status.awaiting for s in sites]),
        ("version", "The version that a site holds, or 0.", [s.version or 0 for s in sites]),
    ]:
        by_site = {site.name: float(value) for site, value in zip(sites, values, strict=True)}
        yield gauges(f"server_site_{name}", meaning, "site", by_site)
