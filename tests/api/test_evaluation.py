"""`locum evaluate` and `locum.evaluate`, on a model that names a picture's strongest colour."""

import json

import numpy as np
import pytest
from PIL import Image

from locum.common.data.form import Form
from locum.common.data.images import read_image
from locum.common.errors import InputError
from locum.common.scoring.learned_from import LearnedFrom, image_digest
from locum.evaluation import evaluate
from tests.export import colours
from tests.support import locum

NAMES = ("red", "green", "blue")


def picture(number):
    """Each is different, and the classes take turns."""
    colour = np.roll([250, 10 + number, 10], number % 3)
    return np.full((colours.SIZE, colours.SIZE, 3), colour, np.uint8)


def write_model(path, **entries):
    path.write_bytes(colours.model(**entries))
    return path


def taught(folder, images, patients=()):
    digests = [image_digest(read_image(folder / name, Form(colours.SIZE))) for name in images]
    learned = LearnedFrom().remembering(digests, patients)
    return write_model(folder / "taught.onnx", learned_from=learned.model_dump())


@pytest.fixture
def data(tmp_path):
    """Sixty pictures of thirty patients. Picture 0 alone is not in the test split."""
    rows = ["image,label,patient,split"]
    for number in range(60):
        Image.fromarray(picture(number)).save(tmp_path / f"{number}.png")
        split = "test" if number else "val"
        rows.append(f"{number}.png,{NAMES[number % 3].upper()},{number % 30:03},{split}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return tmp_path


def test_the_command_gives_a_verdict_and_marks_the_classes_that_got_worse(data):
    good = write_model(data / "good.onnx")
    muddled = write_model(data / "muddled.onnx", classes=("green", "red", "blue"))
    printed = locum("evaluate", muddled, data, "--in-use", good).stdout
    assert "On 60 images of 30 patients" in printed
    assert "Worse than the model in use: -66.7 points" in printed
    assert printed.count("WORSE -100.0") == 2
    assert "no better than chance" in printed

    found = json.loads(locum("evaluate", good, data, "--source", muddled, "--json").stdout)
    assert (found["verdict"], found["balanced_accuracy"], found["images"]) == ("better", 100, 60)


def test_an_image_that_gave_a_label_is_known_under_another_name_and_takes_its_patient(data):
    Image.open(data / "1.png").save(data / "elsewhere.bmp")
    model = taught(data, ["elsewhere.bmp"], ["patient 2"])
    found = evaluate(model, data)
    assert (found.images, found.patients) == (56, 28)
    assert "1 that a model learned from, 3 more of the same patients" in found.sentences()[-1]
    assert evaluate(write_model(data / "plain.onnx"), data, in_use=model).images == 56


def test_a_patient_whose_label_came_from_another_split_is_left_out(data):
    found = evaluate(taught(data, ["0.png"]), data, split="test")
    assert (found.images, found.left_out.same_patients) == (58, 1)


def test_with_nothing_but_taught_images_it_refuses(data):
    with pytest.raises(InputError, match=r"No image is left.* 60 that a model learned from"):
        evaluate(taught(data, [f"{number}.png" for number in range(60)]), data)


def test_paths_arrays_and_pil_images_score_alike(data):
    model = taught(data, ["1.png"])
    arrays = np.stack([picture(number) for number in range(60)])
    labels, patients = np.array(NAMES * 20), np.arange(60) % 30
    expected = evaluate(model, data).figures
    for images in (arrays, map(Image.fromarray, arrays), [data / f"{n}.png" for n in range(60)]):
        assert evaluate(model, images, labels, patients=patients).figures == expected
    with pytest.raises(InputError, match="60 images and 59 labels"):
        evaluate(model, arrays, labels[1:])
    with pytest.raises(InputError, match="Image 1 has no label"):
        evaluate(model, arrays[:2], ["red", np.nan])


def test_copies_of_one_image_are_one_patient(data):
    found = evaluate(write_model(data / "model.onnx"), [picture(0)] * 30, ["red"] * 30)
    assert (found.images, found.patients) == (30, 1)
    assert "30 images name no patient" in found.sentences()[-1]


def test_an_unreadable_image_is_counted_and_changes_the_exit_status(data):
    (data / "5.png").write_text("damaged")
    done = locum("evaluate", write_model(data / "model.onnx"), data, status=1)
    assert "1 that could not be read" in done.stdout
