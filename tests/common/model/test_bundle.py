from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from locum import adapt
from locum.common.errors import InputError, LocumError
from locum.common.method.guides import SiteGuides
from locum.common.method.seeding import seeded
from locum.common.method.statistics import statistics_of
from locum.common.model.loading import load_bundle, load_shared
from locum.common.model.network import Network
from locum.common.model.tensors import write_tensors
from locum.common.system.files import replacing
from locum.export import Predictor
from locum.export.writing import onnx_file

SITE_NAMES = st.sampled_from(["a", "z", "Zürich", "st-marys", "7"])
NEW_CLASSES = st.lists(st.text('aé/ ,"<', max_size=5).map("x{}x".format), max_size=3, unique=True)


def visited(bundle, site="here"):
    features = torch.rand(40, bundle.extractor.width)
    guides = SiteGuides.fit(features, torch.arange(40) % 4, 4, bundle.guides.extractor, 5)
    return bundle.after_visit(site, bundle.head, guides)


def pooled(bundle, added):
    classes = (*bundle.classes, *added)
    features, labels = torch.rand(60, bundle.extractor.width), torch.arange(60) % len(classes)
    return bundle.with_pool(statistics_of(bundle.guides, features, labels, classes), 3)


def assert_comes_back_whole(bundle, path):
    bundle.save(path)
    loaded, features = load_bundle(path), bundle.travelling().guides.draw(torch.arange(4))
    assert (type(loaded), loaded.manifest) == (type(bundle), bundle.manifest)
    torch.testing.assert_close(loaded.tensors(), bundle.tensors(), atol=0, rtol=0)
    outputs = (model.classifier()(features) for model in (loaded, bundle))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-3)
    return loaded


@pytest.fixture(scope="module")
def own(sites, source_bundle):
    """A site's own model, with every part that a bundle can have."""
    with seeded(0):
        shared = pooled(visited(load_shared(source_bundle)), ["pooled"])
    examples = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    return adapt(shared, sites / "source", new_classes={"own": examples}, site="home").model


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("bundles") / "bundle"


@given(journey=st.lists(SITE_NAMES, max_size=6), added=st.none() | NEW_CLASSES)
def test_a_shared_model_comes_back_whole_from_any_journey(source_bundle, scratch, journey, added):
    bundle = load_shared(source_bundle)
    with seeded(0):
        for site in journey:
            bundle = visited(bundle, site)
        bundle = bundle if added is None else pooled(bundle, added)
        loaded = assert_comes_back_whole(bundle, scratch)
    last_visits = [site for n, site in enumerate(journey) if site not in journey[n + 1 :]]
    assert list(loaded.manifest.sites) == list(loaded.site_guides) == last_visits
    assert list(loaded.classes[4:]) == (added or [])


def test_a_sites_own_model_comes_back_whole_and_is_no_start_for_another(own, scratch):
    with seeded(0):
        assert assert_comes_back_whole(own, scratch).classes[4:] == ("pooled", "own")
    with pytest.raises(InputError, match="own bundle of home"):
        load_shared(scratch)


def spoiled(tensor):
    """With a value that is no number, or else with another type."""
    return tensor * torch.nan if tensor.is_floating_point() else tensor.double()


DAMAGE = {
    "missing": lambda name, tensor: {},
    "renamed": lambda name, tensor: {f"{name}x": tensor},
    "reshaped": lambda name, tensor: {name: tensor[None]},
    "spoiled": lambda name, tensor: {name: spoiled(tensor)},
    "repeated": lambda name, tensor: {name: tensor, f"x{name}": tensor},
}


@pytest.mark.parametrize("damage", DAMAGE)
@given(data=st.data())
def test_a_bundle_with_any_tensor_damaged_is_refused(own, scratch, damage, data):
    tensors = own.tensors()
    name = data.draw(st.sampled_from(sorted(tensors)))
    changed = DAMAGE[damage](name, tensors.pop(name))
    write_tensors(scratch, own.manifest, tensors | changed)
    with pytest.raises(InputError, match="not a usable bundle"):
        load_bundle(scratch)


@given(share=st.floats(0, 1, exclude_max=True))
def test_a_bundle_that_is_cut_short_anywhere_is_refused(source_bundle, scratch, share):
    whole = source_bundle.read_bytes()
    scratch.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match="not a whole safetensors file"):
        load_bundle(scratch)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("guides/extractor", "guides of the source describe another extractor"),
        ("sites/here/extractor", "guides of here describe another extractor"),
        ("extractor/tail.projection.up", "do not match the manifest's hash"),
    ],
)
def test_guides_of_another_extractor_are_refused(bundle, tmp_path, name, cause):
    bundle = visited(bundle)
    tensors = bundle.tensors()
    write_tensors(tmp_path / "b", bundle.manifest, {**tensors, name: tensors[name] + 1})
    with pytest.raises(InputError, match=cause):
        load_bundle(tmp_path / "b")


def test_a_newer_format_is_refused_by_name(bundle, tmp_path):
    newer = bundle.manifest.model_copy(update={"format_version": 99})
    write_tensors(tmp_path / "b", newer, bundle.tensors())
    with pytest.raises(InputError, match="format version 99"):
        load_bundle(tmp_path / "b")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with replacing(tmp_path / "file") as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    (tmp_path / "file").write_text("old")
    with pytest.raises(LocumError, match="No space left"):
        write_half()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_an_export_that_disagrees_with_pytorch_is_not_kept(
    bundle, source_model, tmp_path, monkeypatch
):
    changed = replace(bundle, guides=bundle.guides.around(bundle.guides.means + 0.5))
    monkeypatch.setattr(onnx_file, "Runtime", lambda *_: Predictor(source_model))
    with pytest.raises(LocumError, match="disagrees with PyTorch"):
        onnx_file.export_onnx(changed, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_an_images_score_does_not_depend_on_its_batch(bundle, source_model):
    images = torch.randint(256, (6, 32, 32, 3), dtype=torch.uint8)
    for run in (Network(bundle), lambda batch: Predictor(source_model).run(batch.numpy())):
        torch.testing.assert_close(run(images[:1])[0][0], run(images)[0][0], atol=1e-5, rtol=0)
