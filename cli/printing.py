"""Tables on standard output."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from locum.common.protocol.audit import AuditLog
    from locum.common.scoring.intervals import Estimate


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> None:
    from tabulate import tabulate

    cells = [[_cell(value) for value in row] for row in rows]
    sides = ["left"] * text_columns + ["right"] * (len(header) - text_columns)
    print(tabulate(cells, header, disable_numparse=True, colalign=sides if cells else None))


def print_results(results_file: Path, report: Path) -> None:
    from locum.common.model.manifest import NOTICE
    from locum.common.report.results import STAGE_TITLES, read_results
    from locum.common.report.sites import accounts
    from locum.common.report.verdicts import opening, verdict

    results = read_results(results_file)
    troubled = (one for one in accounts(results.participation, results) if one.tone)
    print_lines("Sites that need attention", [f"{one.site.name}: {one.text}" for one in troubled])
    if results.unanswered:
        print("`locum server finish --again` asks once more.")
    if results.sites:
        stages = [stage for stage in results.stages if stage != "always_majority"]
        rows = [
            [
                site.name,
                verdict(site.gain) if site.gain else None,
                _change(site.gain.difference if site.gain else None),
                *map(site.shown, stages),
            ]
            for site in results.sites
        ]
        if any(site.in_means for site in results.sites):
            means = map(results.shown, stages)
            rows.append(["mean of targets", "", _change(results.mean_gain), *means])
        kind = "synthetic " if results.synthetic else ""
        title = "Mean AUROC" if results.findings else "Balanced accuracy"
        print(f"\n{title} on {kind}{results.split} images, in per cent:\n")
        titles = (STAGE_TITLES[stage] for stage in stages)
        print_table(["site", "verdict", "gain (95% interval)", *titles], rows, text_columns=2)
        if alone := [site.name for site in results.targets if not site.is_varied]:
            print(f"\nThe figures of {', '.join(alone)} cover one class, and enter no mean.")
    print(f"\n{opening(results)}\n{NOTICE}\nReport: {report}")


def _change(found: "Estimate | None") -> str | None:
    return f"{found.value:+.1f} ({found.low:+.1f} to {found.high:+.1f})" if found else None


def print_lines(title: str, lines: Sequence[str]) -> None:
    if lines:
        print(f"\n{title}:", *map(_cell, lines), sep="\n  ")


def print_audit(log: "AuditLog") -> None:
    """Line by line, so that the entries before a break are still shown."""
    count, last = 0, "none"
    for entry in log.entries():
        count, last = count + 1, entry.hash
        what = f"{entry.event:10}{entry.kind:14}{entry.size:>10} B  {entry.digest[:16]}"
        print(f"{entry.time:%Y-%m-%d %H:%M:%S}  {what}  {entry.peer}")
    print(f"The chain of {count} entries is intact. Last hash: {last}")
    if count and not log.end_file.exists():
        print(f"There is no {log.end_file.name}, so entries lost from the end would not show.")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    # A file's name must not be able to steer the terminal.
    return "".join(c if c.isprintable() else "?" for c in ("-" if value is None else str(value)))
