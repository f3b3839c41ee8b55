import shutil

import pytest
import torch

from locum.client.data.feature_cache import FeatureCache, encode_in_memory
from locum.common.data.folders import list_images
from locum.common.data.form import Form
from locum.common.method.encoder import Encoder
from locum.common.method.extractor import Extractor
from locum.common.method.tail import ProjectionTail
from locum.common.model import activations


def counted(module):
    """A list that gains an entry for each image that the module is given."""
    images = []
    module.register_forward_pre_hook(lambda _, inputs: images.extend(inputs[0]))
    return images


def extractor(std=1, centre=0):
    colour = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    made = Extractor(Encoder(colour, Form(32), std=[std] * 3), ProjectionTail(3))
    made.tail.centre += centre
    assert made.encoder.shape == (3,)
    return made


@pytest.fixture
def folder(sites, tmp_path):
    (tmp_path / "images").mkdir()
    for path in list_images(sites / "warm")[:10]:
        shutil.copy(path, tmp_path / "images" / f"secret-{path.name}")
    return tmp_path / "images"


def encode(folder, **network):
    """The features, and how many images went through the encoder and through the tail."""
    model, cache = extractor(**network), FeatureCache(folder.parent / "cache.sqlite")
    passes = counted(model.encoder), counted(model.tail)
    return cache.encode(list_images(folder), model), tuple(map(len, passes))


def test_only_new_or_changed_images_are_computed(folder, sites):
    first, computed = encode(folder)
    assert computed == (10, 10)
    again, computed = encode(folder)
    assert computed == (0, 0)
    assert torch.equal(again.values, first.values)

    shutil.copy(sites / "cool/images/0000.jpg", folder / "secret-0000.jpg")
    (folder / "secret-0001.jpg").unlink()
    changed, computed = encode(folder)
    assert (len(changed.values), computed) == (9, (1, 1))
    assert encode(folder, std=2)[1] == (9, 9)


def test_names_and_copies_do_not_matter_and_no_name_is_stored(folder):
    before, _ = encode(folder)
    (folder / "secret-0000.jpg").rename(folder / "z.jpg")
    shutil.copy(folder / "z.jpg", folder / "copy.jpg")
    after, computed = encode(folder)
    assert computed == (0, 0)
    assert torch.equal(after.values, before.values)
    assert after.copies == 1
    assert b"secret" not in (folder.parent / "cache.sqlite").read_bytes()


def test_a_new_tail_spares_the_encoder_and_an_earlier_one_is_remembered(folder):
    encode(folder)
    moved, computed = encode(folder, centre=1)
    assert computed == (0, 10)
    direct = encode_in_memory({path: path for path in list_images(folder)}, extractor(centre=1))
    torch.testing.assert_close(moved.values, direct.values)
    assert encode(folder)[1] == (0, 0)
    for centre in range(activations.KEPT_TAILS):
        encode(folder, centre=2 + centre)
    assert encode(folder)[1] == (0, 10)


def test_beyond_the_room_for_activations_a_new_tail_reads_the_files_again(folder, monkeypatch):
    monkeypatch.setattr(activations, "MOST_BYTES", 4 * 12)
    first, _ = encode(folder)
    moved, computed = encode(folder, centre=1)
    assert computed == (6, 10)
    torch.testing.assert_close(moved.values, first.values - 1)


def test_an_image_that_is_gone_leaves_nothing_behind(folder):
    encode(folder)
    (cache := FeatureCache(folder.parent / "cache.sqlite")).keep_only(list_images(folder)[:3])
    with cache.database() as database:
        assert database.execute("SELECT count(DISTINCT image) FROM outputs").fetchone() == (3,)


def test_a_sample_bounds_the_work_and_takes_the_same_images_again(folder):
    encoder, cache = extractor().encoder, FeatureCache(folder.parent / "cache.sqlite")
    passes = counted(encoder)
    first, again = (cache.sample(list_images(folder), encoder, 4) for _ in range(2))
    assert (first.values.shape, len(passes)) == ((4, 3), 4)
    assert again.digests == first.digests
