"""A site's real processes: its console alone, and its client with a server and a workstation."""

import shutil

import httpx
import pytest

from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.received import keep_received
from locum.client.store.models import ModelStore
from locum.common.errors import LocumError
from locum.common.method.settings import SapSettings
from locum.common.system.processes import free_port
from locum.export.delivery import SiteFollower
from tests.support import start, wait_until

pytestmark = pytest.mark.slow


def test_a_label_in_the_console_alone_makes_a_new_model(folder, sites, bundle, tmp_path):
    shutil.copytree(sites / "warm/images", folder.config.images, dirs_exist_ok=True)
    keep_received(folder, bundle, FitSettings(sap=SapSettings(steps=4)))
    log = tmp_path / "console.out"
    console = start("site", "console", "--dir", folder.root, "--port", 0, log=log, mark=tmp_path)
    try:
        url = wait_until(lambda: [word for word in log.read_text().split() if "://" in word])[0]
        url, token = url.split("#token=")
        signed = {"authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=signed, trust_env=False) as client:
            first, *_ = wait_until(lambda: client.get("label").json()["to_teach"])
            answer = {"who": "A", "action": "label", "picture": first["picture"], "label": "even"}
            client.post("label", json=answer).raise_for_status()
            wait_until(lambda: client.get("overview").json()["newest"] == 2)
            assert ModelStore(folder).manifest(2).learned_from.labels == {"even": 1}
            assert not folder.model.exists()
    finally:
        console.terminate()
        console.wait()


def test_a_tables_labels_reach_a_workstation(deployment, source_bundle, sites, tmp_path):
    study, table, link = tmp_path / "study.toml", tmp_path / "labels.csv", tmp_path / "link"
    alone = (sites / "study.toml").read_text().replace('{ name = "warm" }, { name = "cool" }, ', "")
    study.write_text(alone)
    table.write_text(f"image,label\n{sites}/dim/images/0000.jpg,evn\n")
    deployment.init_server(source_bundle, study)
    deployment.enrol("dim", "--labels", table, "--promote", "auto")
    deployment.site("dim", "deliver", "--host", "127.0.0.1", "--port", free_port(), "--out", link)
    for name in ("server", "dim"):
        deployment.start(name)

    def status():
        return deployment.site_status("dim")

    deployment.wait_for("dim", "line 2: 'evn'", times=2)  # at the visit, and as a lasting problem
    assert "'evn'" in wait_until(lambda: status()["problem"])
    assert (
        wait_until(lambda: deployment.status()["sites"][0]["last_visit"]) == "adaptation rejected"
    )
    workstation = SiteFollower(link, tmp_path / "model.onnx")
    assert status()["newest_model"] is None
    with pytest.raises(LocumError):
        workstation.fetch()

    table.write_text(table.read_text().replace("evn", "even"))
    wait_until((tmp_path / "dim/model.onnx").exists)
    assert workstation.fetch()
    assert (tmp_path / "model.onnx").read_bytes() == (tmp_path / "dim/model.onnx").read_bytes()
    wait_until(lambda: not (status()["problem"] or status()["rejected"]))
