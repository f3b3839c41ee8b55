"""From a site's model in use to a workstation."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from starlette.responses import Response
from starlette.routing import Route

from locum.cli.main import main
from locum.client.daemon import delivery
from locum.client.folder import SiteFolder
from locum.common.errors import LocumError
from locum.common.system.files import write_file
from locum.export.delivery import SiteFollower
from locum.export.service.live import LiveModel
from tests.export import colours
from tests.export.service.serving import eventually, serving

OLD, NEW = colours.model(), colours.model(intended_use="newer")


@pytest.fixture
def site(tmp_path):
    folder = SiteFolder(tmp_path / "site")
    folder.root.mkdir()
    folder.config_file.write_text('name = "ward"\nimages = "."')
    folder.policy_file.touch()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    delivery.set_up(folder, tmp_path / "link", "127.0.0.1", port, None, False)
    folder.port = port
    return folder


@pytest.fixture
def link(site, tmp_path):
    return tmp_path / "link"


def promote(site, content):
    write_file(site.model, content)


def test_a_workstation_follows_promotions_and_rollbacks_and_outlasts_its_site(site, link, tmp_path):
    model = tmp_path / "workstation/model.onnx"
    promote(site, OLD)
    with delivery.delivering(site), serving(model, link=link) as service:
        for content, use in ((NEW, "newer"), (OLD, None)):
            promote(site, content)
            eventually(lambda use=use: service.live.predictor.manifest.intended_use == use)
        promote(site, NEW.replace(b"newer", b"other"))
        eventually(lambda: "checksum does not match" in service.live.problem)
        assert "unusable model" in service.client.get("api/model").json()["problem"]
        promote(site, OLD)
        eventually(lambda: not service.live.problem)
    with serving(model, link=link) as service:
        assert "cannot be reached" in service.live.problem
        assert service.client.post("api/predict", content=colours.picture(colours.RED)).is_success
    assert list(model.parent.iterdir()) == [model]
    assert model.read_bytes() == OLD


def test_a_workstation_waits_for_its_sites_first_model(site, link, tmp_path, caplog):
    model = tmp_path / "model.onnx"
    with pytest.raises(LocumError, match="cannot be reached"):
        LiveModel(model, None, link)
    with ThreadPoolExecutor() as pool:
        try:
            with delivery.delivering(site):
                starting = pool.submit(LiveModel, model, None, link)
                eventually(lambda: "no model in use yet" in caplog.text)
            eventually(lambda: "cannot be reached" in caplog.text)
            promote(site, NEW)
            with delivery.delivering(site):
                live = starting.result(60)
        finally:
            model.touch()  # which ends the wait, whatever went wrong
    assert (live.predictor.manifest.intended_use, live.problem) == ("newer", "")


def test_fetch_mends_a_damaged_copy_and_destroys_nothing(site, link, model_file, capsys):
    def fetch(target):
        return main(["fetch", str(link), str(target)]), "".join(capsys.readouterr())

    with delivery.delivering(site):
        assert "no model in use yet" in fetch(model_file)[1]
        promote(site, NEW)
        model_file.write_bytes(NEW[:100])
        assert "is now" in fetch(model_file)[1]
        assert "is already" in fetch(model_file)[1]
        assert fetch(link)[0] == 2
    assert model_file.read_bytes() == NEW


def test_each_side_proves_itself(site, link, model_file, tmp_path):
    promote(site, NEW)
    issued = json.loads(link.read_text())
    assert "PRIVATE" not in link.read_text()
    assert link.stat().st_mode & 0o077 == 0
    (tmp_path / "guess").write_text(json.dumps(issued | {"token": "0" * 64}))
    with delivery.delivering(site), pytest.raises(LocumError, match="no longer accepts"):
        SiteFollower(tmp_path / "guess", model_file).fetch()

    follower = SiteFollower(link, model_file)
    delivery.set_up(site, link, "127.0.0.1", site.port, None, new_secrets=True)
    with delivery.delivering(site), pytest.raises(LocumError, match="certificate that is not"):
        follower.fetch()
    assert model_file.read_bytes() == OLD


@pytest.mark.skipif(not find_spec("flwr"), reason="needs a site's extras")
def test_the_command_gives_the_same_link_again(site, link, tmp_path):
    flags = ["--dir", site.root, "--host", "127.0.0.1", "--port", site.port, "--out"]
    assert main(["site", "deliver", *map(str, flags), str(tmp_path / "again")]) == 0
    assert (tmp_path / "again").read_text() == link.read_text()
    assert main(["site", "deliver", *map(str, flags), str(site.delivery)]) == 2


def test_a_model_that_is_not_the_one_announced_is_not_used(site, link, model_file, monkeypatch):
    route = Route("/model.onnx", lambda _: Response(NEW, headers={"ETag": '"other"'}))
    monkeypatch.setattr(delivery, "_model_route", lambda _: route)
    with delivery.delivering(site), pytest.raises(LocumError, match="did not arrive whole"):
        SiteFollower(link, model_file).fetch()
    assert model_file.read_bytes() == OLD
