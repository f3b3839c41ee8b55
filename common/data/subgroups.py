"""Parting images into subgroups, by a value that each has."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from locum.common.data.errors import DataError
from locum.common.data.mangling import BLANKS
from locum.common.data.text import id_key

Attributes = Mapping[str, Mapping[Path, str]]  # by name, each image's value
UNKNOWN, OTHERS = "not known", "all others"
_MOST_GROUPS = 12
_NUMBER = re.compile(
    r"[<>=≤≥ ]*(-?\d+(?:[.,]\d+)?(?:e[+-]?\d\d?)?) ?(?:\+|y|yrs?|years?)?", re.IGNORECASE
)


def subgroups_of(name: str, values: Sequence[str]) -> dict[str, list[int]]:
    """The places of each subgroup's values, in the order in which to show the subgroups.

    Many different numbers are put into bands, and any text among them is pooled. Of many
    different names, the rarest are pooled.
    """
    column, bounds = _parsed(name)
    keys = [key if (key := id_key(value)) not in BLANKS | {"unknown"} else "" for value in values]
    counts = Counter(filter(None, keys))
    numbers = {key: _NUMBER.fullmatch(key) for key in counts}
    sizes = {key: float(found[1].replace(",", ".")) for key, found in numbers.items() if found}
    if bounds and counts and not sizes:
        raise DataError(f"'{column}' holds no number to put into bands, but '{min(counts)}'.")
    if bounds or len(sizes) > _MOST_GROUPS:
        known = [sizes[key] for key in keys if key in sizes]
        bounds = bounds or np.unique(np.quantile(known, [1 / 3, 2 / 3], method="higher")).tolist()
        order = [f"under {bounds[0]:g}", *(f"{a:g} to under {b:g}" for a, b in pairwise(bounds))]
        order.append(f"{bounds[-1]:g} and over")
        titles = {key: order[np.searchsorted(bounds, size, "right")] for key, size in sizes.items()}
    else:
        spellings = Counter(values)  # The commonest is shown.
        written = {id_key(v): v for v in sorted(spellings, key=lambda v: (spellings[v], v))}
        kept = sorted(sorted(counts), key=lambda key: -counts[key])[:_MOST_GROUPS]
        titles = {key: written[key] for key in sorted(kept, key=lambda k: (sizes.get(k, 0), k))}
        order = list(titles.values())
    places: dict[str, list[int]] = {title: [] for title in (*order, OTHERS, UNKNOWN)}
    for place, key in enumerate(keys):
        places[titles.get(key, OTHERS) if key else UNKNOWN].append(place)
    return {title: rows for title, rows in places.items() if rows}


def column_of(name: str) -> str:
    """The name without its bounds."""
    return _parsed(name)[0]


def _parsed(name: str) -> tuple[str, list[float]]:
    if found := re.fullmatch(r"(.+):(-?\d+(?:\.\d+)?(?:, ?-?\d+(?:\.\d+)?)*)", name):
        return found[1], sorted(set(map(float, found[2].split(","))))
    return name, []
