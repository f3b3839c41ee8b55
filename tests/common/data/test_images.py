import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from locum.common.data.errors import ImageError
from locum.common.data.folders import list_images
from locum.common.data.form import Form
from locum.common.data.images import read_image, read_images, stack_images


@pytest.fixture
def photo():
    coarse = np.random.default_rng(0).integers(0, 256, (4, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((90, 60), Image.Resampling.BICUBIC)


def pixels(image, path, **options):
    image.save(path, **options)
    return read_image(path, Form(32)).astype(int)


def test_a_sideways_photo_is_turned_upright(photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = pixels(photo.transpose(Image.Transpose.ROTATE_90), tmp_path / "b.png", exif=exif)
    assert np.array_equal(sideways, pixels(photo, tmp_path / "a.png"))


@pytest.mark.parametrize(
    ("mode", "name"), [("RGBA", "a.png"), ("CMYK", "a.jpg"), ("RGB", "A.JPEG")]
)
def test_every_colour_mode_gives_the_same_three_channels(photo, tmp_path, mode, name):
    found = pixels(photo.convert(mode), tmp_path / name, quality=98, subsampling=0)
    assert np.abs(found - pixels(photo, tmp_path / "reference.png")).mean() < 3


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_grey_is_not_clipped(tmp_path, white):
    ramp = np.tile(np.linspace(0, 1, 32), (32, 1))
    found = pixels(Image.fromarray((white * ramp).astype(np.uint16)), tmp_path / "a.png")
    assert np.abs(found[..., 0] - 255 * ramp).max() <= 1


def test_each_bad_file_is_named_with_its_cause_and_the_rest_go_on(photo, tmp_path):
    photo.save(tmp_path / "good.jpg")
    whole = (tmp_path / "good.jpg").read_bytes()
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", 10_000, 10_000, 8, 2, 0, 0, 0), b"IDAT")
    huge = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )
    causes = {
        "truncated": whole[:-300],
        "empty": b"",
        "not a JPEG": b"text",
        "million pixels": huge,
    }
    for cause, content in causes.items():
        (tmp_path / f"{cause}.jpg").write_bytes(content)

    names = [*causes, "No such file", "good"]
    *errors, good = read_images([tmp_path / f"{name}.jpg" for name in names], Form(32))
    assert good.shape == (32, 32, 3)
    for name, error in zip(names[:-1], errors, strict=True):
        assert isinstance(error, ImageError)
        assert name in error.cause


def test_clutter_is_passed_over_and_a_link_loop_ends(tmp_path):
    for name in ("a/x.JPG", "a/._x.jpg", "a/Thumbs.db", "notes.txt", ".cache/y.png", "b/z.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a/x.JPG", tmp_path / "b/z.png"]


def test_an_image_in_memory_gives_its_files_pixels(photo, tmp_path):
    expected, array = pixels(photo, tmp_path / "a.png"), np.asarray(photo)
    forms = [str(tmp_path / "a.png"), photo, array, array / 255, np.asarray(photo.convert("RGBA"))]
    assert (stack_images(forms, Form(32)) == expected).all()
    assert stack_images(array, Form(32)).shape == (1, 32, 32, 3)
    assert stack_images(np.stack([array] * 2), Form(32)).shape == (2, 32, 32, 3)
    for grey in (array[..., 0], array[..., 0] * np.uint16(16)):
        expected = pixels(Image.fromarray(grey), tmp_path / "grey.png")
        forms = [grey, grey[..., None], Image.fromarray(grey)]
        assert (stack_images(forms, Form(32)) == expected).all()


def test_a_pil_image_is_turned_upright_and_left_as_it_was(photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    expected = pixels(photo, tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as opened:
        assert np.array_equal(read_image(opened, Form(32)), expected)
        assert opened.size == photo.size


def test_an_array_that_its_owner_reuses_is_read_in_time():
    def frames(buffer):
        for value in range(20):
            buffer[:] = value
            yield buffer

    found = stack_images(frames(np.empty((8, 8), np.uint8)), Form(4))
    assert found[:, 0, 0, 0].tolist() == list(range(20))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 8, 8), np.uint8), "shape"),
        (np.full((8, 8, 3), 200.0), "float64"),
        (np.full((8, 8), np.nan), "float64"),
        (np.zeros((8, 8), int), "int64"),
        (None, "no path"),
    ],
)
def test_an_array_that_is_in_doubt_is_refused(photo, image, cause):
    with pytest.raises(ImageError, match=f"<image 1>: .*{cause}"):
        stack_images([photo, image], Form(32))
