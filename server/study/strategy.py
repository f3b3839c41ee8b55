"""The server's half of a round of RAP, as a strategy of Flower's.

Any Flower app can `start` it. A study of Locum's calls `step` from a loop of its own, which can
resume after a kill, and which gets the mean update from a secure sum.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from locum.common.data.opening import open_table
from locum.common.data.table import ImageTable
from locum.common.flower.records import as_record, from_record
from locum.common.method.seeding import derive_seed, seeded
from locum.common.model.provenance import Step as Command
from locum.common.model.provenance import settings_of
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import TensorError
from locum.common.protocol.summands import Update
from locum.common.protocol.travelling import without_encoder
from locum.common.study import Federation, Recipe
from locum.server.study.aggregation import Aggregator
from locum.server.study.screening import screen_update
from locum.server.training.source_data import load_source


@dataclass(frozen=True)
class Step:
    model: SharedModel | None  # the next version, unless there is an objection
    objection: str | None = None
    validation: float | None = None  # the candidate's headline figure on the source
    source_loss: float | None = None


class RapStrategy(FedAvg):
    """Average the sites' updates, train on the source, and keep the result unless it does harm.

    Args:
        source: The source model, from which the rounds start.
        data: Its labelled images: their folder or their label table.
        recipe: The settings, of which `seed`, `rap`, `sap` and `train` apply.
        max_update: The largest mean update, as a share of the norm of the weights that it changes.
        cache: A folder in which to keep the encoded source.
        options: Those of Flower's `FedAvg`, such as `min_train_nodes`.

    Attributes:
        model: The latest version, in an app that calls `start`.
    """

    def __init__(
        self,
        source: SharedModel,
        data: str | os.PathLike[str] | ImageTable,
        recipe: Recipe | None = None,
        *,
        max_update: float = Federation().max_update,
        cache: Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**{"min_train_nodes": 1, "min_available_nodes": 1, **options})
        self.fraction_evaluate = options.get("fraction_evaluate", 0.0)
        self.source = self.model = source
        self.recipe = recipe or Recipe()
        self._data, self._max_update, self._cache = data, max_update, cache

    @property
    def arrays(self) -> ArrayRecord:
        """The latest version, less its encoder. Give it to `start` as `initial_arrays`."""
        return as_record(without_encoder(self.model))

    @cached_property
    def aggregator(self) -> Aggregator:
        manifest, table = self.source.manifest, self._data
        if not isinstance(table, ImageTable):
            table = open_table(Path(table), None, manifest.split_rule, manifest)
        data = load_source(table, manifest.form, manifest.source_classes)
        return Aggregator(data, self.source.extractor, self.recipe, self._cache)

    @cached_property
    def source_validation(self) -> float:
        """What a round is held against. It is scored here, so that both are scored alike."""
        return self.aggregator.validate(self.source)

    def step(self, model: SharedModel, mean: Update, number: int) -> Step:
        """What round `number` makes of a version and the sites' mean update."""
        try:
            screen_update(mean, model, self._max_update)
        except TensorError as error:
            return Step(None, f"in the mean of its sites, {error}")
        with seeded(self.recipe.seed, number):
            # The pool has a check of its own, and must neither excuse a round nor condemn it.
            candidate = self.aggregator.aggregate(model.with_pool(self.source.pool), mean)
        found = candidate.validation, candidate.source_loss
        floor = self.source_validation - 100 * self.recipe.rap.tolerance
        if candidate.validation < floor:
            objection = f"source validation falls to {found[0]:.1f}%, below {floor:.1f}%"
            return Step(None, objection, *found)
        moved = candidate.bundle.with_pool(model.pool, model.manifest.pool_sites)
        settings = settings_of(self.recipe, "rap")
        own = Command(command="rounds", seed=self.recipe.seed, settings=settings)
        earlier = [step for step in model.manifest.provenance if step != own]
        return Step(moved.described(provenance=(*earlier, own)), None, *found)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Beside the arrays, each site gets their manifest, the settings and a seed."""
        config["manifest"] = self.model.manifest.model_dump_json()
        config["sap"] = self.recipe.sap.model_dump_json()
        config["rap"] = self.recipe.rap.model_dump_json()
        config["seed"] = derive_seed(self.recipe.seed, server_round)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """The next version, and the sites' mean losses with the round's outcome."""
        mean, metrics = super().aggregate_train(server_round, replies)
        if mean is None or metrics is None:
            return None, None
        step = self.step(self.model, Update.from_tensors(from_record(mean)), server_round)
        self.model = step.model or self.model
        metrics["accepted"] = int(step.model is not None)
        if step.validation is not None:
            metrics["source-validation"] = step.validation
        return self.arrays, metrics
