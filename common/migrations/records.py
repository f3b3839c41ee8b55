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
# The id of a new class's mean that came with a visit, as up to 0.2.0 they did.
OFFERED = "0" * 32

# Up to 0.2.0, balanced accuracy left out the classes with fewer images than this.
EARLIER_FLOOR = 10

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


def without_removed_settings(tables: Values) -> Values:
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


def _history_3(old: Values) -> Values:
    """The rounds become the first series, and each class that a site offered becomes a batch."""
    offered = [
        {"parts": {site: OFFERED}, "new_classes": [name], "images": count}
        | {"secure": False, "state": "pooled"}
        for site, counts in old.get("offers", {}).items()
        for name, count in counts.items()
    ]
    batches = [
        batch | {"state": "withdrawn"} if batch["state"] == "lost" else batch
        for batch in old.get("batches", [])
    ]
    accepted = {"rap_rounds": old["manifest"].get("rap_rounds", 0)}
    return _without(old, "stepped_from", "rap_ended") | {
        "rounds": [_without(one, "distant_pair") | {"series": 1} for one in old["rounds"]],
        "visits": [visit | accepted for visit in old["visits"]],
        "batches": [*batches, *offered],
    }


def _visit_3(old: Values) -> Values:
    return _without(old, "pool")


def _visit_2(old: Values) -> Values:
    return _without(old, "added")


def _server_config_2(old: Values) -> Values:
    return old | {"study": without_removed_settings(_without(old["study"], "labels"))}


def _server_config_3(old: Values) -> Values:
    """Some settings shaped the source model, which the folder holds.

    Rounds of under three sites were unmasked, and go on so. Statistics no longer ever are, unless
    the study says so.
    """
    study, federation = old["study"], old["study"].get("federation", {})
    model = _without(study.get("model", {}), "companion", "backbone_size", "imported")
    train = _without(study.get("train", {}), "companion_weights")
    in_rounds = sum(site.get("rap", True) for site in study["sites"])
    if federation.get("secure", True) and 0 < in_rounds < 3:
        federation = federation | {"secure": "statistics"}
    return old | {"study": study | {"model": model, "train": train, "federation": federation}}


def _manifest_3(old: Values) -> Values:
    """Its figure left out the classes with few images, and its extractor was built otherwise."""
    model, imported = old["model"], old["model"].get("imported") or {}
    name = model["backbone"].removeprefix("timm/") if imported else "earlier"
    old = old | {
        "model": _without(model, "companion", "backbone_size")
        | {
            "definition": {"library": imported.get("library", "locum"), "name": name},
            "framing": imported.get("framing"),
            "imported": bool(imported),
            "earlier": {key: model.get(key) for key in ("companion", "backbone_size")},
        }
    }
    if model.get("volumes"):  # A sheet of slices cannot be turned as a picture can.
        old = old | {"augmentation": "none"}
    if figure := old.get("validation"):
        rare = set(figure["counts"]) - set(_counted(figure["counts"]))
        return old | {"validation": figure | {"left_out": sorted(rare)}}
    return old


def _results_2(old: Values) -> Values:
    """Each balanced accuracy is the one that the report showed, over the classes of the gain."""

    def stage(metrics: Values) -> Values:
        found = [metrics["sensitivity"][name] for name in _counted(metrics["counts"])]
        return metrics | {"balanced_accuracy": sum(found) / len(found)}

    def site(result: Values) -> Values:
        return result | {"stages": {name: stage(s) for name, s in result["stages"].items()}}

    return old | {"sites": list(map(site, old["sites"]))}


def _results_3(old: Values) -> Values:
    """What happened at each site, as far as the history tells."""
    rounds, visits = old["history"]["rounds"], old["history"]["visits"]
    outcomes = {False: "adapted", True: "adaptation rejected", None: "not told"}
    last = {visit["site"]: outcomes[visit.get("rejected", False)] for visit in visits}
    names = [*last, *(site for one in rounds for site in one["sites"]), *old.get("unanswered", ())]
    participation = [
        {"name": name, "state": "admitted", "last_visit": last.get(name)}
        | {"rounds": sum(name in one["sites"] for one in rounds)}
        | {"visits": sum(visit["site"] == name for visit in visits)}
        for name in dict.fromkeys(names)
    ]
    return old | {"participation": participation}


def _counted(counts: Values) -> list[str]:
    common = [name for name, count in counts.items() if count >= EARLIER_FLOOR]
    return common if len(common) > 1 else list(counts)


# By the record's class. Its first step leads from version 1 to 2, its second from 2 to 3.
STEPS: Mapping[str, Sequence[Step]] = {
    "locum.common.report.results.Results": [_results_2, _results_3],
    "locum.common.model.manifest.Manifest": [_manifest_2, _manifest_3],
    "locum.common.protocol.history.History": [_history_2, _history_3],
    "locum.common.protocol.history.VisitRecord": [_visit_2, _visit_3],
    "locum.server.folder.ServerConfig": [_server_config_2, _server_config_3],
}
