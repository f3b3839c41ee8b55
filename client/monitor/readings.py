"""What the model in use makes of a site's images, for the survey."""

from pathlib import Path

import torch

from locum.client.adapt.inputs import Inputs
from locum.client.adapt.stored_answers import model_outputs
from locum.client.adapt.suggestion import suggest
from locum.client.folder import SiteFolder
from locum.client.monitor.surveying import Readings, take_survey
from locum.client.store.models import ModelStore
from locum.common.data.table import ImageTable
from locum.common.method.seeding import evenly
from locum.common.model.bundle import Bundle
from locum.common.model.network import outputs_of
from locum.common.scoring.alerts import raised
from locum.common.scoring.scores import Answers

_CANDIDATES = 4000  # so that a large site takes no longer than a small one
_SUGGESTED = 50  # Every label brings new suggestions, so these only have to last until then.


@torch.no_grad()
def survey_site(folder: SiteFolder, newest: Bundle, inputs: Inputs) -> None:
    """With none in use, it takes the newest model, which also chooses the images to label."""
    images, store = inputs.images, ModelStore(folder)
    index, known = store.index(), {row.path: row for row in inputs.labels.table}
    table = ImageTable([known.get(r.path, r)._replace(digest=r.digest) for r in images.table])
    if number := index.in_use or index.newest:
        manifest = store.manifest(number)
        probabilities, distances = model_outputs(folder, number, table, inputs)
    else:
        manifest, (probabilities, distances) = newest.manifest, outputs_of(newest, images.pieces())
    answers = Answers.of(manifest, probabilities, distances)
    latest = answers
    if index.newest and index.newest != number:
        outputs = model_outputs(folder, index.newest, table, inputs)
        latest = Answers.of(store.manifest(index.newest), *outputs)
    readings = Readings(
        table=table,
        features=lambda rows: images.at(rows).numpy(),
        classes={name: m.title(name) for m in (manifest, newest.manifest) for name in m.classes},
        answers=answers,
        newest=latest,
        unfamiliar=~(distances <= 1),
        alerts={
            name: raised(manifest, name, probabilities) & answers.is_classified
            for name in manifest.alerts
        },
        held_back=newest.manifest.held_back_notice,
    )
    take_survey(folder, readings, inputs.labels, _worth_labelling(newest, table, inputs))


def _worth_labelling(model: Bundle, table: ImageTable, inputs: Inputs) -> list[Path]:
    """No held-out patient's image is chosen, and no held-out label has a say."""
    images, teaching = inputs.images, inputs.teaching.table
    names = dict(zip(teaching.digests, teaching.spelled_as(model.classes).labels, strict=True))
    done = {*names, *inputs.held_out.table.digests}
    done |= {images.digest_of[path] for path in inputs.labels.skipped if path in images.digest_of}

    def sample(places: list[int]) -> list[int]:
        return evenly(torch.tensor(places), _CANDIDATES).tolist()

    taught = sample([place for place, row in enumerate(table) if row.digest in names])
    waiting = [p for p, row in enumerate(table) if row.split == "train" and row.digest not in done]
    if not waiting:
        return []
    places = taught + sample(waiting)
    labelled = dict(enumerate(names[digest] for digest in table.at(taught).digests))
    chosen = suggest(model, images.at(places), _SUGGESTED, 0, labelled)
    return table.at(places[suggestion.row] for suggestion in chosen).paths
