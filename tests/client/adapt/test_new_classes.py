"""Classes that the source lacks: added at a site, and travelling from it."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from locum import adapt as locum_adapt
from locum import train
from locum.client.adapt.fitting import site_adapter
from locum.client.federation.answers import answer
from locum.client.store.models import ModelStore
from locum.common.data.folders import list_images
from locum.common.data.images import stack_images
from locum.common.data.opening import open_table
from locum.common.method.seeding import seeded
from locum.common.model.loading import load_bundle
from locum.common.protocol.messages import HelloRequest
from locum.export import Predictor
from tests.federation import Federation
from tests.support import locum
from tests.tints import UNTRAINED

OLD = ("even", "irregular", "ringed")


@pytest.fixture(scope="module")
def lacking(sites, made_once):
    """A source model that has never seen 'speckled'."""
    kept = [f"--map={name}={name}" for name in OLD]
    settings = ["--config", sites / "study.toml", "--steps", 800, "--map=speckled=", *kept]
    command = ["train", sites / "source", *settings, "--out"]
    return made_once("lacking.safetensors", lambda path: locum(*command, path))


def images_of(site, label, split="train"):
    return [s.path for s in open_table(site).split(split) if s.label == label]


def typical(bundle, images, count):
    """Those nearest to the mean of all. A few at random may sit anywhere."""
    model = load_bundle(bundle)
    features = model.extractor(torch.from_numpy(stack_images(images, model.manifest.form)))
    return [images[row] for row in (features - features.mean(dim=0)).norm(dim=1).argsort()[:count]]


def listing(path, images):
    path.write_text("\n".join(map(str, images)))
    return path


def warnings_of(bundle):
    return json.loads(bundle.with_suffix(".report.json").read_text())["warnings"]


def recall(model, site, label, name=None):
    results = list(Predictor(model).predict(images_of(site, label, "test")))
    return sum(result.prediction == (name or label) for result in results) / len(results)


@pytest.fixture
def adapt(sites, tmp_path):
    def run(bundle, out, *flags, status=0):
        settings = ["--config", sites / "study.toml", "--out", tmp_path / out]
        return locum("adapt", bundle, sites / "source", *settings, *flags, status=status)

    return run


def test_increments_follow_one_another(sites, lacking, adapt, tmp_path):
    site = sites / "source"
    five = listing(tmp_path / "five.txt", typical(lacking, images_of(site, "speckled"), 5))
    first = adapt(lacking, "a", f"--new-class=Fine specks={five}", "--onward", tmp_path / "onward")
    assert load_bundle(tmp_path / "a").manifest.added_here == ("Fine specks",)
    assert warnings_of(tmp_path / "a") == []
    assert "Fine specks" in first.stdout.partition(str(tmp_path / "onward"))[2]  # It stays behind.
    assert load_bundle(tmp_path / "onward").manifest.classes == OLD
    locum("export", tmp_path / "a", "--out", tmp_path / "a.onnx")
    assert recall(tmp_path / "a.onnx", site, "speckled", "Fine specks") >= 0.5
    assert min(recall(tmp_path / "a.onnx", site, name) for name in OLD) >= 0.5

    even, ringed = images_of(site, "even"), images_of(site, "ringed")
    given = {"plain": typical(lacking, even, 12), "R inged": ringed[3:6]}
    flags = [f"--new-class={n}={listing(tmp_path / f'{n}.txt', x)}" for n, x in given.items()]
    adapt(tmp_path / "a", "b", *flags, "--onward", tmp_path / "onward")
    assert any("'plain'" in text and "'even'" in text for text in warnings_of(tmp_path / "b"))
    assert load_bundle(tmp_path / "b").manifest.learned_from.labels == {"plain": 12, "ringed": 3}
    assert load_bundle(tmp_path / "b").manifest.classes == (*OLD, "Fine specks", "plain")
    assert load_bundle(tmp_path / "onward").manifest.classes == (*OLD, "plain")
    assert (tmp_path / "b").stat().st_size - (tmp_path / "a").stat().st_size < 100_000
    scored = json.loads(
        locum(
            "evaluate",
            tmp_path / "b",
            site,
            "--map=speckled=finespecks",
            *(f"--map={n}={n}" for n in OLD),
            "--json",
        ).stdout
    )
    assert scored["sensitivity"]["Fine specks"] >= 50


def test_a_class_goes_onward_by_its_patients_and_a_site_keeps_its_name(sites, lacking):
    images, examples = (images_of(sites / "source", name)[:20] for name in ("even", "speckled"))
    labels, config = ["even"] * 20 + ["spots"] * 20, {"sap": {"steps": 2}}
    for patients, classes in ((9, OLD), (10, (*OLD, "spots"))):
        given = {"patients": [n % patients for n in range(40)], "new_classes": {"spots": examples}}
        first = locum_adapt(lacking, images + examples, labels, **given, config=config)
        again = locum_adapt(first.model, images + examples, config=config)
        assert first.onward.classes == again.onward.classes == classes
        assert again.onward.manifest.sites == (first.model.manifest.adapted_to,)


def test_a_withdrawn_class_takes_no_share_from_the_others(sites, lacking):
    source, images = load_bundle(lacking), list_images(sites / "source")[:60]
    withdrawn = source.with_classes({"spots": (0, source.guides.centre)})
    own = [locum_adapt(m, images, config={"sap": {"steps": 2}}).model for m in (source, withdrawn)]
    features = source.extractor(torch.from_numpy(stack_images(images, source.manifest.form)))
    for without, model in ((source, withdrawn), own):
        for kind in ("prior", "decision_prior"):
            expected, found = (getattr(m.manifest.calibration, kind) for m in (without, model))
            assert found == pytest.approx((*expected, 0), abs=1e-4)
        expected, found = (m.probabilities(features) for m in (without, model))
        torch.testing.assert_close(found[:, :-1], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["guides", "tido"])
def test_labels_of_old_classes_do_not_silence_a_new_one(sites, lacking, adapt, tmp_path, method):
    site = sites / "source"
    five = listing(tmp_path / "five.txt", typical(lacking, images_of(site, "speckled"), 5))
    rows = [f"{path},{name}" for name in OLD for path in images_of(site, name)[:10]]
    table = listing(tmp_path / "labels.csv", ["image,label", *rows])
    config = listing(tmp_path / "config.toml", [f"increment.method = '{method}'"])
    flags = [f"--new-class=x={five}", "--labels", table, "--config", config]
    adapt(lacking, "a", *flags)
    assert warnings_of(tmp_path / "a") == []
    locum("export", tmp_path / "a", "--out", tmp_path / "a.onnx")
    assert recall(tmp_path / "a.onnx", site, "speckled", "x") >= 0.3


def test_bad_examples_are_named(sites, lacking, adapt, tmp_path):
    one = listing(tmp_path / "one.txt", images_of(sites / "source", "speckled")[:1])
    assert "NAME=DIR" in adapt(lacking, "a", f"--new-class={one}", status=2).stderr
    both = adapt(lacking, "a", f"--new-class=x={one}", f"--new-class=y={one}", status=2)
    assert "'x'" in both.stderr
    assert "'y'" in both.stderr
    assert not (tmp_path / "a").exists()

    two_kinds = [
        *images_of(sites / "source", "even")[:3],
        *images_of(sites / "source", "ringed")[:3],
    ]
    mixed = listing(tmp_path / "mixed.txt", two_kinds)
    adapt(lacking, "a", f"--new-class=x={mixed}")
    assert any(str(path) in text for path in two_kinds for text in warnings_of(tmp_path / "a"))


def test_suggest_groups_the_images_that_fit_no_class(tmp_path):
    """Each class is a tint under noise. Stripes put a picture twice as far off as is needed."""
    tints = np.array([[140, 110, 110], [110, 140, 110], [110, 110, 140], [120, 120, 120]])
    noise = np.random.default_rng(0).integers(-40, 41, (812, 32, 32, 3))
    pictures = (np.resize(tints, (812, 3))[:, None, None] + noise).astype(np.uint8)
    train(pictures[:600], list("abcd") * 150, config=UNTRAINED, out=tmp_path / "source")
    pictures[800:, :, np.arange(32) % 8 < 4] -= 70
    paths = [str(tmp_path / f"{number}.png") for number in range(212)]
    for path, picture in zip(paths, pictures[600:], strict=True):
        Image.fromarray(picture).save(path)
    foreign = paths[200:]
    locum("suggest", tmp_path / "source", tmp_path, "--out", tmp_path / "s.csv")
    _, *rows = csv.reader((tmp_path / "s.unfamiliar.csv").read_text("utf-8-sig").splitlines())
    assert set(foreign) <= {image for image, _ in rows}
    assert len(rows) < 2 * len(foreign)


@pytest.fixture
def study(hospitals, lacking):
    return hospitals("abc", lacking, source={"withhold": ["speckled"]})


def show(study, site, camera, name, count, **policy):
    examples = listing(study.sites[site].root / "new.txt", images_of(camera, "speckled")[:count])
    study.configure(site, policy, new_classes={name: examples}, promote="auto")


def newest(folder):
    """A model with another class need not agree with the one in use, and then waits."""
    store = ModelStore(folder)
    return store.open(store.index().newest)


def test_a_class_is_named_only_with_the_policy_and_enough_patients(study, sites):
    for count, policy, named in [
        (9, {}, {}),
        (10, {"classes": False}, None),
        (10, {"classes": True, "secure": True}, None),
        (10, {"secure": False}, {"spots": 10}),
    ]:
        show(study, "a", sites / "warm", "spots", count, **policy)
        assert answer(study.sites["a"], HelloRequest()).classes == named


def test_a_class_travels_once_approved_and_keeps_its_place(study, sites):
    study.configure("c", images=sites / "source", promote="auto")
    later, server = study.sites["c"], ["--dir", study.server.root]
    show(study, "a", sites / "warm", "Fine specks", 12)
    show(study, "b", sites / "cool", "finespecks", 10)
    study.run()
    assert newest(study.sites["a"]).classes == (*OLD, "Fine specks")
    assert newest(later).classes == OLD

    def speckled():
        results = newest(later).predict(images_of(sites / "source", "speckled", "test"))
        return np.mean([result.probabilities["Fine specks"] for result in results])

    locum("server", "approve", "Fine specks", *server)
    study.run()
    assert study.state.bundle.pooled_classes()["Fine specks"][0] == 22
    assert newest(later).classes == (*OLD, "Fine specks")
    assert speckled() > 0.05
    told = locum_adapt(study.state.bundle, sites / "source", case_mix=dict.fromkeys(OLD, 1))
    assert told.model.manifest.calibration.decision_prior[-1] < 0.01

    locum("server", "revoke", "a", "--yes", *server)
    study.run()
    assert newest(later).classes == (*OLD, "Fine specks")
    assert speckled() < 0.001


@pytest.mark.slow
def test_a_running_deployment_carries_a_class_and_takes_it_back(deployment, sites, lacking):
    root, speckled = deployment.root, images_of(sites / "warm", "speckled")
    study = [
        'source = { data = "source", withhold = ["speckled"] }',
        'sites = [{ name = "warm", rap = false }]',
        "sap.steps = 4",
        "federation.secure = true",
    ]
    deployment.init_server(lacking, listing(root / "study.toml", study))
    examples = listing(root / "examples.txt", speckled[:3])
    deployment.enrol("warm", f"--new-class=spots={examples}")
    deployment.configure("warm", "scan_seconds = 30.0", "scan_seconds = 1.0")
    deployment.enrol("cool")
    for name in ("server", "warm", "cool"):
        deployment.start(name)
    deployment.wait_for("server", "Visit 2")

    listing(examples, speckled[:12])
    deployment.wait_for("server", "warm offers new classes: spots")
    deployment.server("approve", "Spots")

    def examples_at_cool():
        model = load_bundle(root / "cool/adapted.safetensors").travelling()
        return model.pooled_classes().get("spots", [None])[0]

    deployment.wait_for("server", "Version 2: cool has adapted")
    assert examples_at_cool() == 12
    deployment.server("revoke", "warm", "--yes")
    deployment.wait_for("server", "Version 3: cool has adapted")
    assert examples_at_cool() == 0


@pytest.mark.slow
def test_a_later_sites_model_knows_the_volumes_that_earlier_sites_added(tmp_path):
    locum("demo", "--volumes", "--out", tmp_path, timeout=900)
    model, site = tmp_path / "sites/third/model.onnx", tmp_path / "data/third"
    assert Predictor(model).classes == ("advanced", "normal", "mild", "early")
    assert min(recall(model, site, name) for name in Predictor(model).classes) >= 0.5


def test_rap_carries_a_class_that_the_source_lacks(sites, lacking, adapt, tmp_path):
    examples = listing(tmp_path / "new.txt", images_of(sites / "source", "speckled")[:20])
    adapt(lacking, "own", f"--new-class=speckled={examples}", "--onward", tmp_path / "onward")
    settings = {"source": {"withhold": ["speckled"]}}
    federation = Federation(tmp_path, sites, tmp_path / "onward", **settings)
    coordinator = federation.coordinator
    before = coordinator.state.bundle.pooled_classes()["speckled"][1]
    assert federation.round().accepted

    bundle = coordinator.state.bundle
    moved = bundle.pooled_classes()["speckled"][1]
    pixels = torch.from_numpy(stack_images(list_images(examples), bundle.manifest.form))
    change = (bundle.extractor(pixels) - load_bundle(lacking).extractor(pixels)).mean(dim=0)
    assert (moved - before - change).norm() < change.norm()


@seeded(0)
def test_a_class_that_only_travelled_is_not_held_back_where_it_is_missed(lacking):
    source = load_bundle(lacking)
    beyond = source.guides.centre + 5 * (source.guides.means[2] - source.guides.centre)
    model = source.with_classes({"speckled": (500, beyond)})
    images = source.guides.draw(torch.arange(1000) % 2)
    doubting = replace(site_adapter(model), critical=()).fit(images).decision_prior_
    assert doubting[3] < 0.9 * doubting.max()
    shares = site_adapter(model).fit(images).decision_prior_
    assert shares[3] == shares.max()
