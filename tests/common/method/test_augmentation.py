import pytest
import torch

from locum.common.method.augmentation import augment
from locum.common.method.seeding import seeded


@pytest.mark.parametrize(("preset", "kept"), [("radiograph", True), ("strong", False)])
def test_a_radiograph_stays_grey_and_keeps_its_sides(preset, kept):
    images = torch.full((64, 32, 32, 3), 40, dtype=torch.uint8)
    images[:, :16, :16] = 200
    with seeded(0):
        changed = augment(images, preset)
    assert changed.std(dim=0).mean() > 5
    assert bool(changed.std(dim=3).max() < 1e-3) == kept
    assert bool((changed[:, 8, 8] > changed[:, 8, 24] + 20).all()) == kept


def test_a_volumes_slices_move_alike():
    with seeded(0):
        volumes = (255 * torch.rand(4, 1, 16, 16, 3)).repeat(1, 3, 1, 1, 1)
        changed = augment(volumes, "radiograph")
    assert not torch.allclose(changed, volumes, atol=1)
    assert (changed == changed[:, :1]).all()
