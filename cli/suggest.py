"""`locum suggest`."""

from pathlib import Path

from cyclopts.types import PositiveInt

from locum.cli.flags import CacheFlags, Device, Seed, TableFlags
from locum.cli.printing import print_table
from locum.common.errors import InputError

_GROUPS = ".unfamiliar.csv"


def suggest(
    bundle: Path,
    images: Path,
    /,
    *,
    count: PositiveInt = 50,
    out: Path | None = None,
    labels: Path | None = None,
    table: TableFlags = TableFlags(),
    kept: CacheFlags = CacheFlags(),
    seed: Seed = None,
    device: Device = "auto",
) -> int:
    """List the images most worth labelling, and groups of those that fit no class.

    Each listed image stands for a group of similar ones, and the largest group comes first.

    Args:
        bundle: The model to start from.
        images: A folder, or a .txt list of files.
        count: How many images to list.
        out: Write a .csv table to fill in, for `adapt --labels`.
        labels: The labels so far, for a second round that seeks the classes that lack them.
    """
    from locum.common.data.outputs import check_outputs

    if table != TableFlags() and not labels:
        raise InputError("The flags that say how to read a label table need --labels.")
    seed = seed or 0
    outputs = [out, out.with_suffix(_GROUPS)] if out else []
    if taken := [path for path in outputs if path.exists()]:
        raise InputError(f"{taken[0]} exists, and may hold labels. Choose another name.")
    check_outputs(outputs)

    from locum.client.adapt import suggestion
    from locum.client.data.given import GivenImages
    from locum.common.data.sheets import write_sheet
    from locum.loading import on_device

    shared = on_device(bundle, device).travelling()
    given = GivenImages.collect(images, labels, layout=table.layout(), model=shared.manifest)
    encoded = given.encode(shared, kept.cache, keeps=bool(kept.cache))
    features = encoded.of(given.unlabelled)
    model, labelled = suggestion.model_so_far(shared, features, encoded, given.labels)
    paths = features.paths
    chosen = suggestion.suggest(model, features.values, count, seed, labelled)
    if out:
        sheet = [(paths[each.row].absolute(), None, each.stands_for) for each in chosen]
        write_sheet(out, ["image", "label", "stands for"], sheet)
        print(f"Wrote {len(chosen)} images to {out}. Fill in its label column.")
        if shared.manifest.findings:
            print("Write each image's findings with | between them, or else: no finding")
    else:
        print_table(["image", "stands for"], [(paths[e.row], e.stands_for) for e in chosen])
    if sought := dict.fromkeys(each.seeks for each in chosen if each.seeks):
        print(f"The first of them seek what still lacks labels: {', '.join(sought)}.")

    if groups := suggestion.unfamiliar_groups(model, features.values, seed):
        print("\nThese groups fit no class. Each may be a new one, or a fault of the pictures.\n")
        print_table(["most typical image", "group of"], [(paths[g[0]], len(g)) for g in groups])
        if out:
            listing = out.with_suffix(_GROUPS)
            members = [(paths[r].absolute(), n) for n, rows in enumerate(groups, 1) for r in rows]
            write_sheet(listing, ["image", "group"], members)
            print(f"Wrote their members to {listing}")
    return 1 if features.unreadable else 0
