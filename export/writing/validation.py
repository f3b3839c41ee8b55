"""Scoring a model on a site's labelled images while it is exported, for its manifest and card."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from locum.common.data.images import Pixels
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.model.manifest import Manifest
from locum.common.model.provenance import Step, table_hash
from locum.common.scoring.comparison import Comparison, Role
from locum.common.scoring.validation import MIN_IMAGES
from locum.export.evaluation import Model, run_models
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

    labelled: ImageTable
    others: Mapping[Role, Model]
    site: str
    choices: Mapping[str, float] = field(default_factory=dict)  # of sensitivity, by class
    recalibrates: bool = True
    comparison: Comparison | None = None  # once it has run

    def __call__(self, manifest: Manifest, runtime: Runtime) -> Manifest:
        """The manifest with the site's figure, and its alerts and probabilities fitted there."""
        models = {"candidate": _Unfinished(manifest, runtime), **self.others}
        evaluation = run_models(models, self.labelled)
        if not (validation := evaluation.validation(self.site)):
            counts = evaluation.table.counts()
            kinds = "with and without a finding" if manifest.findings else "of each of two classes"
            found = ", ".join(f"{count} of {name}" for name, count in counts.most_common())
            raise InputError(
                f"Validation needs {MIN_IMAGES} images {kinds}, and there are {found or 'none'}. "
                "Of data with splits, only the test images count, unless --split "
                f"names others. {evaluation.left_out}".strip()
            )
        evaluation.check_enough_for(self.choices)
        step = Step(
            command="export",
            settings={"alerts": dict(self.choices), "recalibrate": self.recalibrates},
            data={"the validation images": table_hash(evaluation.table)},
        )
        evaluation = evaluation.with_alerts(self.choices).recalibrated(self.recalibrates)
        manifest = evaluation.manifest.described(validation=validation).after(step)
        self.comparison = replace(evaluation, manifest=manifest).comparison(self.site)
        return manifest
