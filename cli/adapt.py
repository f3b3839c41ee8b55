"""`locum adapt`."""

from pathlib import Path

from locum.cli.evaluate import print_comparison, print_fitted
from locum.cli.flags import (
    Alerts,
    CacheFlags,
    CaseMix,
    Config,
    Device,
    NewClasses,
    ReportFlags,
    Seed,
    TableFlags,
    chosen_alerts,
    named_folders,
)
from locum.common.errors import InputError


def adapt(
    bundle: Path,
    images: Path,
    /,
    *,
    out: Path,
    onward: Path | None = None,
    site: str | None = None,
    case_mix: CaseMix = None,
    new_class: NewClasses = (),
    labels: Path | None = None,
    random_labels: bool = False,
    alert: Alerts = (),
    written: ReportFlags = ReportFlags(),
    table: TableFlags = TableFlags(),
    config: Config = None,
    features: CacheFlags = CacheFlags(),
    seed: Seed = None,
    device: Device = "auto",
) -> int:
    """Adapt a bundle to one site's images, with no network. It needs no label.

    A report of how the images differ, and of what changed, is written beside --out. A rejected
    adaptation writes its report and no bundle.

    A site's own bundle keeps its new classes and its choice of alerts, but not its labels or its
    case mix. New examples of such a class replace the earlier ones.

    Args:
        bundle: The model to start from.
        images: A folder, or a .txt list of files.
        out: Where to write this site's own bundle.
        onward: Also write the bundle for the next site, without this site's own parts. It carries
            any new class of ten patients or more, and keeps the examples of this call out of later
            scores. Examples that are passed on twice count twice.
        site: This site's name in the bundle (default: as it was, or else site-N).
        labels: A table with the labels of a few of the images.
        random_labels: Its patients were drawn at random or consecutively, so they can also judge
            the model, by cross-validation. That is the default where every image has a label.
    """
    from locum.client.data.case_mix import parse_case_mix
    from locum.common.config import write_stored
    from locum.common.data.outputs import check_outputs

    mix = None if case_mix is None else parse_case_mix(case_mix)
    report = out.parent / f"{out.stem}.report.json"
    folders = named_folders(new_class)
    inputs = [bundle, images, labels, config, *(folder for _, folder in folders)]
    check_outputs([out, onward, report, *written.outputs()], inputs)
    if written.outputs() and not labels:
        raise InputError("--report and --scores need --labels, on which to cross-validate.")

    from locum import adaptation
    from locum.common.data.folders import list_images

    examples: dict[str, list[Path]] = {}
    for name, folder in folders:
        examples.setdefault(name, []).extend(list_images(folder))
    try:
        done = adaptation.adapt(
            bundle,
            images,
            labels,
            random_labels=random_labels,
            alerts=chosen_alerts(alert),
            by=written.by,
            case_mix=mix,
            new_classes=examples,
            site=site,
            layout=table.layout(),
            config=config,
            cache=features.cache or False,
            seed=seed,
            device=device,
        )
    except adaptation.RejectedError as error:
        write_stored(report, error.report)
        print(f"Wrote {report}")
        raise
    if done.copies or done.unreadable:
        print(f"Left out {done.copies} copies and {done.unreadable} unreadable files.")
    print(f"Adapted to {done.report.images} images as '{done.report.site}'.\n{done.report}")
    if done.comparison:
        print()
        print_comparison(done.comparison)
    else:
        print("Whether that helped is not known yet. `locum evaluate` on other patients tells.")
        if labels and not random_labels:
            print("If the labelled patients were drawn at random, add --random-labels to score it.")
    print_fitted(done.model.manifest)
    write_stored(report, done.report)
    done.model.save(out)
    print(f"Wrote {out} and {report}")
    if onward:
        done.onward.save(onward)
        print(f"Wrote {onward}")
        if kept := [name for name in done.model.classes if name not in done.onward.classes]:
            print(f"It lacks this site's {', '.join(kept)}, with too few patients to travel.")
    if done.comparison:
        written.write(done.comparison)
    elif written.outputs():
        raise InputError("The model is written, but no report, since nothing was cross-validated.")
    return 1 if done.unreadable else 0
