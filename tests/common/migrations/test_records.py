"""The steps between a record's versions."""

import json
import pkgutil

import pytest

from locum.common.config import parse_stored, read_stored
from locum.common.errors import InputError
from locum.common.migrations.records import STEPS
from locum.common.model.manifest import Manifest
from locum.common.record import Record
from locum.common.report.results import Results
from locum.server.folder import ServerFolder
from tests.common.migrations.archive import RELEASES, from_release, leaves


class Inner(Record):
    format_version: int = 3
    millimetres: int


class Outer(Record):
    format_version: int = 1
    parts: list[Inner]


@pytest.fixture
def read_parts(monkeypatch):
    steps = [
        lambda old: {"format_version": 2, "centimetres": 100 * old["metres"]},
        lambda old: {"format_version": 3, "millimetres": 10 * old["centimetres"]},
    ]
    monkeypatch.setitem(STEPS, f"{__name__}.Inner", steps)
    return lambda *parts: (
        parse_stored(Outer, json.dumps({"format_version": 1, "parts": parts}), "outer.json").parts
    )


@pytest.mark.parametrize("name", STEPS)
def test_the_steps_name_a_record_and_reach_its_version(name):
    assert pkgutil.resolve_name(name).model_fields["format_version"].default == len(STEPS[name]) + 1


def test_a_record_within_another_takes_the_steps_that_it_lacks(read_parts):
    parts = read_parts(
        {"format_version": 1, "metres": 2},
        {"format_version": 2, "centimetres": 200},
        {"format_version": 3, "millimetres": 2000},
    )
    assert parts == [Inner(millimetres=2000)] * 3


@pytest.mark.parametrize("version", [1, 4, 0, -1, "2", None])
def test_a_record_that_is_not_of_its_version_is_refused(read_parts, version):
    with pytest.raises(InputError, match=r"outer\.json.*format version"):
        read_parts({"format_version": version, "millimetres": 2000})


@from_release(*RELEASES)
def test_a_stored_study_keeps_each_setting_that_still_exists(stored):
    server = ServerFolder(stored / "mid-rap/server")
    then = leaves(json.loads(server.config_file.read_text())["study"])
    now = leaves(server.config.study.model_dump(mode="json"))
    kept = then.keys() & now.keys()
    assert {("model", "backbone"), ("rap", "rounds"), ("sap", "steps"), ("train", "steps")} <= kept
    assert {at: now[at] for at in kept} == {at: then[at] for at in kept}


@from_release(*RELEASES)
def test_results_are_written_again_in_today_s_formats(stored):
    results = read_stored(Results, stored / "results.json")
    assert (
        results.history.manifest.format_version == Manifest.model_fields["format_version"].default
    )
    assert parse_stored(Results, results.model_dump_json(), "again") == results
