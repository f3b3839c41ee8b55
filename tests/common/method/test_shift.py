"""The measure by which the guard tells another camera from another kind of image."""

import pytest
import torch

from locum.client.adapt.guard import check_images
from locum.common.method.guides import SourceGuides
from locum.common.method.seeding import seeded
from locum.common.method.shift import Shift, main_share

WIDTH = 400
DEVIATIONS = torch.arange(1, WIDTH + 1) ** -0.4
CAMERA = 1.5 * DEVIATIONS.norm() * torch.eye(WIDTH)[-1]


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def images(count, deviations=DEVIATIONS):
    return torch.randn(count, WIDTH) * deviations


def source(count):
    return SourceGuides.fit(images(count), torch.arange(count) % 2, 2, "")


@pytest.mark.parametrize("count", [40, 200, 2000])
def test_the_main_share_is_that_of_new_images_however_small_the_source(count):
    guides, new = source(count), images(4000)
    naive = (new @ guides.main_axes).square().sum() / new.square().sum()
    assert main_share(guides).item() == pytest.approx(naive.item(), rel=0.35)


@pytest.mark.parametrize("count", [24, 2000])
def test_another_camera_passes_and_another_kind_does_not(count):
    guides = source(count)
    assert check_images(Shift.measure(guides, images(100) + CAMERA)) is None
    assert check_images(Shift.measure(guides, images(100, DEVIATIONS.flip(0)) + CAMERA))


def test_a_few_stray_pictures_do_not_condemn_a_small_site():
    strays = images(3, 6 * DEVIATIONS.flip(0))
    site = torch.cat([images(30) + CAMERA, strays])
    assert check_images(Shift.measure(source(2000), site)) is None
