from pathlib import Path

import pytest
import torch
from torch.nn import functional

from locum.common.data.form import Form
from locum.common.data.opening import open_table
from locum.common.data.table import ImageTable, Row
from locum.common.method.augmentation import augment
from locum.common.method.seeding import seeded
from locum.server.training.augmentation_choice import choose_augmentation
from locum.server.training.source_data import Examples
from tests.support import SHARED, needs_shared

ORANGE, GREY = (1.0, 0.5, 0.25), (1.0, 1.0, 1.0)


def pictures(tint, angles):
    """A textured disc on black, with one bright spot in the direction of each angle."""
    y, x = torch.meshgrid(*2 * [torch.linspace(-1, 1, 64)], indexing="ij")
    across, down = (0.6 * part[:, None, None] for part in (angles.cos(), angles.sin()))
    spot = (-((x - across) ** 2 + (y - down) ** 2) / 0.02).exp()
    texture = functional.interpolate(torch.rand(len(angles), 1, 16, 16), 64, mode="bilinear")[:, 0]
    light = (110 + 40 * texture + 100 * spot) * (x**2 + y**2 < 1)
    return (light[..., None] * torch.tensor(tint)).byte()


def chosen(images):
    table = ImageTable([Row(Path(str(n)), digest=str(n)) for n in range(len(images))])
    return choose_augmentation(Examples(images, torch.zeros(len(images)), table)).preset


def test_grey_is_not_stained_and_a_fixed_layout_is_not_turned():
    with seeded(0):
        anywhere = 2 * torch.pi * torch.rand(60)
        left_or_right = torch.pi * (torch.arange(60) % 2) + 0.15 * torch.randn(60)
        assert chosen(pictures(ORANGE, anywhere)) == "strong"
        assert chosen(pictures(ORANGE, left_or_right)) == "upright"
        scans = pictures(GREY, anywhere)
    scans[:, :4, :12] = torch.tensor([255, 255, 0])  # a caliper's label
    scans[:8, 20:44, 20:44] = torch.tensor([200, 0, 0])  # Doppler
    assert chosen(scans) == "radiograph"


def test_an_upright_copy_keeps_its_sides_and_the_order_of_its_colours():
    with seeded(0):
        copies = augment(pictures(ORANGE, torch.zeros(64)), "upright")
    assert (copies[:, 24:40, 44:56].mean((1, 2, 3)) > copies[:, 24:40, 8:20].mean((1, 2, 3))).all()
    assert (copies.mean((1, 2)).diff() < 0).all()
    assert copies.mean((1, 2)).std(dim=0).min() > 2


@needs_shared
@pytest.mark.parametrize(
    ("site", "preset"),
    [("chest/guangzhou", "radiograph"), ("blood/barcelona", "strong"), ("skin/vienna", "strong")],
)
def test_real_sources(site, preset):
    table = open_table(SHARED / site)
    _, pixels = table.at(range(0, len(table), len(table) // 200)).read(Form(126), "")
    assert chosen(torch.from_numpy(pixels)) == preset
