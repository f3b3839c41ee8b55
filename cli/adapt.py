"""`locum adapt`."""

import argparse
from pathlib import Path

from locum.cli.image_flags import add_site_images
from locum.cli.parsing import (
    Commands,
    add_case_mix,
    add_command,
    add_config,
    add_new_class,
    add_out,
)
from locum.cli.table_flags import add_table_flags, table_layout


def register(commands: Commands) -> None:
    parser = add_command(commands, "adapt", adapt, "train")
    add_out(parser, "BUNDLE", "this site's own bundle")
    parser.add_argument(
        "--onward",
        type=Path,
        metavar="BUNDLE",
        help="also write the bundle for the next site, without this site's own parts",
    )
    parser.add_argument(
        "--site", metavar="NAME", help="this site's name in the bundle (default: site-N)"
    )
    add_case_mix(parser)
    add_new_class(parser)
    parser.add_argument(
        "--labels", type=Path, metavar="TABLE", help="labels of a few of the images"
    )
    add_table_flags(parser)
    add_config(parser)
    add_site_images(parser)


def adapt(arguments: argparse.Namespace) -> int:
    """Adapt a bundle to one site's images, with no network. It needs no label.

    A report of how the images differ, and of what changed, is written beside --out. A rejected
    adaptation writes its report and no bundle.
    """
    from locum.client.data.case_mix import parse_case_mix
    from locum.common.config import write_stored
    from locum.common.data.outputs import check_outputs

    mix = None if arguments.case_mix is None else parse_case_mix(arguments.case_mix)
    report = arguments.out.parent / f"{arguments.out.stem}.report.json"
    folders = [folder for _, folder in arguments.new_class]
    inputs = [arguments.bundle, arguments.images, arguments.labels, arguments.config, *folders]
    check_outputs([arguments.out, arguments.onward, report], inputs)

    from locum import adaptation
    from locum.common.data.folders import list_images

    examples: dict[str, list[Path]] = {}
    for name, folder in arguments.new_class:
        examples.setdefault(name, []).extend(list_images(folder))
    try:
        done = adaptation.adapt(
            arguments.bundle,
            arguments.images,
            arguments.labels,
            case_mix=mix,
            new_classes=examples,
            site=arguments.site,
            layout=table_layout(arguments),
            config=arguments.config,
            cache=not arguments.no_cache and (arguments.cache or True),
            seed=arguments.seed,
            device=arguments.device,
        )
    except adaptation.RejectedError as error:
        write_stored(report, error.report)
        print(f"Wrote {report}")
        raise
    if done.copies or done.unreadable:
        print(f"Left out {done.copies} copies and {done.unreadable} unreadable files.")
    print(f"Adapted to {done.report.images} images as '{done.report.site}'.\n{done.report}")
    print("Whether that helped is not known yet. `locum evaluate` on other patients tells.")
    write_stored(report, done.report)
    done.model.save(arguments.out)
    print(f"Wrote {arguments.out} and {report}")
    if arguments.onward:
        done.onward.save(arguments.onward)
        print(f"Wrote {arguments.onward}")
        if kept := [name for name in done.model.classes if name not in done.onward.classes]:
            print(f"It lacks this site's {', '.join(kept)}, with too few examples to travel.")
    return 1 if done.unreadable else 0
