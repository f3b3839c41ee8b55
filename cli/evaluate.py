"""`locum evaluate`."""

from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from locum.cli.flags import Data, InUse, ReportFlags, Source, Split, TableFlags
from locum.cli.printing import print_lines, print_table

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest
    from locum.common.scoring.comparison import Comparison


def evaluate(
    model: Path,
    data: Data,
    /,
    *,
    source: Source = None,
    in_use: InUse = None,
    split: Split = "all",
    per: Literal["image", "patient", "study", "lesion"] = "image",
    json: bool = False,
    written: ReportFlags = ReportFlags(),
    table: TableFlags = TableFlags(),
) -> int:
    """Score a model on labelled images, and say whether it is better or worse than others.

    Images that a model learned from are left out, with their patients.

    Args:
        model: An ONNX model or a bundle.
        split: The part of DATA to score.
        per: What gets one result, from all its images.
        json: Print JSON, with the mistakes.
    """
    from locum import evaluation
    from locum.common.data.outputs import check_outputs
    from locum.common.model.manifest import NOTICE

    check_outputs(written.outputs(), [model, data, source, in_use])
    found = evaluation.evaluate(
        model,
        data,
        split=split,
        layout=table.layout(),
        source=source,
        in_use=in_use,
        by=written.by,
        per=per,
    )
    if json:
        entries: dict[str, object] = {
            "split": split,
            "unreadable": found.left_out.unreadable,
            "verdict": found.verdict,
            "comparison": found.model_dump(mode="json", exclude={"cases"}),
        }
        if (own := found.candidate).findings:
            entries["specificity"] = {name: e.value for name, e in own.specificity.items()}
            entries["log_loss"] = own.log_loss.value if own.log_loss else None
        print(dumps(own.metrics.summary() | entries))
    else:
        print_comparison(found)
        print(f"\n{NOTICE}")
    written.write(found)
    return 1 if found.left_out.unreadable else 0


def print_comparison(comparison: "Comparison") -> None:
    from locum.common.scoring.tables import comparison_tables, footnote

    for title, header, rows in comparison_tables(comparison):
        print(f"{title}:\n")
        print_table(header, rows)
        print()
    print(footnote(comparison))
    alone = [] if comparison.gains else ["None. Name a model to compare with: --source, --in-use."]
    print_lines("Verdict", [*alone, *comparison.sentences()])


def print_fitted(manifest: "Manifest") -> None:
    """What labelled patients have set in a model."""
    from locum.common.scoring.origins import recalibrated

    print_lines("Alerts", [f"{manifest.title(c)}: {alert}" for c, alert in manifest.alerts.items()])
    print_lines("Its probabilities", [recalibrated(manifest)] if manifest.recalibration else [])
