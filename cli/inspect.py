"""`locum inspect`."""

from collections import Counter
from collections.abc import Sequence

from locum.cli.flags import Data, TableFlags
from locum.cli.printing import print_table

_SHOWN = 20


def inspect(data: Data, /, *, table: TableFlags = TableFlags()) -> int:
    """Count a data set's classes or findings and its splits, and list what is wrong with it."""
    from locum.common.data.inspection import survey_images
    from locum.common.data.marks import ABSENT, UNKNOWN, names_in
    from locum.common.data.opening import open_table
    from locum.common.data.series import are_volumes
    from locum.common.data.splits import SPLITS
    from locum.common.system.progress import track

    dataset = open_table(data, table.layout())
    volumes = are_volumes(dataset.paths)
    survey = survey_images(track(dataset.paths, "Reading", len(dataset)), volumes)
    cases = "volumes" if volumes else "images"
    counts = Counter((name, row.split) for row in dataset for name in names_in(row.label) or [""])
    totals = Counter(row.split for row in dataset)
    splits = [*SPLITS, None] if None in totals else SPLITS
    rows = {name: [counts[name, split] for split in splits] for name in dataset.classes}
    kind, kinds = ("finding", "findings") if dataset.findings else ("class", "classes")
    groups = set(dataset.groups)
    print(f"{len(dataset)} {cases}, {len(rows)} {kinds}, {len(groups)} patients or lesions")
    print(f"{dataset.splitting}\n")
    header = [kind, *(split or "left out" for split in splits), "all"]
    lines: list[list[object]] = [[name, *row, sum(row)] for name, row in rows.items()]
    last: list[list[object]] = [["all", *(totals[split] for split in splits), len(dataset)]]
    if dataset.findings:
        header += ["absent", "unknown"]
        for line, marks in zip(lines, dataset.marks(dataset.classes).T, strict=True):
            line += [int((marks == ABSENT).sum()), int((marks == UNKNOWN).sum())]
        none = [counts["", split] for split in splits]
        last = [[*line, "", ""] for line in [["none marked", *none, sum(none)], *last]]
    print_table(header, lines + last)
    sizes = [
        f"{' x '.join(map(str, s))}: {count} {cases}" for s, count in survey.sizes.most_common()
    ]
    _print_list("Different sizes", sizes, shown=5)
    _print_list("Duplicates", [" = ".join(map(str, same)) for same in survey.duplicates])
    _print_list(
        "Patients or lesions in more than one split, who count only in the last", dataset.straddling
    )
    _print_list(f"{kinds.capitalize()} that a split lacks", dataset.gaps())
    _print_list("Unreadable files", survey.unreadable, shown=len(survey.unreadable))
    return 1 if survey.unreadable else 0


def _print_list(title: str, items: Sequence[object], shown: int = _SHOWN) -> None:
    print(f"\n{title}: {len(items) or 'none'}")
    for item in items[:shown]:
        print(f"  {item}")
    if len(items) > shown:
        print(f"  and {len(items) - shown} more")
