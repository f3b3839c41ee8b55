import json
from datetime import timedelta

import pytest

from locum.common.protocol.enrolment import new_key, public_pem
from locum.server.deploy import certificates
from locum.server.deploy.certificates import TlsFiles
from tests.support import locum


def test_an_invitation_admits_one_key_and_a_revoked_key_stays_out(deployment, source_bundle):
    root = deployment.root
    deployment.init_server(source_bundle)
    deployment.enrol("warm", admit=False)
    request = json.loads((root / "warm.request").read_text())
    assert json.loads((root / "warm.invite").read_text())["token"] not in str(request)
    swapped = {**request, "public_key": public_pem(new_key().public_key())}
    (root / "swapped").write_text(json.dumps(swapped))
    deployment.server("admit", root / "swapped", status=2)
    assert deployment.status()["sites"][0]["state"] == "invited"

    deployment.server("admit", root / "warm.request")
    flags = [
        "--images",
        root / "images-warm",
        "--share",
        "Head, guides",
        "--request",
        root / "second",
    ]
    deployment.site("twin", "init", root / "warm.invite", *flags)
    kept = {
        path: path.read_bytes() for path in (root / "server/sites.json", root / "warm/site.key")
    }
    deployment.server("admit", root / "second", status=2)
    deployment.site("warm", "init", root / "warm.invite", *flags, status=2)
    assert kept == {path: path.read_bytes() for path in kept}
    preview = deployment.site("twin", "preview").stdout.splitlines()
    leaves = {tuple(line.split()[:2]): line.split()[2] for line in preview if "_reply" in line}
    assert (leaves["round_reply", "updates"], leaves["visit_reply", "head"]) == ("no", "yes")

    deployment.server("revoke", "WARM")
    assert deployment.status()["sites"][0]["state"] == "revoked"
    assert "revoked" in deployment.server("admit", root / "warm.request", status=2).stderr


def test_an_organisations_certificate_is_checked_and_its_expiry_shown(
    deployment, source_bundle, monkeypatch
):
    monkeypatch.setattr(certificates, "SERVER_LIFE", timedelta(days=10))
    own = TlsFiles(deployment.root / "own")
    own.make_authority()
    own.issue(["locum.test"])
    flags = ["--study", deployment.data / "study.toml", "--source", source_bundle]
    flags += ["--certificate", own.server, "--key", own.server, "--ca", own.ca]
    refused = deployment.server("init", *flags, "--host", "other.test", status=2)
    assert "other.test" in refused.stderr
    deployment.server("init", *flags, "--host", "locum.test")
    assert "certificate" in deployment.status()["warnings"][0]


@pytest.mark.parametrize("family", ["server", "site"])
def test_a_missing_state_folder_is_named(family, tmp_path):
    refused = locum(family, "start", cwd=tmp_path, status=2, process=False)
    assert f"locum {family} init" in refused.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("listed", "cure"),
    [
        ('{ name = "a" }, { name = "b" }', "secure = false"),
        ('{ name = "a" }, { name = "b" }, { name = "c", rap = false }', 'secure = "statistics"'),
    ],
)
def test_a_study_that_is_too_small_for_sums_must_say_what_it_wants(
    deployment, source_bundle, tmp_path, listed, cure
):
    study, text = tmp_path / "small.toml", f'source = {{ data = "source" }}\nsites = [{listed}]\n'
    study.write_text(text)
    flags = ["--study", study, "--data", deployment.data, "--source", source_bundle]
    assert cure in deployment.server("init", *flags, "--host", "localhost", status=2).stderr
    study.write_text(f"{text}federation.{cure}")
    deployment.init_server(source_bundle, study)
