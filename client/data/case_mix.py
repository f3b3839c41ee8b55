"""A hospital's rough class shares, as it knows them from its registry."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

from locum.common.data.marks import match_findings
from locum.common.data.text import match_classes
from locum.common.errors import InputError

_ENTRY = re.compile(r"\s*([^=:,;]+?)\s*[=:]\s*(\d+(?:\.\d*)?|\.\d+)\s*%?\s*")


def parse_case_mix(text: str) -> dict[str, float]:
    """'nv=80,mel=20' as shares by name."""
    entries = [_ENTRY.fullmatch(part) for part in re.split("[,;]", text) if part.strip()]
    mix = {entry[1]: float(entry[2]) for entry in entries if entry}
    if not mix or len(mix) != len(entries):
        raise InputError(
            f"Cannot read the case mix '{text}'. Write it as nv=80,mel=20, with each class once "
            "and a point for decimals."
        )
    return mix


def class_shares(
    mix: Mapping[str, float], classes: Sequence[str], present: Collection[str] = ()
) -> list[float]:
    """One share for each class. The mix may be in per cent, in fractions or in cases.

    A class that the site is known to have, but which the mix leaves out, gets the average share.
    """
    given, total = _by_name(mix, match_classes(mix, classes), classes), sum(mix.values())
    if not 0 < total < math.inf:
        raise InputError("The case mix needs a share above zero.")
    given = dict.fromkeys(present, total / len(classes)) | given
    shares = [given.get(name, 0) for name in classes]
    return [share / sum(shares) for share in shares]


def prevalences(mix: Mapping[str, float], findings: Sequence[str]) -> dict[str, float]:
    """The share of the images that have each finding that the mix names, from 0 to 1.

    They need not add up to a whole. The mix is in per cent, or in fractions if all are below 1.
    """
    given = _by_name(mix, match_findings(mix, findings), findings)
    if not all(0 <= share < 100 for share in given.values()):
        raise InputError("Give each finding's prevalence in per cent, as edema=12, and below 100.")
    whole = 100 if max(given.values(), default=0) >= 1 else 1
    return {name: share / whole for name, share in given.items()}


def _by_name(
    mix: Mapping[str, float], names: Sequence[str], classes: Sequence[str]
) -> dict[str, float]:
    if odd := [name for name in names if name not in classes or names.count(name) > 1]:
        raise InputError(
            f"The case mix has an unknown or repeated class, '{odd[0]}'. "
            f"The model's classes are {', '.join(classes)}."
        )
    return dict(zip(names, mix.values(), strict=True))
