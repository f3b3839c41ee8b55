"""The Prometheus metrics of a site, a server and a workstation, and who may read them."""

import re
import ssl
from functools import partial

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from locum.cli.flags import MetricsFlags
from locum.cli.main import parse
from locum.client.daemon.metrics import site_metrics
from locum.client.daemon.status import Reporter
from locum.client.folder import SiteFolder
from locum.common.config import write_stored
from locum.common.errors import InputError
from locum.common.system.processes import free_port
from locum.common.system.state_folders import exclusive
from locum.server.deploy.activity import Activity
from locum.server.deploy.metrics import server_metrics
from locum.server.folder import ServerFolder
from tests.export import colours
from tests.export.service.serving import SIGNED, TOKEN, serving

PATIENT = "Zoltan"


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def scraped(read, folder):
    with MetricsFlags(port := free_port()).serving(partial(read, folder), folder.root):
        return httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text


def test_a_workstation_counts_requests_and_says_nothing_of_their_results(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(colours.model())
    with serving(model, token=TOKEN) as service:
        assert service.client.get("metrics").status_code == 401
        service.client.headers.update(SIGNED)

        def after(path, content=b""):
            service.client.post(path, content=content)
            text = service.client.get("metrics").text
            assert not re.search(rf"{PATIENT}|\bred\b|\bgreen\b", text)
            found = samples(text)
            name = "locum_serve_request_seconds_count"
            return [found.get((name, outcome, "http"), 0) for outcome in ("answered", "refused")]

        answered, refused = after("nowhere")
        assert after(f"api/predict?name={PATIENT}.png", colours.picture(colours.RED)) == [
            answered + 1,
            refused,
        ]
        assert after(f"v2/models/{PATIENT}/infer") == [answered + 1, refused + 1]


def test_a_site_gives_its_fault_as_a_number_alone(stored):

    folder = SiteFolder(stored / "mid-visits/warm")
    well = samples(scraped(site_metrics, folder))
    assert (well["locum_site_fault",], well["locum_site_newest_model",]) == (0, 1)
    reporter = Reporter(folder.activity)
    reporter.tell("is_connected", True)
    reporter.tell("problem", f"{PATIENT}.jpg matches no file.")
    text = scraped(site_metrics, folder)
    assert samples(text) == well | {("locum_site_fault",): 1, ("locum_site_connected",): 1} != well
    assert PATIENT not in text


def test_a_server_names_the_sites_that_are_connected_or_awaited(stored):

    folder = ServerFolder.open(stored / "mid-visits/server")
    write_stored(folder.activity, Activity(awaiting=("cool",), connected=("warm", "cool")))
    with exclusive(folder.root):
        found = samples(scraped(server_metrics, folder))
    for name, expected in {"connected": [1, 1, 0], "awaited": [0, 1, 0]}.items():
        assert [found[f"locum_server_site_{name}", s] for s in ("warm", "cool", "dim")] == expected


def test_other_machines_need_tls_and_a_token_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCUM_TOKEN", TOKEN)
    monkeypatch.setenv("LOCUM_METRICS_PORT", str(port := free_port()))

    def offer(*flags):
        call = parse(["site", "start", "--metrics-host", "0.0.0.0", *map(str, flags)])
        return call.keywords["metrics"].serving(list, tmp_path)

    with pytest.raises(InputError, match="--metrics-token-file"):
        offer()
    (tmp_path / "token").write_text(TOKEN + "\n")
    with offer("--metrics-token-file", tmp_path / "token"):
        tls = ssl.create_default_context(cafile=next(tmp_path.rglob("*.crt")))
        get = partial(httpx.get, f"https://localhost:{port}/metrics", verify=tls, trust_env=False)
        assert (get().status_code, get(headers=SIGNED).status_code) == (401, 200)
