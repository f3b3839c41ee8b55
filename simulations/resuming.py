"""A simulation's folder resumes the same study on the same data, and nothing else."""

import hashlib
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.migrations.simulations import study_as_written
from locum.common.migrations.splits import spelled_as_released
from locum.common.system.files import write_file
from locum.simulations.simulation import Simulation

_FREE_TO_CHANGE = {"name", "score_on"}


def claim_folder(simulation: Simulation) -> None:
    def digest(study: dict[str, Any], spell: Callable[[ImageTable], str]) -> str:
        settings = {key: value for key, value in study.items() if key not in _FREE_TO_CHANGE}
        inputs = hashlib.sha256(to_json(settings))
        for number, (_, table) in enumerate(simulation.open_tables()):
            inputs.update(f"{', ' if number else '['}{spell(table)}".encode())
        inputs.update(b"]")  # as one list of them all would be spelled
        inputs.update(simulation.source.read_bytes() if simulation.source else b"")
        return inputs.hexdigest()

    marker, server = simulation.out / "inputs.sha256", simulation.server
    now = digest(simulation.plan.model_dump(mode="json"), _spelled)
    then = marker.read_text() if marker.exists() else None
    if then != now and (server.source.exists() or server.checkpoint.exists()):
        earlier = _stored_study(simulation)
        if not earlier or then != digest(earlier, spelled_as_released):
            raise InputError(
                f"{simulation.out} holds a run with other settings or data. Choose another --out. "
                f"To keep its source model, add --source {server.source}."
            )
    write_file(marker, now)


def _spelled(table: ImageTable) -> str:
    return ascii([(str(row.path), row.label, row.group, row.split) for row in table])


def _stored_study(simulation: Simulation) -> dict[str, Any] | None:
    server = simulation.server
    if not server.config_file.exists():
        return None
    given = simulation.plan.model_dump(mode="json", exclude_unset=True, exclude=_FREE_TO_CHANGE)
    return study_as_written(server.config_file, server.config.study.model_dump(mode="json"), given)
