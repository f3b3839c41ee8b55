"""The steps that bring a stored record, as plain JSON values, from each version to the next.

To change a record's format, raise its `format_version` and append one step to its entry in STEPS.
A record within another is upgraded by its own steps, after the outer one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Values = dict[str, Any]
Step = Callable[[Values], Values]

# A checkpoint of 0.1.0 kept the source bundle's own new classes among the sites' offers.
INHERITED = "(the source bundle)"

# The settings of 0.1.0 that no longer exist, by table.
_REMOVED_SETTINGS = {
    "train": "weight_decay separability negatives radius_quantile prior_power site_bias",
    "sap": "batch_size mix adapter adapter_rate kernel_rate alignment distillation margin "
    "max_distance correction",
    "rap": "inner_steps batch_size inner_rate self_training max_change quantizer_step drift "
    "source_rate",
    "increment": "steps batch_size rate projection_rate lean margin radius penalty confident "
    "distillation reconstruction confusion negatives",
}


def upgrade(kind: type, values: Values, current: int) -> Values:
    """Apply the steps that lead to the `current` version. A ValueError says why none do."""
    version = values.get("format_version", current)
    if type(version) is not int or version < 1:
        raise ValueError("its format version is damaged")
    if version > current:
        raise ValueError(
            f"it has format version {version}, and this Locum reads up to version {current}. "
            "Upgrade Locum."
        )
    steps = STEPS.get(f"{kind.__module__}.{kind.__name__}", ())
    try:
        for reached, step in enumerate(steps[version - 1 :], version + 1):
            values = step(values | {"format_version": reached})
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is no whole record of format version {version}") from error
    return values


def _without(values: Values, *keys: str) -> Values:
    return {key: value for key, value in values.items() if key not in keys}


def _without_removed_settings(tables: Values) -> Values:
    return tables | {
        name: _without(tables[name], *keys.split())
        for name, keys in _REMOVED_SETTINGS.items()
        if name in tables
    }


def _manifest_2(old: Values) -> Values:
    """What today's calibration has no place for is set aside, for `format_1` and `bundles`."""

    def calibration(figures: Values) -> Values:
        return {key: figures[key] for key in ("temperature", "prior", "decision_prior")}

    own, shared = old["calibration"], old.get("shared_calibration")
    aside = {key: own.get(key) for key in ("context_temperature", "site_radius", "site_lean")}
    return _without(old, "shared_calibration") | {
        "split_rule": "dealt",
        "head_share": 0.5 if aside["context_temperature"] else 1,
        "calibration": calibration(own),
        "format_1": aside | {"shared_calibration": shared and calibration(shared)},
    }


def _history_2(old: Values) -> Values:
    """The source bundle's new classes become the pool's first batch, as they would today."""
    if not (counts := old.get("offers", {}).get(INHERITED)):
        return old
    batch: Values = {"parts": {}, "new_classes": list(counts), "images": sum(counts.values())}
    return old | {
        "offers": _without(old["offers"], INHERITED),
        "batches": [batch | {"secure": False, "state": "pooled"}],
    }


def _visit_2(old: Values) -> Values:
    return _without(old, "added")


def _server_config_2(old: Values) -> Values:
    return old | {"study": _without_removed_settings(_without(old["study"], "labels"))}


def _last_adaptation_2(old: Values) -> Values:
    """It keeps its number, by which the site knows that its models have no list of their images."""
    kept = _without(old, "examples", "labels", "offer", "sent")
    return kept | {"orders": _without_removed_settings(old["orders"]), "format_version": 1}


# By the record's class. Its first step leads from version 1 to 2, its second from 2 to 3.
STEPS: Mapping[str, Sequence[Step]] = {
    "locum.client.adapt.refresh.LastAdaptation": [_last_adaptation_2],
    "locum.common.model.manifest.Manifest": [_manifest_2],
    "locum.common.protocol.history.History": [_history_2],
    "locum.common.protocol.history.VisitRecord": [_visit_2],
    "locum.server.folder.ServerConfig": [_server_config_2],
}
