"""Naming the settings that a command was given and cannot apply.

One file may serve every command, so such a setting is no error. None is passed over in silence.
"""

import logging
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Literal

from locum.common.model.provenance import settings_of
from locum.common.record import Record
from locum.common.study import Recipe, Study

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest

log = logging.getLogger(__name__)

Command = Literal["train", "import", "adapt", "simulate", "server init"]

_LATER = "rap.* sap.* increment.*"
_TRAINING = "model.* train.*"
_DESCRIBING = "!train.titles !train.alerts"
_TRAINED = "the model is trained already. Give that to `locum train`"

# By command, the patterns of its unused settings, and why. A `!` marks an exception.
_UNUSED: Mapping[Command, Mapping[str, str]] = {
    "train": {_LATER: "nothing is adapted yet. Give that to `locum adapt`, or put it in a study"},
    "import": {
        f"{_TRAINING} {_DESCRIBING} !train.augmentation !train.head_share": "nothing is trained",
        _LATER: "nothing is adapted yet. Give that to `locum adapt`, or put it in a study",
    },
    "adapt": {f"{_TRAINING} {_DESCRIBING}": _TRAINED, "rap.*": "a lone site has no rounds"},
    "simulate": {_TRAINING: _TRAINED, "sites.required": "every site is there"},
    "server init": {
        _TRAINING: _TRAINED,
        "score_on sites.data sites.labels sites.new_classes sites.secure sites.budget": (
            "a real hospital chooses its own data and policy, with `locum site init`"
        ),
    },
}


def warn_of_unused(
    command: Command, recipe: Recipe, model: "Manifest | None" = None, *, adds_classes: bool = True
) -> None:
    """`model` is the one that the command starts from. What is true of it already is not named.

    `adds_classes` says whether any site may give examples of a class that the source lacks.
    """
    given, in_force = dict(_given(recipe)), _in_force(model) if model else {}
    causes = dict(_UNUSED[command])
    if command == "simulate" and not model:
        del causes[_TRAINING]
    if command in ("simulate", "server init") and isinstance(recipe, Study) and not recipe.rounds:
        causes["rap.* !rap.rounds" if recipe.rap.rounds == 0 else "rap.*"] = (
            "the study has no rounds, or no site that takes part in them"
        )
    if not adds_classes:
        causes["increment.*"] = "no example of a new class is given"
    if model and model.findings:
        causes["increment.*"] = "TIDo's losses are for classes, and the model has findings"
        causes["sap.estimator*"] = "those settings are for classes, and the model has findings"
    for patterns, cause in causes.items():
        names = [n for n in given if _matches(n, patterns) and given[n] != in_force.get(n)]
        if names:
            log.warning("`locum %s` does not use %s: %s.", command, ", ".join(names), cause)


def _given(record: Record, table: str = "") -> Iterator[tuple[str, object]]:
    """Each setting that was written out, by its dotted name. All sites share their names."""
    values = record.model_dump(mode="json")
    for key in filter(record.model_fields_set.__contains__, values):
        value = getattr(record, key)
        parts = value if isinstance(value, tuple) else (value,)
        if not table and parts and isinstance(parts[0], Record):
            for part in parts:
                yield from _given(part, f"{key}.")
        elif value not in (None, {}):
            yield table + key, values[key]


def _in_force(model: "Manifest") -> dict[str, object]:
    return {
        **{name: value for step in model.provenance[:1] for name, value in step.settings.items()},
        **settings_of(model, "model"),
        "train.augmentation": model.augmentation,
        "train.head_share": model.head_share,
        "train.titles": model.titles,
        "train.alerts": {name: alert.sensitivity for name, alert in model.alerts.items()},
    }


def _matches(name: str, patterns: str) -> bool:
    listed = patterns.split()
    return f"!{name}" not in listed and any(fnmatchcase(name, pattern) for pattern in listed)
