"""Scoring a model on a site's labelled images while it is exported, for its manifest and card."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from locum.common.data.images import Pixels
from locum.common.errors import InputError
from locum.common.model.manifest import Manifest
from locum.common.scoring.comparison import Comparison, Role
from locum.common.scoring.metrics import MIN_IMAGES_PER_CLASS
from locum.export.evaluation import Model, ScoredImage, run_checked
from locum.export.runtime import Outputs, Runtime


@dataclass
class _Unfinished:
    manifest: Manifest
    runtime: Runtime

    def run(self, images: Pixels) -> Outputs:
        return self.runtime.run(images)


@dataclass
class Validator:
    """Scores the graph that will be written, so that an int8 model's figures are its own."""

    labelled: Sequence[ScoredImage]
    others: Mapping[Role, Model]
    site: str
    comparison: Comparison | None = None  # once it has run

    def __call__(self, manifest: Manifest, runtime: Runtime) -> Manifest:
        """The manifest with the site's figures, and with its alerts set on the site's patients."""
        models = {"candidate": _Unfinished(manifest, runtime), **self.others}
        trial = run_checked(models, self.labelled)
        if not (validation := trial.validation(self.site)):
            counts = Counter(case.label for case in trial.cases)
            found = ", ".join(f"{count} of {name}" for name, count in counts.most_common())
            raise InputError(
                f"Validation needs {MIN_IMAGES_PER_CLASS} images of each of two classes, and there "
                f"are {found}. Of data with splits, only the test images count, unless --split "
                f"names others. {trial.left_out}".strip()
            )
        self.comparison = trial.comparison(self.site)
        return manifest.model_copy(update={"validation": validation, "alerts": trial.alerts()})
