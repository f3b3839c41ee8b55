import shutil

import pytest
import torch

from locum.client.data.feature_cache import Encoder, FeatureCache
from locum.common.data.folders import list_images
from locum.common.data.form import Form


class Counting:
    def __init__(self):
        self.images = 0

    def __call__(self, batch):
        self.images += len(batch)
        return batch.float().mean(dim=(1, 2))


@pytest.fixture
def folder(sites, tmp_path):
    (tmp_path / "images").mkdir()
    for path in list_images(sites / "warm")[:10]:
        shutil.copy(path, tmp_path / "images" / f"secret-{path.name}")
    return tmp_path / "images"


def encode(folder, fingerprint="one", limit=None):
    network, cache = Counting(), FeatureCache(folder.parent / "cache.sqlite")
    encoder = Encoder("features", fingerprint, Form(32), network, torch.float32)
    return cache.encode(list_images(folder), encoder, limit), network.images


def test_only_new_or_changed_images_are_computed(folder, sites):
    first, computed = encode(folder)
    assert computed == 10
    again, computed = encode(folder)
    assert computed == 0
    assert torch.equal(again.values, first.values)

    shutil.copy(sites / "cool/images/0000.jpg", folder / "secret-0000.jpg")
    (folder / "secret-0001.jpg").unlink()
    changed, computed = encode(folder)
    assert (len(changed.values), computed) == (9, 1)
    assert encode(folder, fingerprint="another")[1] == 9


def test_names_and_copies_do_not_matter_and_no_name_is_stored(folder):
    before, _ = encode(folder)
    (folder / "secret-0000.jpg").rename(folder / "z.jpg")
    shutil.copy(folder / "z.jpg", folder / "copy.jpg")
    after, _ = encode(folder)
    assert torch.equal(after.values, before.values)
    assert after.copies == 1
    assert b"secret" not in (folder.parent / "cache.sqlite").read_bytes()


def test_a_limit_bounds_the_work_and_the_result_and_takes_the_same_images_again(folder):
    first, computed = encode(folder, limit=4)
    assert (len(first.values), computed) == (4, 4)
    again, computed = encode(folder, limit=4)
    assert (again.digests, computed) == (first.digests, 0)
