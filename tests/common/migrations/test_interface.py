"""The commands, flags, routes and names of 0.1.0 still work."""

import csv
import json
import subprocess
import sys
from dataclasses import fields

import pytest

from locum.cli.main import build_parser
from locum.common.errors import LocumError
from locum.common.protocol.version import app_bundle_hash
from locum.common.system.offline import offline_environment
from locum.export import Prediction, Predictor
from tests.common.migrations.archive import EXPECTED, leaves
from tests.export.service.serving import running


def test_every_command_takes_every_flag_and_choice_that_it_took():
    parser = build_parser()
    assert len(EXPECTED["command_lines"]) > 150
    for line in EXPECTED["command_lines"]:
        assert "run" in parser.parse_args(line.split()), line


@pytest.mark.parametrize("command", EXPECTED["printed"])
def test_printed_json_keeps_its_keys_and_figures(stored, run, command):
    now, then = leaves(json.loads(run(command))), leaves(EXPECTED["printed"][command])
    assert then.keys() <= now.keys()
    figures = {at: value for at, value in then.items() if isinstance(value, float)}
    assert {at: now[at] for at in figures} == pytest.approx(figures, abs=1e-3)


def test_the_commands_for_one_machine(stored, run):
    source = "bundles/source.safetensors"
    assert "speckled" in run("inspect data/warm")
    flags = "--backbone small --image-size 32 --steps 2 --weights none --augmentation none"
    run(f"train data/source {flags} --seed 1 --device cpu --out new.safetensors")
    run(f"suggest {source} data/warm/images --count 5 --cache cache --out asked.csv")
    run(f"export {source} --int8 data/source/images --intended-use Tests. --out new.onnx")
    run("predict new.onnx probes/even-warm.png --provider cpu --heat-maps maps --out rows.csv")
    assert len((stored / "asked.csv").read_text().splitlines()) == 1 + 5
    assert "Tests." in (stored / "new.card.md").read_text()
    assert any((stored / "maps").iterdir())
    with (stored / "rows.csv").open(encoding="utf-8-sig") as file:
        header = next(csv.reader(file))
    columns = "path prediction confidence p_even p_irregular p_ringed flag error alerts title model"
    assert header[:12] == [*columns.split(), "validated"]


def test_the_commands_for_a_state_folder(stored, run):
    server, site = "--dir mid-visits/server", "--dir mid-visits/warm"
    assert "speckled" in run(f"server classes {server}")
    run(f"server approve speckled {server}")
    run(f"server renew {server}")
    run(f"server invite late --out late.invite {server}")
    run("site init late.invite --dir late --images data/dim/images --share all --request request")
    assert "Admitted late" in run(f"server admit request {server}")
    run(f"server revoke cool {server}")
    run(f"server export --out current.safetensors {server}")
    run("export current.safetensors --out current.onnx")
    assert Predictor("current.onnx").classes[-1] == "speckled"
    assert "updates" in run(f"site preview {site}")
    assert "in use" in run(f"site models {site}")
    assert "Model 1 is in use" in run(f"site promote 1 {site}")
    run(f"site rollback {site}", status=2)  # No other was in use before.


def test_the_routes_of_serve(stored):
    probe = "probes/oblong.png"
    image = (stored / probe).read_bytes()
    [then] = [r for r in EXPECTED["answers"]["models/fp32.onnx"]["results"] if r["path"] == probe]
    pixels = {"name": "images", "datatype": "UINT8", "shape": [1, 32, 32, 3], "data": [9] * 3072}
    with running((stored / "models/fp32.onnx").rename(stored / "model.onnx")) as service:
        client = service.client
        version = client.get("/api/model").json()["version"]
        models = ("/v2/models/model", f"/v2/models/model/versions/{version}")
        pages = ("/", "/page.css", "/page.js", "/v2", "/v2/health/live", "/v2/health/ready")
        for path in (*pages, *models, *(f"{model}/ready" for model in models)):
            assert client.get(path).status_code == 200, path
        for model in models:
            outputs = client.post(f"{model}/infer", json={"inputs": [pixels]}).json()["outputs"]
            names = {"probabilities", "distance", "prediction", "flag", "alerts", "classes"}
            assert names <= {output["name"] for output in outputs}
        result = client.post("/api/predict?name=a.png", content=image).json()["result"]
        assert result["confidence"] == pytest.approx(then["confidence"], abs=1e-4)
        heat_map = client.post("/api/heat-map?class=even", content=image).json()
        assert heat_map["image"].startswith("data:image/")


def test_the_public_names(stored):
    predictor = Predictor("models/fp32.onnx", provider=None)
    assert predictor.digest.startswith(
        EXPECTED["printed"]["predict models/fp32.onnx probes/oblong.png --out -"]["model"][7:]
    )
    assert (predictor.validated, Predictor("models/int8.onnx").validated) == (True, False)
    assert predictor.heat_map("probes/oblong.png", predictor.classes[0]).mode == "RGB"
    [missing] = predictor.predict(paths=["missing.png"])
    assert (missing.path.name, bool(missing.error)) == ("missing.png", True)
    released = ["path", "prediction", "confidence", "probabilities", "flag", "error", "alerts"]
    assert [field.name for field in fields(Prediction)][:7] == released
    with pytest.raises(LocumError):
        Predictor("study.toml")


def test_flower_finds_the_apps_under_their_names(tmp_path):
    """The bundle names the deployment's two apps, and a released site refuses any other."""
    assert app_bundle_hash() == "99cf653de3823e3eca8bbc4f7ff4bec1e3fabb541bc8510f9b860ba883ee85e2"
    script = "from locum.simulations.apps import client_app, server_app"
    environment = offline_environment(tmp_path)
    subprocess.run([sys.executable, "-P", "-c", script], env=environment, check=True)
