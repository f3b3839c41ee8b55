"""The Models page: whether a model may be switched on, and where it goes wrong."""

from contextlib import suppress

from locum.client.console.pictures import Pictures
from locum.client.console.rendering import render
from locum.client.folder import SiteFolder
from locum.client.store.models import ModelStore
from locum.common.errors import LocumError

_MISTAKES_SHOWN = 48


def models_page(folder: SiteFolder, pictures: Pictures, number: int | None) -> str:
    """By default, and for a model that is no longer kept, it shows the newest."""
    store = ModelStore(folder)
    index = store.index()
    versions = {version.number: version for version in reversed(index.versions)}
    chosen = versions.get(number or 0) or versions.get(index.newest or 0)
    comparison = store.comparison(chosen.number) if chosen else None
    mistakes = sorted(comparison.mistakes, key=lambda m: not m.is_new) if comparison else []
    confusion = comparison.candidate.confusion if comparison else {}
    card = None
    with suppress(LocumError):  # A damaged file has none, and is named when it is promoted.
        card = store.card(chosen.number) if chosen else None
    return render(
        "models.html",
        index=index,
        versions=versions.values(),
        chosen=chosen,
        comparison=comparison,
        classes=list(dict.fromkeys([*confusion, *(c for row in confusion.values() for c in row)])),
        mistakes=mistakes[:_MISTAKES_SHOWN],
        card=card,
        offer=pictures.offer,
    )
