"""Whether a new version of the shared model would do a site harm, by its held-out patients."""

from collections.abc import Sequence
from pathlib import Path

from locum.client.adapt.inputs import gather
from locum.client.adapt.received import Received, recall_received
from locum.client.adapt.reconcile import fitted
from locum.client.adapt.site_model import guesses_of
from locum.client.folder import SiteFolder
from locum.common.data.table import ImageTable
from locum.common.scoring.answers import Answers
from locum.common.scoring.gain import Gain


def does_harm(folder: SiteFolder, new: Received, images: Sequence[Path]) -> bool:
    """Whether the site's own model is measurably worse on this tail than on the one that it has.

    Both are fitted to the same images and labels. A pool is judged apart, at every fit. The caller
    holds `folder.adapting()`.
    """
    old = recall_received(folder)
    if not old or old.model.manifest.extractor_hash == new.model.manifest.extractor_hash:
        return False
    table, before = _guesses(folder, old, images)
    if not before:
        return False
    same, after = _guesses(folder, new, images)
    if not after or same.digests != table.digests:
        # A label came in between, or the study's classes differ.
        return False
    return Gain.between(table, after, before).verdict == "worse"


def _guesses(
    folder: SiteFolder, received: Received, images: Sequence[Path]
) -> tuple[ImageTable, Answers | None]:
    inputs = gather(folder, received.model, images)
    if not (held_out := inputs.held_out):
        return held_out.table, None
    return held_out.table, guesses_of(
        fitted(folder, received, inputs).model or received.model, held_out
    )
