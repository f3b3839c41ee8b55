"""How earlier releases drew splits. Their models and sites keep to that, or they would be scored
on images that taught them.

Neither release took a source's patients from DICOM. 0.1.0 dealt the groups out class by class,
so its splits hold only while the data do not change. 0.2.0 hashed their names as today's rule does.
"""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from locum.common.data.folders import image_stem
from locum.common.data.splits import DEFAULT_SHARES, VAL_FROM_TRAIN, Split, draw_split, parse_split
from locum.common.data.splitting import names_to_draw
from locum.common.data.table import ImageTable, Row
from locum.common.data.text import fold, id_key


def split_as_released(rule: str, rows: Sequence[Row], roots: Sequence[Path]) -> list[Row]:
    """The labelled rows, each in the split that the release gave it."""
    pairs = [(row, group) for row, group in zip(rows, _groups(rows), strict=True) if row.label]
    if rule == "dealt":
        pairs = [_as_first_read(row, group, roots[0]) for row, group in pairs]
    given = {row.split for row, _ in pairs}
    if "val" in given:
        return [row for row, _ in pairs]
    to_draw, shares = (None, DEFAULT_SHARES) if given == {None} else ("train", VAL_FROM_TRAIN)
    dealt = deal_groups(((g, fold(r.label)) for r, g in pairs if r.split == to_draw), shares)

    def drawn(row: Row, group: str) -> Split:
        if rule == "dealt":
            return dealt[group]
        named = row._replace(patient=id_key(group.partition(" ")[2]), lesion="")
        return draw_split(next(names_to_draw([named], roots)), shares)

    return [r._replace(split=drawn(r, g)) if r.split == to_draw else r for r, g in pairs]


def held_out_as_released(rows: Sequence[Row], names: Iterable[str], share: float) -> list[bool]:
    """Whether a site of 0.2.0 drew each row's patient to be held out. `names` name the files."""
    tabled: dict[str, str] = {}
    for row, group in zip(rows, _groups(rows), strict=True):
        if group:
            tabled.setdefault(row.group, _respelled(group))

    def is_drawn(row: Row, name: str) -> bool:
        group = tabled.get(row.group, f"patient {row.patient}" if row.patient else f"image {name}")
        return int.from_bytes(hashlib.sha256(os.fsencode(group)).digest()[:8]) / 2**64 < share

    return list(map(is_drawn, rows, names))


def spelled_as_released(table: ImageTable) -> str:
    """The text of which a release took a simulation's digest."""

    def sample(row: Row, group: str) -> str:
        if table.split_rule == "dealt":
            group = _as_first_read(row, group, table.roots[0])[1]
        else:
            alone = names_to_draw([Row(row.path)], table.roots)
            group = _respelled(group) or f"image {next(alone)}"
        split = row.split or (row.line and parse_split(row.line.split))
        return f"Sample(path={row.path!a}, label={row.label!a}, group={group!a}, split={split!a})"

    return f"({', '.join(map(sample, table, _groups(table.rows)))})"


def deal_groups(
    members: Iterable[tuple[str, str]], shares: Mapping[Split, float] = DEFAULT_SHARES
) -> dict[str, Split]:
    """Give each group a split, from one (group, label) pair per image."""
    labels: dict[str, list[str]] = defaultdict(list)
    for group, label in members:
        labels[group].append(label)
    totals = Counter(label for found in labels.values() for label in found)
    dealt: Counter[tuple[str, Split]] = Counter()
    splits: dict[str, Split] = {}
    for group in sorted(labels, key=lambda name: hashlib.sha256(ascii(name).encode()).digest()):
        rarest = min(labels[group], key=lambda label: (totals[label], label))
        _, _, split = min(
            (dealt[rarest, split] / share, order, split)
            for order, (split, share) in enumerate(shares.items())
        )
        splits[group] = split
        dealt.update((label, split) for label in labels[group])
    return splits


def _groups(rows: Sequence[Row]) -> list[str]:
    """As in 'patient 007': the kind of column, and its cell. A lesion gives way to its patient."""
    kinds = ("group", "patient", "lesion")
    groups = [
        next((f"{kind} {cell}" for kind in kinds if (cell := getattr(row.line, kind, ""))), "")
        for row in rows
    ]
    patients: dict[str, dict[str, str]] = defaultdict(dict)
    for row, group in zip(rows, groups, strict=True):
        if row.lesion and group.startswith("patient "):
            patients[f"lesion {row.lesion}"][_respelled(group)] = group
    known = {lesion: min(found.values()) for lesion, found in patients.items() if len(found) == 1}
    return [known.get(_respelled(group), group) for group in groups]


def _respelled(group: str) -> str:
    kind, _, name = group.partition(" ")
    return kind and f"{kind} {id_key(name)}"


def _as_first_read(row: Row, group: str, root: Path) -> tuple[Row, str]:
    """0.1.0 knew no split folder within a class folder."""
    if row.line:
        return row, fold(group or f"image {image_stem(row.path.name)}")
    parts = row.path.relative_to(root).parts
    return row._replace(split=parse_split(parts[0])), fold("/".join(["image", *parts]))
