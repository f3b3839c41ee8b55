"""The site's models: which is in use, and how workstations get it."""

from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.flags import SiteState, chosen_alerts
from locum.cli.printing import print_lines, print_table
from locum.common.errors import InputError

if TYPE_CHECKING:
    from locum.client.store.models import ModelStore


def models(*, state: SiteState = SiteState()) -> None:
    """List the site's models, with what is known of each."""
    from locum.client.store.models import ModelStore

    store = ModelStore(state.open())
    index = store.index()
    print_table(
        ["model", "state", "made (UTC)", "file", "images"],
        [
            [
                v.number,
                "in use" if v.number == index.in_use else "",
                f"{v.created:%Y-%m-%d %H:%M}",
                store.path(v.number),
                v.images,
            ]
            for v in index.versions
        ],
        text_columns=4,
    )
    for version in index.versions:
        print_model(index.describe(version.number))


def promote(number: int | None = None, /, *, state: SiteState = SiteState()) -> None:
    """Put a model into use.

    Its file then takes up its latest figure, so promote the model in use again to show the
    workstations a new one.

    Args:
        number: The model's number (default: the newest).
    """
    from locum.client.store.models import ModelStore

    store = ModelStore(state.open())
    _print_in_use(store, store.promote(number))


def rollback(*, state: SiteState = SiteState()) -> None:
    """Go back to the model that was in use before."""
    from locum.client.store.models import ModelStore

    store = ModelStore(state.open())
    _print_in_use(store, store.rollback())


def alert(*choices: str, model: int | None = None, state: SiteState = SiteState()) -> None:
    """Choose an alert's sensitivity, for a model and all later ones. With no choice, list prices.

    Args:
        choices: The share of a class's cases to catch, as in mel=0.9, or mel=off.
        model: The model's number (default: the one in use, or else the newest).
    """
    from locum.client.store.alerts import choose_alerts
    from locum.client.store.models import ModelStore
    from locum.common.scoring.tables import price_table

    store = ModelStore(folder := state.open())
    index = store.index()
    if not (number := model or index.in_use or index.newest):
        raise InputError("This site has no model yet.")
    if choices:
        choose_alerts(folder, number, chosen_alerts(choices))
    elif comparison := store.comparison(number):
        for name in comparison.points:
            if (table := price_table(comparison, name)).rows:
                print(f"{table.title}, in per cent:\n")
                print_table(table.header, table.rows)
                print()
    print_lines(f"Model {number}", store.index().version(number).alerts or ["It has no alert."])


def deliver(
    *,
    host: str,
    out: Path,
    port: int = 8444,
    listen: str | None = None,
    new_secrets: bool = False,
    state: SiteState = SiteState(),
) -> None:
    """Let the hospital's workstations follow the model in use, and write their link file.

    `locum site start` then offers that model, and nothing else, to those who hold the link.

    Args:
        host: This machine's name or address, as workstations reach it.
        out: Where to write the link file for workstations.
        port: The port to open.
        listen: The address to listen on (default: the host's).
        new_secrets: Shut out every link that was written before.
    """
    folder = state.open()

    from locum.client.daemon.delivery import set_up

    set_up(folder, out, host, port, listen, new_secrets)
    print(f"Wrote {out}. Keep it secret: whoever holds it can fetch this site's model.")
    print("Restart `locum site start`: this takes effect only then.")
    print(f"At each workstation, run: locum serve model.onnx --follow {out.name}")


def _print_in_use(store: "ModelStore", number: int) -> None:
    state, *known = store.index().describe(number)
    print(state)
    print_lines("What is known of it", known)


def print_model(description: list[str]) -> None:
    print_lines(description[0].removesuffix("."), description[1:])
