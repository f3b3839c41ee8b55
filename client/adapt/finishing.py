"""What every site's model gets once it is fitted: its record, and the site's say on its alerts."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from torch import Tensor

from locum.client.adapt.fitting import FitSettings
from locum.common.data.table import ImageTable
from locum.common.model.bundle import Bundle
from locum.common.model.provenance import Step, images_hash, settings_of, table_hash
from locum.common.scoring.alerts import screened, with_choices

B = TypeVar("B", bound=Bundle)


def adaptation_step(
    settings: FitSettings, images: Iterable[str] = (), labels: ImageTable | None = None
) -> Step:
    """`images` are digests. A model that travels on gets no hash of the site's data."""
    data = {"the site's images": images_hash(images)} if images else {}
    data |= {"its labelled images": table_hash(labels)} if labels else {}
    recorded = settings_of(settings, *type(settings).model_fields)
    return Step(command="adapt", seed=settings.seed, settings=recorded, data=data)


def finished(model: B, step: Step, features: Tensor, choices: Mapping[str, float]) -> B:
    """`features` are those of the site's images, on most of which no alert may fire unasked."""
    known = {name: wanted for name, wanted in choices.items() if name in model.classes}
    manifest = with_choices(model.manifest, known).after(step)
    alerts = screened(manifest, model.probabilities(features).numpy())
    return model.described(alerts=alerts, provenance=manifest.provenance)
