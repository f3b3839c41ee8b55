from importlib.metadata import version
from pathlib import Path

from locum.common.data.table import ImageTable, Row
from locum.common.model.provenance import settings_of, table_hash
from locum.common.study import Recipe


def table(*rows):
    return ImageTable([Row(Path(name), label, who, digest=d) for name, d, label, who in rows])


def test_a_tables_hash_follows_pixels_labels_and_grouping_but_no_name():
    first = table_hash(table("1xap", "2ybq", "3zbq"))
    assert table_hash(table("9zbr", "8xas", "7ybr")) == first
    for other in (("1wap", "2ybq", "3zbq"), ("1xbp", "2ybq", "3zbq"), ("1xap", "2ybp", "3zbq")):
        assert table_hash(table(*other)) != first


def test_no_folder_of_the_coordinator_travels_with_the_settings():
    recipe = Recipe.model_validate({"train": {"weights": "/home/someone/net.safetensors"}})
    assert settings_of(recipe, "train")["train.weights"] == "net.safetensors"


def test_a_source_model_records_how_it_was_made(bundle):
    [step] = bundle.manifest.provenance
    assert (step.command, step.seed, step.settings["train.steps"]) == ("train", 0, 200)
    assert step.versions["torch"] == version("torch")
    assert len(set(step.data.values())) == 2
