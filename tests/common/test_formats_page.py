"""The manual's page of formats keeps up with the records."""

import pytest

from locum.common.model.manifest import Manifest
from locum.common.protocol.audit import Entry
from locum.common.report.results import Results
from tests.support import ROOT


@pytest.mark.parametrize(
    ("heading", "record"),
    [("Manifest", Manifest), ("results.json", Results), ("Audit log", Entry)],
)
def test_every_field_is_listed(heading, record):
    page = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    section = page.split(f"## {heading}\n")[1].split("\n## ")[0]
    fields = {*record.model_fields, *record.model_computed_fields} - {"format_version", "format_1"}
    assert [name for name in fields if f"`{name}`" not in section] == []
