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
        sheets = (255 * torch.rand(4, 16, 16, 3)).repeat(1, 4, 4, 1)
        changed = augment(sheets, "geometric", tiles=4)
    assert not torch.allclose(changed, sheets, atol=1)
    torch.testing.assert_close(changed, changed[:, :16, :16].repeat(1, 4, 4, 1), atol=1e-2, rtol=0)
