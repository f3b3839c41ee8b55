"""A running site's Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from locum.client.daemon.status import client_activity, disk_fault, latest_rejection
from locum.client.folder import SiteFolder
from locum.client.store.models import ModelStore
from locum.common.web.metrics import gauge


def site_metrics(folder: SiteFolder) -> Iterator[Metric]:
    """Numbers alone, since the status's sentences can name a patient's file."""
    now, index = client_activity(folder), ModelStore(folder).index()
    has_fault = bool(now.problem or now.warning or disk_fault(folder))
    yield gauge("site_connected", "1 while the site is connected to its server.", now.is_connected)
    yield gauge("site_adapting", "1 while it works on changed images or labels.", now.is_working)
    yield gauge("site_fault", "1 while `locum site status` names a fault to mend.", has_fault)
    yield gauge(
        "site_rejected", "1 if the latest adaptation was rejected.", bool(latest_rejection(folder))
    )
    yield gauge("site_model_in_use", "The number of the model in use, or 0.", index.in_use or 0)
    yield gauge("site_newest_model", "The number of the newest model, or 0.", index.newest or 0)
