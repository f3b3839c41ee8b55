"""What the site last learned from its unlabelled images. A new label changes none of it."""

from locum.client.adapt import unlabelled
from locum.client.adapt.inputs import Inputs, key_of
from locum.client.adapt.received import Received
from locum.client.adapt.unlabelled import Visit
from locum.client.folder import SiteFolder
from locum.common.method.shift import Shift
from locum.common.model.tensors import as_arrays, from_arrays, guide_tensors, nest, unnest
from locum.common.record import Record


class _Header(Record):
    format_version: int = 1
    key: str
    shift: Shift
    losses: dict[str, list[float]]


def visit_to(folder: SiteFolder, received: Received, inputs: Inputs) -> Visit:
    """It is the same whatever the labels are, and even where they cannot be read."""
    site, model, store = folder.config.name, received.model, folder.store
    key = key_of(received.key, site, inputs.images.sample_digests)
    if (kept := store.get("visit", _Header)) and kept.key == key:
        parts = unnest(from_arrays(store.arrays("visit")))
        head, guides = model.head_from(parts["head"]), model.site_guides_from(parts["guides"])
        after = model.after_visit(site, head, guides)
        return Visit(site, after, kept.shift, guides=guides, losses=kept.losses)
    settings = received.settings
    visit = unlabelled.visit(model, inputs.images.sample, site, settings.sap, settings.seed)
    if visit.guides:  # One that the guard stopped took little time.
        learned = nest(
            {"head": visit.model.head.state_dict(), "guides": guide_tensors(visit.guides)}
        )
        store.put(
            "visit", _Header(key=key, shift=visit.shift, losses=visit.losses), as_arrays(learned)
        )
    return visit
