"""`locum evaluate` and `locum.evaluate`, on a model that names a picture's strongest colour."""

import json
import re
import runpy

import numpy as np
import pytest
from PIL import Image

from locum.common.data.form import Form
from locum.common.data.images import read_image
from locum.common.data.table import Row, image_digest
from locum.common.errors import InputError
from locum.common.scoring.learned_from import LearnedFrom, image_marks
from locum.common.scoring.scores import NOT_CLASSIFIED
from locum.evaluation import evaluate
from tests.export import colours
from tests.support import SHARED, locum, needs_shared

NAMES = ("red", "green", "blue")


def picture(number):
    """Each is different, and the classes take turns."""
    colour = np.roll([250, 10 + number, 10], number % 3)
    return np.full((colours.SIZE, colours.SIZE, 3), colour, np.uint8)


def write_model(path, **entries):
    path.write_bytes(colours.model(**entries))
    return path


def digests_of(folder, images):
    return [image_digest(read_image(folder / name, Form(colours.SIZE))) for name in images]


def taught(folder, images, patient=""):
    rows = [Row(folder, patient=patient, digest=each) for each in digests_of(folder, images)]
    learned = LearnedFrom().remembering(rows)
    return write_model(folder / "taught.onnx", learned_from=learned.model_dump())


def as_json(*arguments):
    return json.loads(locum("evaluate", *arguments, "--json").stdout)


def write_cases(folder, cases):
    """A table of plain pictures, from so many of each label and colour. No two are the same."""
    rows = ["image,label"]
    for (label, colour), count in cases.items():
        for _ in range(count):
            pixels = np.full((colours.SIZE, colours.SIZE, 3), colour, np.uint8)
            pixels[0, 0] = len(rows)
            Image.fromarray(pixels).save(folder / f"{len(rows)}.png")
            rows.append(f"{len(rows)}.png,{label}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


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
    worse = evaluate(muddled, data, in_use=good)
    gain = worse.gains["in_use"]
    assert (worse.images, worse.patients, worse.verdict) == (60, 30, "worse")
    assert (round(gain.difference.value, 1), gain.worse_classes) == (-66.7, ["green", "red"])
    assert all(sentence in printed for sentence in worse.sentences())
    assert (printed.count("-66.7"), printed.count("-100.0")) == (1, 2)
    assert evaluate(muddled, data).objection  # It scores as chance does.

    found = as_json(good, data, "--source", muddled)
    assert (found["verdict"], found["balanced_accuracy"], found["images"]) == ("better", 100, 60)


def test_a_rare_class_counts_as_much_as_a_common_one_wherever_the_figure_is_shown(tmp_path):
    table = write_cases(tmp_path, {("nv", colours.RED): 30, ("mel", colours.RED): 5})
    model = write_model(tmp_path / "model.onnx", classes=("nv", "mel", "bcc"))
    assert re.search(r"this model +(\S+)", locum("evaluate", model, table).stdout)[1] == "50.0"
    found = as_json(model, table)
    figures = found["comparison"]["figures"]["candidate"]
    assert found["balanced_accuracy"] == figures["balanced_accuracy"]["value"] == 50
    assert evaluate(model, table).candidate.metrics.balanced_accuracy == 50


@pytest.fixture
def strange(tmp_path):
    """Of the blue pictures, four are so dark that they pass for pictures of another kind."""
    cases = {("red", colours.RED): 12, ("red", colours.GREEN): 3, ("green", colours.GREEN): 2}
    cases |= {("blue", colours.BLUE): 6, ("blue", colours.FOREIGN): 4, ("grey", colours.RED): 1}
    return write_model(tmp_path / "model.onnx"), write_cases(tmp_path, cases)


def test_a_picture_of_another_kind_is_an_error_only_of_the_model_under_test(strange):
    model, table = strange
    found = evaluate(model, table, source=model, in_use=model)
    assert found.candidate.confusion["blue"] == {"blue": 6, NOT_CLASSIFIED: 4}
    assert [each.sensitivity["blue"].value for each in found.figures.values()] == [60, 100, 100]
    assert found.candidate.balanced_accuracy.value == pytest.approx((80 + 100 + 60 + 0) / 4)


@needs_shared
def test_the_independent_scorer_agrees_on_what_a_workstation_predicts(strange, tmp_path):
    model, table = strange
    locum("predict", model, tmp_path, "--out", tmp_path / "p.csv")
    score = runpy.run_path(str(SHARED / "tools/score.py"))["score"]
    expected, found = score(tmp_path / "p.csv", table, least=1), as_json(model, table)
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=0.011)


def test_repeated_rows_count_once_by_a_path_and_in_lists(data):
    model, table = (
        write_model(data / "model.onnx", classes=("red", "blue", "green")),
        data / "t.csv",
    )
    rows = [(f"{n}.png", NAMES[n % 3]) for n in range(12) for _ in range(1 if n % 3 else 4)]
    table.write_text("\n".join(map(",".join, [("image", "label"), *rows])))
    listed = evaluate(model, [data / name for name, _ in rows], [label for _, label in rows])
    assert listed == evaluate(model, table)
    assert (listed.images, round(listed.candidate.accuracy.value)) == (12, 33)


def test_only_val_scores_the_images_that_calibrated_a_source_model(data):
    trained, calibrated = (image_marks(digests_of(data, [name])) for name in ("1.png", "0.png"))
    model = write_model(data / "source.onnx", trained_on=trained, calibrated_on=calibrated)
    found = evaluate(model, data)
    assert (found.images, found.left_out.learned_from, found.knows_its_source) == (56, 2, True)
    assert evaluate(model, data, split="test").images == 56
    assert evaluate(write_model(data / "plain.onnx"), data, source=model).images == 56
    table = data / "labels.csv"
    table.write_text(re.sub(r"(,00[012]),test", r"\1,val", table.read_text()))
    assert evaluate(model, data, split="val").images == 4  # Patient 1 trained it.
    # As an earlier release's model, which has since taken along a site's examples.
    assert not evaluate(write_model(model, trained_on=trained), data).knows_its_source


def test_an_image_that_gave_a_label_is_known_under_another_name_and_takes_its_patient(data):
    Image.open(data / "1.png").save(data / "elsewhere.bmp")
    model = taught(data, ["elsewhere.bmp"], "2")
    found = evaluate(model, data)
    assert (found.images, found.patients) == (56, 28)
    assert (found.left_out.learned_from, found.left_out.same_patients) == (1, 3)
    assert str(found.left_out) in found.sentences()
    assert evaluate(write_model(data / "plain.onnx"), data, in_use=model).images == 56


def test_a_patient_whose_label_came_from_another_split_is_left_out(data):
    found = evaluate(taught(data, ["0.png"]), data, split="test")
    assert (found.images, found.left_out.same_patients) == (58, 1)


def test_with_nothing_but_taught_images_it_refuses(data):
    with pytest.raises(InputError, match=r"\b60\b"):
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
    assert (found.images, found.patients, found.unnamed) == (30, 1, 30)


def test_an_unreadable_image_is_counted_and_changes_the_exit_status(data):
    (data / "5.png").write_text("damaged")
    done = locum("evaluate", write_model(data / "model.onnx"), data, "--json", status=1)
    found = json.loads(done.stdout)
    assert (found["images"], found["unreadable"]) == (59, 1)
    assert "5.png" in done.stderr
