import random
from collections import Counter

import pytest

from locum.common.data.datasets import open_dataset
from locum.common.data.errors import DataError
from locum.common.data.splits import deal_groups

CLEAN = """image,label,group,split
images/a.jpg,mél,p1,train
images/b.jpg,nv,p2,val
images/c.jpg,nv,p3,test
"""
SAVED_FORMS = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "excel unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows": CLEAN.replace("/", "\\").replace("\n", "\r\n").encode("cp1252"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "title and empty rows": f"Labels, May\n\n{CLEAN},,,\n\n".encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "other header": CLEAN.replace("image,label,group,split", "Image ID,DX,Group,SPLIT").encode(),
    "bare names": CLEAN.replace("images/", "").replace(".jpg", "").encode(),
    "other case": CLEAN.replace("b.jpg", "B.JPG").replace("val", "Validation").encode(),
    "repeated row": (CLEAN + "images/a.jpg,mél,p1,train\n").encode(),
}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def read(root, content):
    touch(root, "images/a.jpg", "images/b.jpg", "images/c.jpg")
    (root / "labels.csv").write_bytes(content)
    return [(s.path.name, s.label, s.split) for s in open_dataset(root).samples]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    expected = [("a.jpg", "mél", "train"), ("b.jpg", "nv", "val"), ("c.jpg", "nv", "test")]
    assert read(tmp_path, SAVED_FORMS[form]) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("label", "finding"), "no header"),
        (CLEAN.replace("group", "label"), "two columns"),
        (CLEAN.replace("test", "holdout"), "line 4: the split is 'holdout'"),
        (CLEAN + "images/a.jpg,nv,p1,train\n", "lines 2 and 5"),
        (CLEAN.replace("mél", "melanoma, in situ"), "line 2: more cells"),
        (CLEAN.replace("mél", '"mel'), "quote"),
        (CLEAN.replace("images/", "elsewhere/"), "None of the images"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, content.encode())


def test_utf_8_is_never_taken_for_another_encoding(tmp_path):
    assert read(tmp_path, CLEAN.replace("mél", "醋堆皋干醋堆皋干醋").encode())[0][1].startswith(
        "醋堆"
    )


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    touch(tmp_path, "masks/a.png")
    with pytest.raises(DataError, match="could be"):
        read(tmp_path, b"image,label\na,nv\n")


def test_a_model_in_place_of_the_data_is_called_one(tmp_path):
    (tmp_path / "own.safetensors").write_bytes(bytes(16))
    with pytest.raises(DataError, match="is a model"):
        open_dataset(tmp_path / "own.safetensors")


def test_class_folders_match_by_name_and_keep_their_splits(tmp_path):
    touch(tmp_path, "train/Mel/a.jpg", "train/nv/deep/b.png", "valid/mel/c.jpg", "test/mel/d.jpg")
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("mel", "nv")
    assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [2, 1, 1]


def test_patients_stay_on_one_side_and_blank_ids_form_no_group(tmp_path):
    rows = [f"{i}.jpg,{'ab'[i % 2]},{f'P{i // 4}' if i < 200 else ''},{i}" for i in range(300)]
    touch(tmp_path, *(f"{i}.jpg" for i in range(300)))
    (tmp_path / "table.csv").write_text(
        "\n".join(["img_id,diagnostic,patient_id,lesion_id", *rows])
    )
    dataset = open_dataset(tmp_path / "table.csv")
    assert len({sample.group for sample in dataset.samples}) == 50 + 100
    assert dataset.straddling_groups() == []


@pytest.mark.parametrize("seed", range(5))
def test_dealt_splits_keep_the_shares_of_each_class_whatever_the_row_order(seed):
    draw = random.Random(seed)
    labels = {str(group): draw.choices("abc", [10, 3, 1])[0] for group in range(400)}
    members = [pair for pair in labels.items() for _ in range(draw.randint(1, 3))]
    splits = deal_groups(members)
    assert splits == deal_groups(draw.sample(members, len(members)))
    for name in "abc":
        counts = Counter(splits[group] for group, label in members if label == name)
        assert counts["test"] == pytest.approx(0.2 * counts.total(), abs=4)


def splits_of(root, rows, header="image,label,patient", **options):
    touch(root, *(row.split(",")[0] for row in rows))
    (root / "labels.csv").write_text("\n".join([header, *rows]))
    return {s.path.name: s.split for s in open_dataset(root, **options).samples}


def test_a_split_depends_on_its_group_alone(tmp_path):
    rows = [f"{n}.png,{'abc'[n % 3]},P{n}" for n in range(600)]
    everything = splits_of(tmp_path, rows)
    assert splits_of(tmp_path, rows[7:300]).items() <= everything.items()
    assert splits_of(tmp_path, rows, "image,label,group") == everything
    shares = {name: count / 600 for name, count in Counter(everything.values()).items()}
    assert shares == pytest.approx({"train": 0.6, "val": 0.2, "test": 0.2}, abs=0.05)


def test_both_rules_draw_what_they_always_have(tmp_path):
    """Stored models rely on these. The dealt ones were drawn with Locum 0.1."""
    rows = [f"x/{n}.png,{'ab'[n % 2]},{f'0{n}' if n < 6 else ''}" for n in range(12)]
    for rule, expected in {
        "dealt": "val train train val test train train train train train train test",
        "hashed": "test train val train train test test train train train train train",
    }.items():
        assert " ".join(splits_of(tmp_path, rows, split_rule=rule).values()) == expected


def test_a_class_that_a_split_lacks_is_named(tmp_path):
    rows = [f"{n}.png,common,P{n}" for n in range(30)]
    validating = next(name for name, split in splits_of(tmp_path, rows).items() if split == "val")
    splits_of(tmp_path, [*rows, f"rare.png,rare,P{validating.removesuffix('.png')}"])
    [gap] = open_dataset(tmp_path).gaps()
    assert "'rare' has no training image" in gap
