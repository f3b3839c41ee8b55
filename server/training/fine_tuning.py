"""Training a whole network on the source's images, in a way that survives an interruption."""

import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path

import torch

from locum.common.errors import LocumError
from locum.common.method.extractor import Extractor
from locum.common.method.findings import guides_type
from locum.common.method.guides import SourceGuides
from locum.common.method.head import Head
from locum.common.method.seeding import seeded
from locum.common.method.settings import Augmentation
from locum.common.model.tensors import (
    guide_tensors,
    nest,
    read_tensors,
    source_guides_from,
    unnest,
    write_tensors,
)
from locum.common.record import Record
from locum.common.study import Recipe
from locum.common.system.progress import track
from locum.server.training.learner import Feed, Learner, Step, learning_rate
from locum.server.training.source_data import SourceData

log = logging.getLogger(__name__)

# Steps between two refits of the guides, and between two checkpoints.
PERIOD = 50


class _CheckpointHeader(Record):
    format_version: int = 1
    run: str  # a digest of the data and the settings
    step: int
    losses: dict[str, list[float]]


@dataclass
class _Run:
    identity: str
    learner: Learner
    step: int = 0
    guides: SourceGuides | None = None
    losses: dict[str, list[float]] = field(default_factory=dict)


def fine_tune(
    extractor: Extractor,
    head: Head,
    data: SourceData,
    recipe: Recipe,
    preset: Augmentation,
    cache: Path | None,
) -> dict[str, list[float]]:
    """Train the encoder and the head in place. Returns each loss's mean over each period."""
    settings = recipe.train
    extractor.encoder.requires_grad_(True)
    extractor.tail.requires_grad_(False)
    described = recipe.model_dump_json(include={"seed", "model", "train"}) + data.digest()
    feed = Feed.of_images(extractor, data.train, preset)
    identity = hashlib.sha256(described.encode()).hexdigest()
    run = _Run(identity, Learner(extractor, head, feed, settings))
    checkpoint = cache and cache / "checkpoint.safetensors"
    if checkpoint and checkpoint.exists():
        _resume(run, checkpoint, data)

    extractor.train()
    recent: list[Step] = []
    for step in track(
        range(run.step, settings.steps), "Training", settings.steps, "step", run.step
    ):
        with seeded(recipe.seed, step):
            recent.append(run.learner.step(run.guides, learning_rate(step, settings)))
        if len(recent) == PERIOD or step + 1 == settings.steps:
            _end_period(run, recent, data)
            recent = []
            if checkpoint:
                _save(run, checkpoint)
    extractor.eval().encoder.requires_grad_(False)
    extractor.tail.requires_grad_(True)
    return run.losses


def _end_period(run: _Run, recent: list[Step], data: SourceData) -> None:
    """Refit the guides to the period's features, of which a quarter is held out for the radius."""
    losses = torch.stack([step.losses for step in recent]).mean(dim=0)
    if not losses.isfinite().all():
        raise LocumError("Training diverged. Lower train.learning_rate.")
    for term, loss in zip(Learner.TERMS, losses.tolist(), strict=True):
        run.losses.setdefault(term, []).append(loss)
    features = torch.cat([step.features for step in recent])
    labels = torch.cat([step.labels for step in recent])
    fitted = torch.arange(len(labels)) % 4 > 0
    # These guides follow a moving extractor, and belong to no version of it.
    kind = guides_type(data.questions.findings)
    guides = kind.fit(features[fitted], labels[fitted], data.guides, extractor="0" * 64)
    run.guides = guides.with_radius(features[~fitted])
    run.step += len(recent)


def _save(run: _Run, path: Path) -> None:
    moments = run.learner.optimiser.state_dict()["state"]
    groups = {
        "extractor": run.learner.extractor.state_dict(),
        "head": run.learner.head.state_dict(),
        "optimiser": nest({str(index): values for index, values in moments.items()}),
        "guides": guide_tensors(run.guides) if run.guides else {},
    }
    header = _CheckpointHeader(run=run.identity, step=run.step, losses=run.losses)
    write_tensors(path, header, nest(groups))


def _resume(run: _Run, path: Path, data: SourceData) -> None:
    header, tensors = read_tensors(path, _CheckpointHeader)
    if header.run != run.identity:
        log.warning("%s is of other data or settings, so training starts afresh.", path)
        return
    groups, learner = unnest(tensors), run.learner
    learner.extractor.load_state_dict(groups["extractor"])
    learner.head.load_state_dict(groups["head"])
    moments = {int(index): values for index, values in unnest(groups["optimiser"]).items()}
    learner.optimiser.load_state_dict({**learner.optimiser.state_dict(), "state": moments})
    for weight, state in learner.optimiser.state.items():
        for name in ("exp_avg", "exp_avg_sq"):  # The fused step needs them laid out as the weight.
            state[name] = torch.empty_like(weight).copy_(state[name])
    width, findings = learner.extractor.own_width, data.questions.findings
    run.guides = source_guides_from(groups["guides"], data.guides, width, findings)
    run.step, run.losses = header.step, header.losses
    log.info("Resuming after step %d", run.step)
